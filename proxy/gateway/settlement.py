"""The last stage of a call: its hold is replaced by its cost, and its record is written."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from proxy.analytics.waste import WasteDetector
from proxy.core.records import Call, RuleSet, ToolCall, ToolResult
from proxy.core.refusal import Refusal, RefusedError
from proxy.core.snapshot import BudgetSnapshot
from proxy.gateway import fees
from proxy.gateway.admission import Admission
from proxy.gateway.billing import billed
from proxy.gateway.cost import cost_of, worst_cost
from proxy.gateway.lost_usage import LostUsage, lacks_hidden_input
from proxy.gateway.outcome import AttemptResult
from proxy.gateway.prefixes import note_prefix
from proxy.gateway.repeats import RefusalCounter
from proxy.gateway.request import CallContext
from proxy.gateway.sizing import Sizer
from proxy.ledger.batcher import UNAVAILABLE
from proxy.ledger.ledger import Ledger
from proxy.ledger.settlement import Receipt, Settlement, in_full
from proxy.metering.catalog import Catalog
from proxy.policy import shadow, task_state
from proxy.policy.budgets import enforced, left_nanos
from proxy.policy.failures import label_result, newest_results
from proxy.policy.tools import blocked_reason
from proxy.policy.verdicts import Decision, Denial, Grant
from proxy.telemetry.telemetry import Telemetry

log = logging.getLogger("spendgate")


@dataclass(slots=True)
class Settled:
    call: Call
    remaining_nanos: int | None = None
    blocked_reason: str | None = None  # what the caller is told in place of the reply's tool calls


class Settler:
    def __init__(
        self,
        ledger: Ledger,
        sizer: Sizer,
        catalog: Callable[[], Catalog],
        telemetry: Telemetry,
        clock: Callable[[], int],
    ) -> None:
        self._ledger = ledger
        self._sizer = sizer
        self._catalog = catalog
        self._telemetry = telemetry
        self._clock = clock
        self._refusals, self._unrecorded_refusals = RefusalCounter(), RefusalCounter()
        self._lost_usage = LostUsage()
        self._waste = WasteDetector()

    async def settle(
        self,
        context: CallContext,
        admission: Admission,
        result: AttemptResult | None = None,
        caller_left: Callable[[], bool] = lambda: True,
    ) -> Settled:
        """`result` is None for a call that was not granted. The call's hold ends, whatever goes wrong here."""
        if admission.decision is None:
            is_repeat = self._unrecorded_refusals.repeat_of(admission.record) is not None
            self._observe(context, admission, Receipt(admission.record), is_repeat)
            return Settled(admission.record)
        try:
            settlement, blocked = await self._prepare(context, admission, result, caller_left())
        except BaseException:
            if admission.hold:
                self._ledger.settle(in_full(admission.hold, "The proxy failed before it could meter the reply"))
            raise
        if isinstance(admission.verdict, Refusal):
            settlement.repeat = self._refusals.repeat_of(settlement.call)
        settlement.review = partial(self._review, context, admission.decision)
        # While the ledger is unavailable the reply still goes out, and the ledger keeps trying to write the settlement.
        receipt = await self._ledger.settle(settlement)
        if fees.total(settlement.tool_calls):
            receipt = receipt or await self._ledger.settle(settlement)  # one lost commit is no reason to hold them back
            if not (receipt and receipt.tool_calls):
                receipt, blocked = await self._pay_late(settlement, receipt, caller_left)
        receipt = receipt or Receipt(settlement.call, settlement.tool_calls)
        self._sizer.note(context.policy_input, receipt.call)
        self._observe(context, admission, receipt, settlement.repeat is not None)
        return Settled(receipt.call, receipt.remaining_nanos, blocked)

    async def release(self, admission: Admission) -> None:
        """Ends the hold of an attempt that cost nothing, so that the call can be admitted again."""
        if not await self._ledger.settle(Settlement(admission.record, admission.hold, is_void=True)):
            raise RefusedError.of(UNAVAILABLE)

    async def _pay_late(
        self, settlement: Settlement, receipt: Receipt | None, caller_left: Callable[[], bool]
    ) -> tuple[Receipt, str | None]:
        tool_calls = settlement.tool_calls
        if receipt is None:
            settlement.tool_calls, reason = (), fees.held_back(tool_calls, "the ledger can't be reached")
            call = _with_block(settlement.call, reason)
            self._ledger.settle(Settlement(call, held_back=tool_calls))  # the reply has waited for it twice already
            return Receipt(call), reason
        if blocked := await fees.pay(receipt.call, tool_calls, self._ledger, self._catalog().settings, caller_left):
            call = _with_block(receipt.call, blocked)
            await self._ledger.settle(Settlement(call, held_back=tool_calls))
            return replace(receipt, call=call), blocked
        remaining_nanos = receipt.remaining_nanos and receipt.remaining_nanos - fees.total(tool_calls)
        return replace(receipt, tool_calls=tool_calls, remaining_nanos=remaining_nanos), None

    async def _prepare(
        self, context: CallContext, admission: Admission, result: AttemptResult | None, caller_left: bool
    ) -> tuple[Settlement, str | None]:
        call, grant, settings = admission.record, admission.verdict, self._catalog().settings
        blocked, tool_calls = None, []
        if result and isinstance(grant, Grant):
            call = await self._billed(context, admission, result)
            if blocked := blocked_reason(grant.restriction, settings, result.info):
                call = _with_block(call, blocked)
            elif result.info.tool_uses and result.is_delivered and not caller_left:
                tool_calls = self._tool_calls(call, result)
        call.latency_ms = round((time.monotonic() - context.began_at) * 1000)
        tool_results, rule_set = self._analyse(context, admission, call)
        return Settlement(call, admission.hold, tool_calls, tool_results, rule_set), blocked

    async def _billed(self, context: CallContext, admission: Admission, result: AttemptResult) -> Call:
        policy_input, grant, settings = context.policy_input, admission.grant, self._catalog().settings
        if policy_input.may_ask_provider and result.status and lacks_hidden_input(policy_input, result):
            await self._sizer.ask_provider(context.request, policy_input, settings)
        if self._lost_usage.is_lost_again(context, grant, result):
            cost = worst_cost(grant.candidate)
        else:
            cost = await cost_of(policy_input, grant, result, settings)
        call = billed(admission.record, result, cost)
        note_prefix(call, policy_input, grant, result.info)
        if cost.is_impossible:
            log.warning("upstream %s reported usage that can't be true for call %s", call.upstream, call.id)
            self._telemetry.metrics.impossible_usage(grant.candidate.model.name)
        return call

    def _tool_calls(self, call: Call, result: AttemptResult) -> list[ToolCall]:
        settings, now_ms = self._catalog().settings, self._clock()
        return [
            ToolCall(
                team=call.team,
                task=call.task,
                id=use.id or use.name,
                call_id=call.id,
                at_ms=call.at_ms,
                agent=call.agent,
                user_id=call.user_id,
                key_id=call.key_id,
                step=call.step,
                tool=use.name,
                cost_nanos=settings.tool(use.name).nanos,
                sent_at_ms=now_ms,
                model=call.model,
            )
            for use in result.info.tool_uses.values()
        ]

    def _analyse(
        self, context: CallContext, admission: Admission, call: Call
    ) -> tuple[list[ToolResult], RuleSet | None]:
        """Adds what reports and advice need. The charge is fixed by now, and a failure here leaves it as it is."""
        policy_input, grant = context.policy_input, admission.verdict
        try:
            context.shares.apportion(call)
            results = newest_results(policy_input.info)
            tool_results = [ToolResult(each.call_id, context.arrived_at_ms, label_result(each)) for each in results]
            if not isinstance(grant, Grant):
                return tool_results, None
            return tool_results, self._waste.note(call, policy_input, context.shares, grant.candidate, self._clock())
        except Exception:
            log.exception("the analysis of a call failed, so reports will know less about it")
            return [], None

    def _review(
        self, context: CallContext, decision: Decision, settlement: Settlement, snapshot: BudgetSnapshot
    ) -> Receipt:
        """Runs on the ledger's thread, under its lock, just before the charge. It runs again if that fails."""
        call, catalog, verdict = settlement.call, self._catalog(), decision.verdict
        settings, policy_input = catalog.settings, context.policy_input
        terms = settings.terms(call.team, call.agent)
        budgets, tool_calls = enforced(snapshot, terms, settings), settlement.tool_calls
        if (fees_nanos := fees.total(tool_calls)) and fees.short_of(call.cost_nanos + fees_nanos, budgets):
            tool_calls, fees_nanos = (), 0
        if terms.shadow and isinstance(verdict, Grant):
            call = replace(call)
            shadow.record(call, policy_input, decision, snapshot, catalog, fees_nanos)

        for budget in budgets:
            budget.spent += budget.pick(
                call.cost_nanos + fees_nanos, call.input_tokens + call.output_tokens, call.is_charged
            )
        events = task_state.remember(snapshot, policy_input, decision, call, settings)
        if settings.webhook_url_env:
            events += task_state.announce(budgets, verdict if isinstance(verdict, Denial) else None, settings)
        return Receipt(call, tool_calls, left_nanos(budgets), events)

    def _observe(self, context: CallContext, admission: Admission, receipt: Receipt, is_repeat: bool) -> None:
        call, telemetry, verdict = receipt.call, self._telemetry, admission.verdict
        telemetry.call(call, overrun_nanos=max(0, call.cost_nanos - call.hold_nanos), is_logged=not is_repeat)
        for tool_call in receipt.tool_calls:
            telemetry.metrics.tool_call(tool_call)
        for tool_call in receipt.answered:
            telemetry.metrics.tool_result(tool_call)
        provider = verdict.candidate.upstream.dialect_name if isinstance(verdict, Grant) else ""
        operation = context.request.protocol.operation
        telemetry.spans.call(call, operation, provider, context.request.headers.get("traceparent"))


def _with_block(call: Call, reason: str) -> Call:
    return replace(call, actions=f"{call.actions},block_tool".lstrip(","), reason=f"{call.reason} {reason}".lstrip())
