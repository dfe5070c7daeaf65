"""A report is the same however far the hourly totals have come."""

from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from random import Random
from zoneinfo import ZoneInfo

import pytest

from proxy.core.periods import FOREVER, HOUR_MS
from proxy.core.records import Adjustment, Call, ToolCall
from proxy.ledger import task_commands
from proxy.ledger.db.formats import migrate
from proxy.ledger.db.opening import database_at
from proxy.ledger.db.tables import ADJUSTMENTS, CALLS, TOOL_CALLS
from proxy.ledger.held_back import hold_back
from proxy.ledger.queries import entries, hourly, totals
from proxy.ledger.queries.selection import GROUPINGS, Selection
from proxy.ledger.queries.sources import MAIN_MEASURES
from proxy.ledger.transaction import Transaction
from tests.support.ledgers import sql
from tests.support.rig import eventually

NOW_MS = int(datetime(2027, 3, 30, 12, tzinfo=UTC).timestamp()) * 1000  # Berlin's clocks changed two days before
SELECTIONS = [
    Selection(),
    Selection("red", timezone="Europe/Berlin"),
    Selection(since_ms=NOW_MS - 60 * HOUR_MS, until_ms=NOW_MS - 9 * HOUR_MS, timezone="Asia/Kathmandu"),
    Selection("blue", None, NOW_MS - 198_765_432, NOW_MS - 9_876_543, (("user", "a"),)),
    Selection(since_ms=NOW_MS - 5 * HOUR_MS + 1, until_ms=NOW_MS - 4 * HOUR_MS - 1),
    Selection(only=(("model", "a"), ("agent", ""))),
]
QUESTIONS = [*([by] for by in GROUPINGS), ["team", "model"], ["day", "user"], ["model", "agent"], ["task", "model"]]


@pytest.fixture
def tx(ledger, monkeypatch):
    monkeypatch.setattr(hourly, "SUMMED_AT_ONCE", 40)
    monkeypatch.setattr(hourly, "MIN_RUNS", 1)
    with closing(database_at(ledger)) as db:
        migrate(db)
        yield Transaction(db, lambda account, at_ms: [FOREVER], NOW_MS)


def record(db, count, latest_ms=NOW_MS - HOUR_MS):
    """Returns each entry's time, names and cost."""
    random, written = Random(count), []
    for number in range(count):
        at_ms, team = latest_ms - random.randrange(72 * HOUR_MS), random.choice(["red", "blue"])
        names = {by: random.choice(["", "a", "b"]) for by in GROUPINGS} | {"team": team, "tool": ""}
        task, agent, step, model, user = (names[by] for by in ("task", "agent", "step", "model", "user"))
        people = {"user_id": user, "key_id": names["key"]}
        call = Call(f"{count}-{number}", at_ms, team, task, agent, step, "asked", model, names["upstream"], **people)
        call.outcome, call.failure = random.choice([("ok", None), ("failed", "timeout"), ("refused", "task_stopped")])
        call.cost_nanos, call.drift_nanos, call.lapsed = random.randrange(10**10), number % 3, number % 9 == 0
        CALLS.write(db, [call])
        written.append((at_ms, names | {"model": model or "asked"}, call.cost_nanos))
        tool = f"tool {number % 2}"
        TOOL_CALLS.write(
            db, [ToolCall(team, task, call.id, "", at_ms, agent, step, tool, number, model=model, **people)]
        )
        written.append((at_ms, names | {"tool": tool, "upstream": ""}, number))
        if number % 20 == 1:
            ADJUSTMENTS.write(db, [Adjustment(call.id, at_ms, team, task, user, -number * 10**7, "A refund", "admin")])
            owner = {"team": team, "task": task, "user": user}
            written.append((at_ms, dict.fromkeys(GROUPINGS, "") | owner, -number * 10**7))
    return written


def selected(written, selection):
    wanted = dict(selection.only) | ({"team": selection.team} if selection.team else {})
    for at_ms, names, nanos in written:
        if selection.since_ms <= at_ms < selection.until_ms and wanted.items() <= names.items():
            day = datetime.fromtimestamp(at_ms / 1000, ZoneInfo(selection.timezone)).date().isoformat()
            yield at_ms, names | {"day": day}, nanos


def catch_up(tx, teams=1):
    while due := hourly.due_batches(tx.db, tx.now_ms, teams):
        for batch in [*due, *due]:  # as two replicas might
            batch.add(tx)


def answers(db):
    return [totals.sums(db, by, selection) for selection in SELECTIONS for by in QUESTIONS]


def model_nanos(db):
    return sum(sums["model_nanos"] for _, sums in totals.sums(db, ["team"], Selection()))


