import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.quotes.plan import MAX_STEPS, Plan, PlannedTool, Step, read_plan
from tests.support.seeded import seeded

FIGURES = {"llm_calls": 3, "input_tokens_per_call": 1000, "output_tokens_per_call": 200}
BARE = json.dumps(FIGURES)


def plan_with(**fields):
    return read_plan(json.dumps(FIGURES | fields))


@pytest.mark.parametrize(
    "reply",
    [
        BARE,
        f"```json\n{BARE}\n```",
        f"Here {{is}} the plan {{}}:\n```\n{BARE}\n```\nAnything {{else}}?",
        f"<think>Perhaps {json.dumps(FIGURES | {'llm_calls': 99})}</think>{BARE}",
        '{"llm_calls": "3", "input_tokens_per_call": "1,000", "output_tokens_per_call": 199.5}',
    ],
)
def test_a_plan_is_found_however_it_is_wrapped(reply):
    assert read_plan(reply) == Plan(llm_calls=3, input_tokens_per_call=1000, output_tokens_per_call=200)


@pytest.mark.parametrize("reply", ["", "word word", "{}", "[1]", BARE[:-9], '{"a":' * 50_000, "{" * 1_000_000], ids=len)
def test_nonsense_is_no_plan(reply):
    assert read_plan(reply) is None


@pytest.mark.parametrize("key", FIGURES)
@pytest.mark.parametrize("value", [-1, None, True, "many", [3], float("nan")])
def test_a_senseless_figure_spoils_the_plan(key, value):
    assert plan_with(**{key: value}) is None


def test_a_plan_of_no_calls_is_none_unless_it_has_no_end():
    assert plan_with(llm_calls=0) is None
    assert read_plan('{"unbounded": true, "llm_calls": null}').unbounded


@pytest.mark.parametrize("calls", [10**400, 1e308, float("inf"), "1e99"], ids=type)
def test_a_huge_figure_stays_huge(calls):
    assert plan_with(llm_calls=calls).llm_calls == 10**9


def test_what_does_not_decide_the_cost_is_mended():
    plan = plan_with(
        summary="\ud83d" + "x" * 5000,
        complexity="Very Complex",
        unbounded="false",
        steps=["chat", {"name": "Send", "tool": "mail", "needs_approval": "true"}],
        tools=[{"name": "search", "calls": 4, "usd": 0}, {"calls": 1}, 7],
    )
    assert len(plan.summary.encode()) < 300
    assert (plan.complexity, plan.unbounded) == ("very_complex", False)
    assert plan.steps == (Step("Send", "mail", True),)
    assert plan.tools == (PlannedTool("search", 4),)
    assert plan_with(complexity="odd").complexity == "moderate"


def test_a_long_list_of_steps_is_cut_but_hides_no_approval():
    steps = plan_with(steps=[{"name": "Read"}] * 500 + [{"name": "Delete", "needs_approval": True}] * 9).steps
    assert len(steps) == MAX_STEPS + 1
    assert steps[-1].needs_approval


KEYS = st.sampled_from([*Plan.__slots__, "name", "tool", "calls", "needs_approval"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@seeded(100)
@given(st.dictionaries(KEYS, VALUES, max_size=5))
def test_any_json_gives_bounded_figures_or_no_plan(fields):
    if plan := plan_with(**fields):
        counts = [getattr(plan, key) for key in (*FIGURES, "records", "duration_seconds")]
        assert all(type(count) is int and 0 <= count <= 10**9 for count in counts + [t.calls for t in plan.tools])
