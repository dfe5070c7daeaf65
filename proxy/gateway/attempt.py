"""The third stage of a call: one request to one upstream."""

import asyncio
import logging
import math
import time
from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import suppress

import aiohttp
from multidict import CIMultiDict

from proxy.core.refusal import INTERNAL_ERROR, Refusal, RefusedError
from proxy.core.response import ResponseInfo
from proxy.gateway.capacity import in_thread
from proxy.gateway.outcome import AttemptResult, Outcome
from proxy.gateway.request import CallRequest
from proxy.gateway.responder import Responder
from proxy.gateway.upstreams import Upstreams, reply_headers, unreachable
from proxy.http_client.client import Upload
from proxy.http_client.reply import Reply
from proxy.policy.verdicts import Grant
from proxy.protocols.base import Protocol
from proxy.protocols.dialects import Dialect
from proxy.protocols.fields import parse_object
from proxy.protocols.parser import INLINE_BYTES
from proxy.protocols.stream import StreamMeter

MAX_KEPT_BYTES = 256 << 20  # of a reply that is read whole; the largest batch of embeddings fits
KEEP_ALIVE_SECONDS = 1  # between keep-alives to a caller whose events are held back
OVERRUN_TOKENS = 50  # that a stream may run past its output limit before it is cut
LINGER_SECONDS = 2  # for what a provider sends after its last event
_BROKEN = Refusal("upstream_unreachable", "The provider's connection broke before its reply was whole. Retry.")
_SILENT = Refusal("upstream_timeout", "The provider was silent for longer than its `silence_seconds`. Retry.")
_OVERRAN = Refusal("upstream_unreachable", "The provider wrote past the output limit, so its reply was cut.")

log = logging.getLogger("spendgate")


