"""Times reports on a large ledger, and calls made meanwhile: python -m bench.insight [--calls N] [--only sqlite]

The ledger holds tasks of 20 calls, from 5 teams, 8 agents, 10 steps and 3 models. Every other call asks for a tool.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from itertools import count, repeat
from pathlib import Path
from typing import Any

import aiohttp

from proxy.balances import FOREVER, Account
from proxy.clock import now_ms
from proxy.facts import Block, Facts
from proxy.gateway.profile import profile_of
from proxy.gateway.waste import Hindsight
from proxy.keys import hash_of
from proxy.ledger import totals
from proxy.ledger.books import Books
from proxy.ledger.database import Database
from proxy.ledger.opening import database_at, migrate
from proxy.ledger.tables import BUDGETS, CALLS, TASKS, TOOL_CALLS, Table
from proxy.metering.catalog import Catalog
from proxy.metering.size import Size
from proxy.policy.case import Case, Offer
from proxy.policy.offers import Market
from proxy.records import Call
from proxy.settings.schema import Settings
from tests.support.components import Postgres, free_port, serving
from tests.support.rig import PRICES, Rig, quota_file, spawned

DAY_MS = 86_400_000
PAGES = {
    **{f"report by {by}": f"/api/report?by={by}&since=24h" for by in totals.GROUPINGS},
    "report by agent, all time": "/api/report",
    "advice, 7 days": "/api/advice",
    "a task's report": "/api/report?task=task-7&team=team-2",
    "a task's page": "/console/task?id=task-7&team=team-2",
}
ADMIN = {"Authorization": "Bearer bench"}
CONSOLE = {"Authorization": aiohttp.encode_basic_auth("", "bench")}


def fill(db: Database, calls: int, span_ms: int) -> None:
    def insert(table: Table[Any], rows: int, **given: object) -> None:
        """Each value is SQL over `n`, the row's number."""
        values = ", ".join(str(given.get(name, 0)) for name in table.columns.split(", "))
        db.run(
            "WITH RECURSIVE numbers (n) AS"
            f" (SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {rows})"
            f" INSERT INTO {table.name} ({table.columns}) SELECT {values} FROM numbers"
        )

    def of_call(n: str) -> dict[str, str]:
        task = f"({n} / 2000 * 100 + {n} % 100)"  # a hundred run at once
        return {
            "at_ms": f"{now_ms() - span_ms} + {n} * {span_ms} / {calls}",
            "team": f"'team-' || ({task} % 5)",
            "task": f"'task-' || {task}",
            "agent": f"'agent-' || (({n} + {n} / 100) % 8)",
            "step": f"'step-' || ({n} % 2000 / 200)",
            "model": f"'model-' || ({n} % 3)",
            "id": f"'18841a2b3c4d5e6f' || (10000000 + {n})",
            "failure": f"CASE WHEN {n} % 97 = 0 THEN 'timeout' END",
            "latency_ms": f"500 + {n} % 3000",
        }

    tokens = {field.name: "500 + n % 400" for field in fields(Call) if field.name.endswith("_tokens")}
    call = tokens | dict.fromkeys(("tier", "shadow", "premises", "retry_reason", "stored_id"), "NULL") | of_call("n")
    call |= {"outcome": "CASE WHEN n % 97 = 0 THEN 'failed' ELSE 'ok' END", "input_tokens": "5000 + n % 9000"}
    call |= {"state": "'normal'", "actions": "'clamp'", "reason": "'Output limited to 16,384 tokens.'"}
    owner = {"team": "'team-' || (n % 5)", "id": "'task-' || n", "task": "'task-' || n", "agent": "''", "memory": "''"}
    unset = ("parent", "base_nanos", "cap_nanos", "key_hash", "quote_id", "finished_at_ms", "success", "awaits")
    migrate(db)
    with db.transaction(write=True):
        insert(CALLS, calls, **call, cost_nanos="9000000 + n % 70001", request_hash="'0123456789abcdef'")
        insert(TOOL_CALLS, calls // 2, **of_call("(2 * n)"), tool="'tool-' || (n % 12)", cost_nanos="n % 2 * 1000")
        insert(TASKS, calls // 20, **owner, **dict.fromkeys(unset, "NULL"))
        insert(BUDGETS, calls // 20, **owner, ends_at_ms=FOREVER.ends_at_ms, spent_nanos=180_000_000, calls=20)


def catch_up(db: Database, calls: int) -> None:
    """As a running proxy would have, while the calls came."""
    reading, writes = 0.0, []
    while True:
        began = time.perf_counter()
        with db.transaction():
            due = totals.instalments(db, now_ms())
        reading += time.perf_counter() - began
        if not due:
            break
        for instalment in due:
            began = time.perf_counter()
            with db.transaction(write=True):
                instalment.add(Books(db, lambda account, at_ms: FOREVER, now_ms()))
            writes.append(time.perf_counter() - began)
    print(
        f"  hourly totals: {reading / calls * 1e6:.1f} us a call on a reader and {sum(writes) / calls * 1e6:.1f} us"
        f" on the writer, which is held for {statistics.median(writes) * 1000:.1f} ms at a time"
    )


async def measure(ledger: str, folder: Path, provider: str) -> None:
    config = folder / "quotas.yaml"
    config.write_text(quota_file(provider, teams={f"team-{n}": {"keys": [hash_of(f"sg-{n}")]} for n in range(5)}))
    env = {"SPENDGATE_ADMIN_KEY": "bench"}
    async with aiohttp.ClientSession() as session, spawned(config, ledger, session, provider, env) as rig:
        for name in PAGES:
            seconds = sorted([await read(rig, name) for _ in range(7)])
            print(f"  {name}: median {seconds[3] * 1000:.0f} ms, slowest {seconds[-1] * 1000:.0f} ms", flush=True)
        print(f"  calls alone: {await call_times(rig)}")
        reports = asyncio.create_task(read_for_ever(rig))
        print(f"  calls beside reports: {await call_times(rig)}", flush=True)
        assert reports.cancel(), reports.exception()


async def read(rig: Rig, name: str) -> float:
    began, path = time.perf_counter(), PAGES[name]
    reply = await rig.get(path, headers=CONSOLE if path.startswith("/console") else ADMIN)
    assert reply.status == 200, reply.body
    assert not path.startswith("/api/report") or reply.json["total"]["calls"], "the report is empty"
    return time.perf_counter() - began


async def read_for_ever(rig: Rig) -> None:
    while True:
        for name in PAGES:
            await read(rig, name)


async def call_times(rig: Rig, seconds: float = 5) -> str:
    times, end = [], time.perf_counter() + seconds
    while (began := time.perf_counter()) < end:
        reply = await rig.call(key="sg-0")
        assert reply.status == 200, reply.body
        times.append((time.perf_counter() - began) * 1000)
    return f"median {statistics.median(times):.1f} ms, 99th percentile {statistics.quantiles(times, n=100)[-1]:.1f} ms"


def time_profiling() -> None:
    """What the call's own path pays for reports and advice, with 8 kB of rules and ten messages."""
    settings = Settings.model_validate({"upstreams": {"unused": {"base_url": "http://127.0.0.1/v1"}}, "models": PRICES})
    rules = "\n".join(f"Rule {n}: answer question {n} as briefly as you can manage." for n in range(140))
    talk = [Block("user" if n % 2 else "assistant", n, "some words " * 30) for n in range(1, 11)]
    case = Case(Facts("big", blocks=[Block("system", 0, rules), *talk]), Size(3000, 3000), Account("team", "task"))
    offer = Market(case, Catalog(settings), now_ms(), case.size).offer("big")
    assert isinstance(offer, Offer)
    call = Call("", 0, "team", "task", "", "", "big", "big", input_tokens=3000, output_tokens=90, cost_nanos=10**7)

    def microseconds(texts: Iterator[str], hindsight: Callable[[], Hindsight]) -> float:
        def once() -> None:
            case.facts.blocks[0].text = next(texts)
            profile = profile_of(case.facts, "", settings)
            profile.apportion(call)
            hindsight().note(call, case, profile, offer, 0)

        return min(timeit.repeat(once, number=200, repeat=20)) / 200 * 1e6

    shared = Hindsight()
    print(f"on the call's path, the same rules: {microseconds(repeat(rules), lambda: shared):.1f} us")
    print(f"  new rules on each call: {microseconds((f'{n}{rules}' for n in count()), lambda: shared):.1f} us")
    print(f"  a call whose rules are outlined: {microseconds(repeat(rules), Hindsight):.0f} us")


@contextmanager
def new_ledger(kind: str, folder: Path) -> Iterator[str]:
    if kind == "sqlite":
        yield str(folder / "ledger.db")
    else:
        with Postgres(fsync=True) as server:
            yield server.new_database()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--only", choices=("sqlite", "postgresql"))
    parser.add_argument("--days", type=int, nargs="+", default=(30, 1), help="that the calls are spread over")
    options, port = parser.parse_args(), free_port()
    time_profiling()
    with serving([sys.executable, "-m", "proxy.demo.provider", str(port)], port, "/v1/models") as provider:
        for kind in [options.only] if options.only else ("sqlite", "postgresql"):
            for days in options.days:
                print(f"{kind}, {options.calls:,} calls in {days} days", flush=True)
                with tempfile.TemporaryDirectory() as folder, new_ledger(kind, Path(folder)) as ledger:
                    with closing(database_at(ledger)) as db:
                        fill(db, options.calls, days * DAY_MS)
                        if kind == "postgresql":
                            db.run("VACUUM ANALYZE")  # as autovacuum would have
                        catch_up(db, options.calls)
                    asyncio.run(measure(ledger, Path(folder), provider))


if __name__ == "__main__":
    main()
