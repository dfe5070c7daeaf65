"""The transactions that change the ledger. All of this runs on one thread."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from proxy.ledger.admission import Ticket, admit
from proxy.ledger.books import Books, Entry, entry_of
from proxy.ledger.database import Database, UnavailableError
from proxy.ledger.periods import Calendar
from proxy.ledger.settlement import Settlement, settle, settle_lapsed
from proxy.records import Call


@dataclass(frozen=True, slots=True)
class Timing:
    lease_seconds: float = 15
    away_seconds: float = 4  # how long a caller waits for the database
    poll_seconds: float = 0.1  # how soon a waiter sees what another replica did

    @property
    def renew_seconds(self) -> float:
        return self.lease_seconds / 5


class Writer:
    def __init__(self, db: Database, calendar: Callable[[], Calendar], clock: Callable[[], int], timing: Timing):
        self.db = db
        self.upkeep_due_at = 0.0
        self._calendar = calendar
        self._clock = clock
        self._timing = timing
        self._lease = secrets.token_hex(8)
        self._reachable_since: float | None = None

    @contextmanager
    def books(self) -> Iterator[Books]:
        try:
            with self.db.transaction(write=True):
                books = Books(self.db, self._calendar(), self._clock(), self._lease)
                yield books
                books.save()
        except UnavailableError:
            self._reachable_since, self.upkeep_due_at = None, 0
            raise

    def commit(self, settlements: list[Settlement], tickets: list[Ticket], thorough: bool) -> list[Call]:
        """Returns the calls of dead processes that it charged on the way."""
        lapsed = self._keep_up() if time.monotonic() >= self.upkeep_due_at else []
        if settlements or tickets:
            with self.books() as books:
                fresh = [ticket for ticket in tickets if thorough or ticket.verdict is None]
                entries = [Entry(ticket.claim.account, books.now_ms) for ticket in fresh]
                books.fetch(entries + [entry_of(settlement.call) for settlement in settlements])
                settle(books, settlements)
                admit(books, tickets, thorough)
        return lapsed

    def resign(self) -> None:
        with self.books():
            self.db.run("DELETE FROM leases WHERE id = ?", [self._lease])

    def _keep_up(self) -> list[Call]:
        now = time.monotonic()
        with self.books() as books:
            self.db.run(
                f"INSERT INTO leases (id, expires_at_ms) VALUES (?, {self.db.now_ms_sql} + ?)"
                " ON CONFLICT (id) DO UPDATE SET expires_at_ms = excluded.expires_at_ms",
                [self._lease, int(self._timing.lease_seconds * 1000)],
            )
            self._reachable_since = self._reachable_since or now
            # After an outage every lease has lapsed, so the living get time to renew theirs.
            is_settled_in = now - self._reachable_since >= 2 * self._timing.renew_seconds
            lapsed = settle_lapsed(books) if is_settled_in else []
        self.upkeep_due_at = now + self._timing.renew_seconds
        return lapsed
