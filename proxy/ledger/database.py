"""What the ledger needs of a database."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

Row = tuple[Any, ...]
LOCK_WAIT_SECONDS = 3


class LedgerError(Exception):
    """The ledger can't be used at all."""


class UnavailableError(LedgerError):
    """The database is away, full or locked. If this came from a commit, the commit may have happened."""


class Database(ABC):
    """One connection, for one thread at a time. It connects when needed, and again after a fault."""

    now_ms_sql: ClassVar[str]
    name: str  # for people, so with no password

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[None]:
        """Readers see one snapshot. Writers take turns, since every call is charged to everyone's row anyway."""
        try:
            self._begin(write)
            yield
            self.run("COMMIT")
        except BaseException:
            self.close()  # which rolls back, whatever state the connection is in
            raise

    @abstractmethod
    def run(self, sql: str, values: Sequence[object] = ()) -> list[Row]:
        """Each `?` takes a value."""

    @abstractmethod
    def define(self, statement: str) -> None:
        """Runs one statement of a migration, which is written as SQLite spells it."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _begin(self, write: bool) -> None: ...
