import asyncio
from decimal import Decimal

import pytest

from proxy.analytics.times import parse_time
from proxy.auth.callers import Access
from proxy.auth.keys import hash_of
from proxy.core.refusal import RefusedError
from proxy.ledger.queries.selection import GROUPINGS
from tests.support.histories import Said, User
from tests.support.insight import TOOLS, prose, send, use_tool
from tests.support.ledgers import sql
from tests.support.rig import CHAIN, eventually

ADMIN, RED, BLUE = "admin", "sg-red", "sg-blue"
TEAMS = {"red": {"keys": [hash_of(RED)]}, "blue": {"keys": [hash_of(BLUE)]}}
AS_ADMIN = {"access": Access(admin_key=ADMIN)}


async def report(rig, key=None, **query):
    reply = await rig.get("/api/report", key=key, params=query)
    assert reply.status == 200, reply.body
    return reply.json


async def rows(rig, **query):
    return {row["key"]: row for row in (await report(rig, **query))["rows"]}


def cost(rows, field="cost_usd"):
    return sum(Decimal(str(row[field])) for row in rows)


async def test_every_grouping_adds_up_to_the_bill(gate, ledger):
    rig = await gate(AS_ADMIN | {"ledger": ledger}, teams=TEAMS, tools=TOOLS, models=CHAIN)
    for key in (RED, BLUE):
        await asyncio.gather(
            rig.call(task=None, key=key),
            rig.call("[mock status=429]", key=key, model="small"),
            rig.call(key=key, protocol="responses", stream=True, headers={"X-Step-Id": "plan"}),
            rig.call(prose(1, 1500), key=key, task="child", protocol="messages", headers={"X-Parent-Task-Id": "t"}),
            rig.call(key=key, task="broke", headers={"X-Task-Budget-Usd": "0"}),
            rig.call(key=key, task="tight", headers={"X-Task-Budget-Usd": "0.01"}),
            use_tool(rig, "finder", "search", ["a page", "Error: timed out"], key=key),
        )
    await rig.post("/api/tasks/t/tool-calls", {"tool": "gpu", "usd": 0.5}, key=RED)

    bill, fees = await rig.bill(), Decimal("0.504")
    for by in GROUPINGS:
        found = await report(rig, ADMIN, by=by)
        assert cost(found["rows"]) == cost([found["total"]]) == bill["usd"] + fees, by
        assert cost(found["rows"], "tool_usd") == fees
        assert sum(row["input_tokens"] for row in found["rows"]) == sum(each.get("input", 0) for each in bill["calls"])
        assert (found["total"]["calls"], found["total"]["refused"]) == (len(bill["calls"]), 2)
    for model, row in (await rows(rig, key=ADMIN, by="model")).items():
        billed = cost([each for each in bill["calls"] if each["model"] == model], "usd")
        assert cost([row]) - cost([row], "tool_usd") == billed


async def test_a_row_tells_rates_latency_retries_and_failures(gate):
    rig, rules = await gate(tools=TOOLS), prose(1, 2048)
    await send(rig, "a", [User("one [mock delay=0.05]")], system=rules)
    await send(rig, "a", [User("two [mock status=429]")], system=rules)
    await send(rig, "a", [User("two")], system=rules, headers={"X-Retry-Reason": "rate_limit"})
    await use_tool(rig, "b", "search", ["a page", "Error: permission denied"])
    await rig.post("/api/tasks/job%20of%20b/tool-calls", {"tool": "gpu", "latency_ms": 900, "agent": "c"})

    agents, tools = await rows(rig, by="agent"), await rows(rig, by="tool")
    a = agents["a"]
    assert (a["calls"], a["retries"], a["failures"], a["success_rate"]) == (3, 1, {"rate_limit": 1}, 2 / 3)
    assert a["cache_hit_rate"] == pytest.approx(0.5, abs=0.01) and a["latency_ms"] >= 16
    assert (agents["b"]["tool_calls"], agents["b"]["failures"]) == (2, {"permission": 1})
    assert (agents["c"]["tool_latency_ms"], agents["c"]["success_rate"]) == (900, None)
    assert [tools["search"][name] for name in ("calls", "success_rate", "cost_usd")] == [2, 0.5, 0.002]
    assert (tools["gpu"]["latency_ms"], tools[None]["calls"]) == (900, 6)


async def test_input_is_shared_out_among_the_blocks_of_the_context(gate):
    rig, text = await gate(tools=TOOLS), prose(1, 400)
    history = [User(text), Said(text), User(text), Said(text)]
    await send(rig, "labelled", history, system=text, headers={"X-Context-Blocks": "1=summary, 2-3=retrieval"})
    await use_tool(rig, "finder", "search", [prose(2, 4000)])
    await use_tool(rig, "reader", "read", [prose(2, 4000)])

    context = {agent: row["context"] for agent, row in (await rows(rig)).items()}
    expected = {"rules": 0.2, "summary": 0.2, "retrieval": 0.4, "recent": 0.2, "workspace": 0}
    assert context["labelled"] == pytest.approx(expected, abs=0.01)
    assert context["finder"]["retrieval"] > 0.95 and context["reader"]["workspace"] > 0.95


@pytest.mark.parametrize("labels", ["1=notes", "summary", "4-2=summary", "1=summary," * 101])
async def test_bad_labels_are_refused_before_anything_is_spent(gate, labels):
    rig = await gate()
    reply = await rig.call(headers={"X-Context-Blocks": labels})
    assert reply.status == 400 and "X-Context-Blocks" in reply.json["error"]["message"]
    assert not (await rig.bill())["calls"]


