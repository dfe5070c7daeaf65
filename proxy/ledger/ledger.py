"""The ledger as the rest of the proxy sees it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from queue import LifoQueue
from typing import TypeVar

from proxy.balances import Wait
from proxy.ledger.admission import Ticket
from proxy.ledger.batcher import Batcher
from proxy.ledger.books import Books
from proxy.ledger.database import Database, UnavailableError
from proxy.ledger.opening import database_at, migrate
from proxy.ledger.periods import Calendar
from proxy.ledger.settlement import Settlement
from proxy.ledger.writer import Timing, Writer
from proxy.records import Call
from proxy.refusal import RefusedError

T = TypeVar("T")
READERS = 2  # of each kind
REPORT_SECONDS = 120
OPENING_TRIES = 3  # processes that create one SQLite file together can lock each other out for a moment

log = logging.getLogger("spendgate")


class _Readers:
    def __init__(self, location: str) -> None:
        self.threads = ThreadPoolExecutor(READERS, "ledger-reader")
        self._idle: LifoQueue[Database] = LifoQueue()
        for _ in range(READERS):
            self._idle.put(database_at(location))

    def read(self, query: Callable[[Database], T]) -> T:
        db = self._idle.get()
        try:
            with db.transaction():
                return query(db)
        finally:
            self._idle.put(db)

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        while not self._idle.empty():
            self._idle.get().close()


class Ledger:
    """Raises `ledger_unavailable` wherever the database is away."""

    def __init__(
        self,
        location: str,
        calendar: Callable[[], Calendar],
        clock: Callable[[], int],
        timing: Timing,
        on_lapsed: Callable[[Call], None],
    ) -> None:
        self._timing = timing
        self._writer = Writer(database_at(location), calendar, clock, timing)
        self._thread = ThreadPoolExecutor(1, "ledger-writer")
        self._batcher = Batcher(self._writer, self._thread, timing, on_lapsed)
        self._lookups, self._reports = _Readers(location), _Readers(location)
        self.name = self._writer.db.name

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        await self._migrate()
        chores = [
            asyncio.create_task(each) for each in (self._batcher.write_for_ever(), self._batcher.watch_for_ever())
        ]
        try:
            yield
        finally:
            await self._flush()
            for chore in chores:
                chore.cancel()
            with suppress(RefusedError):
                await self._within(self._timing.away_seconds, self._thread, self._writer.resign)
                await self._within(self._timing.away_seconds, self._thread, self._writer.db.close)
            self._thread.shutdown(wait=False)
            self._lookups.close()
            self._reports.close()

    @property
    def waiting_calls(self) -> int:
        return sum(isinstance(ticket.verdict, Wait) for ticket in self._batcher.tickets)

    async def admit(self, ticket: Ticket) -> None:
        """Returns once the ticket's verdict is committed. That is a `Wait` only if it can wait no longer."""
        if not await self._batcher.admit(ticket):
            raise _away()

    def settle(self, settlement: Settlement) -> asyncio.Future[bool]:
        """Tells whether it is written yet. If not, or if nobody waits to hear, it is tried until it is."""
        return self._batcher.settle(settlement)

    async def check(self) -> None:
        await self.look_up(lambda db: db.run("SELECT version FROM ledger_format"))
        if self._batcher.is_away:  # a full disk can still be read
            raise _away()

    def dismiss_waiters(self) -> None:
        """From now on, as the process is about to end."""
        self._batcher.is_closing = True

    async def write(self, change: Callable[[Books], T]) -> T:
        """In a transaction of its own, which an exception rolls back."""

        def transact() -> T:
            with self._writer.books() as books:
                return change(books)

        result = await self._within(self._timing.away_seconds, self._thread, transact)
        self._batcher.rouse()
        return result

    async def look_up(self, query: Callable[[Database], T]) -> T:
        """For a few rows. It never queues behind a `report`."""
        return await self._within(self._timing.away_seconds, self._lookups.threads, lambda: self._lookups.read(query))

    async def report(self, query: Callable[[Database], T]) -> T:
        return await self._within(REPORT_SECONDS, self._reports.threads, lambda: self._reports.read(query))

    async def _within(self, seconds: float, threads: Executor, work: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.get_running_loop().run_in_executor(threads, work)
        except (TimeoutError, UnavailableError) as error:
            log.debug("the ledger did not answer: %r", error)
            raise _away() from None

    async def _migrate(self) -> None:
        for _ in range(OPENING_TRIES - 1):
            with suppress(UnavailableError):
                return await asyncio.to_thread(migrate, self._writer.db)
            await asyncio.sleep(self._timing.poll_seconds)
        return await asyncio.to_thread(migrate, self._writer.db)

    async def _flush(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timing.lease_seconds):
                while self._batcher.settlements:
                    await asyncio.sleep(self._timing.poll_seconds / 10)
        if unwritten := len(self._batcher.settlements):
            log.error("%d settlements could not be written, so their holds will be charged in full", unwritten)


def _away() -> RefusedError:
    return RefusedError("ledger_unavailable", "The budget ledger can't be reached, so nothing is spent. Retry shortly.")
