"""Keeping the hourly totals, which let a report read few rows however many calls there are.

Summing trails behind the calls and is no part of settling them. `totals` reads what has been summed.
"""

from dataclasses import dataclass

from proxy.core.periods import HOUR_MS
from proxy.ledger.db.database import Database, Insert, Row
from proxy.ledger.queries.selection import Grouping
from proxy.ledger.queries.sources import CALLS, MAIN_MEASURES, TOOL_CALLS, Source
from proxy.ledger.transaction import Transaction

SUMMED_AT_ONCE = 500  # the sums may have a row for each record, and all of them are in memory together
TEAMS_PER_RUN, MIN_RUNS, MAX_RUNS = 50, 4, 20  # see `due_batches`
SUMMED = (CALLS, TOOL_CALLS)  # adjustments are few

NAME_COLUMNS = ("name", "detail", "subdetail")
_KEY: dict[str, type] = {"kind": str, "at_ms": int, "team": str} | dict.fromkeys(NAME_COLUMNS, str)

# Each kind of total is kept by hour, team and these, in its `NAME_COLUMNS`. Those with the fewest rows are first.
KINDS: dict[str, tuple[Grouping, ...]] = {
    "model": ("model", "upstream"),
    "tool": ("tool",),
    "step": ("step",),
    "agent": ("agent",),
    "agent_model": ("agent", "model"),
    "user": ("user", "key"),
    "task": ("task", "user"),
    "model_task": ("model", "task", "user"),
}
_OF_MANY_NAMES = ["user", "task", "model_task"]
_OF_FEW_NAMES = [kind for kind in KINDS if kind not in _OF_MANY_NAMES]


def keeps(kind: str, measure: str) -> bool:
    """The kind with the most rows has only the main measures, so that it is cheap to write."""
    return kind != "model_task" or measure in MAIN_MEASURES


def _measures(source: Source, kind: str) -> list[str]:
    return [measure for measure in source.measures if keeps(kind, measure)]


def mark(db: Database, source: Source, kind: str) -> int:
    """The last record that the totals of this kind cover."""
    return next((seq for (seq,) in db.run("SELECT seq FROM totalled WHERE source = ?", [f"{source.table} {kind}"])), 0)


@dataclass(frozen=True, slots=True)
class Batch:
    """The sums of a run of records, worked out by a reader. It has one kind, so that the write lock is held briefly."""

    source: Source
    kind: str
    after: int
    last: int
    rows: list[Row]

    def add(self, tx: Transaction) -> None:
        """Does nothing if another replica was quicker."""
        db, claim = tx.db, "INSERT INTO totalled (source, seq) VALUES (?, ?) ON CONFLICT (source) DO UPDATE SET seq = ?"
        if mark(db, self.source, self.kind) != self.after:
            return
        db.run(claim, [f"{self.source.table} {self.kind}", self.last, self.last])
        names = _measures(self.source, self.kind)
        additions = ", ".join(f"{name} = totals.{name} + excluded.{name}" for name in names)
        on_conflict = f"ON CONFLICT ({', '.join(_KEY)}) DO UPDATE SET {additions}"
        into = Insert("totals", ", ".join([*_KEY, *names]), (*_KEY.values(), *[int] * len(names)), on_conflict)
        db.insert(into, [row[: len(into.types)] for row in self.rows])


def due_batches(db: Database, now_ms: int, teams: int = 1) -> list[Batch]:
    """Empty until enough records have gathered.

    A kind with few names has about a row for each team, however long the run. So its runs are longer, the more teams.
    """
    runs = min(MIN_RUNS + teams // TEAMS_PER_RUN, MAX_RUNS)
    return [
        batch
        for source in SUMMED
        for kinds, length in ((_OF_FEW_NAMES, runs * SUMMED_AT_ONCE), (_OF_MANY_NAMES, SUMMED_AT_ONCE))
        for batch in _next_batches(db, source, kinds, length, now_ms)
    ]


def _next_batches(db: Database, source: Source, kinds: list[str], length: int, now_ms: int) -> list[Batch]:
    """Kinds that have fallen behind the others come first."""
    marks = {kind: mark(db, source, kind) for kind in kinds}
    after = min(marks.values())
    ahead = min((seq for seq in marks.values() if seq > after), default=None)
    if not (last := ahead or _end_of_final_run(db, source, after, length, now_ms)):
        return []
    behind = [kind for kind in kinds if marks[kind] == after]
    rows = _sums(db, source, behind, after, last)
    return [Batch(source, kind, after, last, [row for row in rows if row[0] == kind]) for kind in behind]


def _end_of_final_run(db: Database, source: Source, after: int, length: int, now_ms: int) -> int | None:
    """The last record of the next run, if the run is complete and none of it can change any more."""
    sql = f"SELECT seq FROM {source.table} WHERE {source.is_final} AND seq > ? ORDER BY seq LIMIT 1 OFFSET ?"
    for (last,) in db.run(sql, [after, length - 1]):
        changing = f"{source.table} WHERE seq > ? AND seq <= ? AND {source.may_change} AND at_ms + 0 > ?"
        if not db.run(f"SELECT 1 FROM {changing} LIMIT 1", [after, last, now_ms - source.final_after_ms]):
            return int(last)
    return None


def _sums(db: Database, source: Source, kinds: list[str], after: int, last: int) -> list[Row]:
    """The records are read once, and summed by all their names. Each kind is then summed from those fewer rows."""
    groupings = list(dict.fromkeys(by for kind in kinds for by in KINDS[kind]))
    columns = ", ".join(f"{source.name(by)} AS of_{by}" for by in groupings)
    sums = ", ".join(f"SUM({term}) AS {name}" for name, term in source.measures.items())
    summed = f"""
        SELECT at_ms - at_ms % {HOUR_MS} AS hour_ms, team, {columns}, {sums}
        FROM {source.table} WHERE {source.is_final} AND seq > ? AND seq <= ?
        GROUP BY {", ".join(map(str, range(1, len(groupings) + 3)))}
    """
    parts = []
    for kind in kinds:
        keys = _padded([f"of_{by}" for by in KINDS[kind]], "''", len(NAME_COLUMNS))
        terms = _padded([f"SUM({name})" for name in _measures(source, kind)], "NULL", len(source.measures))
        parts.append(f"SELECT '{kind}', hour_ms, team, {keys}, {terms} FROM summed GROUP BY 2, 3, 4, 5, 6")
    return db.run(f"WITH summed AS ({summed}) {' UNION ALL '.join(parts)}", [after, last])


def _padded(terms: list[str], filler: str, count: int) -> str:
    """Each part of a union must have the same number of columns."""
    return ", ".join(terms + [filler] * (count - len(terms)))


def rewind(db: Database) -> None:
    """For after records are deleted: SQLite numbers a new record from the last that remains."""
    for source in SUMMED:
        last = f"(SELECT COALESCE(MAX(seq), 0) FROM {source.table} WHERE {source.is_final})"
        db.run(f"UPDATE totalled SET seq = {last} WHERE source LIKE ? AND seq > {last}", [f"{source.table} %"])
