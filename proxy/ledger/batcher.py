"""Gathers the waiting admissions and settlements into one transaction, which is what makes them cheap.

Theory of operation. A caller adds its admission or settlement, and awaits a future. One job, `write_forever`, hands
everything that is pending to the writer's thread, and answers the futures once the transaction has committed. Events
leave at that moment too, so a transaction that fails announces nothing.

An admission whose ruling is to wait stays pending. It is judged again when it is first in its queues and a hold ends
there. A wait can also end by a new minute, a stop, an approval, or a settlement on another replica. So on a timer,
and after each change made by a person, a few waiters are checked: those whose last check is oldest. If that ends
a wait, the next few follow at once.

When a commit fails, it may still have happened. So a settlement stays pending until a commit succeeds (writing it
twice charges once), and a hold that was granted in the failed commit gets a settlement that releases it. Likewise, tool
calls that were held back get one that takes back their fees.

When a transaction meets one of our own bugs, each of its members is tried alone, so that only one call fails.

The database may hang with the writer's thread inside it. So a second job, `watch_forever`, keeps the time, and tells
callers that the ledger is unavailable when they have waited too long.
"""

import asyncio
import heapq
import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Generic, TypeVar

from proxy.core.events import Event
from proxy.core.records import Call, Hold
from proxy.core.refusal import INTERNAL_ERROR, Refusal
from proxy.ledger.admission import AdmissionRequest, Ruling
from proxy.ledger.db.database import UnavailableError
from proxy.ledger.settlement import Receipt, Settlement, call_of, in_full
from proxy.ledger.writer import Timing, Writer

T = TypeVar("T")
# A check takes this many of the waiters that are first in their queues, and this many others.
FIRSTS_CHECKED, OTHERS_CHECKED = 16, 4
CROWD, MAX_SLOWDOWN = 400, 4  # a check goes through all waiters, so each so many of them make checks rarer
QUIET_TURNS = 5  # of the event loop: about as many as a call takes from its socket to the ledger
MAX_GATHERING_TURNS = 24
MAX_SETTLEMENTS = 250  # in one transaction, so that a backlog doesn't keep the lock for long
UNAVAILABLE = Refusal("ledger_unavailable", "The budget ledger can't be reached, so nothing is spent. Retry shortly.")
_CHECKED_AT = attrgetter("checked_at")

log = logging.getLogger("spendgate")


@dataclass(frozen=True, slots=True)
class Listeners:
    """They are called on the event loop, after a commit."""

    on_event: Callable[[Event], None]
    on_lapsed: Callable[[Call], None]  # a call of a dead process was charged


@dataclass(slots=True)
class _Pending(Generic[T]):
    answer: asyncio.Future[T]
    since: float

    def end(self, answer: T) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


