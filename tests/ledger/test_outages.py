"""While the ledger can't be written nothing is spent, and afterwards every call is charged once."""

import asyncio
import resource
from contextlib import closing

import pytest

from proxy.app import Options, running
from proxy.core.accounts import Payer
from proxy.core.records import Hold
from proxy.ledger.admission import AdmissionRequest, Ruling
from proxy.ledger.db.database import UnavailableError
from proxy.ledger.db.opening import database_at
from proxy.ledger.settlement import Settlement, call_of
from proxy.ledger.task_tree import TaskRef
from proxy.ledger.writer import Timing
from tests.support.auditor import balance_errors
from tests.support.ledgers import Link, count, is_settled, sql
from tests.support.rig import Rig, eventually

IMPATIENT = Timing(lease_seconds=2, unavailable_seconds=0.5, hung_seconds=1, poll_seconds=0.02)
on_postgresql = pytest.mark.parametrize("ledger", ["postgresql"], indirect=True)


@pytest.fixture
async def link(ledger, stack):
    return await stack.enter_async_context(Link(ledger))


async def assert_held_back_for_free(rig, ledger, reply):
    assert "held back this reply's tool calls" in reply.json["choices"][0]["message"]["content"]
    assert (await rig.call()).status == 200  # after the retries, as settlements go first
    assert sum("block_tool" in call["actions"] for call in await rig.calls()) == 1
    assert (count(ledger, "tool_calls"), balance_errors(ledger)) == (0, [])
    assert await rig.spent() == (await rig.bill())["usd"]


async def assert_refuses_and_delivers(rig, call, valve):
    """With the ledger away, and `call` in flight."""
    async with asyncio.timeout(15):
        refused = await rig.call()
    assert (refused.status, refused.code, "Retry-After" in refused.headers) == (503, "ledger_unavailable", True)
    valve.open()
    assert (await call).json["usage"]["completion_tokens"] == 100
    assert ((await rig.bill())["count"], (await rig.get("/healthz")).status) == (1, 200)


async def assert_recovers(rig, ledger):
    async def is_ready():
        return (await rig.get("/readyz")).status == 200 and (await rig.call()).status == 200

    await eventually(is_ready)
    await eventually(lambda: is_settled(ledger) and not count(ledger, "calls WHERE estimated = 1"))
    assert (await rig.spent(), balance_errors(ledger)) == ((await rig.bill())["usd"], [])


@pytest.mark.slow
@on_postgresql
async def test_postgresql_crashes_and_comes_back(replica, postgres, ledger, in_flight, valve):
    rig = await replica()
    call = await in_flight(rig)
    await asyncio.to_thread(postgres.crash)
    try:
        await assert_refuses_and_delivers(rig, call, valve)
        assert [(await rig.get(path)).status for path in ("/readyz", "/api/budgets", "/metrics")] == [503, 503, 200]
    finally:
        await asyncio.to_thread(postgres.start)
    await assert_recovers(rig, ledger)


@on_postgresql
async def test_connections_that_broke_while_idle_cost_no_call(replica, link):
    rig = await replica({"ledger": link.url})
    assert ((await rig.call()).status, (await rig.get("/readyz")).status) == (200, 200)
    link.cut()
    link.repair()
    assert ((await rig.call()).status, (await rig.get("/readyz")).status) == (200, 200)


@on_postgresql
async def test_waiters_are_turned_away_too(replica, link, ledger, in_flight, valve):
    rig = await replica({"ledger": link.url}, quotas={"task": {"usd": 0.015}}, policy={"min_output_tokens": 1000})
    call, waiter = await in_flight(rig), asyncio.ensure_future(rig.call(limit=1000))
    await eventually(lambda: rig.services.ledger.waiting_calls)
    link.cut()
    assert (await waiter).code == "ledger_unavailable"
    await assert_refuses_and_delivers(rig, call, valve)
    link.repair()
    await assert_recovers(rig, ledger)


