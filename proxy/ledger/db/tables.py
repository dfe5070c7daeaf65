"""Records to rows and back. A record's fields are its table's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any, Generic, TypeVar

from proxy.core.accounts import Account, Balance
from proxy.core.keys import Key
from proxy.core.periods import Period
from proxy.core.records import Adjustment, AuditEntry, Call, Hold, RuleSet, ToolCall
from proxy.core.stored import from_json, to_json
from proxy.core.tasks import Memory, Task
from proxy.ledger.db.database import Database, Insert, Row, in_steps

R = TypeVar("R")


def _names(record: Any) -> list[str]:
    return [field.name for field in fields(record)]


def _stored_type(hint: object) -> type:
    return next((kind for kind in (bool, int) if hint in (kind, kind | None)), str)


def matching(db: Database, columns: str, table: str, condition: str, keys: Sequence[Row], *more: object) -> list[Row]:
    """Looks up many keys at once. The condition names a key's values `column1`, `column2` and so on."""
    rows = []
    for marks, values in in_steps(keys):
        sql = f"SELECT {columns} FROM (VALUES {marks}) AS wanted CROSS JOIN {table} WHERE {condition}"
        rows += db.run(sql, [*values, *more])
    return rows


class Table(Generic[R]):
    def __init__(
        self, name: str, record: type[R], key: Sequence[str] = (), columns: Mapping[str, object] | None = None
    ) -> None:
        """With a `key`, writing a row that exists replaces it. `columns` are names with their type hints."""
        self.name = name
        self._record = record
        self._values = attrgetter(*_names(record))
        columns = columns or record.__annotations__
        self.columns = ", ".join(columns)
        changes = ", ".join(f"{column} = excluded.{column}" for column in columns if column not in key)
        on_conflict = f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}" if key else ""
        self._into = Insert(name, self.columns, tuple(map(_stored_type, columns.values())), on_conflict)

    def row(self, record: R) -> Row:
        row: Row = self._values(record)
        return row

    def record(self, row: Row) -> R:
        return self._record(*row)

    def select(self, db: Database, rest: str, values: Sequence[object] = ()) -> list[R]:
        return [self.record(row) for row in db.run(f"SELECT {self.columns} FROM {self.name} {rest}", values)]

    def write(self, db: Database, records: Sequence[R]) -> None:
        self.write_rows(db, list(map(self.row, records)))

    def write_rows(self, db: Database, rows: Sequence[Row]) -> None:
        if rows:
            db.insert(self._into, rows)


class _Balances(Table[Balance]):
    def __init__(self) -> None:
        _account, _period, *amounts = _names(Balance)
        columns = Account.__annotations__ | Period.__annotations__
        columns |= {name: Balance.__annotations__[name] for name in amounts}
        super().__init__("balances", Balance, ("task", "scope", "team", "id", "ends_at_ms", "starts_at_ms"), columns)
        self._values = attrgetter(*amounts)

    def row(self, record: Balance) -> Row:
        row: Row = record.account + record.period + self._values(record)
        return row

    def record(self, row: Row) -> Balance:
        return Balance(Account(*row[:4]), Period(*row[4:6]), *row[6:])


class _Tasks(Table[Task]):
    def __init__(self) -> None:
        super().__init__("tasks", Task, key=("team", "id"))
        *plain, _memory = _names(Task)
        self._values = attrgetter(*plain)
        only_memory = "ON CONFLICT (team, id) DO UPDATE SET memory = excluded.memory"
        self._memories = self._into._replace(on_conflict=only_memory)

    def write_changes(self, db: Database, changes: list[tuple[Row, Row]]) -> None:
        """Takes old and new rows. Most calls change only a task's memory, and then no index need be rewritten."""
        self.write_rows(db, [new for old, new in changes if old[:-1] != new[:-1]])
        if memories := [new for old, new in changes if old[:-1] == new[:-1]]:
            db.insert(self._memories, memories)

    def row(self, record: Task) -> Row:
        return (*self._values(record), "" if record.memory == _NO_MEMORY else to_json(Memory, record.memory))

    def record(self, row: Row) -> Task:
        memory = from_json(Memory, row[-1]) if row[-1] else Memory()
        return super().record((*row[:-1], memory))


_NO_MEMORY = Memory()
BALANCES = _Balances()
SAME_ACCOUNT = "scope = column1 AND team = column2 AND id = column3 AND task = column4"  # for `matching`
TASKS = _Tasks()
KEYS = Table("keys", Key, key=("id",))
ADJUSTMENTS = Table("adjustments", Adjustment)
HOLDS = Table("holds", Hold)
CALLS = Table("calls", Call)
TOOL_CALLS = Table("tool_calls", ToolCall)
RULE_SETS = Table("rule_sets", RuleSet, key=("team", "agent", "hash"))
AUDIT = Table("audit", AuditEntry)
