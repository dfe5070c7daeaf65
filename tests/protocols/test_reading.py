"""What is read from odd requests and replies."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.request import Edits
from proxy.core.response import ResponseInfo
from proxy.protocols.body import Body
from proxy.protocols.dialects import DIALECTS
from proxy.protocols.registry import CHAT, MESSAGES, RESPONSES
from tests.support.seeded import seeded

KEYS = """usage choices message delta tool_calls function name id index type response output item call_id content
content_block prompt_tokens completion_tokens total_tokens input_tokens output_tokens prompt_tokens_details
cached_tokens iterations cache_read_input_tokens error action"""
leaves = st.sampled_from(
    [None, True, -5, 7, 1e400, 10**40, "\ud83d\0", "tool_use", "message_start", "message_delta", "response.completed"]
)
nodes = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
)


@seeded(30)
@given(st.dictionaries(st.sampled_from(KEYS.split()), nodes, min_size=2))
def test_no_reply_gives_a_count_or_a_name_that_cannot_be_stored(reply):
    for read in (
        method for protocol in (CHAT, RESPONSES, MESSAGES) for method in (protocol.read_reply, protocol.read_event)
    ):
        read(reply, response_info := ResponseInfo())
        assert all(0 <= usage.fresh_tokens <= usage.input_tokens < 2**40 for usage in response_info.usages)
        assert all(0 <= usage.output_tokens < 2**40 for usage in response_info.usages)
        assert all(b"\0" not in (use.id + use.name).encode() for use in response_info.tool_uses.values())


@pytest.mark.parametrize(
    ("calls", "names"),
    [
        ([{"index": 0, "id": "a", "function": {"name": "del"}}, {"index": 0, "function": {"name": "ete"}}], ["delete"]),
        ([{"index": 0, "id": "a", "function": {"name": "delete"}}] * 2, ["delete"]),
        ([{"id": "a", "function": {"name": "read"}}, {"id": "b", "function": {"name": "delete"}}], ["read", "delete"]),
        ([{"index": 0, "id": "a", "custom": {"name": "exec"}}], ["exec"]),
    ],
    ids=["in pieces", "repeated", "no index", "custom"],
)
def test_a_streamed_tool_call_is_known_by_its_whole_name(calls, names):
    response_info = ResponseInfo()
    for call in calls:
        CHAT.read_event({"choices": [{"delta": {"tool_calls": [call]}}]}, response_info)
    assert [use.name for use in response_info.tool_uses.values()] == names


@pytest.mark.parametrize(
    ("mark", "lifetime"),
    [
        (r'"x": "\u003c"', "none"),
        (r'"cache_control": {"type": "ephemeral"}', "short"),
        (r'"cache_control": {"ttl": "1h"}', "long"),
        (r'"cache\u005fcontrol": {"ttl": "1\u0068"}', "long"),
        (r'"cache_control": {"ttl": "1h", "ttl": "5m"}', "long"),
        (r'"x": {"a": {"cache_control": {}}, "a": null}', "short"),
    ],
)
def test_a_cache_mark_is_found_however_it_is_spelt(mark, lifetime):
    body = Body(b'{"model": "m", "messages": [], %s}' % mark.encode())
    assert MESSAGES.read(body).cache_write == lifetime


def test_an_edit_leaves_the_other_fields_as_they_were_written():
    untouched = '"messages" : [ {"role":"user", "content":"\\u00e9 é"} ],"seed":1.10e1'
    body = Body(f'{{"model":"big",{untouched}}}'.encode())
    sent = CHAT.edit(body, CHAT.read(body), Edits(model="small"), DIALECTS["generic"])
    assert sent.decode() == f'{{"model":"small",{untouched}}}'


def test_a_limit_under_a_name_that_would_win_does_not_outlive_the_clamp():
    body = Body(b'{"model": "m", "messages": [], "max_tokens": 5, "n_predict": -1}')
    info = CHAT.read(body)
    sent = json.loads(CHAT.edit(body, info, Edits(output_limit=9), DIALECTS["generic"]))
    assert (info.output_limit, sent) == (None, {"model": "m", "messages": [], "max_tokens": 9})
