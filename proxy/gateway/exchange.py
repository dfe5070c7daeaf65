"""One request to a provider, and its reply on the way to the caller."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.gateway.inbound import INLINE_BYTES, Inbound
from proxy.gateway.upstreams import NEVER_CONNECTED, reply_headers
from proxy.policy.case import Grant
from proxy.refusal import Refusal
from proxy.usage import Reading
from proxy.wires import sse
from proxy.wires.fields import parse_object
from proxy.wires.stream import StreamMeter
from proxy.wires.wire import ConversationWire, generated_text

LINGER_SECONDS = 2  # for what a provider sends after its last event
_UNREACHABLE = Refusal("upstream_unreachable", "The provider could not be reached, so nothing was spent. Retry.")
_BROKEN = Refusal("upstream_unreachable", "The provider's connection broke before its reply was whole. Retry.")
_SILENT = Refusal("upstream_timeout", "The provider was silent for longer than its `silence_seconds`. Retry.")


class Exchange:
    """`relay` keeps the reply's last piece back, so that the call is settled before its caller can make the next."""

    def __init__(self, inbound: Inbound, grant: Grant, objection: Callable[[Reading], str | None]) -> None:
        self.reading = Reading()
        self.status = 0  # the provider's
        self.was_heard = False  # the provider may have had the request
        self.fault: Refusal | None = None
        self.caller_left = False
        self.objection: str | None = None  # to a tool that the model called
        self.meter: StreamMeter | None = None
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.began_at = self._heard_at = time.monotonic()
        self._inbound = inbound
        self._grant = grant
        self._object = objection
        self._kept: list[bytes] = []
        self._reply: aiohttp.ClientResponse | None = None
        self._response: web.StreamResponse | None = None  # once the caller has had a stream's headers
        self._interruption = asyncio.timeout(None)

    @property
    def is_billable(self) -> bool:
        return self.was_heard and self.status < 300

    @property
    def has_begun_replying(self) -> bool:
        return self._response is not None

    async def relay(
        self, sending: Awaitable[aiohttp.ClientResponse], our_headers: Callable[[], Mapping[str, str]]
    ) -> None:
        try:
            async with self._interruption:
                self.was_heard = True
                reply = self._reply = await sending
                self.status, self.headers = reply.status, reply_headers(reply)
                wire = self._inbound.wire
                if self.status < 300 and self._is_stream(reply) and isinstance(wire, ConversationWire):
                    await self._relay_stream(reply, wire, our_headers)
                else:
                    await self._read_whole(reply)
        except NEVER_CONNECTED:
            self.was_heard, self.fault = False, _UNREACHABLE
        except TimeoutError:
            self.fault = None if self.caller_left or self.reading.finished else _SILENT
        except (aiohttp.ClientError, OSError):
            self.fault = None if self.caller_left or self.reading.finished else _BROKEN
        finally:
            if self._reply and not (self.reading.finished and self._response is not None and not self.caller_left):
                self._reply.release()  # which hangs up, unless the reply is whole
        self.objection = self._object(self.reading)

    def check(self, now: float) -> None:
        """Ends a stream that nobody reads, and any reply that has stopped coming."""
        self.caller_left = self._inbound.facts.stream and self._inbound.is_abandoned()
        is_silent = now - self._heard_at > self._grant.offer.upstream.silence_seconds
        if (self.caller_left or is_silent) and not self._interruption.expired():
            self._interruption.reschedule(0)

    def output_text(self) -> str:
        return self.meter.output_text() if self.meter else generated_text(b"".join(self._kept))

    async def deliver(self, our_headers: Mapping[str, str], cut: Refusal | None) -> web.StreamResponse:
        """The rest of the reply. A stream that is `cut` ends with that error, and with no sign of success."""
        if self._response is None and not cut:
            self.headers.update(our_headers)
            return web.Response(status=self.status, headers=self.headers, body=b"".join(self._kept))
        wire, request = self._inbound.wire, self._inbound.request
        assert isinstance(wire, ConversationWire) and request is not None, "only a stream gets this far"
        with suppress(aiohttp.ClientError, OSError):
            response = await self._begin_reply(our_headers) if self._response is None else self._response
            await response.write(b"" if self.objection else b"".join(self._kept))
            if cut:
                await response.write(sse.render([wire.error_event(cut)]))
                if request.transport:
                    request.transport.close()
            elif self._reply and self.reading.finished:
                async with asyncio.timeout(LINGER_SECONDS):
                    async for piece in self._reply.content.iter_any():
                        await response.write(piece)
        if self._reply:
            self._reply.release()
        assert self._response is not None
        return self._response

    def _is_stream(self, reply: aiohttp.ClientResponse) -> bool:
        """A client that asked for a stream reads it as one, however it is labelled, unless that is as JSON."""
        kind = reply.content_type
        return kind == "text/event-stream" or (self._inbound.facts.stream and kind != "application/json")

    async def _read_whole(self, reply: aiohttp.ClientResponse) -> None:
        while piece := await reply.content.readany():
            self._heard_at = time.monotonic()
            self._kept.append(piece)
        if self.status < 300:
            data = b"".join(self._kept)
            parsed = parse_object(data) if len(data) <= INLINE_BYTES else await asyncio.to_thread(parse_object, data)
            self._inbound.wire.read_reply(parsed, self.reading)

    async def _relay_stream(
        self, reply: aiohttp.ClientResponse, wire: ConversationWire, our_headers: Callable[[], Mapping[str, str]]
    ) -> None:
        inbound, reading = self._inbound, self.reading
        meter = self.meter = StreamMeter(
            wire, reading, wire.hides_usage(inbound.body, self._grant.offer.upstream.dialect)
        )
        # A reply that may call a forbidden tool is checked whole. One that has all arrived goes out in one piece.
        is_live = inbound.request is not None and not self._grant.edits.forbidden_tools and not reply.content.is_eof()
        if is_live:
            await self._pass_on(self._begin_reply(our_headers()))
        while True:
            piece = await reply.content.readany()
            self._heard_at = time.monotonic()
            events = meter.feed(piece)
            is_last = not piece or (is_live and (reading.finished or bool(reading.tool_uses and self._object(reading))))
            if self._response is None or is_last:
                self._kept.append(events + meter.feed(b"") if piece and is_last else events)
            elif events:
                await self._pass_on(self._response.write(events))
            if is_last:
                return

    async def _begin_reply(self, our_headers: Mapping[str, str]) -> web.StreamResponse:
        assert self._inbound.request is not None
        self.headers.update(our_headers)
        self._response = web.StreamResponse(status=self.status, headers=self.headers)
        await self._response.prepare(self._inbound.request)
        return self._response

    async def _pass_on(self, writing: Awaitable[object]) -> None:
        try:
            await writing
        except ConnectionError:
            self.caller_left = True
            raise
