"""A call's way through the proxy: request, admission, attempt, settlement. Each stage returns what the next needs."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass, replace

from aiohttp import web

from proxy.analytics.context_shares import context_shares
from proxy.auth.attribution import Attribution, attribute
from proxy.auth.callers import Identity
from proxy.core.refusal import Refusal
from proxy.gateway import replies
from proxy.gateway.admission import Admission, admit
from proxy.gateway.attempt import Attempt
from proxy.gateway.capacity import Capacity
from proxy.gateway.lockstep import next_step
from proxy.gateway.outcome import AttemptResult, Outcome
from proxy.gateway.quote_gate import QuoteGate
from proxy.gateway.reading import RequestReader
from proxy.gateway.request import CallContext, CallRequest, new_call_id
from proxy.gateway.responder import Responder
from proxy.gateway.retries import Retries, WorkaroundMemory, dialect_for
from proxy.gateway.settlement import Settled, Settler
from proxy.gateway.sizing import Sizer
from proxy.gateway.upstreams import Upstreams
from proxy.ledger.ledger import Ledger
from proxy.ledger.task_tree import TaskRef
from proxy.metering.catalog import Catalog
from proxy.metering.refresh import LivePrices
from proxy.policy.allowed import request_refusal
from proxy.policy.verdicts import Answer, Grant
from proxy.policy.workarounds import Workarounds
from proxy.protocols.base import Protocol
from proxy.protocols.parser import parse
from proxy.protocols.target import NO_TARGET, Target
from proxy.quotes.planner import PlannerCall, PlannerReply
from proxy.quotes.quoting import Quoter
from proxy.settings.live import LiveSettings
from proxy.telemetry.telemetry import Telemetry

CHECK_SECONDS = 0.2  # how soon a caller that left, or a silent provider, is noticed
KEY_CHECK_SECONDS = 1  # a call that waited longer than this has its key checked again


@dataclass(slots=True)
class _Served:
    response: web.StreamResponse
    settled: Settled


class Gateway:
    def __init__(
        self,
        live: LiveSettings,
        ledger: Ledger,
        identity: Identity,
        telemetry: Telemetry,
        capacity: Capacity,
        clock: Callable[[], int],
    ) -> None:
        self._live = live
        self._ledger = ledger
        self._identity = identity
        self._clock = clock
        self.prices = LivePrices(lambda: live.current.prices, clock)
        self._catalog = Catalog(live.current)
        self._reader = RequestReader()
        self.capacity = capacity
        self._workarounds = WorkaroundMemory()
        self._attempts: set[Attempt] = set()
        self.upstreams = Upstreams(identity.access)
        self._sizer = Sizer(ledger, self.upstreams)
        self._settler = Settler(ledger, self._sizer, self.catalog, telemetry, clock)
        self.quoter = Quoter(self._call_planner, self.catalog, ledger, clock)
        self._quote_gate = QuoteGate(self.quoter, telemetry.webhook.send)
        self.calls_in_flight = 0

    async def serve(self, http: web.Request, protocol: Protocol, target: Target) -> web.StreamResponse:
        caller = await self._identity.identify(http.headers)
        attribution = attribute(caller, http.headers)
        payer = attribution.task_ref.payer
        with self.capacity.place_for(payer.team if self._live.current.teams else payer.task):
            request = await self._reader.read(http, protocol, target, caller, attribution)
            responder, settings = Responder(http, protocol.reframer(target)), self._live.current
            refusal = request_refusal(payer.team, request.info, settings)
            if refusal is None and settings.quotes.require != "never":
                refusal = await self._quote_gate.check(request, responder, settings)
            return await responder.finish((await self._run(request, responder, refusal)).response)

    async def _run(self, request: CallRequest, responder: Responder, refusal: Refusal | None = None) -> _Served:
        self.calls_in_flight += 1
        try:
            await next_step()
            context = await self._context_of(request)
            await next_step()
            admission = await self._admit(context, responder, refusal)
            if isinstance(admission.verdict, Grant):
                return await self._forward(context, admission, responder)
            return await self._answer_ourselves(context, admission, admission.verdict)
        finally:
            self.calls_in_flight -= 1

    async def _context_of(self, request: CallRequest) -> CallContext:
        arrived_at_ms, began_at = self._clock(), time.monotonic()
        policy_input = await self._sizer.policy_input_of(request, self._live.current)
        policy_input.workarounds = self._workarounds.known_for(request)
        shares = context_shares(request.info, request.headers.get("X-Context-Blocks", ""), self._live.current)
        return CallContext(new_call_id(), arrived_at_ms, began_at, request, policy_input, shares)

    def _admit(
        self, context: CallContext, responder: Responder, refusal: Refusal | None = None
    ) -> Awaitable[Admission]:
        return admit(context, self._ledger, self._sizer, self.catalog, lambda: responder.caller_left, refusal)

    async def _check_key_again(self, request: CallRequest, admission: Admission) -> None:
        """A key may be revoked while its call waits. That call must not spend."""
        try:
            await self._identity.identify(request.headers)
        except BaseException:
            await self._settler.release(admission)
            raise

    async def _answer_ourselves(self, context: CallContext, admission: Admission, verdict: Answer | Refusal) -> _Served:
        settled = await self._settler.settle(context, admission)
        return _Served(replies.own_reply(verdict, context.request, settled), settled)

    async def _forward(self, context: CallContext, admission: Admission, responder: Responder) -> _Served:
        """Makes attempts until one needs no other. Each runs under a hold of its own."""
        request = context.request
        retries = Retries(request, context.policy_input.workarounds, self._workarounds)
        while True:
            if time.monotonic() - request.identified_at > KEY_CHECK_SECONDS:
                await self._check_key_again(request, admission)
            grant, workarounds, settings = admission.grant, context.policy_input.workarounds, self._live.current
            checks_tool_calls = bool(grant.restriction or settings.max_tool_nanos)
            attempt = Attempt(request, grant, dialect_for(grant, workarounds), responder, checks_tool_calls)
            with closing(attempt):
                result = await self._attempt(context, admission, attempt)
                options = retries.options_after(result, grant, workarounds, settings)
                if not options or responder.caller_left:
                    result = retries.end_with(result, grant, workarounds)
                    return await self._conclude(context, admission, attempt, result, responder)

            await self._settler.release(admission)
            again = await self._admit_again(context, options, responder)
            if again is None:
                return await self._give_up(context, admission, attempt, result, responder)
            context, admission = again

    async def _admit_again(
        self, context: CallContext, options: list[Workarounds], responder: Responder
    ) -> tuple[CallContext, Admission] | None:
        for workarounds in options:
            context = replace(context, policy_input=replace(context.policy_input, workarounds=workarounds))
            if isinstance((admission := await self._admit(context, responder)).verdict, Grant):
                return context, admission
        return None

    async def _give_up(
        self, context: CallContext, released: Admission, attempt: Attempt, result: AttemptResult, responder: Responder
    ) -> _Served:
        """No other way fits the budget, so the call ends with its last attempt."""
        if result.is_rejection:
            return await self._conclude(context, replace(released, hold=None), attempt, result, responder)
        # Other calls may have used up the budget meanwhile. That matters more to the caller than a failed upstream.
        admission = await self._admit(context, responder)
        if isinstance(admission.verdict, Grant):
            return await self._conclude(context, admission, attempt, result, responder)
        return await self._answer_ourselves(context, admission, admission.verdict)

    async def _conclude(
        self, context: CallContext, admission: Admission, attempt: Attempt, result: AttemptResult, responder: Responder
    ) -> _Served:
        settled = await self._settler.settle(context, admission, result, lambda: responder.caller_left)
        await next_step()
        response = await replies.finish_reply(result, context.request, settled, responder)
        if not settled.blocked_reason:
            await attempt.relay_trailing_bytes()
        return _Served(response, settled)

    async def _attempt(self, context: CallContext, admission: Admission, attempt: Attempt) -> AttemptResult:
        headers, result = replies.budget_headers(admission.record, admission.remaining_nanos, with_cost=False), None
        self._attempts.add(attempt)
        try:
            try:
                result = await attempt.run(self.upstreams, headers)
            finally:
                self._attempts.remove(attempt)  # it can't be interrupted any more
            await next_step()
        except asyncio.CancelledError:
            await self._settler.settle(context, admission, result or attempt.result(Outcome.CALLER_LEFT))
            raise
        return result

    async def _call_planner(self, call: PlannerCall) -> PlannerReply:
        attribution, (body, info) = Attribution(TaskRef(call.payer)), parse(call.protocol, call.body, NO_TARGET)
        request = CallRequest(call.protocol, call.caller, attribution, body, info, call.headers, is_internal=True)
        served = await self._run(request, Responder())
        content = served.response.body if isinstance(served.response, web.Response) else None
        reply = content if isinstance(content, bytes) else b""
        return PlannerReply(served.response.status, reply, served.settled.call.cost_nanos)

    def catalog(self) -> Catalog:
        if self._catalog.settings is not self._live.current or self._catalog.prices is not self.prices.current:
            self._catalog = Catalog(self._live.current, self.prices.current)
        return self._catalog

    async def watch_forever(self) -> None:
        """One timer for all attempts costs less than a timer for each piece of each reply."""
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            now = time.monotonic()
            for attempt in self._attempts:
                attempt.check(now)

    def dismiss_waiters(self) -> None:
        """From now on no call waits, because the process is about to end."""
        self._ledger.dismiss_waiters()
        self._quote_gate.is_closing = True

    async def drain(self) -> None:
        while self.calls_in_flight:
            await asyncio.sleep(CHECK_SECONDS / 10)
