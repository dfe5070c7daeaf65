"""The ledger in a file."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from proxy.ledger.db.database import (
    LOCK_WAIT_SECONDS,
    ROWS_PER_STATEMENT,
    Database,
    Insert,
    LockedError,
    Row,
    UnavailableError,
    cases_of,
    in_steps,
)

KEPT_LOG_BYTES = 64 << 20  # the log grows for as long as a report reads, and is then cut back to this
CHECKPOINT_PAGES = 12_000  # busy pages change many times between checkpoints, and are copied once
VALUES_PER_INSERT = 800  # each number of rows is another statement to cache, and wide ones take much memory
_OUR_FAULTS = (sqlite3.DataError, sqlite3.IntegrityError, sqlite3.ProgrammingError)

# Without these, sqlite3 searches for an adapter each time that it binds a flag or a NULL, which is slow.
sqlite3.register_adapter(bool, int)
sqlite3.register_adapter(type(None), {None: None}.get)


class Sqlite(Database):
    now_ms_sql = "CAST((julianday('now') - 2440587.5) * 86400000 AS BIGINT)"

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path
        self._data_version: list[Row] = []
        self._temp_store = ""
        self._connection: sqlite3.Connection | None = None

    def run(self, sql: str, values: Sequence[object] = ()) -> list[Row]:
        try:
            return (self._connection or self._connect()).execute(sql, values).fetchall()
        except _OUR_FAULTS:
            raise
        except (sqlite3.Error, OSError) as error:
            cause = getattr(error, "sqlite_errorname", "")
            if cause == "SQLITE_ERROR":  # the statement itself is wrong
                raise
            kind = LockedError if cause.startswith("SQLITE_BUSY") else UnavailableError
            raise kind(f"{self.name}: {error}") from None

    def insert(self, into: Insert, rows: Sequence[Row]) -> None:
        # With OR FAIL, SQLite need not copy each page that it changes in order to undo this one statement.
        for marks, values in in_steps(rows, min(ROWS_PER_STATEMENT, VALUES_PER_INSERT // len(into.types))):
            self.run(f"INSERT OR FAIL INTO {into.table} ({into.columns}) VALUES {marks} {into.on_conflict}", values)

    def others_may_have_written(self) -> bool:
        earlier, self._data_version = self._data_version, self.run("PRAGMA data_version")
        return earlier != self._data_version

    def define(self, statement: str) -> None:
        self.run(statement)

    def contains(self, column: str, text: str) -> tuple[str, list[object]]:
        pattern = "".join(each if each == "^" else f"[{cases_of(each)}]" for each in text)
        return f"{column} GLOB ?", [f"*{pattern}*"]

    def allow_long_transaction(self) -> None:
        """SQLite has no time limits, but what such a transaction sorts may not fit in memory."""
        self._set_temp_store("FILE")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._data_version, self._temp_store = None, [], ""

    def _begin(self, write: bool) -> None:
        # An upsert copies each page that it changes to a temporary store. A report's sorts are too large for memory.
        self._set_temp_store("MEMORY" if write else "FILE")
        self.run("BEGIN IMMEDIATE" if write else "BEGIN")

    def _set_temp_store(self, place: str) -> None:
        if place != self._temp_store:
            self.run(f"PRAGMA temp_store = {place}")
            self._temp_store = place

    def _interrupt(self) -> None:
        if connection := self._connection:
            with suppress(sqlite3.ProgrammingError):  # it has just been closed
                connection.interrupt()

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._connection = sqlite3.connect(
            self._path, LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False, cached_statements=512
        )
        self._connection.execute("PRAGMA journal_mode = WAL")
        self._connection.execute("PRAGMA synchronous = FULL")  # a hold survives a power cut too
        self._connection.execute(f"PRAGMA journal_size_limit = {KEPT_LOG_BYTES}")
        self._connection.execute(f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}")
        return self._connection
