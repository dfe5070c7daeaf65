"""The metrics in Prometheus's text format."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from proxy.core.money import usd
from proxy.telemetry.gauges import BudgetGauge, Gauges
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.series import BOUNDS_MS, Counter, Durations

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True, slots=True)
class Scrape:
    metrics: Metrics
    gauges: Gauges

    def render(self) -> bytes:
        """May run on another thread while calls are counted, as thousands of series take a while."""
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for series in self.metrics.series:
            yield _counter(series) if isinstance(series, Counter) else _histogram(series)
        yield from _gauges(self.gauges)


def _counter(counter: Counter) -> Metric:
    family = CounterMetricFamily(counter.name, counter.meaning, labels=counter.label_names)
    for key, count in counter.counts.copy().items():
        family.add_metric(key, count / counter.per_unit)
    return family


def _histogram(durations: Durations) -> Metric:
    family = HistogramMetricFamily(durations.name, durations.meaning, labels=[durations.label])
    bounds = [*(str(bound / 1000) for bound in BOUNDS_MS), "+Inf"]
    for value, (*counts, sum_ms) in durations.rows.copy().items():
        family.add_metric([value], list(zip(bounds, accumulate(counts), strict=True)), sum_ms / 1000)
    return family


def _gauges(gauges: Gauges) -> Iterator[Metric]:
    yield _gauge("config_valid", "0 while the quota file has an edit that was refused.", gauges.config_valid)
    yield _gauge("ledger_up", "Whether the ledger answered this scrape.", gauges.budgets is not None)
    yield _gauge("waiting_calls", "Calls that wait for room in a budget, or for a person.", gauges.waiting_calls)
    yield _gauge("price_list_age_seconds", "Since the prices were fetched or installed.", gauges.price_list_age_seconds)
    yield from _budget_gauges(gauges.budgets or [])
    if quotes := gauges.quotes:
        yield _gauge("quote_compared", "Quoted tasks whose cost is known.", quotes.compared)
        yield _gauge("quote_quoted_usd", "What those tasks were quoted.", usd(quotes.quoted_nanos))
        yield _gauge("quote_actual_usd", "What those tasks cost.", usd(quotes.actual_nanos))
        yield _gauge("quote_high_held", "Those that cost no more than their high_usd.", quotes.high_held)
        yield _gauge("quote_within_3x", "Those within a factor of three of their quote.", quotes.within_3x)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"spendgate_{name}", meaning, value)


def _budget_gauges(budgets: list[BudgetGauge]) -> list[Metric]:
    def family(name: str, meaning: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"spendgate_budget_{name}", meaning, labels=("scope", "id", "per"))

    limit = family("limit_usd", "A budget's limit, if it has one.")
    spent = family("spent_usd", "Its spend in the current period.")
    held = family("held_usd", "What calls in flight hold of it.")
    projected = family("projected_usd", "Its spend by the period's end, at its pace so far.")
    elapsed = family("elapsed_ratio", "How much of its period has passed.")
    # Two budgets can share a label, and a series may appear only once: the one that spent more is kept.
    by_spend = sorted(budgets, key=lambda budget: budget.spent_nanos)
    distinct = {(each.scope, each.id, *([each.pace.per] if each.pace else [])): each for each in by_spend}
    for key, budget in distinct.items():
        if budget.limit_nanos is not None:
            limit.add_metric(key, usd(budget.limit_nanos))
        spent.add_metric(key, usd(budget.spent_nanos))
        held.add_metric(key, usd(budget.held_nanos))
        if budget.pace:
            projected.add_metric(key, usd(budget.pace.projected_nanos))
            elapsed.add_metric(key, budget.pace.elapsed_share)
    return [limit, spent, held, projected, elapsed]
