"""Issuing and revoking keys. Each of these runs inside `Ledger.write`."""

from collections.abc import Mapping

from proxy.core.keys import Actor, Key
from proxy.ledger.db.database import in_steps
from proxy.ledger.db.tables import KEYS
from proxy.ledger.task_commands import audit
from proxy.ledger.transaction import Transaction


def issue(tx: Transaction, key: Key, actor: Actor) -> None:
    key.created_at_ms = tx.now_ms
    KEYS.write(tx.db, [key])
    audit(tx, key.team, actor, "create_key", key.id)


def revoke(tx: Transaction, key: Key, actor: Actor) -> None:
    """The task keys that it made need no change, since each use of one checks its maker."""
    if key.revoked_at_ms is None:
        key.revoked_at_ms = tx.now_ms
        KEYS.write(tx.db, [key])
        audit(tx, key.team, actor, "revoke_key", key.id)


def note_uses(tx: Transaction, used_at_ms: Mapping[str, int]) -> None:
    for marks, values in in_steps(list(used_at_ms.items())):
        tx.db.run(
            f"UPDATE keys SET last_used_at_ms = column2 FROM (VALUES {marks}) AS uses"
            " WHERE id = column1 AND COALESCE(last_used_at_ms, 0) < column2",
            values,
        )
