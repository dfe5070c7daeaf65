"""Changes that are safe to ask for twice."""

import json
import secrets
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from proxy.auth.keys import hash_of
from proxy.core.stored import from_json, to_json
from proxy.ledger import idempotency
from proxy.ledger.transaction import Transaction
from proxy.service.session import Session

T = TypeVar("T")


async def once(
    session: Session, key: str, request: Sequence[object], shape: Any, change: Callable[[Transaction], T]
) -> T:
    """Makes the change, unless this caller has sent `key` before. It then returns the result of that time.

    `request` names the action and its arguments, and `shape` is the type of the result. An empty key protects nothing.
    """
    ledger = session.services.ledger

    def checked(tx: Transaction) -> T:
        session.precondition(tx)
        return change(tx)

    if not key:
        return await ledger.write(checked)
    # Only the key's hash is stored, because a new API key is derived from it.
    request_id = idempotency.RequestId(session.caller.name, hash_of(key), hash_of(json.dumps(request)))
    stored = await ledger.write(lambda tx: idempotency.once(tx, request_id, lambda tx: to_json(shape, checked(tx))))
    result: T = from_json(shape, stored)
    return result


def secret_seed(session: Session, key: str) -> str:
    """Lets a repeat show the same new API key, though the ledger has only that key's hash and a salt.

    The API key is derived from the salt and from two things that the ledger never has: `key` and the admin key.
    """
    return f"{key or secrets.token_hex()} {session.services.identity.access.admin_key}"
