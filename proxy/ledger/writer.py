"""The transactions that change the ledger. All of this runs on one thread."""

import math
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from proxy.core.events import Event
from proxy.core.records import Call
from proxy.ledger.admission import AdmissionRequest, admit
from proxy.ledger.db.database import Database, UnavailableError
from proxy.ledger.db.formats import checked_format
from proxy.ledger.periods import Calendar
from proxy.ledger.recent import Recent
from proxy.ledger.settlement import Settlement, settle, settle_lapsed
from proxy.ledger.transaction import Transaction

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Timing:
    lease_seconds: float = 15
    unavailable_seconds: float = 4  # how long a caller waits for the database
    hung_seconds: float = 30  # a write that takes longer has its connection cut
    poll_seconds: float = 0.1  # how soon a waiter sees what another replica did

    @property
    def renew_seconds(self) -> float:
        return self.lease_seconds / 5


class Committed(NamedTuple):
    events: list[Event]
    lapsed: list[Call]  # the calls of dead processes that were charged on the way


class Writer:
    def __init__(self, db: Database, calendar: Callable[[], Calendar], clock: Callable[[], int], timing: Timing):
        self.db = db
        self.upkeep_due_at = 0.0
        self._calendar = calendar
        self._clock = clock
        self._timing = timing
        self._recent = Recent()
        self._lease = secrets.token_hex(8)
        self._renewed_at = self._reachable_since = -math.inf

    @contextmanager
    def _transaction(self, reuses_rows: bool) -> Iterator[Transaction]:
        """One that may hand tasks or balances to another thread must read its own, which outdates the recent ones.

        No SQL may change a task or a balance past the `Transaction`. It may prune a balance, as each is saved whole.
        """
        recent, self._recent = self._recent, Recent()  # it is put back only after a commit
        try:
            with self.db.transaction(write=True):
                calendar, now_ms = self._calendar(), self._clock()
                recent = (Recent() if self.db.others_may_have_written() else recent).for_next(calendar, now_ms)
                rows = recent if reuses_rows else Recent()
                tx = Transaction(self.db, calendar, now_ms, self._lease, rows)
                yield tx
                tx.save()
        except UnavailableError:
            self._renewed_at, self.upkeep_due_at = -math.inf, 0
            raise
        if reuses_rows or rows.is_empty:
            self._recent = recent

    def commit(self, settlements: list[Settlement], admissions: list[AdmissionRequest[Any]]) -> Committed:
        events = []
        lapsed = self.change(self._keep_up) if time.monotonic() >= self.upkeep_due_at else []
        if settlements or admissions:
            with self._transaction(reuses_rows=True) as tx:
                due = [admission for admission in admissions if admission.is_due]
                entries = [(payer, tx.now_ms) for admission in due for payer in admission.task_ref.payers]
                tx.fetch(entries + [(each.call.payer, each.call.at_ms) for each in settlements])
                settle(tx, settlements)
                events = [event for each in settlements if each.receipt for event in each.receipt.events]
                events += admit(tx, admissions)
        return Committed(events, lapsed)

    def change(self, change: Callable[[Transaction], T]) -> T:
        with self._transaction(reuses_rows=False) as tx:
            checked_format(self.db)  # a newer replica may have migrated it
            return change(tx)

    def resign(self) -> None:
        self.change(lambda _: self.db.run("DELETE FROM leases WHERE id = ?", [self._lease]))

    def _keep_up(self, tx: Transaction) -> list[Call]:
        now, timing = time.monotonic(), self._timing
        self.db.run(
            f"INSERT INTO leases (id, expires_at_ms) VALUES (?, {self.db.now_ms_sql} + ?)"
            " ON CONFLICT (id) DO UPDATE SET expires_at_ms = excluded.expires_at_ms",
            [self._lease, int(timing.lease_seconds * 1000)],
        )
        # After an outage every lease may have lapsed, so running replicas get time to renew their leases.
        if now - self._renewed_at > 3 * timing.renew_seconds:
            self._reachable_since = now
        self._renewed_at, self.upkeep_due_at = now, now + timing.renew_seconds
        return settle_lapsed(tx) if now - self._reachable_since >= 2 * timing.renew_seconds else []
