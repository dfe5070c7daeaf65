import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.request import Edits
from proxy.metering.size import count_blocks
from proxy.policy.trim import CUT_MARK, plan_trim
from proxy.protocols.body import Body
from proxy.protocols.dialects import DIALECTS
from proxy.settings.schema import Settings
from tests.support.histories import PROTOCOLS, Said, Step, User, facts_of, request
from tests.support.seeded import seeded

SETTINGS = Settings.model_validate(
    {"upstreams": {"local": {"base_url": "http://127.0.0.1/v1"}}, "tools": {"search": {"retrieval": True}}}
)
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def words(count):
    return " word" * count


def trim(protocol, body, limit):
    """The plan, and the `RequestInfo` of the trimmed request."""
    info = facts_of(protocol, body)
    plan = plan_trim(info, limit, SETTINGS)
    sent = PROTOCOLS[protocol].edit(Body(json.dumps(body).encode()), info, Edits(trim=plan), DIALECTS["generic"])
    return plan, facts_of(protocol, json.loads(sent))


def texts(info, *kinds):
    return [block.text for block in info.blocks if block.kind in kinds]


def shortened(info):
    return [text.endswith(CUT_MARK) for text in texts(info, "result")]


@every_protocol
def test_nothing_is_planned_where_nothing_needs_or_can_be_cut(protocol):
    assert trim(protocol, request(protocol, [User("Go."), *[Step(result=words(100))] * 5]), 1000)[0] is None
    assert trim(protocol, request(protocol, [User(words(2000)), Step(result=words(2000))]), 1000)[0] is None


@every_protocol
def test_retrieval_results_go_first_then_other_results_then_turns(protocol):
    def cut(*steps):
        return trim(protocol, request(protocol, [User("Go."), *steps]), 2000)

    plan, left = cut(Step(result=words(400)), Step("search", result=words(1300)), Step(result=words(400)))
    assert (shortened(left), plan.dropped_items) == ([False, True, False], set())

    plan, left = cut(Step(result=words(1300)), Step("search", result=words(400)), Step(result=words(400)))
    assert (shortened(left), plan.dropped_items) == ([True, True, False], set())

    _, left = cut(*[Step(arguments=json.dumps({"text": words(450)}), result=f"wrote {n}") for n in range(5)])
    assert texts(left, "result") == ["wrote 4"]


@every_protocol
def test_the_newest_instruction_outlasts_the_steps_that_follow_it(protocol):
    work = [Step(arguments=json.dumps({"text": words(200)}))] * 20
    history = [User("First."), *work, Said("Done."), User("Second."), *work, Said("Done."), User("Third."), *work]
    assert texts(trim(protocol, request(protocol, history), 1000)[1], "user") == ["First.", "Third."]


def test_a_reminder_beside_a_result_does_not_displace_the_instruction():
    work = [Step(arguments=json.dumps({"text": words(200)}))] * 20
    body = request("messages", [User("First."), Said("Done."), User("Second."), *work])
    for message in body["messages"][4::2]:
        message["content"].append({"type": "text", "text": "Reminder."})
    assert texts(trim("messages", body, 1000)[1], "user")[:3] == ["First.", "Second.", "Reminder."]


def test_system_text_and_tools_stay_wherever_they_stand():
    body = request("responses", [User("Go."), *[Said(words(200)), User("More.")] * 20])
    tools = {"type": "additional_tools", "tools": [{"type": "custom", "name": "exec"}]}
    body["input"][3:3] = [{"role": "developer", "content": "Be brief."}, tools]
    plan, left = trim("responses", body, 1000)
    assert {2, 5} <= plan.dropped_items
    assert (texts(left, "system"), left.tools) == (["Be brief."], ["exec"])


def test_a_structured_result_is_dropped_with_its_turn_but_never_shortened():
    body = request("responses", [User("Go."), *[Step(result=[{"stdout": words(400)}])] * 5])
    for result in body["input"][2::2]:
        result["type"] = "shell_call_output"
    plan, left = trim("responses", body, 2000)
    assert (plan.shortened, plan.tokens) == ({}, sum(count_blocks(left)))


@every_protocol
def test_the_cut_moves_rarely(protocol):
    history = [User("Go."), *[Step(result=words(400 + 37 * number % 300)) for number in range(60)]]
    sent = [trim(protocol, request(protocol, history[:count]), 12_000)[1] for count in range(1, 62)]
    prompts = [texts(info, "user", "call", "result") for info in sent]
    assert max(sum(count_blocks(info)) for info in sent) <= 12_000
    assert 1 <= sum(later[: len(earlier)] != earlier for earlier, later in pairwise(prompts)) <= 4


sizes = st.integers(1, 400).map(words)
steps = st.builds(Step, st.sampled_from(["search", "read"]), sizes.map(lambda text: json.dumps({"a": text})), sizes)
entries = st.one_of(st.builds(User, sizes), st.builds(Said, sizes), st.lists(steps, min_size=1, max_size=3))


@seeded(60)
@given(st.sampled_from(list(PROTOCOLS)), st.lists(entries, min_size=3, max_size=25), st.integers(1, 4000))
def test_any_trim_keeps_what_it_must_and_knows_what_remains(protocol, history, limit):
    body = request(protocol, [*history[:2], User("Go."), *history[2:]], system="Rules.", tools=["search", "read"])
    before = facts_of(protocol, body)
    plan, after = trim(protocol, body, limit)

    assert sum(count_blocks(after)) == (plan.tokens if plan else sum(count_blocks(before)))
    assert texts(after, "system", "tools") == texts(before, "system", "tools")
    assert texts(after, "user")[0] == texts(before, "user")[0]
    assert texts(after, "user")[-1] == texts(before, "user")[-1]
    assert after.blocks[-1].text == before.blocks[-1].text
    calls, results = ([block.call_id for block in after.blocks if block.kind == kind] for kind in ("call", "result"))
    assert calls == results
