"""A body that resumes from an earlier one reads exactly like one that does not."""

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.refusal import RefusedError
from proxy.protocols import parser
from proxy.protocols.body import MAX_DEPTH, Body
from proxy.protocols.parse_cache import ParseCache
from proxy.protocols.registry import CHAT, MESSAGES, RESPONSES
from tests.support.seeded import seeded

items = st.lists(st.sampled_from([{}, {"a": "é"}, {"a": "😀"}, {"cache_control": [1]}, 1, 12, "x", []]), max_size=5)


def read(raw, *how):
    """All that can be had of a body: its fields, and its bytes after an edit."""
    try:
        body = Body(raw, *how)
    except RefusedError as error:
        return error.refusal.code
    return body.fields, body.fingerprint(), body.render(body.fields | {"added": 1})


def written(head, history, indent):
    return json.dumps(
        {"head": head, "messages": [{}, *history], "tail": ["ü", len(history) > 3]}, indent=indent, ensure_ascii=False
    ).encode()


@seeded(300)
@given(items, items, items, st.sampled_from(["é", "é", "other"]), st.sampled_from([None, 1]), st.integers(0, 120))
def test_any_history_after_any_other_whole_or_damaged(shared, old, new, head, indent, at):
    bookmark = Body(written("é", shared + old, indent), "messages").bookmark
    whole = written(head, shared + new, indent)
    assert read(whole, "messages", bookmark)[0] == json.loads(whole)
    for raw in (whole, whole[:at] + whole[at + 1 :], whole[:at] + b" " + whole[at:], whole[:at]):
        assert read(raw, "messages", bookmark) == read(raw)


@seeded(100)
@given(st.lists(items, min_size=1, max_size=4), st.integers(0, 12), st.integers(0, 3), st.sampled_from([None, 1]))
def test_a_history_that_is_edited_anywhere_is_written_whole(turns, at, removed, indent):
    history, bookmark = [], None
    for new in turns:
        body = Body(written("é", history := history + new, indent), "messages", bookmark)
        bookmark = body.bookmark
    for added in ([], [{"notice": "ü"}]):
        edited = body.fields | {
            "messages": body.fields["messages"][:at] + added + body.fields["messages"][at + removed :]
        }
        assert json.loads(body.render(edited)) == edited


def test_the_turns_after_an_edited_one_keep_their_bytes():
    history, bookmark = [], None
    for number in range(5):
        history.append({"text": f"é{number}"})
        bookmark = (body := Body(written("", history, 1), "messages", bookmark)).bookmark
    messages = body.fields["messages"]
    edited = body.fields | {"messages": [*messages[:2], {"text": "new"}, *messages[3:]]}
    assert json.loads(raw := body.render(edited)) == edited
    assert [f'"text": "é{number}"'.encode() in raw for number in range(5)] == [True, False, True, True, True]


def test_the_messages_from_a_cache_mark_on_keep_their_bytes_after_an_earlier_edit():
    history = [{"text": "é0"}, {"text": "é1", "cache_control": {}}, {"text": "é2"}]
    body = Body(written("", history, 1), "messages", Body(written("", [], 1), "messages").bookmark)
    messages = body.fields["messages"]
    edited = body.fields | {"messages": [messages[0], {"text": "new"}, *messages[2:]]}
    assert json.loads(raw := body.render(edited)) == edited
    assert [f'"text": "é{number}"'.encode() in raw for number in range(3)] == [False, True, True]


def test_the_messages_before_a_late_cache_mark_are_parsed_once():
    old = Body(written("", [{"n": 1}, {"n": 2, "cache_control": {}}, {"n": 3}], None), "messages")
    new = Body(written("", [{"n": n} for n in range(1, 6)], None), "messages", old.bookmark)
    pairs = zip(old.fields["messages"], new.fields["messages"], strict=False)
    assert [before is after for before, after in pairs] == [True, True, False, False]


def test_an_error_after_the_bookmark_is_placed_in_the_whole_body():
    raw = written("é", [{"a": "é"}] * 5, None)
    broken = raw.replace(b'"tail":', b'"tail";')
    with pytest.raises(RefusedError, match=rf"byte {broken.index(b';')}\)"):
        Body(broken, "messages", Body(raw, "messages").bookmark)


@pytest.mark.parametrize("lists", [MAX_DEPTH - 3, MAX_DEPTH - 2])
def test_the_depth_limit_is_the_same(lists):
    raw = b'{"messages":[{"a":%s%s}]}' % (b"[" * lists, b"]" * lists)
    assert read(raw, "messages") == read(raw)
    assert (read(raw) == "invalid_request") == (lists + 3 > MAX_DEPTH)


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
SEALED = {"type": "thinking", "thinking": "hm", "signature": "c2lnbmVk"}
said = st.lists(
    st.sampled_from(
        [
            {"role": "user", "content": "hello"},
            {"role": "user", "content": [{"type": "text", "text": "a", "cache_control": {"ttl": "1h"}}]},
            {"role": "user", "content": [IMAGE, {"type": "input_audio"}, {"type": "file", "file_id": "f"}]},
            {"role": "assistant", "content": [SEALED], "tool_calls": [{"id": "1", "function": {"name": "f"}}]},
            {"type": "additional_tools", "tools": [{"type": "web_search"}, {"type": "function", "name": "g"}]},
        ]
    ),
    max_size=6,
)
turn = st.tuples(st.sampled_from([CHAT, RESPONSES, MESSAGES]), st.sampled_from(["m", "gpt-4o-mini"]))


@seeded(80)
@given(turn, st.lists(st.tuples(st.none() | turn, st.integers(0, 5), said), min_size=2, max_size=5))
def test_a_recalled_conversation_says_what_a_fresh_reading_does(usual, turns):
    cache, history = ParseCache(), []
    for other, withdrawn, new in turns:
        protocol, model = other or usual
        history = history[: max(0, len(history) - withdrawn)] + new
        raw = json.dumps({"model": model, protocol.prompt_keys[0]: history}).encode()
        assert protocol.read(cache.parse(raw, protocol.prompt_keys[0]), cache) == protocol.read(Body(raw))


@pytest.mark.parametrize(
    "text", ["word " * 400, "word " * 400 + "😀", "слово " * 300, pytest.param("hi", marks=pytest.mark.slow)], ids=len
)
def test_the_caches_stay_within_their_memory_for_any_text(text, monkeypatch, request):
    monkeypatch.setattr(parser, "MAX_CACHE_MEMORY", 2 << 20)
    history = [{"role": "user", "content": [{"type": "text", "text": text}] * 2}] * (20_000 // (len(text) + 50))
    caches = parser.ParseCaches()
    tracemalloc.start()
    request.addfinalizer(tracemalloc.stop)  # it would slow every later test
    for task in range(60):
        raw = json.dumps({"model": "m", "messages": history}).encode()
        cache = caches.of(task, len(raw))
        parser.parse(MESSAGES, raw, parser.Target(), cache)
        caches.put_back(task, cache)
    held = tracemalloc.get_traced_memory()[0] - len(raw)
    assert 1 << 20 < held < 2.1 * (1 << 20)
