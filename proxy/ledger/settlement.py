"""Ending a hold and charging its call, exactly once however often it is tried."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.core.events import Event
from proxy.core.records import Call, Hold, RuleSet, ToolCall, ToolResult
from proxy.core.snapshot import BudgetSnapshot
from proxy.ledger.db.database import Database, Row, in_steps
from proxy.ledger.db.tables import CALLS, HOLDS, RULE_SETS, TOOL_CALLS
from proxy.ledger.held_back import hold_back
from proxy.ledger.transaction import Transaction

_SAME_CALL = "team = column1 AND task = column2 AND id = column3"


@dataclass(slots=True)
class Receipt:
    """What a settlement charged."""

    call: Call
    tool_calls: Sequence[ToolCall] = ()
    remaining_nanos: int | None = None
    events: Sequence[Event] = ()  # sent after the commit
    answered: list[ToolCall] = field(default_factory=list)  # the earlier tool calls whose results the request brought


class Repeat(NamedTuple):
    """The record of an earlier refusal, and how often it has been repeated by now."""

    team: str
    task: str
    id: str
    times: int


@dataclass(slots=True, eq=False)
class Settlement:
    call: Call
    hold: Hold | None = None
    tool_calls: Sequence[ToolCall] = ()
    tool_results: Sequence[ToolResult] = ()
    rule_set: RuleSet | None = None
    review: Callable[["Settlement", BudgetSnapshot], Receipt] | None = None  # runs under the lock, before the charge
    repeat: Repeat | None = None  # the call gets no record of its own
    is_void: bool = False  # only end the hold: the call will be admitted again, and recorded then
    held_back: Sequence[ToolCall] = ()  # only correct an earlier settlement of the call, which had these
    receipt: Receipt | None = None  # of the latest try, kept by the ledger


def call_of(hold: Hold) -> Call:
    """All that is known of a call from its hold alone."""
    call = Call(hold.id, hold.at_ms, hold.team, hold.task, hold.agent, hold.step, hold.requested_model)
    call.hold_nanos, call.user_id, call.key_id = hold.nanos, hold.user_id, hold.key_id
    return call


def in_full(hold: Hold, cause: str) -> Settlement:
    """For a call whose usage is lost."""
    call = call_of(hold)
    call.model, call.upstream, call.outcome, call.failure = hold.model, hold.upstream, "failed", "other"
    call.input_tokens, call.output_tokens, call.cost_nanos = hold.input_tokens, hold.output_tokens, hold.nanos
    call.estimated = call.lapsed = True
    call.reason = f"{cause}, so its hold was charged in full."
    return Settlement(call, hold)


def settle(tx: Transaction, settlements: Sequence[Settlement]) -> None:
    _charge(tx, [each for each in settlements if not each.held_back])
    for each in settlements:
        if each.held_back:
            hold_back(tx, each.call, each.held_back)


def _charge(tx: Transaction, settlements: Sequence[Settlement]) -> None:
    db = tx.db
    released: set[str] = set()
    for marks, ids in in_steps([(each.hold.id,) for each in settlements if each.hold]):
        released.update(row[0] for row in db.run(f"DELETE FROM holds WHERE id IN ({marks}) RETURNING id", ids))
    recorded = _recorded(db, [each.call for each in settlements if each.call.id not in released and not each.repeat])

    due: list[tuple[Settlement, Receipt]] = []
    for settlement in settlements:
        call, hold = settlement.call, settlement.hold
        snapshot = tx.snapshot(call.payer, call.at_ms)
        if hold and hold.id in released:
            tx.end_hold(hold, snapshot)
        elif earlier := recorded.get(call.id):
            if not earlier.lapsed:
                continue  # an earlier try was committed after all
            tx.move_spent(earlier, snapshot, -1)
            db.run("DELETE FROM calls WHERE team = ? AND task = ? AND id = ?", [call.team, call.task, call.id])
        if settlement.is_void:
            continue
        receipt = settlement.review(settlement, snapshot) if settlement.review else Receipt(call, settlement.tool_calls)
        tx.move_spent(receipt.call, snapshot, 1)
        for tool_call in receipt.tool_calls:
            tx.charge_fee(tool_call.cost_nanos, snapshot)
        settlement.receipt = receipt
        due.append((settlement, receipt))

    _answer_tool_calls(db, due)
    CALLS.write(db, [receipt.call for each, receipt in due if not each.repeat])
    _count_repeats(db, [each.repeat for each, _ in due if each.repeat])
    TOOL_CALLS.write(db, [tool_call for _, receipt in due for tool_call in receipt.tool_calls])
    for rule_set in [each.rule_set for each, _ in due if each.rule_set]:
        RULE_SETS.write(db, [rule_set])  # singly, as one statement may not write a row twice


def settle_lapsed(tx: Transaction) -> list[Call]:
    """Charges in full the holds whose process has not renewed its lease."""
    tx.db.run(f"DELETE FROM leases WHERE expires_at_ms < {tx.db.now_ms_sql}")
    holds = HOLDS.select(tx.db, "WHERE lease NOT IN (SELECT id FROM leases)")
    settlements = [in_full(hold, "Its process stopped responding") for hold in holds]
    tx.fetch([(each.call.payer, each.call.at_ms) for each in settlements])
    settle(tx, settlements)
    return [each.call for each in settlements]


def _count_repeats(db: Database, repeats: list[Repeat]) -> None:
    """Each count is a running total, so writing it twice does no harm."""
    highest = {repeat.id: repeat for repeat in sorted(repeats)}
    for marks, values in in_steps(list(highest.values())):
        sql = (
            f"UPDATE calls SET repeats = column4 FROM (VALUES {marks}) AS new WHERE {_SAME_CALL} AND repeats < column4"
        )
        db.run(sql, values)


def _recorded(db: Database, calls: list[Call]) -> dict[str, Call]:
    found: dict[str, Call] = {}
    for marks, keys in in_steps([(call.team, call.task, call.id) for call in calls]):
        rows = db.run(
            f"SELECT {CALLS.columns} FROM (VALUES {marks}) AS wanted CROSS JOIN calls WHERE {_SAME_CALL}", keys
        )
        found |= {call.id: call for call in map(CALLS.record, rows)}
    return found


def _answer_tool_calls(db: Database, due: list[tuple[Settlement, Receipt]]) -> None:
    receipts: dict[Row, Receipt] = {}
    results = []
    for settlement, receipt in due:
        for result in settlement.tool_results:
            if (key := (settlement.call.team, settlement.call.task, result.id)) not in receipts:
                receipts[key] = receipt
                results.append((*key, result.at_ms, result.failure))
    for marks, values in in_steps(results):
        sql = f"""
            UPDATE tool_calls SET latency_ms = ABS(column4 - sent_at_ms), failure = column5
            FROM (VALUES {marks}) AS results
            WHERE {_SAME_CALL} AND call_id != '' AND latency_ms IS NULL RETURNING {TOOL_CALLS.columns}
        """
        for tool_call in map(TOOL_CALLS.record, db.run(sql, values)):
            receipts[tool_call.team, tool_call.task, tool_call.id].answered.append(tool_call)
