"""Changes to budgets that no call makes. Each runs inside `Ledger.write`; its caller writes any audit entry."""

from proxy.core.accounts import Account, Balance, Payer
from proxy.core.money import MAX_NANOS, MAX_USD, dollars
from proxy.core.periods import HOUR_MS, MINUTE_MS, Period
from proxy.core.records import Adjustment
from proxy.core.refusal import invalid
from proxy.ledger.db.tables import ADJUSTMENTS
from proxy.ledger.task_commands import existing
from proxy.ledger.transaction import Transaction

PRUNED_AT_ONCE = 1000


def top_up(tx: Transaction, account: Account, period: Period, nanos: int) -> Balance:
    """Raises the account's limit in dollars until the period ends. The period must be one of its current ones."""
    [balance] = [each for each in tx.balances.current([account], tx.now_ms) if each.period == period]
    balance.top_up_nanos += nanos
    if balance.top_up_nanos > MAX_NANOS:
        raise invalid(f"The top-ups of one period may come to at most {MAX_USD:,} dollars.")
    return balance


def adjust(tx: Transaction, adjustment: Adjustment) -> None:
    """Charges or refunds an amount now. A task's adjustment also counts for the task's ancestors and its user."""
    adjustment.at_ms = tx.now_ms
    if adjustment.task:
        adjustment.user_id = existing(tx, adjustment.team, adjustment.task).user_id
    snapshot = tx.snapshot(Payer(adjustment.team, adjustment.task, user_id=adjustment.user_id), tx.now_ms)
    tx.charge_fee(adjustment.nanos, snapshot)
    if any(abs(balance.spent_nanos) > MAX_NANOS for balance in snapshot.balances):
        raise invalid(f"`usd`: a budget's spend may come to at most {MAX_USD:,} dollars.")
    for balance in snapshot.balances:
        # A task's balance never starts afresh, so a larger refund can only be a mistake.
        if balance.account.scope == "task" and balance.spent_nanos < 0:
            spent = dollars(balance.spent_nanos - adjustment.nanos)
            raise invalid(f"`usd`: task {balance.account.id!r} has spent only {spent}, so no more can be refunded.")
    ADJUSTMENTS.write(tx.db, [adjustment])


def count_earlier(tx: Transaction, accounts: list[Account]) -> bool:
    """Counts some of the earlier spend in these accounts' new periods. Returns whether there is more."""
    return not all(balance.is_complete for balance in tx.balances.current(accounts, tx.now_ms))


def prune_short_periods(tx: Transaction) -> bool:
    """Removes some balances of past minutes and hours. Returns whether there may be more.

    A late settlement that needs one of them counts it again from the records.
    """
    key = "task, scope, team, id, ends_at_ms, starts_at_ms"
    past = f"SELECT {key} FROM balances WHERE ends_at_ms - starts_at_ms <= {HOUR_MS} AND ends_at_ms < ?"
    removed = tx.db.run(
        f"DELETE FROM balances WHERE ({key}) IN ({past} AND held_calls = 0 LIMIT ?) RETURNING 1",
        [tx.now_ms - MINUTE_MS, PRUNED_AT_ONCE],
    )
    return len(removed) == PRUNED_AT_ONCE
