"""What is read afresh for each scrape."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Pace:
    per: str
    elapsed_share: float
    projected_nanos: int


@dataclass(frozen=True, slots=True)
class BudgetGauge:
    scope: str
    id: str
    limit_nanos: int | None
    spent_nanos: int
    held_nanos: int
    pace: Pace | None = None  # None for a task, which has no period


@dataclass(frozen=True, slots=True)
class QuoteGauges:
    compared: int
    quoted_nanos: int
    actual_nanos: int
    high_held: int
    within_3x: int


@dataclass(frozen=True, slots=True)
class Gauges:
    config_valid: bool
    waiting_calls: int
    budgets: list[BudgetGauge] | None  # None while the ledger is unavailable
    quotes: QuoteGauges | None = None
    price_list_age_seconds: float = 0
