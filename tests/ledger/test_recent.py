"""A writer reads again only the rows that it can't know."""

from contextlib import ExitStack, closing
from itertools import count

import pytest

from proxy.core.accounts import Account, Payer
from proxy.core.periods import MINUTE_MS, period_at
from proxy.core.records import Hold
from proxy.ledger import budget_commands, recent, task_commands
from proxy.ledger.admission import AdmissionRequest, Ruling
from proxy.ledger.db.formats import migrate
from proxy.ledger.db.opening import database_at
from proxy.ledger.settlement import in_full
from proxy.ledger.task_tree import TaskRef
from proxy.ledger.writer import Timing, Writer
from tests.support.auditor import balance_errors

START_MS = 1_800_000_000_000
IDS = count()


def calendar(account, at_ms):
    return [period_at("day", "UTC", at_ms), period_at("minute", "UTC", at_ms)]


class Replica:
    def __init__(self, db):
        self.now_ms, self.read = START_MS, set()  # the scopes whose balances it has read
        self.writer = Writer(db, lambda: calendar, lambda: self.now_ms, Timing(lease_seconds=3600))
        run = db.run

        def noting(sql, values=()):
            if "JOIN balances" in sql:
                self.read |= {"global", "team", "user", "task"}.intersection(values)
            return run(sql, values)

        db.run = noting

    def hold(self, task="t", user="ann"):
        """Holds a nano-dollar. Returns the hold, and the team's balance of the day as the judge saw it."""
        hold = Hold(f"call{next(IDS)}", self.now_ms, "red", task, "", "", "big", "big", "mock", 1, 1, 1, user_id=user)

        def judge(snapshot):
            day = next(each for each in snapshot.balances if each.account.scope == "team")
            return Ruling({"spent": day.spent_nanos, "top_up": day.top_up_nanos}, hold)

        admission = AdmissionRequest(TaskRef(Payer("red", task, user_id=user)), judge)
        self.writer.commit([], [admission])
        return hold, admission.ruling.value

    def settle(self, hold):
        self.writer.commit([in_full(hold, "A test ended it")], [])

    def call(self, **names):
        hold, seen = self.hold(**names)
        self.settle(hold)
        return seen

    def renew_lease(self):
        self.writer.upkeep_due_at = 0
        self.writer.commit([], [])


@pytest.fixture
def start(ledger):
    with ExitStack() as stack:

        def start():
            db = stack.enter_context(closing(database_at(ledger)))
            migrate(db)
            return Replica(db)

        yield start
    assert balance_errors(ledger) == []


def test_a_lone_writer_reads_only_new_users_however_many_tasks_pass(start, monkeypatch):
    monkeypatch.setattr(recent, "MAX_ENTRIES", 3)
    replica, reads = start(), []
    replica.call()
    for number in range(20):
        replica.read.clear()
        replica.renew_lease()
        assert replica.call(task=f"t{number}", user=f"u{number}")["spent"] == number + 1
        reads.append(set(replica.read))
    assert all("user" in scopes for scopes in reads)
    # On PostgreSQL, a write to any other database of the server makes it read everything once.
    assert any("team" not in scopes for scopes in reads)
    assert len(replica.writer._recent.balances) < 12


def test_another_replicas_charge_is_seen_even_if_a_lease_was_renewed_since(start):
    one, other = start(), start()
    for number in range(3):
        assert one.call()["spent"] == 2 * number
        assert other.call()["spent"] == 2 * number + 1
        one.renew_lease()


def test_a_writers_own_changes_are_seen(start):
    replica = start()
    replica.call()
    [day, _] = calendar(None, START_MS)
    replica.writer.change(lambda tx: budget_commands.top_up(tx, Account.of_team("red"), day, 7))
    assert replica.call() == {"spent": 1, "top_up": 7}
    replica.writer.change(lambda tx: task_commands.finish(tx, "red", "t", True))
    replica.call()
    assert replica.writer.change(lambda tx: tx.task("red", "t")).success


def test_a_balance_that_was_pruned_while_it_was_in_memory_is_saved_whole(start):
    replica = start()
    replica.call()
    late, _ = replica.hold()
    replica.now_ms += 3 * MINUTE_MS
    replica.settle(late)
    replica.writer.change(budget_commands.prune_short_periods)
    late.id = "another of that minute"
    replica.settle(late)
    assert replica.call()["spent"] == 3


def test_a_teams_past_minutes_do_not_pile_up_in_memory(start):
    replica = start()
    for _ in range(10):
        replica.now_ms += MINUTE_MS
        replica.call()
    assert len(replica.writer._recent.balances[Account.of_team("red")].balances) <= 3
