"""The second stage of a call: policy judges it under the ledger's lock, and its worst case is held."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from proxy.core.events import Event
from proxy.core.records import Call, Hold
from proxy.core.refusal import Refusal, RefusedError
from proxy.core.snapshot import BudgetSnapshot, Wait
from proxy.gateway import sizing
from proxy.gateway.request import CallContext
from proxy.ledger.admission import AdmissionRequest, Ruling
from proxy.ledger.ledger import Ledger
from proxy.metering.catalog import Catalog
from proxy.policy import reasons, task_state
from proxy.policy.budgets import enforced, left_nanos, task_limit_nanos
from proxy.policy.decide import decide
from proxy.policy.verdicts import Answer, Decision, Deferral, Denial, Grant, NeedsCount, NeedsProviderCount
from proxy.settings.schema import Settings

_BUSY = Refusal("budget_busy", "Calls in flight held the budget or the pool for as long as this one could wait. Retry.")


@dataclass(slots=True)
class Admission:
    verdict: Grant | Answer | Refusal
    decision: Decision | None  # None if the ledger refused the call before policy saw it
    record: Call  # as far as it is known before the provider answers
    hold: Hold | None = None
    remaining_nanos: int | None = None  # only for a stream, whose headers leave before its cost is known

    @property
    def grant(self) -> Grant:
        assert isinstance(self.verdict, Grant), "only a granted call is sent"
        return self.verdict


@dataclass(slots=True)
class _Judgement:
    decision: Decision
    at_ms: int
    remaining_nanos: int | None = None


async def admit(
    context: CallContext,
    ledger: Ledger,
    sizer: sizing.Sizer,
    catalog: Callable[[], Catalog],
    caller_left: Callable[[], bool],
    refusal: Refusal | None = None,
) -> Admission:
    """`refusal` is the verdict of an earlier step. The call's task is still opened, so that the refusal is recorded."""
    task_ref, judge = context.request.attribution.task_ref, partial(_judge, context, catalog, refusal)
    while True:
        policy = catalog().settings.terms(task_ref.payer.team, "").policy
        patience = policy.wait_seconds - (time.monotonic() - context.began_at)
        try:
            ruling = await ledger.admit(AdmissionRequest(task_ref, judge, patience, caller_left))
        except RefusedError as error:
            return Admission(error.refusal, None, _record(context, context.arrived_at_ms, "normal", error.refusal))
        decision, effect = ruling.value.decision, ruling.effect
        verdict = effect.refusal if isinstance(effect, Wait) else decision.verdict
        if isinstance(verdict, NeedsCount):
            await sizing.count(context.policy_input, catalog().settings)
            continue
        if isinstance(verdict, NeedsProviderCount):
            await sizer.ask_provider(context.request, context.policy_input, catalog().settings)
            continue
        assert not isinstance(verdict, Deferral), "a deferred call waits"
        final = verdict.refusal if isinstance(verdict, Denial) else verdict
        hold = effect if isinstance(effect, Hold) else None
        record = _record(context, ruling.value.at_ms, decision.state, final, hold)
        return Admission(final, decision, record, hold, ruling.value.remaining_nanos)


def _judge(
    context: CallContext, catalog_now: Callable[[], Catalog], refusal: Refusal | None, snapshot: BudgetSnapshot
) -> Ruling[_Judgement]:
    """Runs on the ledger's thread, under its lock. It runs again while the call waits, or if its transaction fails."""
    catalog, policy_input = catalog_now(), context.policy_input
    settings, payer = catalog.settings, policy_input.payer
    terms = settings.terms(payer.team, payer.agent)
    decision = Decision(Denial(refusal)) if refusal else decide(policy_input, snapshot, catalog)
    judgement, verdict = _Judgement(decision, snapshot.at_ms), decision.verdict
    if isinstance(verdict, Grant):
        if policy_input.info.stream:
            judgement.remaining_nanos = left_nanos(enforced(snapshot, terms, settings))
        return Ruling(judgement, _hold(context, verdict, snapshot.at_ms))
    if isinstance(verdict, Deferral):
        return Ruling(judgement, Wait(verdict.queues, verdict.refusal or _BUSY))
    if isinstance(verdict, Denial) and verdict.may_ask and terms.policy.exhausted == "ask":
        task_state.remember_need(snapshot, payer, verdict)
        return Ruling(judgement, Wait(frozenset(), verdict.refusal), _ask_for_approval(verdict, snapshot, settings))
    return Ruling(judgement)


def _hold(context: CallContext, grant: Grant, at_ms: int) -> Hold:
    policy_input, candidate = context.policy_input, grant.candidate
    payer, worst, limit = policy_input.payer, candidate.worst, candidate.output_limit
    unbounded = candidate.unbounded_worst
    return Hold(
        context.id,
        at_ms,
        team=payer.team,
        task=payer.task,
        agent=payer.agent,
        user_id=payer.user_id,
        key_id=payer.key_id,
        step=policy_input.step,
        requested_model=policy_input.info.model,
        model=candidate.model.name,
        upstream=candidate.upstream_name,
        nanos=worst.nanos(limit),
        input_tokens=worst.input_tokens,
        output_tokens=worst.tokens_per_token * limit,
        pooled_tokens=grant.input_tokens + limit,
        unbounded_nanos=max(0, unbounded.nanos(limit) - worst.nanos(limit)) if unbounded else 0,
        unbounded_tokens=max(1, unbounded.tokens(limit) - worst.tokens(limit)) if unbounded else 0,
    )


def _ask_for_approval(denial: Denial, snapshot: BudgetSnapshot, settings: Settings) -> list[Event]:
    [task] = [task for task in snapshot.lineage if denial.blocker and task.id == denial.blocker.task]
    [balance] = [balance for balance in snapshot.balances if balance.account == denial.blocker]
    if not task_state.flag(task, "approval", task_state.approval_mark(task, settings), snapshot.at_ms):
        return []
    amounts = task_limit_nanos(task, settings.task_quota(task.team)), balance.spent_nanos, denial.needed
    return [Event("approval", task.team, task.id, "task", task.id, "exhausted", *amounts)]


def _record(
    context: CallContext, at_ms: int, state: str, verdict: Grant | Answer | Refusal, hold: Hold | None = None
) -> Call:
    policy_input = context.policy_input
    payer, info = policy_input.payer, policy_input.info
    call = Call(
        context.id,
        at_ms,
        team=payer.team,
        task=payer.task,
        agent=payer.agent,
        user_id=payer.user_id,
        key_id=payer.key_id,
        step=policy_input.step,
        requested_model=info.model,
        state=state,
        asked_output_tokens=info.output_limit,
        choices=info.choices,
        tier=info.tier,
        conversation=policy_input.conversation,
        cache_write=info.cache_write,
        retry_reason=context.request.attribution.retry_reason,
        request_hash=policy_input.request_hash,
    )
    if isinstance(verdict, Refusal):
        call.failure, call.status, call.reason = verdict.code, verdict.status, verdict.message
    elif isinstance(verdict, Answer):
        call.outcome, call.status, call.actions, call.reason = "ok", 200, "route", "A route's rule answered."
    elif hold:
        call.model, call.upstream, call.hold_nanos = hold.model, hold.upstream, hold.nanos
        if verdict.reasons:
            call.actions, call.reason = ",".join(verdict.actions), reasons.sentence(verdict.reasons)
    return call