class Batcher:
    def __init__(self, writer: Writer, thread: Executor, timing: Timing, listeners: Listeners) -> None:
        self.admissions: dict[AdmissionRequest[Any], _Pending[Ruling[Any] | Refusal]] = {}  # in order of arrival
        self.settlements: dict[Settlement, _Pending[Receipt | None]] = {}
        self.is_closing = False
        self.is_unavailable = False
        self._writer = writer
        self._thread = thread
        self._timing = timing
        self._listeners = listeners
        self._loop = asyncio.get_running_loop()
        self._work = asyncio.Event()
        self._is_check_due = False
        self._answered_at = time.monotonic()

    def admit(self, admission: AdmissionRequest[T]) -> asyncio.Future[Ruling[T] | Refusal]:
        pending = self.admissions[admission] = self._pending()
        return pending.answer

    def settle(self, settlement: Settlement) -> asyncio.Future[Receipt | None]:
        pending = self.settlements[settlement] = self._pending()
        return pending.answer

    def wake(self) -> None:
        """Something may have changed for the waiters."""
        self._is_check_due = True
        self._work.set()

    def reject(self, admission: AdmissionRequest[Any], refusal: Refusal = UNAVAILABLE) -> None:
        if pending := self.admissions.pop(admission, None):
            pending.end(refusal)
        if isinstance(hold := admission.effect, Hold):  # it may have been committed, and nobody will use it
            call = call_of(hold)
            call.failure, call.status = refusal.code, refusal.status
            self.settle(Settlement(call, hold))

    async def write_forever(self) -> None:
        while True:
            await self._work.wait()
            await self._gather()
            self._drop_answered()
            checked = self._choose_waiters() if self._is_check_due else []
            await self._commit(list(self.settlements)[:MAX_SETTLEMENTS], list(self.admissions))
            if any(not each.is_waiting for each in checked):
                self.wake()
            if self.settlements and not self.is_unavailable:
                self._work.set()

    async def watch_forever(self) -> None:
        while True:
            slowdown = min(1 + len(self.admissions) // CROWD, MAX_SLOWDOWN)
            await asyncio.sleep(self._timing.poll_seconds * slowdown)
            self._is_check_due = True
            now = time.monotonic()
            if self.admissions or self.settlements or now >= self._writer.upkeep_due_at:
                self._work.set()
            if (overdue := now - self._timing.unavailable_seconds) > self._answered_at:
                for admitting in self.admissions.values():
                    if admitting.since < overdue:
                        admitting.end(UNAVAILABLE)
                for settling in self.settlements.values():
                    if settling.since < overdue:
                        settling.end(None)
                self._drop_answered()

    def _choose_waiters(self) -> list[AdmissionRequest[Any]]:
        self._is_check_due, now = False, time.monotonic()
        waiters = [each for each in self.admissions if each.is_waiting]
        firsts, others = [each for each in waiters if each.is_first], [each for each in waiters if not each.is_first]
        chosen = heapq.nsmallest(FIRSTS_CHECKED, firsts, _CHECKED_AT) + heapq.nsmallest(
            OTHERS_CHECKED, others, _CHECKED_AT
        )
        for each in chosen:
            each.is_due, each.checked_at = True, now
        return chosen

    def _drop_answered(self) -> None:
        self.admissions = {each: pending for each, pending in self.admissions.items() if not pending.answer.done()}

    async def _gather(self) -> None:
        """Lets the calls that are about to arrive join the batch. On an idle event loop this takes no time."""
        quiet_turns = 0
        for _ in range(MAX_GATHERING_TURNS):
            self._work.clear()
            await asyncio.sleep(0)
            quiet_turns = 0 if self._work.is_set() else quiet_turns + 1
            if quiet_turns == QUIET_TURNS:
                break
        self._work.clear()

    def _pending(self) -> _Pending[Any]:
        self._work.set()
        return _Pending(self._loop.create_future(), time.monotonic())

    async def _commit(self, settlements: list[Settlement], admissions: list[AdmissionRequest[Any]]) -> None:
        try:
            committed = await self._loop.run_in_executor(self._thread, self._writer.commit, settlements, admissions)
        except UnavailableError as error:
            if not self.is_unavailable:
                log.error("the ledger is unavailable, so calls are refused: %s", error)
            self.is_unavailable = True
            for pending in self.settlements.values():
                pending.end(None)  # the reply goes out, and the settlement stays to be tried again
            for admission in admissions:
                self.reject(admission)
        except Exception as bug:  # noqa: BLE001 - it must cost only the call that met it
            await self._isolate(settlements, admissions, bug)
        else:
            if self.is_unavailable:
                log.warning("the ledger is back")
            self.is_unavailable, self._answered_at = False, time.monotonic()
            for settlement in settlements:
                self.settlements.pop(settlement).end(settlement.receipt or Receipt(settlement.call))
            for admission in admissions:
                self._answer(admission)
            for event in committed.events:
                self._listeners.on_event(event)
            for call in committed.lapsed:
                self._listeners.on_lapsed(call)

    def _answer(self, admission: AdmissionRequest[Any]) -> None:
        """Unless it must wait, and still can."""
        pending = self.admissions.get(admission)
        if pending is None or pending.answer.done():
            self.reject(admission)
            return
        is_patient = self._answered_at - pending.since < admission.patience_seconds and not self.is_closing
        if admission.ruling is None:
            self._work.set()  # each transaction counts more of the spend that it must be judged by
        elif not (admission.is_waiting and is_patient and not admission.is_abandoned()):
            self.admissions.pop(admission).end(admission.ruling)

    async def _isolate(
        self, settlements: list[Settlement], admissions: list[AdmissionRequest[Any]], bug: Exception
    ) -> None:
        if len(settlements) + len(admissions) > 1:
            for settlement in settlements:
                await self._commit([settlement], [])
            for admission in admissions:
                admission.is_due = True
                await self._commit([], [admission])
            return
        log.error("a ledger transaction failed", exc_info=bug)
        for admission in admissions:
            self.reject(admission, INTERNAL_ERROR)
        for settlement in settlements:
            self.settlements.pop(settlement).end(None)
            # Each try stores less, so that the hold ends even if some part of the record can't be stored.
            if settlement.review or settlement.tool_calls or settlement.tool_results or settlement.rule_set:
                self.settle(Settlement(settlement.call, settlement.hold))
            elif settlement.hold and not settlement.call.lapsed:
                self.settle(in_full(settlement.hold, "Its record could not be stored"))