class Attempt:
    """Passes a stream on as it comes, but keeps the end of any reply.

    So a call is settled before its caller can make the next one.
    """

    def __init__(
        self, request: CallRequest, grant: Grant, dialect: Dialect, responder: Responder, checks_tool_calls: bool
    ) -> None:
        """With `checks_tool_calls`, a stream is held back from its first tool call on."""
        self._checks_tool_calls = checks_tool_calls
        self._request = request
        self._grant = grant
        self._dialect = dialect
        self._was_edited = False
        self._responder = responder
        self._info = ResponseInfo()
        self._upload = Upload()
        self._reply: Reply | None = None
        self._headers: CIMultiDict[str] = CIMultiDict()
        self._meter: StreamMeter | None = None
        self._unsent: list[bytes] = []
        self._began_at = self._heard_at = self._wrote_at = time.monotonic()
        self._deadline = asyncio.timeout(None)
        self._interrupted_as = Outcome.SILENT

    async def run(self, upstreams: Upstreams, our_headers: Mapping[str, str]) -> AttemptResult:
        """`our_headers` go to the caller if a stream begins. Only cancellation is raised."""
        if self._responder.caller_left:
            return self.result(Outcome.CALLER_LEFT)
        try:
            async with self._deadline:
                outcome = await self._exchange(upstreams, our_headers)
            return self.result(outcome, _OVERRAN if outcome is Outcome.OVERRAN else None)
        except RefusedError as error:
            return self.result(Outcome.UNREACHABLE, error.refusal)
        except (aiohttp.ClientError, OSError) as error:  # which includes TimeoutError
            # The reply keeps the error, whose traceback would keep the request in memory.
            return self._after_failure(error.with_traceback(None))
        except Exception:
            log.exception("a call failed on its way to or from the provider")
            return self.result(Outcome.OUR_BUG, INTERNAL_ERROR)

    def result(self, outcome: Outcome, error: Refusal | None = None) -> AttemptResult:
        status = self._reply.status if self._reply else 0
        if not (self._info.finished and self._responder.has_begun):
            self.close()
        unsent, held = b"".join(self._unsent), b"".join(self._meter.held if self._meter else ())
        seconds = time.monotonic() - self._began_at
        return AttemptResult(
            outcome,
            error,
            status,
            self._headers,
            self._info,
            unsent,
            held,
            self._meter,
            self._upload.has_begun,
            self._was_edited,
            seconds,
        )

    def check(self, now: float) -> None:
        """Ends a stream that nobody reads, if that saves money, and any reply that has stopped coming."""
        if self._request.info.stream and self._responder.caller_left and self._may_hang_up():
            self._interrupt(Outcome.CALLER_LEFT)
        elif now - self._heard_at > self._grant.candidate.upstream.silence_seconds:
            self._interrupt(Outcome.SILENT)

    async def relay_trailing_bytes(self) -> None:
        """Some providers send more after a stream's last event."""
        if self._reply and self._info.finished and self._responder.has_begun and not self._reply.is_exhausted:
            with suppress(OSError):  # the reply was whole already
                async with asyncio.timeout(LINGER_SECONDS):
                    while piece := await self._reply.read():
                        await self._responder.write(piece)

    def close(self) -> None:
        """Hangs up, unless the whole reply has arrived."""
        if self._reply:
            self._reply.close()

    def _may_hang_up(self) -> bool:
        """Otherwise the reply is read to its end, since only that gives its true cost."""
        if not self._upload.has_begun:
            return True
        request, candidate = self._request.info, self._grant.candidate
        is_input_reported = any(usage.input_tokens for usage in self._info.usages)
        if request.unbounded or request.assumed or (request.hidden and not is_input_reported):
            return False
        if not candidate.worst.femtos_per_token:
            return True
        tokens_to_come = candidate.output_limit - (self._meter.least_tokens if self._meter else 0)
        is_input_small = candidate.worst.fixed_femtos < tokens_to_come * candidate.worst.femtos_per_token
        # A later turn is mostly read from the cache, and only its usage shows how little that costs.
        is_later_turn = request.continues or any(block.kind in ("assistant", "call") for block in request.blocks)
        return candidate.upstream.dialect.stops_billing and (
            is_input_reported or (is_input_small and not is_later_turn)
        )

    def _interrupt(self, outcome: Outcome) -> None:
        if not self._deadline.expired():
            self._interrupted_as = outcome
            self._deadline.reschedule(0)

    def _after_failure(self, error: Exception) -> AttemptResult:
        if self._info.finished:
            return self.result(self._ending(is_whole=True))
        if self._deadline.expired():
            return self.result(self._interrupted_as, _SILENT if self._interrupted_as is Outcome.SILENT else None)
        if self._upload.has_begun:
            return self.result(Outcome.BROKEN, _BROKEN)
        return self.result(Outcome.UNREACHABLE, unreachable(error))

    def _ending(self, is_whole: bool) -> Outcome:
        if self._info.failed:
            return Outcome.ERROR_IN_REPLY
        if self._meter and self._responder.caller_left:
            return Outcome.CALLER_LEFT
        return Outcome.COMPLETE if is_whole else Outcome.ENDED_EARLY

    async def _exchange(self, upstreams: Upstreams, our_headers: Mapping[str, str]) -> Outcome:
        request, protocol, upstream = self._request, self._request.protocol, self._grant.candidate.upstream
        data = protocol.edit(request.body, request.info, self._grant.edits, self._dialect)
        self._upload.data = data
        self._was_edited = data is not request.body.raw or bool(self._grant.edits.model)
        path = protocol.upstream_path(request.body, self._grant.candidate.model.name)
        method = request.body.target.method
        reply = await upstreams.send(upstream, path, request.query, request.headers, self._upload, method)
        self._reply, self._headers = reply, reply_headers(reply)
        if reply.status < 300 and protocol.is_opaque(reply.content_type):
            return await self._relay_opaque(reply, our_headers)
        if reply.status < 300 and self._is_stream(reply) and protocol.needles:
            return await self._relay_stream(reply, protocol, our_headers)
        return await self._read_whole(reply)

    def _is_stream(self, reply: Reply) -> bool:
        """A client that asked for a stream reads the reply as one, whatever its type, unless that is JSON."""
        kind = reply.content_type
        return kind == "text/event-stream" or (self._request.info.stream and kind != "application/json")

    async def _read_whole(self, reply: Reply) -> Outcome:
        while piece := await self._read(reply):
            self._unsent.append(piece)
        data = b"".join(self._unsent).removeprefix(BOM_UTF8)
        parsed = parse_object(data) if len(data) <= INLINE_BYTES else await in_thread(parse_object, data)
        self._request.protocol.read_reply(parsed, self._info)
        return Outcome.ERROR_STATUS if reply.status >= 300 else self._ending(is_whole=bool(parsed))

    async def _relay_opaque(self, reply: Reply, our_headers: Mapping[str, str]) -> Outcome:
        """Passes on a reply that says nothing of its cost, such as audio."""
        if reply.is_whole:
            self._unsent.append(await reply.read_all(MAX_KEPT_BYTES))
            return Outcome.COMPLETE
        await self._responder.begin(reply.status, self._headers, our_headers)
        while piece := await self._read(reply):
            await self._responder.write(piece)
            if self._responder.caller_left:
                return Outcome.CALLER_LEFT
        return Outcome.COMPLETE

    async def _relay_stream(self, reply: Reply, protocol: Protocol, our_headers: Mapping[str, str]) -> Outcome:
        info, responder = self._info, self._responder
        hides_usage = protocol.hides_usage(self._request.body, self._dialect)
        offers_hosted_work = bool(self._request.info.unbounded)
        meter = self._meter = StreamMeter(protocol, info, hides_usage, self._checks_tool_calls, offers_hosted_work)
        # A stream that has all arrived goes out in one piece.
        is_live = not self._request.is_internal and (self._checks_tool_calls or not reply.is_whole)
        if is_live:
            await responder.begin(reply.status, self._headers, our_headers)
        most_tokens = self._most_output_tokens()
        while True:
            piece = await (self._read_keeping_alive(reply, protocol) if is_live and meter.held else self._read(reply))
            passed = meter.feed(piece)
            if not piece or (is_live and info.finished):
                self._unsent += passed, meter.feed(b"")
                return self._ending(is_whole=info.finished or info.usage_is_final)
            if not is_live:
                self._unsent.append(passed)
            elif passed:
                await responder.write(passed)
                self._wrote_at = self._heard_at
            if meter.least_tokens > most_tokens and not reply.is_whole:
                return Outcome.OVERRAN

    def _most_output_tokens(self) -> float:
        """Work that the provider does by itself has a limit of its own for each step."""
        request, candidate = self._request.info, self._grant.candidate
        if request.unbounded or candidate.upstream.dialect.reasons_past_limit(candidate.model.name):
            return math.inf
        return candidate.worst.tokens_per_token * candidate.output_limit + request.predicted_tokens + OVERRUN_TOKENS

    async def _read_keeping_alive(self, reply: Reply, protocol: Protocol) -> bytes:
        """A caller that hears nothing for long would give up."""
        while True:
            if (pause := self._wrote_at + KEEP_ALIVE_SECONDS - time.monotonic()) > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        return await self._read(reply)
            await self._responder.write(protocol.keep_alive)
            self._wrote_at = time.monotonic()

    async def _read(self, reply: Reply) -> bytes:
        piece = await reply.read()
        self._heard_at = time.monotonic()
        is_kept = not self._responder.has_begun or (self._meter and self._meter.held)
        if is_kept and reply.bytes_read > MAX_KEPT_BYTES:
            self._unsent.clear()
            raise ConnectionAbortedError(f"the reply is longer than {MAX_KEPT_BYTES >> 20} MiB")
        return piece
