"""What the ledger needs of a database."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain
from typing import Any, ClassVar, NamedTuple

from proxy.core.refusal import RefusedError

Row = tuple[Any, ...]
LOCK_WAIT_SECONDS = 3
ROWS_PER_STATEMENT = 32  # more would save round trips, but each size is another statement to cache


class Insert(NamedTuple):
    """Where rows go."""

    table: str
    columns: str  # with commas between them
    types: tuple[type, ...]  # of each column: `int`, `bool` or `str`
    on_conflict: str = ""


class LedgerError(Exception):
    """The ledger can't be used at all."""


class UnavailableError(LedgerError):
    """The database is unreachable, full, locked or too new. A commit that raises this may have happened."""


class LockedError(UnavailableError):
    """Another connection kept the write lock for too long."""


class Database(ABC):
    """One connection, for one thread at a time. It connects when needed, and again after a fault."""

    now_ms_sql: ClassVar[str]
    name: str  # for people, so with no password
    _busy_since: float | None = None

    @contextmanager
    def transaction(self, write: bool = False, commit: bool = True) -> Iterator[None]:
        """Readers see one snapshot. Writers take turns, since every call changes the global balance anyway."""
        self._busy_since = time.monotonic()
        try:
            self._begin(write)
            yield
            self.run("COMMIT" if commit else "ROLLBACK")
        except RefusedError:  # any caller can cause one, so it must not cost a new connection
            with suppress(UnavailableError):
                self.run("ROLLBACK")
            raise
        except BaseException:
            self.close()  # which rolls back, whatever state the connection is in
            raise
        finally:
            self._busy_since = None

    def interrupt_after(self, seconds: float) -> None:
        """From another thread: makes a transaction that has lasted this long fail."""
        if (since := self._busy_since) is not None and time.monotonic() - since >= seconds:
            self._busy_since = None
            self._interrupt()

    @abstractmethod
    def run(self, sql: str, values: Sequence[object] = ()) -> list[Row]:
        """Each `?` takes a value."""

    @abstractmethod
    def insert(self, into: Insert, rows: Sequence[Row]) -> None:
        """If it fails, some of the rows may be there until the transaction is rolled back."""

    @abstractmethod
    def others_may_have_written(self) -> bool:
        """Since this connection's last write transaction. Ask it once in each of those."""

    @abstractmethod
    def define(self, statement: str) -> None:
        """Runs one statement of a migration, which is written as SQLite spells it."""

    @abstractmethod
    def contains(self, column: str, text: str) -> tuple[str, list[object]]:
        """A condition and its values: that the column holds the text, in any case.

        Neither database's `LOWER` knows letters beyond ASCII here, so the pattern lists the cases of each letter.
        """

    @abstractmethod
    def allow_long_transaction(self) -> None:
        """Lifts the time limits that suit calls, until this transaction ends."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _begin(self, write: bool) -> None: ...

    @abstractmethod
    def _interrupt(self) -> None: ...


def in_steps(rows: Sequence[Row], size: int = ROWS_PER_STATEMENT) -> Iterator[tuple[str, list[object]]]:
    """`(?, ?), (?, ?)` and its values, for as many statements as the rows need."""
    for start in range(0, len(rows), size):
        step = rows[start : start + size]
        yield _marks(len(step), len(step[0])), list(chain.from_iterable(step))


@lru_cache(1024)
def _marks(rows: int, columns: int) -> str:
    return ",".join([f"({','.join('?' * columns)})"] * rows)


def cases_of(character: str) -> str:
    return "".join(sorted(each for each in {character, character.lower(), character.upper()} if len(each) == 1))