@on_postgresql
@pytest.mark.slow
async def test_connections_that_hang_for_good_are_replaced(replica, link, ledger, in_flight, valve):
    rig = await replica({"ledger": link.url, "timing": IMPATIENT})
    await asyncio.gather(*(rig.get("/api/budgets") for _ in range(8)))  # opens every reader's connection
    call = await in_flight(rig)
    link.hang()
    assert {reply.status for reply in await asyncio.gather(*(rig.get("/readyz") for _ in range(2)))} == {503}
    await assert_refuses_and_delivers(rig, call, valve)
    link.repair()
    await assert_recovers(rig, ledger)


@on_postgresql
@pytest.mark.parametrize("answer", [b"INSERT", b"COMMIT"], ids=["rolled back", "committed"])
class TestATransactionWhoseAnswerIsLost:
    @pytest.fixture(autouse=True)
    def is_never_left_to_a_constraint(self, caplog):
        yield
        assert [record for record in caplog.get_records("call") if record.exc_info] == []

    async def test_leaves_no_hold_behind(self, replica, link, ledger, answer):
        rig = await replica({"ledger": link.url})
        link.lose_answer(b"INSERT INTO holds", answer)
        assert ((await rig.call()).status, link.lost, (await rig.bill())["count"]) == (503, 1, 0)
        await assert_recovers(rig, ledger)

    async def test_charges_its_call_and_its_tool_once(self, replica, link, ledger, answer):
        rig = await replica({"ledger": link.url}, tools={"search": {"usd": 1}})
        link.lose_answer(b"INSERT INTO calls", answer)
        assert ((await rig.call("[mock tool=search]")).status, link.lost) == (200, 1)
        assert (await rig.call()).status == 200  # after the retry, as settlements go first
        assert (count(ledger, "calls"), count(ledger, "tool_calls"), count(ledger, "holds")) == (2, 1, 0)
        assert (await rig.spent(), balance_errors(ledger)) == ((await rig.bill())["usd"] + 1, [])

    async def test_charges_no_fee_for_tool_calls_that_an_outage_holds_back(self, replica, link, ledger, answer):
        rig = await replica({"ledger": link.url}, tools={"search": {"usd": 1}})
        link.lose_answer(b"INSERT INTO calls", answer, stays_down=True)
        reply = await rig.call("[mock tool=search]")
        link.repair()
        await assert_held_back_for_free(rig, ledger, reply)

    async def test_charges_no_fee_that_had_waited_for_money(self, replica, link, ledger, answer):
        sections = {"quotas": {"task": {"usd": 1}}, "policy": {"low": None, "critical": None}}
        rig = await replica({"ledger": link.url}, tools={"search": {"usd": 0.25}}, **sections)
        slow = asyncio.create_task(rig.call("[mock delay=1]", limit=30_000))
        await eventually(lambda: count(ledger, "holds"))
        link.lose_answer(b"INSERT INTO tool_calls", answer)
        reply = await rig.call("[mock tool=search times=3]")
        assert ((await slow).status, link.lost) == (200, 1)
        await assert_held_back_for_free(rig, ledger, reply)

    async def test_records_its_refusal_once(self, replica, link, ledger, answer):
        rig = await replica({"ledger": link.url}, quotas={"task": {"usd": 0}})
        link.lose_answer(b"INSERT INTO calls", answer)
        assert ([(await rig.call()).status for _ in range(2)], link.lost) == ([402, 402], 1)
        assert count(ledger, "calls") == 2

    async def test_is_not_repeated_if_it_was_an_approval(self, replica, link, answer):
        rig = await replica({"ledger": link.url})
        await rig.post("/api/tasks", {"id": "t", "usd": 1})
        link.lose_answer(b"INSERT INTO audit", answer)
        reply = await rig.post("/api/tasks/t/approve", {"usd": 1})
        assert (reply.status, "may or may not be made" in reply.json["error"]["message"]) == (503, True)
        assert (await rig.task())["limit_usd"] == (2 if answer == b"COMMIT" else 1)


