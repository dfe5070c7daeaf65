"""Paying for a reply's tool calls when its settlement could not, because other calls held the money or it ran out."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from proxy.core.money import dollars
from proxy.core.records import Call, ToolCall
from proxy.core.refusal import Refusal, RefusedError
from proxy.core.snapshot import BudgetSnapshot, Wait
from proxy.ledger.admission import AdmissionRequest, Fees, Ruling
from proxy.ledger.ledger import Ledger
from proxy.ledger.task_tree import TaskRef
from proxy.policy.budgets import Budget, enforced
from proxy.settings.schema import Settings

_BUSY = Refusal("budget_busy", "calls in flight hold the money")


def total(tool_calls: Sequence[ToolCall]) -> int:
    return sum([tool_call.cost_nanos for tool_call in tool_calls]) if tool_calls else 0


def short_of(nanos: int, budgets: list[Budget]) -> list[Budget]:
    """The budgets that can't pay this now, beside what calls in flight hold."""
    return [budget for budget in budgets if budget.unit == "usd" and budget.held + nanos > budget.left]


async def pay(
    call: Call, tool_calls: Sequence[ToolCall], ledger: Ledger, settings: Settings, caller_left: Callable[[], bool]
) -> str | None:
    """Waits for the money as a call would. Returns what to tell the caller if the fees can't be paid."""
    nanos, terms = total(tool_calls), settings.terms(call.team, call.agent)

    def judge(snapshot: BudgetSnapshot) -> Ruling[str | None]:
        short = short_of(nanos, enforced(snapshot, terms, settings))
        if any(nanos > budget.left for budget in short):
            return Ruling("that is more than the budget has left")
        if short or caller_left():
            return Ruling(_BUSY.message, Wait(frozenset(budget.account for budget in short), _BUSY))
        return Ruling(None, Fees([replace(tool_call, at_ms=snapshot.at_ms) for tool_call in tool_calls]))

    try:
        request = AdmissionRequest(TaskRef(call.payer), judge, terms.policy.wait_seconds, caller_left)
        cause = (await ledger.admit(request)).value
    except RefusedError:
        cause = "the ledger could not record that"
    return held_back(tool_calls, cause) if cause else None


def held_back(tool_calls: Sequence[ToolCall], cause: str) -> str:
    cost = dollars(total(tool_calls))
    return f"spendgate held back this reply's tool calls: their fees are {cost}, and {cause}. No tool was run."
