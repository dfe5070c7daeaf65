"""A budget is one limit of one account, in one unit, with the balance that it applies to."""

import math
from dataclasses import dataclass
from typing import Literal

from proxy.core.accounts import EVERYONE, Account, Balance
from proxy.core.money import dollars, usd
from proxy.core.periods import Per
from proxy.core.refusal import Refusal
from proxy.core.snapshot import BudgetSnapshot
from proxy.core.tasks import Task
from proxy.core.text import timestamp
from proxy.metering.charge import WorstCase
from proxy.metering.tariff import FEMTOS_PER_NANO
from proxy.settings.behaviour import Policy, State
from proxy.settings.quotas import PeriodQuota, Quota
from proxy.settings.schema import Settings, Terms, least

Unit = Literal["usd", "tokens", "calls"]  # a budget in `usd` counts nanos

_REMEDIES = {
    "global": "Wait until it resets, or run `spendgate top-up`, or raise quotas.global in the quota file.",
    "team": "Wait until it resets, or ask the admin for a top-up or a higher quota for the team.",
    "user": "Wait until it resets, or ask the admin for a top-up or a higher quota for this user.",
    "task": "Raise the task quota, or start a new task.",
    "agent": "Raise this agent's quota, or hand the work to another.",
}


@dataclass(slots=True)
class Budget:
    account: Account
    balance: Balance
    per: Per | None  # None if it lasts as long as its task
    is_rate: bool  # its `per` is a minute; a rate makes calls wait, and gives no state
    unit: Unit
    limit: int
    spent: int
    held: int

    @property
    def left(self) -> int:
        return self.limit - self.spent

    def elapsed_share(self, at_ms: int) -> float:
        return self.balance.period.elapsed_share(at_ms) if self.per else 0

    def pick(self, nanos: int, tokens: int, calls: int) -> int:
        return nanos if self.unit == "usd" else tokens if self.unit == "tokens" else calls

    def need(self, worst: WorstCase, output_limit: int) -> int:
        if self.unit == "usd":
            return worst.nanos(output_limit)
        return worst.tokens(output_limit) if self.unit == "tokens" else 1

    def affordable(self, worst: WorstCase) -> int | None:
        """The output limit that what is left would pay for; None if the limit makes no difference."""
        if self.unit == "usd" and worst.femtos_per_token:
            return (self.left * FEMTOS_PER_NANO - worst.fixed_femtos) // worst.femtos_per_token
        if self.unit == "tokens" and worst.tokens_per_token:
            return (self.left - worst.input_tokens) // worst.tokens_per_token
        return None

    def show(self, amount: int) -> str:
        return dollars(amount) if self.unit == "usd" else f"{amount:,} {self.unit}"

    @property
    def name(self) -> str:
        account = self.account
        owner = "everyone" if account.scope == "global" else f"{account.scope} {account.id!r}"
        return f"{owner} in task {account.task!r}" if account.scope == "agent" else owner


def task_limit_nanos(task: Task, quota: Quota) -> int | None:
    limit = least(quota.nanos if task.base_nanos is None else task.base_nanos, task.cap_nanos)
    return None if limit is None else limit + task.approved_nanos


def period_limit_nanos(balance: Balance, quota: PeriodQuota) -> int | None:
    return None if quota.nanos is None else quota.nanos + balance.top_up_nanos


def budgets_of(snapshot: BudgetSnapshot, terms: Terms, as_if_enforced: bool = False) -> list[Budget]:
    """Every limit on a call. `as_if_enforced` leaves out the spend that shadow mode would have prevented."""
    budgets = []
    for balance in snapshot.balances:
        account = balance.account
        if account.scope == "task":
            for task in snapshot.lineage:
                if task.id == account.id:
                    budgets += budgets_on(balance, terms.task, task_limit_nanos(task, terms.task))
        elif account.scope == "agent":
            budgets += budgets_on(balance, terms.agent, terms.agent.nanos) if terms.agent else ()
        else:
            for quota in terms.period_quotas(account):
                if quota.is_limit and quota.period(snapshot.at_ms) == balance.period:
                    budgets += budgets_on(balance, quota, period_limit_nanos(balance, quota))
    for budget in budgets:
        if as_if_enforced:
            saved = budget.balance
            budget.spent -= budget.pick(saved.saved_nanos, saved.saved_tokens, saved.saved_calls)
        if budget.is_rate:
            # The minute's spend comes back soon, as a hold would. So a call waits for it, and is not refused.
            budget.spent, budget.held = 0, budget.spent + budget.held
    return budgets


def enforced(snapshot: BudgetSnapshot, terms: Terms, settings: Settings) -> list[Budget]:
    """A team in shadow mode is still bound by the global limits, unless the whole proxy is in shadow mode."""
    if terms.shadow and settings.mode == "shadow":
        return []
    budgets = budgets_of(snapshot, terms)
    return [budget for budget in budgets if budget.account == EVERYONE] if terms.shadow else budgets