async def test_a_hold_granted_after_its_caller_was_turned_away_ends(replica, ledger, in_flight, valve):
    rig = await replica({"timing": Timing(unavailable_seconds=0.5, poll_seconds=0.02)})
    call = await in_flight(rig)
    with closing(database_at(ledger)) as db, db.transaction(write=True):
        await assert_refuses_and_delivers(rig, call, valve)
    await assert_recovers(rig, ledger)


@on_postgresql
@pytest.mark.slow
async def test_a_replica_that_freezes_with_the_lock_loses_it(replica, ledger):
    rig = await replica()
    with closing(database_at(ledger)) as db, pytest.raises(UnavailableError), db.transaction(True):
        assert (await rig.call()).status == 200


@pytest.mark.slow
@pytest.mark.parametrize("ledger", ["sqlite"], indirect=True)
async def test_a_full_disk(spawn, ledger, in_flight, valve):
    rig = await spawn(ledger)
    call = await in_flight(rig)
    _, most = usual = resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE, (0, most))  # no file takes another byte, nor the log
    await assert_refuses_and_delivers(rig, call, valve)
    assert (await rig.get("/readyz")).status == 503
    resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE, usual)
    await assert_recovers(rig, ledger)


@on_postgresql
async def test_a_proxy_that_is_ending_waits_for_the_ledger_to_come_back(
    link, ledger, write_quota_file, provider, new_session, in_flight, valve
):
    async with running(Options(write_quota_file({}), link.url)) as proxy:
        rig = Rig(proxy.url, provider, await new_session(), None, ledger)
        call = await in_flight(rig)
        link.cut()
        await assert_refuses_and_delivers(rig, call, valve)
        asyncio.get_running_loop().call_later(0.2, link.repair)
    assert sql(ledger, "SELECT output_tokens, estimated FROM calls WHERE cost_nanos > 0") == [(100, 0)]
    assert (count(ledger, "holds"), count(ledger, "leases")) == (0, 0)


def admission(name):
    def judge(snapshot):
        if name == "buggy":
            raise ZeroDivisionError
        return Ruling(name, Hold(name, snapshot.at_ms, "default", "t", "", "", "big", "big", "mock", 1000, 1, 1))

    return AdmissionRequest(TaskRef(Payer("default", "t")), judge)


async def test_a_bug_costs_only_the_call_that_meets_it(replica, ledger):
    rig = await replica()
    admitting = (rig.services.ledger.admit(admission(name)) for name in ("before", "buggy", "after"))
    before, buggy, after = await asyncio.gather(*admitting, return_exceptions=True)
    assert (before.value, buggy.refusal.code, after.value) == ("before", "internal_error", "after")
    assert (sql(ledger, "SELECT id FROM holds ORDER BY id"), balance_errors(ledger)) == ([("after",), ("before",)], [])


async def test_a_record_that_cannot_be_stored_ends_its_hold_and_blocks_no_other(replica, ledger):
    rig = await replica()
    tx, admissions = rig.services.ledger, [admission(name) for name in ("huge", "long", "reviewed", "sound")]
    await asyncio.gather(*map(tx.admit, admissions))
    huge, long, reviewed, _ = settlements = [Settlement(call_of(each.effect), each.effect) for each in admissions]
    for settlement in settlements:
        settlement.call.cost_nanos = 7
    huge.call.output_tokens = 2**70
    long.call.stored_id = "".join(f"{n**7:x}" for n in range(2000))  # more than PostgreSQL can index
    reviewed.review = lambda *_: 1 / 0
    await asyncio.gather(*map(tx.settle, settlements))

    await eventually(lambda: is_settled(ledger))
    costs = dict(sql(ledger, "SELECT id, cost_nanos FROM calls"))
    assert costs == {"huge": 1000, "long": 1000 if "://" in ledger else 7, "reviewed": 7, "sound": 7}
    assert balance_errors(ledger) == []
