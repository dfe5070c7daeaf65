"""The input that a call is held for is at least what its provider bills."""

import random

import tiktoken
from tiktoken_ext import openai_public

from proxy.metering import tokens
from proxy.protocols.dialects import DIALECTS
from proxy.protocols.registry import CHAT, EMBEDDINGS, MESSAGES, RESPONSES
from tests.support.recorded import exchanges
from tests.support.texts import sizes

PROTOCOLS = {"chat": CHAT, "responses": RESPONSES, "messages": MESSAGES, "embeddings": EMBEDDINGS}


def test_the_vocabulary_counts_as_o200k_base_does():
    assert [tokens.count(text) for text in ("", "hello world", "antidisestablishmentarianism")] == [0, 2, 6]


def test_the_margins_cover_every_recorded_request():
    rows = [row for row in exchanges() if row["expected"] and not row["request"].get("background")]
    short = [
        row["id"]
        for row in rows
        for each in sizes(PROTOCOLS[row["wire"]], row["request"])
        if each.upper(DIALECTS.get(row["provider"], DIALECTS["generic"]), row["request"]["model"])
        < row["expected"]["input_tokens"]
    ]
    assert (len(rows), short) == (300, [])


def test_the_markup_around_many_small_tool_calls_is_allowed_for():
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "ls", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "ok"}]}
    _, counted = sizes(MESSAGES, {"model": "m", "messages": [call, result] * 500})
    assert counted.upper(DIALECTS["anthropic"], "m") > counted.tokens + 500 * 72  # the most seen for one call


def test_text_is_split_as_tiktokens_own_pattern_splits_it(monkeypatch):
    ours, _ = tokens._vocabulary()
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: ours._mergeable_ranks)
    theirs, draw = tiktoken.Encoding(**openai_public.o200k_base()), random.Random(1)
    pieces = [*" \n\r\t\u00a0/.(_é語😀", "   ", "the", "Word", "HTTP", "'s", "'LL", "7", "2024"]
    text = "".join(draw.choices(pieces, k=20_000))
    assert ours.encode_ordinary(text) == theirs.encode_ordinary(text)
