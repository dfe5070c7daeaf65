"""Parsing requests, without parsing again the history that each turn of a conversation repeats."""

import asyncio
from collections.abc import Mapping

from proxy.balances import Account
from proxy.facts import Facts
from proxy.gateway.inbound import INLINE_BYTES
from proxy.wires.body import Body, ParsedList
from proxy.wires.wire import Wire

LEAST_REMEMBERED_BYTES = 16 << 10
REMEMBERED_BYTES = 24 << 20  # of all bodies together


class Parser:
    def __init__(self) -> None:
        self._latest: dict[Account, tuple[int, Mapping[str, ParsedList]]] = {}  # size and lists, oldest first
        self._bytes = 0

    async def parse(self, wire: Wire, data: bytes, account: Account) -> tuple[Body, Facts]:
        if not LEAST_REMEMBERED_BYTES <= len(data) <= REMEMBERED_BYTES // 4:
            return await parse(wire, data)
        _, earlier = self._latest.get(account, (0, {}))
        body, facts = await parse(wire, data, earlier)
        self._forget(account)
        self._latest[account] = len(data), body.lists
        self._bytes += len(data)
        while self._bytes > REMEMBERED_BYTES:
            self._forget(next(iter(self._latest)))
        return body, facts

    def _forget(self, account: Account) -> None:
        size, _ = self._latest.pop(account, (0, {}))
        self._bytes -= size


async def parse(wire: Wire, data: bytes, earlier: Mapping[str, ParsedList] | None = None) -> tuple[Body, Facts]:
    def read() -> tuple[Body, Facts]:
        body = Body(data, earlier)
        return body, wire.read(body)

    return read() if len(data) <= INLINE_BYTES else await asyncio.to_thread(read)
