"""Sending a request, on a connection that is kept for the next."""

import asyncio
import time
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from proxy.core.network import proxy_for
from proxy.http_client.connection import Connection
from proxy.http_client.reply import ACCEPTED_ENCODING, Reply

CONNECT_SECONDS = 10
IDLE_SECONDS = 4  # under what servers allow, so that a request never meets a connection as it closes
_TIMEOUT = aiohttp.ClientTimeout(connect=CONNECT_SECONDS)
_OWN_HEADERS = ("Host", "Proxy-Authorization")


class Origin(NamedTuple):
    url: str
    proxy: str | None


class Address(NamedTuple):
    url: URL
    origin: Origin
    target: str  # as the request line names it

    @staticmethod
    def of(url: URL) -> "Address":
        proxy = proxy_for(url)
        is_tunnelled_or_direct = url.scheme == "https" or not proxy
        target = url.raw_path_qs if is_tunnelled_or_direct else str(url.with_fragment(None))
        return Address(url, Origin(str(url.origin()), proxy), target)


@dataclass(slots=True)
class Upload:
    """A request's body. Until it begins to leave, a provider has nothing to bill."""

    data: bytes = b""
    has_begun: bool = False


class Client:
    def __init__(self) -> None:
        self._connector = aiohttp.TCPConnector(limit=0)
        self._open: dict[Connection, aiohttp.connector.Connection] = {}
        self._idle: dict[Origin, dict[Connection, float]] = {}  # since when, the oldest first

    async def send(self, method: str, address: Address, headers: CIMultiDict[str], upload: Upload) -> Reply:
        """Returns when the reply's head has come. Raises OSError or aiohttp.ClientError."""
        head = _head(method, address.target, headers, len(upload.data))
        connection = self._take_idle(address.origin) or await self._connect(address.origin)
        upload.has_begun = True
        reply = connection.send(head, upload.data)
        try:
            while not reply.status:
                await reply.arrival()
        except BaseException:
            reply.close()
            raise
        return reply

    async def close_idle_forever(self) -> None:
        while True:
            await asyncio.sleep(IDLE_SECONDS)
            expired = time.monotonic() - IDLE_SECONDS
            for connection in [each for idle in self._idle.values() for each in idle if idle[each] < expired]:
                connection.transport.abort()

    async def close(self) -> None:
        for connection, opened in self._open.items():
            connection.transport.abort()
            opened.close()
        await self._connector.close()

    def _take_idle(self, origin: Origin) -> Connection | None:
        idle = self._idle.get(origin)
        while idle:
            connection, since = idle.popitem()
            if time.monotonic() - since < IDLE_SECONDS and not connection.transport.is_closing():
                return connection
            connection.transport.abort()
        return None

    async def _connect(self, origin: Origin) -> Connection:
        proxy, loop = URL(origin.proxy) if origin.proxy else None, asyncio.get_running_loop()
        request = aiohttp.ClientRequest("GET", URL(origin.url), proxy=proxy, loop=loop)
        opened = await self._connector.connect(request, [], _TIMEOUT)
        transport, protocol = opened.transport, opened.protocol
        if transport is None or protocol is None or transport.is_closing() or protocol.should_close:
            opened.close()
            raise ConnectionResetError("the server answered or closed before it was asked")
        own = [f"{name}: {value}\r\n" for name in _OWN_HEADERS if (value := request.headers.get(name))]
        idle, end_of_head = self._idle.setdefault(origin, {}), "".join([*own, "\r\n"]).encode()
        connection = Connection(transport, end_of_head, partial(_keep, idle), partial(self._forget, idle))
        self._open[connection] = opened
        return connection

    def _forget(self, idle: dict[Connection, float], connection: Connection) -> None:
        idle.pop(connection, None)
        self._open.pop(connection).close()


def _keep(idle: dict[Connection, float], connection: Connection) -> None:
    idle[connection] = time.monotonic()


def _head(method: str, target: str, headers: CIMultiDict[str], length: int) -> bytes:
    """All of it but the connection's own headers."""
    lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers.items()), f"Accept-Encoding: {ACCEPTED_ENCODING}"]
    if "User-Agent" not in headers:
        lines.append("User-Agent: spendgate")  # some firewalls refuse a request without one
    if length or method not in ("GET", "HEAD"):
        lines.append(f"Content-Length: {length}")
    if "\n" in (text := "".join(lines)) or "\r" in text:
        raise ValueError("a line break in a request's head would begin another header")
    return "\r\n".join([*lines, ""]).encode(errors="surrogateescape")
