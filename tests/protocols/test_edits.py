"""Any edit of any valid request is still valid, and a request that needs none goes out as it came."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.refusal import RefusedError
from proxy.core.request import Edits
from proxy.demo.provider import rules
from proxy.metering import size
from proxy.policy import notices
from proxy.policy.trim import plan_trim
from proxy.protocols.body import Body
from proxy.protocols.dialects import DIALECTS
from proxy.protocols.registry import CHAT, MESSAGES, RESPONSES
from tests.support import valid_requests
from tests.support.quota_file import load
from tests.support.seeded import seeded

PROTOCOLS = {"chat": CHAT, "responses": RESPONSES, "messages": MESSAGES}
MODELS = ("big", "small")
SETTINGS = load("tools: {read: {retrieval: true}}")
NOTICE = "Finish now."

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
dialects = st.sampled_from([DIALECTS[name] for name in ("openai", "generic", "mistral", "anthropic")])
junk = st.sampled_from([None, True, -1, 1.5, 10**30, "", "x", [], [None], [[]], [{}], {}, {"type": []}])


def any_edits(draw, info):
    counts = size.count_blocks(info)
    trim_to = draw(st.none() | st.integers(1, sum(counts) + 1))
    limits = [limit for limit in (1, 16, 1024, 1025, 2000) if info.least_output_limit <= limit]
    forbidden = draw(st.frozensets(valid_requests.tool_names))
    return Edits(
        model=draw(st.sampled_from([None, "small"])),
        output_limit=draw(st.sampled_from([None, *limits])),
        drop_params=draw(st.sampled_from([(), ("temperature", "top_p")])),
        forbidden_tools=forbidden - set(info.forced_tools[:1]),  # policy refuses a call that forces a forbidden tool
        notices=draw(st.sampled_from([[], notices.with_new([], info, NOTICE, [], "", frozenset()) or []])),
        trim=trim_to and plan_trim(info, trim_to, SETTINGS),
        prefix_was_edited=draw(st.booleans()),
    )


def callable_tools(request):
    """Worked out afresh, as a provider would."""
    holders = [request, *(item for item in rules.turns(request) if isinstance(item, dict))]
    offered = [member for holder in holders for tool in holder.get("tools", []) for member in tool.get("tools", [tool])]
    choice = request.get("tool_choice")
    if choice in ("none", {"type": "none"}):
        return set()
    if isinstance(choice, dict) and choice["type"] not in ("auto", "any"):
        offered = choice.get("allowed_tools", choice).get("tools", [choice])
    return {tool.get("function", tool)["name"] for tool in offered}


def check_an_edit(protocol, draw):
    request = draw(getattr(valid_requests, protocol)())
    rules.check(protocol, request, MODELS)
    body = Body(draw(valid_requests.written(request)))
    info = PROTOCOLS[protocol].read(body)
    edits = any_edits(draw, info)

    sent = json.loads(PROTOCOLS[protocol].edit(body, info, edits, draw(dialects)).decode())

    rules.check(protocol, sent, MODELS)
    assert body.fields == request, "the original must survive, as a call may be judged again"
    assert sent["model"] == (edits.model or "big")
    assert rules.output_limit(sent) == (edits.output_limit or rules.output_limit(request))
    assert sent.get("x_unknown") == request.get("x_unknown")
    assert not sent.keys() & set(edits.drop_params)
    dropped = edits.trim.dropped_items if edits.trim else ()
    assert json.dumps(sent).count(NOTICE) == sum(each.item not in dropped for each in edits.notices)
    assert callable_tools(sent) >= callable_tools(request) - edits.forbidden_tools
    if protocol == "messages":
        assert sent.get("tools") == request.get("tools")
        assert sent.get("tool_choice", {}).get("name") not in edits.forbidden_tools
    else:
        assert not callable_tools(sent) & edits.forbidden_tools


@every_protocol
@seeded(15)
@given(data=st.data())
def test_an_edited_request_passes_the_providers_checks(protocol, data):
    check_an_edit(protocol, data.draw)


@pytest.mark.slow
@every_protocol
@seeded(1000)
@given(data=st.data())
def test_a_thousand_edited_requests_pass_too(protocol, data):
    check_an_edit(protocol, data.draw)


@every_protocol
@seeded(20)
@given(data=st.data())
def test_a_request_that_needs_no_edit_is_forwarded_byte_for_byte(protocol, data):
    request = data.draw(getattr(valid_requests, protocol)())
    if protocol == "chat" and request.get("stream"):
        request["stream_options"] = {"include_usage": True}
    body = Body(raw := data.draw(valid_requests.written(request)))
    has_new_name = "max_completion_tokens" in request
    dialect = data.draw(dialects.filter(lambda each: not (has_new_name and each.may_ignore_new_limit_name)))
    assert PROTOCOLS[protocol].edit(body, PROTOCOLS[protocol].read(body), Edits(), dialect) == raw


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@every_protocol
@seeded(30)
@given(data=st.data())
def test_a_wrong_type_anywhere_is_refused_or_left_to_the_provider(protocol, data):
    request = json.loads(json.dumps(data.draw(getattr(valid_requests, protocol)())))
    holder, key = data.draw(st.sampled_from(list(places(request))))
    holder[key] = data.draw(junk)
    with suppress(RefusedError):
        body = Body(json.dumps(request).encode())
        info = PROTOCOLS[protocol].read(body)
        assert json.loads(PROTOCOLS[protocol].edit(body, info, any_edits(data.draw, info), data.draw(dialects)))[
            "model"
        ]
