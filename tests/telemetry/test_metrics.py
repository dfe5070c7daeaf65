import subprocess

from proxy.core.records import ToolCall
from proxy.telemetry.exposition import Scrape
from proxy.telemetry.gauges import BudgetGauge, Gauges, QuoteGauges
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.series import MAX_LABEL_VALUES, MAX_SERIES
from tests.support.components import ROOT, promtool
from tests.support.telemetry import a_call, samples

QUIET = Gauges(True, 0, [])
FULL = Gauges(False, 3, [BudgetGauge("task", 'a"\n\\', 10**9, 5 * 10**8, 10**8)], QuoteGauges(4, 10**9, 10**8, 3, 2))


def scrape(metrics, gauges=QUIET):
    return samples(Scrape(metrics, gauges).render().decode())


def test_calls_are_counted_exactly():
    metrics = Metrics()
    for _ in range(9):
        metrics.call(a_call(rules_tokens=400, recent_tokens=600))
    metrics.call(a_call(actions="downgrade,clamp", estimated=True, retry_reason="timeout", latency_ms=251), 7_000)

    expected = {
        ("cost_usd_total", "analyst", "big", "sales"): 1,
        ("calls_total", "analyst", "big", "ok", "sales"): 10,
        ("tokens_total", "analyst", "fresh_input", "big", "sales"): 3000,
        ("tokens_total", "analyst", "cache_read", "big", "sales"): 6000,
        ("tokens_total", "analyst", "cache_write", "big", "sales"): 1000,
        ("tokens_total", "analyst", "output", "big", "sales"): 500,
        ("context_tokens_total", "rules", "sales"): 3600,
        ("context_tokens_total", "recent", "sales"): 5400,
        ("actions_total", "downgrade", "sales"): 1,
        ("actions_total", "clamp", "sales"): 1,
        ("retries_total", "analyst", "timeout", "sales"): 1,
        ("estimated_usd_total", "sales"): 0.1,
        ("overrun_usd_total",): 0.000007,
        ("call_seconds_bucket", "0.1", "big"): 0,
        ("call_seconds_bucket", "0.25", "big"): 9,
        ("call_seconds_bucket", "+Inf", "big"): 10,
        ("call_seconds_sum", "big"): 2.501,
    }
    assert expected.items() <= scrape(metrics).items()


def test_a_refusal_goes_by_the_requested_model_and_has_no_cost_or_duration():
    metrics = Metrics()
    nothing = {"input_tokens": 0, "output_tokens": 0, "cost_nanos": 0}
    metrics.call(a_call(model="", outcome="refused", failure="budget_exceeded", **nothing))
    assert dict(scrape(metrics).items() - scrape(Metrics()).items()) == {
        ("calls_total", "analyst", "big", "refused", "sales"): 1,
        ("refusals_total", "budget_exceeded", "sales"): 1,
    }


def test_tools_are_counted_apart_from_model_calls():
    metrics = Metrics()
    tool_call = ToolCall("sales", "export", "t1", "c1", 0, "", "", "search", cost_nanos=10**7)
    metrics.tool_call(tool_call)
    metrics.tool_result(tool_call)
    tool_call.latency_ms, tool_call.failure = 3_600_000, "timeout"
    metrics.tool_result(tool_call)

    values = scrape(metrics)
    assert values["tool_calls_total", "sales", "search"] == 1
    assert values["tool_cost_usd_total", "sales", "search"] == 0.01
    assert values["tool_failures_total", "timeout", "sales", "search"] == 1
    assert (values["tool_seconds_bucket", "600.0", "search"], values["tool_seconds_count", "search"]) == (0, 1)
    assert not [key for key in values if key[0] == "cost_usd_total"]


def test_gauges():
    assert scrape(Metrics(), FULL) == {
        ("overrun_usd_total",): 0,
        ("config_valid",): 0,
        ("price_list_age_seconds",): 0,
        ("ledger_up",): 1,
        ("waiting_calls",): 3,
        ("budget_limit_usd", 'a"\n\\', "task"): 1,
        ("budget_spent_usd", 'a"\n\\', "task"): 0.5,
        ("budget_held_usd", 'a"\n\\', "task"): 0.1,
        ("quote_compared",): 4,
        ("quote_quoted_usd",): 1,
        ("quote_actual_usd",): 0.1,
        ("quote_high_held",): 3,
        ("quote_within_3x",): 2,
    }
    assert scrape(Metrics(), Gauges(True, 0, None))["ledger_up",] == 0


def test_an_id_that_two_teams_use_is_one_series():
    budgets = [BudgetGauge("task", "t", None, 2 * 10**9, 0), BudgetGauge("task", "t", 5, 10**9, 0)]
    values = scrape(Metrics(), Gauges(True, 0, budgets))
    assert values["budget_spent_usd", "t", "task"] == 2
    assert ("budget_limit_usd", "t", "task") not in values


def test_new_names_become_other_and_old_ones_stay():
    metrics = Metrics()
    for number in [*range(500), 0]:
        metrics.call(a_call(agent=f"a{number}"))
    counts = {key[1]: value for key, value in scrape(metrics).items() if key[0] == "calls_total"}
    assert (len(counts), counts["a0"], counts["other"]) == (MAX_LABEL_VALUES + 1, 2, 400)


def test_combinations_of_known_names_are_bounded_and_lose_no_money():
    metrics = Metrics()
    for number in range(10_000):
        metrics.call(a_call(agent=f"a{number % 100}", model=f"m{number // 100}", cost_nanos=10**9))
    costs = [value for key, value in scrape(metrics).items() if key[0] == "cost_usd_total"]
    assert (len(costs), sum(costs)) == (MAX_SERIES + 1, 10_000)


def everything():
    metrics = Metrics()
    metrics.call(a_call(agent='half \ud83d "x"\n\\', actions="clamp", retry_reason="parse", rules_tokens=1))
    return Scrape(metrics, FULL).render()


def test_promtool_accepts_a_scrape_with_awkward_names():
    checked = subprocess.run([promtool(), "check", "metrics"], input=everything(), capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, b"")


def test_every_metric_is_documented():
    names = [line.split()[2] for line in everything().decode().splitlines() if line.startswith("# TYPE")]
    page = (ROOT / "docs/metrics.md").read_text()
    assert names
    assert [name for name in names if f"`{name}`" not in page] == []
