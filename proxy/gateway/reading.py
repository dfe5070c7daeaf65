"""The first stage of a call: reading who sent it and what it says. What is refused here leaves no record."""

import time
from sys import getsizeof

from aiohttp import web

from proxy.auth.attribution import Attribution
from proxy.auth.callers import Caller
from proxy.core.request import RequestInfo
from proxy.gateway.bodies import read_body
from proxy.gateway.capacity import in_thread, set_memory
from proxy.gateway.lockstep import next_step
from proxy.gateway.request import CallRequest
from proxy.protocols.base import Protocol
from proxy.protocols.body import Body
from proxy.protocols.parser import INLINE_BYTES, ParseCaches, parse
from proxy.protocols.target import Target

INLINE_NEW_BYTES = 256 << 10  # that the event loop parses itself
MEMORY_PER_VALUE = 300  # of a message, a tool call or a tool, besides its text


class RequestReader:
    def __init__(self) -> None:
        self._caches = ParseCaches()

    async def read(
        self, http: web.Request, protocol: Protocol, target: Target, caller: Caller, attribution: Attribution
    ) -> CallRequest:
        identified_at, payer = time.monotonic(), attribution.task_ref.payer
        data = await read_body(http)
        await next_step()
        cache = self._caches.of(payer, len(data))
        if len(data) <= INLINE_NEW_BYTES or (
            cache and len(data) <= INLINE_BYTES and cache.new_bytes(data) <= INLINE_NEW_BYTES
        ):
            body, info = parse(protocol, data, target, cache)
        else:
            body, info = await in_thread(parse, protocol, data, target, cache)
            set_memory(_memory_of(body, info))
        self._caches.put_back(payer, cache)
        attribution.task_ref.model = info.model
        query = protocol.upstream_query(target)
        return CallRequest(protocol, caller, attribution, body, info, http.headers, query, identified_at=identified_at)


def _memory_of(body: Body, info: RequestInfo) -> int:
    """One emoji makes a Python string four times as large, so the texts are measured."""
    texts = sum([getsizeof(block.text) + len(block.other_text) for block in info.blocks])
    return len(body.raw) + max(texts, len(body.raw)) + MEMORY_PER_VALUE * (len(info.blocks) + 4 * len(info.tools))
