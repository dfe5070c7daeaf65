"""Ledgers on either database, ways to look into them, and a link to PostgreSQL that can go wrong."""

import asyncio
from contextlib import closing, suppress
from decimal import Decimal
from urllib.parse import urlsplit

from aiohttp import web

from proxy.ledger.db.opening import database_at


def sql(ledger, statement, *values):
    with closing(database_at(ledger)) as db:
        return db.run(statement, values)


def count(ledger, table):
    return sql(ledger, f"SELECT COUNT(*) FROM {table}")[0][0]


def nanos(usd):
    return int(Decimal(usd) * 10**9)


def is_settled(ledger):
    return not count(ledger, "holds")


class Valve:
    """Keeps the provider's replies back while it is shut, so that a test decides how long calls are in flight."""

    def __init__(self, app):
        self.waiting = 0
        self._open = asyncio.Event()
        self._open.set()
        app.middlewares.append(self._middleware)
        self.app = app

    def open(self):
        self._open.set()

    def shut(self):
        self._open.clear()

    @web.middleware
    async def _middleware(self, request, handler):
        response = await handler(request)
        if request.path.startswith("/v1/") and "X-Past-Valve" not in request.headers:
            self.waiting += 1
            await self._open.wait()
            self.waiting -= 1
        return response


class Link:
    """A TCP relay on loopback to a PostgreSQL of the tests: `async with Link(url) as link`, then use `link.url`."""

    def __init__(self, url, delay_seconds=0):
        self.lost = self.round_trips = 0
        self._delay_seconds = delay_seconds
        self._target = urlsplit(url)
        self._is_down = False
        self._is_hanging = False
        self._doomed = None
        self._pairs = set()
        self._frozen = set()
        self._relays = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = f"postgresql://postgres@127.0.0.1:{self._server.sockets[0].getsockname()[1]}{self._target.path}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._relays)

    def cut(self):
        """Drops every connection, and each new one."""
        self._is_down = True
        for pair in self._pairs:
            _drop(pair)

    def hang(self):
        """Swallows for good all that is sent on every connection, and on each new one."""
        self._is_hanging = True
        self._frozen |= self._pairs

    def repair(self):
        self._is_down = self._is_hanging = False

    def lose_answer(self, mark, answer=b"COMMIT", stays_down=False):
        """Drops the next connection that sends `mark`, once the server has done what it reports with `answer`."""
        self._doomed = mark, answer, stays_down

    async def _relay(self, from_client, to_client):
        self._relays.add(asyncio.current_task())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target.port)
        pair, is_marked = (to_client, to_server), False
        self._pairs.add(pair)
        if self._is_hanging:
            self._frozen.add(pair)

        def lets_ask(data):
            nonlocal is_marked
            self.round_trips += 1
            is_marked |= bool(self._doomed) and self._doomed[0] in data
            return True

        def lets_answer(data):
            if is_marked and self._doomed and self._doomed[1] in data:
                self._is_down, self._doomed, self.lost = self._doomed[2], None, self.lost + 1
                return False
            return True

        async def pump(reader, writer, lets, delay_seconds=0):
            with suppress(ConnectionError):
                while not self._is_down and (data := await reader.read(1 << 16)) and lets(data):
                    await asyncio.sleep(delay_seconds)
                    if pair not in self._frozen:
                        writer.write(data)
            _drop(pair)

        await asyncio.gather(
            pump(from_client, to_server, lets_ask, self._delay_seconds), pump(from_server, to_client, lets_answer)
        )
        self._pairs.remove(pair)


def _drop(pair):
    for writer in pair:
        writer.transport.abort()