async def test_a_tasks_report_is_its_tree(gate):
    rig = await gate()
    for task, parent, step in [("root", "", "plan"), ("a", "root", "read"), ("b", "a", ""), ("root", "", "act")]:
        await rig.call(task=task, headers={"X-Parent-Task-Id": parent, "X-Step-Id": step})
    await rig.call(task="other")
    await rig.post("/api/tasks/b/tool-calls", {"tool": "gpu", "usd": 0.25})

    def shape(branch):
        return branch["key"], branch["calls"], [step["key"] for step in branch["steps"]], [*map(shape, branch["tasks"])]

    found = await report(rig, task="root", by="task")
    assert shape(found["tree"]) == ("root", 4, ["plan", "act"], [("a", 2, ["read"], [("b", 1, [None], [])])])
    assert cost([found["tree"]]) == cost(found["rows"]) == await rig.spent("root")


async def test_a_team_sees_its_own_and_a_task_key_its_tree(gate):
    rig = await gate(AS_ADMIN, teams=TEAMS)
    task_key = (await rig.post("/api/tasks", {"id": "mine"}, key=RED)).json["key"]
    for task, key in [("t", RED), ("t", BLUE), ("sub", task_key)]:
        await rig.call(task=task, key=key)

    async def seen(key, **query):
        return {(row["team"], row["key"]) for row in (await report(rig, key, by="task", **query))["rows"]}

    assert await seen(ADMIN) == {("red", "t"), ("blue", "t"), ("red", "sub")}
    assert await seen(BLUE) == await seen(ADMIN, team="blue") == {("blue", "t")}
    assert await seen(task_key) == {("red", "sub")}
    for path in ("/api/report", "/api/advice"):
        assert (await rig.get(f"{path}?task=t", key=task_key)).status == 403
        assert (await rig.get(f"{path}?team=red", key=BLUE)).status == 403
        assert (await rig.get(f"{path}?task=mine", key=BLUE)).status == 404


async def test_pages_hold_each_row_once_and_the_total_of_all(gate):
    rig = await gate()
    for number in range(5):
        await rig.call(f"[mock out={number + 1}]", task=f"t{number}")
    keys, cursor = [], ""
    while cursor is not None:
        page = await report(rig, by="task", limit=2, cursor=cursor)
        keys, cursor = keys + [row["key"] for row in page["rows"]], page["next"]
        assert cost([page["total"]]) == (await rig.bill())["usd"]
    assert keys == ["t4", "t3", "t2", "t1", "t0"]


async def test_a_bad_question_is_told_what_to_ask(gate):
    rig = await gate()
    for name, value in [("by", "cost; DROP TABLE calls"), ("since", "lately"), ("cursor", "-1"), ("limit", "0")]:
        reply = await rig.get("/api/report", params={name: value})
        assert reply.status == 400 and f"`{name}`" in reply.json["error"]["message"]
    assert (await report(rig, since="9999-12-31"))["rows"] == []


def test_since_is_an_age_a_time_or_seconds():
    noon = 1_800_014_400_000  # 2027-01-15
    same = ["2027-01-15T12:00", "2027-01-15 12:00Z", "2027-01-15T14:00+02:00", "2027-01-15T14:00 02:00", "1800014400"]
    assert {parse_time(text, noon + 5_400_000) for text in [*same, "90m", "1.5H"]} == {noon}
    assert parse_time("2027-01-15", 0) == noon - 12 * 3_600_000
    assert parse_time("0", noon) == parse_time("99999w", noon) == parse_time("0001-01-01", noon) == 0
    for text in ("-1d", "7", "nan", "1e99", "2027-13-01", "٣d"):
        with pytest.raises(RefusedError, match="must look like"):
            parse_time(text, noon)


@pytest.mark.parametrize("header", ["X-Task-Id", "X-Step-Id"])
async def test_a_tree_that_is_too_large_to_list_keeps_its_total(gate, ledger, monkeypatch, header):
    monkeypatch.setattr("proxy.service.reports.MOST_BRANCHES", 3)
    rig = await gate({"ledger": ledger})
    for name in "abcd":
        await rig.call(task="child", headers={"X-Parent-Task-Id": "t", header: name})
    found = await report(rig, task="t", by="task,step")
    tree = found["tree"]
    assert (tree["truncated"], tree["key"], tree["calls"], tree["tasks"], len(found["rows"])) == (True, "t", 4, [], 4)


async def test_a_large_tree_is_read_from_the_hourly_totals(gate, ledger, monkeypatch):
    monkeypatch.setattr("proxy.ledger.queries.hourly.SUMMED_AT_ONCE", 3)
    monkeypatch.setattr("proxy.ledger.queries.hourly.MIN_RUNS", 1)
    monkeypatch.setattr("proxy.service.upkeep.IDLE_SECONDS", 0.01)
    rig = await gate({"ledger": ledger})
    for task, parent in [("a", "t"), ("stranger", ""), ("b", "a"), ("a", "t")]:
        await rig.call(task=task, headers={"X-Parent-Task-Id": parent})
    await eventually(lambda: sql(ledger, "SELECT 1 FROM totals"))
    from_records = await report(rig, task="t", by="task")
    monkeypatch.setattr("proxy.ledger.queries.totals.SMALL_TREE_CALLS", 0)
    assert await report(rig, task="t", by="task") == from_records
    assert from_records["total"]["calls"] == 3
