"""Asking for a quote, and confirming or cancelling it."""

import secrets
from functools import partial

from proxy.auth import keys
from proxy.core.refusal import Refusal, RefusedError
from proxy.core.text import storable
from proxy.ledger.queries import keys as stored_keys
from proxy.ledger.queries import quotes
from proxy.ledger.queries.quotes import Quote
from proxy.ledger.queries.views import Page, Paging
from proxy.ledger.transaction import Transaction
from proxy.policy.allowed import model_refusal
from proxy.quotes import accuracy as scoring
from proxy.quotes import answers
from proxy.quotes.planner import PlanRequest
from proxy.service.idempotency import once, secret_seed
from proxy.service.session import Session
from proxy.service.tasks import NewTask, view_of
from proxy.telemetry.gauges import QuoteGauges


async def create(session: Session, plan_request: PlanRequest, model: str, task_type: str) -> Quote:
    quoter = session.services.gateway.quoter
    quote = quoter.blank(session.one_team(), session.user_id, task_type, model)
    if refusal := model_refusal(quote.team, [model], session.services.settings):
        raise RefusedError.of(refusal)
    if isinstance(tariff := quoter.tariff(model), Refusal):
        raise RefusedError.of(tariff)
    await quoter.fill_in(quote, plan_request, tariff)
    await session.services.ledger.write(lambda tx: quotes.QUOTES.write(tx.db, [quote]))
    return quote


async def listing(session: Session, paging: Paging) -> Page[Quote]:
    """The quotes that can still be confirmed."""
    now_ms = session.services.clock()
    return await session.look_up(lambda db: quotes.awaiting(db, session.team, now_ms, paging, session.caller.only_user))


async def accuracy(session: Session) -> QuoteGauges:
    now_ms = session.services.clock()
    return await session.look_up(lambda db: scoring.accuracy(db, session.team, now_ms))


async def confirm(
    session: Session, quote_id: str, nanos: int | None, task_id: str = "", idempotency_key: str = ""
) -> NewTask:
    who, seed, settings = _answerer(session), secret_seed(session, idempotency_key), session.services.settings

    def change(tx: Transaction) -> list[str]:
        salt = secrets.token_hex()
        key_hash = keys.hash_of(keys.derived_key(seed, salt))
        task = answers.confirm(tx, storable(quote_id), who, nanos, task_id, key_hash, settings)
        return [task.team, task.id, salt]

    request = ("confirm", quote_id, nanos, task_id)
    team, task_id, salt = await once(session, idempotency_key, request, list[str], change)
    key = keys.derived_key(seed, salt)
    was_given = await session.look_up(lambda db: stored_keys.by_hash(db, keys.hash_of(key)))
    return NewTask(await view_of(session, team, task_id), key if was_given else None)


async def cancel(session: Session, quote_id: str, idempotency_key: str = "") -> None:
    change = partial(answers.cancel, quote_id=storable(quote_id), who=_answerer(session))
    await once(session, idempotency_key, ("cancel", quote_id), None, change)


def _answerer(session: Session) -> answers.Answerer:
    return answers.Answerer(session.caller, session.team, session.user_id)
