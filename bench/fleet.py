"""What calls ask of one PostgreSQL, as the callers and the replicas multiply: `python -m bench.fleet`."""

import asyncio
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median

import aiohttp
import uvloop

from tests.support.components import Postgres, free_port, serving
from tests.support.ledgers import Link, sql
from tests.support.rig import Rig, quota_file, spawned

SECONDS = 6
DELAY_SECONDS = 0.001  # added to each round trip, as between two zones
LOADS = [(1, 1), (1, 16), (1, 128), (3, 3), (3, 48), (3, 384), (6, 384)]  # replicas and callers
COUNTERS = "SELECT txid_snapshot_xmax(txid_current_snapshot()), pg_current_wal_lsn() - '0/0'"
HEADINGS = ["Replicas", "Callers", "Transactions a call", "Round trips a transaction", "Log a call, kB"]
HEADINGS += ["Transactions a second", "Calls a second", "Median call, ms"]


async def load(rigs: list[Rig], callers: int, seconds: float) -> list[float]:
    """Each caller has a task of its own. Returns how long each call took."""
    times, deadline = [], time.monotonic() + seconds

    async def caller(number: int) -> None:
        while (began := time.monotonic()) < deadline:
            reply = await rigs[number % len(rigs)].call(task=f"task{number}", headers={"X-Agent-Id": "agent"})
            assert reply.status == 200, reply.body
            times.append(time.monotonic() - began)

    await asyncio.gather(*map(caller, range(callers)))
    return times


async def measure(rigs: list[Rig], callers: int, link: Link, ledger: str) -> list[str]:
    await load(rigs, callers, 1)
    [before], link.round_trips, began = sql(ledger, COUNTERS), 0, time.monotonic()
    times = await load(rigs, callers, SECONDS)
    [after], seconds = sql(ledger, COUNTERS), time.monotonic() - began
    transactions, log_bytes, calls = after[0] - before[0], after[1] - before[1], len(times)
    shares = f"{transactions / calls:.2f}", f"{link.round_trips / transactions:.1f}", f"{log_bytes / calls / 1000:.1f}"
    rates = (f"{figure:,.0f}" for figure in (transactions / seconds, calls / seconds, 1000 * median(times)))
    return [str(len(rigs)), str(callers), *shares, *rates]


async def main() -> None:
    async with AsyncExitStack() as stack:
        port, ledger = free_port(), stack.enter_context(Postgres(fsync=True)).new_database()
        command = [sys.executable, "-m", "proxy.demo.provider", str(port), "--totals-only"]
        provider = stack.enter_context(serving(command, port, "/bill"))
        config = Path(stack.enter_context(tempfile.TemporaryDirectory()), "quotas.yaml")
        config.write_text(quota_file(provider, quotas={"global": {"usd": 10_000}, "task": {"usd": 100}}))
        link = await stack.enter_async_context(Link(ledger, DELAY_SECONDS))
        session = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))

        print(f"| {' | '.join(HEADINGS)} |\n{'|--:' * len(HEADINGS)}|")
        rigs: list[Rig] = []
        for replicas, callers in LOADS:
            while len(rigs) < replicas:
                rigs.append(await stack.enter_async_context(spawned(config, link.url, session, provider)))
            print(f"| {' | '.join(await measure(rigs, callers, link, ledger))} |", flush=True)
        [(size,)] = sql(ledger, "SELECT pg_total_relation_size('calls') / COUNT(*) FROM calls")
        print(f"\nA call's record takes {size} bytes, with its indexes.")


if __name__ == "__main__":
    uvloop.run(main())
