"""A body that reuses an earlier one's lists reads exactly like one that does not."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.refusal import RefusedError
from proxy.wires import CHAT, MESSAGES, RESPONSES
from proxy.wires.body import MAX_DEPTH, Body
from proxy.wires.recall import Recall
from tests.support.seeded import seeded

items = st.lists(st.sampled_from([{}, {"a": "é"}, {"a": "😀"}, {"a": [1]}, 1, 12, "x", []]), max_size=5)


def read(raw, earlier=None):
    try:
        return Body(raw, earlier).fields
    except RefusedError as error:
        return error.refusal.code


@seeded(300)
@given(items, items, items, st.sampled_from(["m", "longer"]), st.sampled_from([None, 1]), st.integers(0, 60))
def test_any_history_after_any_other_whole_or_damaged(shared, old, new, model, indent, damaged):
    first = json.dumps({"model": "m", "messages": [{}, *shared, *old]}, indent=indent, ensure_ascii=False).encode()
    second = json.dumps({"model": model, "messages": [{}, *shared, *new]}, indent=indent, ensure_ascii=False).encode()
    earlier = Body(first, {}).lists
    assert read(second, earlier) == json.loads(second)
    broken = second[:damaged] + second[damaged + 1 :]
    assert read(broken, earlier) == read(broken)
    assert earlier["messages"].items == json.loads(first)["messages"]


def test_the_messages_before_the_first_change_are_not_parsed_again():
    old = Body(json.dumps({"messages": [{"n": 0}, {"n": 1}, {"n": 2, "cache_control": {}}]}).encode(), {})
    new = Body(json.dumps({"messages": [{"n": n} for n in range(4)]}).encode(), old.lists)
    pairs = zip(old.fields["messages"], new.fields["messages"], strict=False)
    assert [before is after for before, after in pairs] == [True, True, False]


@pytest.mark.parametrize("lists", [MAX_DEPTH - 3, MAX_DEPTH - 2])
def test_the_depth_limit_is_the_same(lists):
    raw = b'{"messages":[{"a":%s%s}]}' % (b"[" * lists, b"]" * lists)
    assert read(raw, {}) == read(raw)
    assert (read(raw) == "invalid_request") == (lists + 3 > MAX_DEPTH)


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
SEALED = {"type": "thinking", "thinking": "hm", "signature": "c2lnbmVk"}
said = st.lists(
    st.sampled_from(
        [
            {"role": "user", "content": "hello"},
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
    recall, history = Recall(), []
    for other, withdrawn, new in turns:
        wire, model = other or usual
        history = history[: max(0, len(history) - withdrawn)] + new
        raw = json.dumps({"model": model, wire.prompt_keys[0]: history}).encode()
        assert wire.read(recall.parse(raw), recall) == wire.read(Body(raw))
