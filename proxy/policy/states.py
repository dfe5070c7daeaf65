"""Which state a call is in.

One state decides what the call may cost: its model, output limit and trim. Another decides the agent's conduct: its
tools and its notice. They differ because a periodic budget is shared. When a month is spent too fast, everyone should
save money, but no task should be told to finish while it has money of its own.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from proxy.policy.budgets import Budget, is_ahead_of_pace, share_spent, state_at
from proxy.policy.candidates import Candidate
from proxy.policy.forecast import Forecast
from proxy.policy.reasons import Cause, Reason
from proxy.settings.behaviour import Policy, State

FEW_CALLS = 8  # enough for an agent to save its work and report, even if one step is unusually large
MAX_CARRIED_SHARE = 0.1  # that one call's expected cost adds to the share of later calls


@dataclass(slots=True)
class States:
    spending: State = "normal"
    conduct: State = "normal"
    own_share: float = 0  # of the task's money, for the conversation's next call
    reason: Reason | None = None

    @property
    def is_normal(self) -> bool:
        return self.spending == self.conduct == "normal"


def is_surely_normal(budgets: list[Budget], policy: Policy, candidate: Candidate) -> bool:
    """Whether many worst cases in a row would still be `normal`. Most calls then skip the slower checks."""
    for budget in budgets:
        use = 2 * FEW_CALLS * budget.need(candidate.worst, candidate.output_limit)
        if share_spent(budget, use) >= policy.normal_until:
            return False
    return True


def by_shares(
    budgets: list[Budget], policy: Policy, expected: Forecast, candidate: Candidate, earlier_share: float, at_ms: int
) -> States:
    """The states that the budgets' shares give, if the call runs on `candidate`.

    The task's share is at least the conversation's `earlier_share`. A move to a cheaper model lowers the expected cost,
    and that must not end the state that caused the move.
    """
    if not budgets:
        return States()
    own_share = spending = conduct = earlier_share
    cause, nanos = None, expected.this_call(candidate)
    for budget in budgets:
        use = nanos if budget.unit == "usd" else expected.use_of(budget, candidate)
        if budget.per is None:
            share = share_spent(budget, use)
            conduct = max(conduct, share)
            if budget.unit == "usd":
                own_share = max(own_share, min(share, share_spent(budget) + MAX_CARRIED_SHARE))
        else:
            share = share_spent(budget) if is_ahead_of_pace(budget, at_ms) else 0
            conduct = max(conduct, _as_share_of_task(budget, use, budgets))
        if share >= spending:
            spending, cause = share, budget
    states = States(state_at(spending, policy), state_at(conduct, policy), own_share)
    if states.spending != "normal":
        states.reason = _reason(cause, int(spending * 100), at_ms)
    return states


def nearly_empty(budgets: list[Budget], expected: Forecast, reachable: Iterable[Candidate]) -> Budget | None:
    """The budget that pays for only a few more calls, on whichever of these models it lasts longest."""
    most_calls, short = -1, None
    for candidate in reachable if budgets else ():
        calls, budget = expected.calls_left(budgets, candidate)
        if calls > FEW_CALLS:
            return None
        if calls > most_calls:
            most_calls, short = calls, budget
    return short


def with_few_calls(states: States, short: Budget, policy: Policy) -> States:
    """An agent must be warned before it is refused."""
    if short.unit == "calls" or states.spending == "critical":  # a cheaper call is still a call
        return replace(states, conduct="critical")
    own_share = policy.rules["critical"].at if short.unit == "usd" else states.own_share
    return States("critical", "critical", own_share, Cause.FEW_CALLS.of(short.name))


def _as_share_of_task(periodic: Budget, use: int, budgets: list[Budget]) -> float:
    """The share at which the task's own budget would have as little left as this one has."""
    limits = [budget.limit for budget in budgets if budget.per is None and budget.unit == periodic.unit]
    if not limits:
        return 0
    limit = min(*limits, periodic.limit)  # the task could never have spent more than that
    return max(0, 1 - (periodic.left - use) / limit) if limit else 1


def _reason(budget: Budget | None, percent: int, at_ms: int) -> Reason:
    if budget is None:
        return Cause.EARLIER_STATE.of()
    if budget.per is None:
        return Cause.SHARE_SPENT.of(budget.name, percent)
    return Cause.AHEAD_OF_PACE.of(budget.name, percent, int(budget.elapsed_share(at_ms) * 100), budget.per)
