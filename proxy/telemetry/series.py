"""Counters and histograms that callers' text can't grow without bound.

They are plain dictionaries, as every call comes from the event loop's thread. prometheus_client's own take a lock for
each update and have no bound.
"""

from bisect import bisect_left
from collections import defaultdict

from proxy.core.text import storable

MAX_LABEL_VALUES = 100
MAX_SERIES = 2000  # of one counter, since three labels of 100 values make a million
OTHER = "other"
CALLERS_LABELS = frozenset({"agent", "model", "tool", "reason"})
BOUNDS_MS = (50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 120_000, 300_000, 600_000)

Key = tuple[str, ...]


class Labels:
    """The first values of each label. All metrics share them, so that a name is `other` in all or in none."""

    def __init__(self) -> None:
        self._values: defaultdict[str, set[str]] = defaultdict(set)

    def admit(self, label: str, value: str) -> str:
        known = self._values[label]
        if value in known:
            return value
        value = storable(value)
        if len(known) < MAX_LABEL_VALUES:
            known.add(value)
        return value if value in known else OTHER


class Counter:
    """Counts in integers, so that sums are exact. `per_unit` of them make one of the unit in its name."""

    def __init__(self, name: str, meaning: str, names: Key, labels: Labels, per_unit: int = 1) -> None:
        self.name, self.meaning, self.label_names = name, meaning, names
        self._labels = labels
        self.per_unit = per_unit
        self.counts: dict[Key, int] = {} if names else {(): 0}

    def add(self, key: Key, amount: int = 1) -> None:
        if key not in self.counts:
            key = self._admit(key)
        self.counts[key] += amount

    def _admit(self, key: Key) -> Key:
        key = tuple(map(self._labels.admit, self.label_names, key))
        if key not in self.counts and len(self.counts) >= MAX_SERIES:
            key = tuple(OTHER if name in CALLERS_LABELS else v for name, v in zip(self.label_names, key, strict=True))
        self.counts.setdefault(key, 0)
        return key


class Durations:
    """A histogram of seconds, with one label."""

    def __init__(self, name: str, meaning: str, label: str, labels: Labels) -> None:
        self.name, self.meaning, self.label = name, meaning, label
        self._labels = labels
        # A count for each bucket, one for what is beyond the last, and then the sum.
        self.rows: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (len(BOUNDS_MS) + 2))

    def add(self, value: str, duration_ms: int) -> None:
        row = self.rows.get(value) or self.rows[self._labels.admit(self.label, value)]
        row[bisect_left(BOUNDS_MS, duration_ms)] += 1
        row[-1] += duration_ms
