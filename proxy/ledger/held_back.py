"""Correcting a settled call whose tool calls never reached its caller."""

from collections.abc import Sequence

from proxy.core.records import Call, ToolCall
from proxy.ledger.db.tables import TOOL_CALLS, matching
from proxy.ledger.queries import hourly, sources
from proxy.ledger.transaction import Transaction

# An older fee stays charged, because the hourly totals may be about to count it.
REFUNDABLE_MS = sources.TOOL_CALLS.final_after_ms // 2
_SAME = "team = column1 AND task = column2 AND id = column3 AND call_id = column4"


def hold_back(tx: Transaction, call: Call, tool_calls: Sequence[ToolCall]) -> None:
    """Records why, and takes back any fees that a commit charged though its answer was lost. Twice does no harm."""
    sql = "UPDATE calls SET actions = ?, reason = ? WHERE team = ? AND task = ? AND id = ?"
    tx.db.run(sql, [call.actions, call.reason, call.team, call.task, call.id])
    keys = list({(each.team, each.task, each.id, each.call_id) for each in tool_calls})
    columns, since_ms = f"seq, {TOOL_CALLS.columns}", tx.now_ms - REFUNDABLE_MS
    stored = matching(tx.db, columns, "tool_calls", f"{_SAME} AND at_ms + 0 > ?", keys, since_ms)
    for seq, *row in stored:
        charged = TOOL_CALLS.record(tuple(row))
        tx.charge_fee(-charged.cost_nanos, tx.snapshot(charged.payer, charged.at_ms))  # which may count the row first
        tx.db.run("DELETE FROM tool_calls WHERE seq = ?", [seq])
    if stored:
        hourly.rewind(tx.db)