def test_totals_change_no_answer_and_each_answer_is_the_sum_of_its_entries(tx):
    written = record(tx.db, 300)
    before = answers(tx.db)
    for batch in hourly.due_batches(tx.db, tx.now_ms)[::2]:  # as if the process had ended between two kinds
        batch.add(tx)
    assert answers(tx.db) == before
    catch_up(tx)
    assert len(tx.db.run("SELECT seq FROM totalled")) == 2 * len(hourly.KINDS)
    assert all(seq > 200 for (seq,) in tx.db.run("SELECT seq FROM totalled"))
    assert answers(tx.db) == before
    for (selection, by), groups in zip([(s, by) for s in SELECTIONS for by in QUESTIONS], before, strict=True):
        expected = Counter()
        for _, names, nanos in selected(written, selection):
            expected[tuple(names[each] for each in by)] += nanos
        found = {names: sums["model_nanos"] + sums["fee_nanos"] + sums["adjustment_nanos"] for names, sums in groups}
        assert expected and found == dict(expected), (by, selection)


def test_with_many_teams_the_totals_with_few_names_wait_for_longer_runs(tx):
    record(tx.db, 300)
    before = answers(tx.db)
    catch_up(tx, teams=4 * hourly.TEAMS_PER_RUN)
    marks = {kind: hourly.mark(tx.db, hourly.TOOL_CALLS, kind) for kind in ("model", "agent", "user", "task")}
    assert marks == {"model": 200, "agent": 200, "user": 280, "task": 280}
    assert answers(tx.db) == before
    catch_up(tx, teams=1)
    assert hourly.mark(tx.db, hourly.TOOL_CALLS, "model") == 280
    assert answers(tx.db) == before


def test_the_users_and_tasks_of_one_model_come_from_the_totals(tx):
    selection = Selection(only=(("model", "a"),))

    def lists():
        ranked = totals.rankings(tx.db, ["user", "task"], selection, 10)
        return ranked, totals.sums(tx.db, ["task", "user"], selection, MAIN_MEASURES)

    record(tx.db, 150)
    before = lists()
    assert all(ranking.named for ranking in before[0].values())
    catch_up(tx)
    assert lists() == before
    for source in hourly.SUMMED:  # the answer does not read these records any more
        covered = f"{source.is_final} AND seq <= {hourly.mark(tx.db, source, 'model_task')}"
        assert tx.db.run(f"DELETE FROM {source.table} WHERE {covered} RETURNING 1")
    assert lists() == before


def test_an_export_has_each_entry_once_whatever_the_slices(tx, monkeypatch):
    monkeypatch.setattr(entries, "SLICE", 7)
    written = record(tx.db, 100)
    tx.db.run("UPDATE calls SET at_ms = ? WHERE at_ms < ?", [NOW_MS - 50 * HOUR_MS] * 2)  # more than a slice at once
    for selection in (SELECTIONS[0], SELECTIONS[1], SELECTIONS[5]):
        found = [entry for each in entries.slices(tx.db, selection) for entry in each]
        assert found == sorted(found)
        expected = [nanos for _, _, nanos in selected(written, selection) if nanos]
        assert sorted(entry.cost_nanos for entry in found) == sorted(expected)


def test_a_charge_that_true_usage_replaces_leaves_no_trace(tx):
    record(tx.db, 150)
    catch_up(tx)
    tx.db.run("DELETE FROM calls WHERE lapsed = 1")
    assert [(model_nanos(tx.db),)] == tx.db.run("SELECT SUM(cost_nanos) FROM calls")


def test_fees_are_counted_after_the_only_one_left_was_taken_back(tx):
    record(tx.db, 150, NOW_MS - 40 * 24 * HOUR_MS)
    catch_up(tx)
    call = Call("late", NOW_MS, "red", "", "", "", "asked")
    fees = [ToolCall("red", "", "a", call.id, NOW_MS, "", "", "search", 100)]
    TOOL_CALLS.write(tx.db, fees)
    while task_commands.prune(tx, 32):
        pass
    hold_back(tx, call, fees)
    TOOL_CALLS.write(tx.db, fees)
    assert [sums["fee_nanos"] for _, sums in totals.sums(tx.db, ["team"], Selection())] == [100]


def test_calls_are_counted_after_all_earlier_ones_were_pruned(tx):
    record(tx.db, 150, NOW_MS - 40 * 24 * HOUR_MS)
    catch_up(tx)
    while task_commands.prune(tx, 32):
        pass
    assert totals.sums(tx.db, ["task"], Selection()) == []
    record(tx.db, 10)
    assert [(model_nanos(tx.db),)] == tx.db.run("SELECT SUM(cost_nanos) FROM calls")


async def test_a_running_proxy_keeps_the_totals(gate, monkeypatch):
    monkeypatch.setattr(hourly, "SUMMED_AT_ONCE", 2)
    monkeypatch.setattr(hourly, "MIN_RUNS", 1)
    monkeypatch.setattr("proxy.service.upkeep.IDLE_SECONDS", 0.01)
    rig = await gate()
    for _ in range(5):
        await rig.call()
    await eventually(lambda: sql(rig.ledger, "SELECT SUM(calls) FROM totals WHERE kind = 'agent'") == [(4,)])
    assert (await rig.get("/api/report")).json["total"]["cost_usd"] == float((await rig.bill())["usd"])
