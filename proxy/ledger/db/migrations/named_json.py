"""Part of format 2: format 1 stored JSON as lists of values, and this gives each value its name.

The names are spelt out here because the dataclasses that read them will change, and a migration must not.
"""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from proxy.ledger.db.database import Database, in_steps

READ_AT_ONCE = 10_000
WRITTEN_AT_ONCE = 400

_CONVERSATION = (
    *("model", "warm_tokens", "warm_until_ms", "writes_cache", "output_tokens", "prefix_was_edited"),
    *("steps", "last_step", "forgiven_steps", "last_forgiven_step", "is_looping"),
)
_PREMISES = ("refusal", "route", "is_internal", "may_change_upstream", "limits")
_TASK_LIMIT = ("base_nanos", "cap_nanos", "approved_nanos")
_PROMPT_PART = ("kind", "hash", "characters", "lines", "sketch")


def rewrite(db: Database) -> Iterator[str]:
    """Yields how far it has come."""

    @lru_cache(10_000)
    def lineage(team: str, task_id: str) -> tuple[str, ...]:
        found = db.run("SELECT parent FROM tasks WHERE team = ? AND id = ?", [team, task_id])
        return (task_id, *lineage(team, found[0][0] or "")) if found else ()

    @lru_cache(10_000)
    def premises(text: str, team: str, task_id: str) -> str:
        named = _named(_PREMISES, json.loads(text))
        limits = zip(lineage(team, task_id), named["limits"] or (), strict=False)
        return _text(named | {"limits": {task: _named(_TASK_LIMIT, limit) for task, limit in limits}})

    yield from _rewrite(db, "tasks", "memory", _memory)
    yield from _rewrite(db, "rule_sets", "outline", _fingerprint)
    yield from _rewrite(db, "calls", "premises", premises, "team", "task")


def _memory(text: str) -> str:
    conversations, failed_steps, rejections = json.loads(text)
    named = {key: _named(_CONVERSATION, values) for key, values in conversations.items()}
    return _text({"conversations": named, "failed_steps": failed_steps, "rejections": rejections})


def _fingerprint(text: str) -> str:
    return _text([_named(_PROMPT_PART, values) for values in json.loads(text)])


def _named(names: tuple[str, ...], values: list[Any]) -> dict[str, Any]:
    return dict(zip(names, values, strict=True))


def _text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _rewrite(db: Database, table: str, column: str, convert: Callable[..., str], *others: str) -> Iterator[str]:
    """`convert` gets the column's text, then the values of the `others`."""
    [(first, last)] = db.run(f"SELECT COALESCE(MIN(seq), 1), COALESCE(MAX(seq), 0) FROM {table}")
    select = f"SELECT seq, {', '.join((column, *others))} FROM {table} WHERE seq >= ? AND seq < ? AND {column} != ''"
    for start in range(first, last + 1, READ_AT_ONCE):
        rows = [(seq, convert(*values)) for seq, *values in db.run(select, [start, start + READ_AT_ONCE])]
        for marks, values in in_steps(rows, WRITTEN_AT_ONCE):
            db.run(f"UPDATE {table} SET {column} = column2 FROM (VALUES {marks}) AS new WHERE seq = column1", values)
        yield f"{table}, {min(1, (start + READ_AT_ONCE - first) / (last + 1 - first)):.0%}"