def budgets_on(balance: Balance, quota: Quota, limit_nanos: int | None) -> list[Budget]:
    """`limit_nanos` replaces the quota's dollars, which approvals and top-ups change."""
    budgets = []
    per = quota.per if type(quota) is PeriodQuota else None
    whose = balance.account, balance, per, per == "minute"
    if limit_nanos is not None:
        budgets.append(Budget(*whose, "usd", limit_nanos, balance.used_nanos, balance.held_nanos))
    if quota.tokens is not None:
        budgets.append(Budget(*whose, "tokens", quota.tokens, balance.spent_tokens, balance.held_tokens))
    if quota.calls is not None:
        budgets.append(Budget(*whose, "calls", quota.calls, balance.calls, balance.held_calls))
    return budgets


def left_nanos(budgets: list[Budget]) -> int | None:
    lefts = [budget.left for budget in budgets if budget.unit == "usd" and not budget.is_rate]
    return min(lefts) if lefts else None


def left_in_words(budgets: list[Budget]) -> str:
    """The least that is left in dollars. With no limit in dollars, the least in the unit that is nearest its limit."""
    lasting = [budget for budget in budgets if not budget.is_rate]
    in_dollars = [budget for budget in lasting if budget.unit == "usd"]
    if not lasting:
        return "an unlimited amount"
    tightest = min(in_dollars, key=lambda budget: budget.left) if in_dollars else max(lasting, key=share_spent)
    return tightest.show(max(0, tightest.left))


def share_spent(budget: Budget, more: int = 0) -> float:
    return (budget.spent + more) / budget.limit if budget.limit else 1


def is_ahead_of_pace(budget: Budget, at_ms: int) -> bool:
    return share_spent(budget) > budget.elapsed_share(at_ms)


def projected_nanos(balance: Balance, at_ms: int) -> int:
    """A periodic balance's spend by the period's end, at its pace so far."""
    elapsed = balance.period.elapsed_share(at_ms)
    return round(balance.spent_nanos / elapsed) if elapsed > 0 and balance.spent_nanos > 0 else balance.spent_nanos


def state_at(share: float, policy: Policy) -> State:
    """The state for a call that may run. Only one that can't is `exhausted`."""
    state: State = "normal"
    for name, rule in policy.rules.items():
        if share >= rule.at:
            state = name
    return state


def state_of(budgets: list[Budget], settings: Settings) -> State:
    """The state of one account's budgets, by settled spend alone."""
    shares = [share_spent(budget) for budget in budgets if not budget.is_rate]
    if not shares:
        return "normal"
    policy = settings.terms(budgets[0].account.team, "").policy
    return "exhausted" if max(shares) >= 1 else state_at(max(shares), policy)


def paced_state(budgets: list[Budget], settings: Settings, at_ms: int) -> State:
    """Like `state_of`, but a periodic budget that keeps within its pace is normal until it is exhausted."""
    return state_of([each for each in budgets if each.left <= 0 or is_ahead_of_pace(each, at_ms)], settings)


def exceeded(budget: Budget, needed: int, explanation: str) -> Refusal:
    scope, details = budget.account.scope, _details(budget, budget.spent, needed)
    needs = f"this call needs {budget.show(needed)}{explanation if budget.unit != 'calls' else ''}"
    if budget.is_rate:
        message = f"{budget.name} may spend {budget.show(budget.limit)} per minute, and {needs}. Raise that limit."
    else:
        remedy = _REMEDIES[scope]
        if scope == "task" and budget.unit == "usd":
            remedy = "Give the task more (spendgate approve TASK --usd N, or run's --budget), or start a new one."
        until = f" until {details['resets_at']}" if budget.per else ""
        spent = f"{budget.show(budget.spent)} of {budget.show(budget.limit)}{until}"
        message = f"{budget.name} has spent {spent}, and {needs}. {remedy}"
    return Refusal("budget_exceeded", f"Budget exceeded: {message}", {"budget": details})


def rate_limited(rate: Budget, needed: int, at_ms: int) -> Refusal:
    seconds = math.ceil((rate.balance.period.ends_at_ms - at_ms) / 1000)
    message = f"Rate limited: {rate.name} may use {rate.show(rate.limit)} per minute. Retry in {seconds} s."
    return Refusal("rate_limited", message, {"budget": _details(rate, rate.held, needed)}, retry_after_seconds=seconds)


def _details(budget: Budget, spent: int, needed: int) -> dict[str, object]:
    number = usd if budget.unit == "usd" else int
    return {
        "scope": budget.account.scope,
        "id": budget.account.id,
        "per": budget.per,
        "unit": budget.unit,
        "limit": number(budget.limit),
        "spent": number(spent),
        "needed": number(needed),
        "resets_at": timestamp(budget.balance.period.ends_at_ms) if budget.per else None,
    }
