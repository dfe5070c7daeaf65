"""`spendgate serve` as a process: how it starts, and how it ends."""

import asyncio
import signal
import socket
import subprocess
import sys
from decimal import Decimal
from urllib.parse import urlsplit

import aiohttp
import pytest

from tests.support.components import ROOT, environment, free_port
from tests.support.ledgers import Link, count, nanos, sql
from tests.support.rig import eventually, quota_file


@pytest.fixture
def failure(tmp_path):
    """What `serve` says as it fails to start."""
    config = tmp_path / "quotas.yaml"
    config.write_text(quota_file("http://127.0.0.1:9"))

    def serve(*options):
        usual = ["--config", config, "--ledger", tmp_path / "ledger.db", "--port", "0"]
        env = environment()
        command = [sys.executable, "-m", "proxy", "serve", *usual, *options]
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1), done.stderr
        return done.stderr

    return serve


@pytest.mark.slow
def test_a_ledger_that_cannot_be_created_is_named(failure, tmp_path):
    assert f"can't open the ledger: {tmp_path}/quotas.yaml/x.db" in failure("--ledger", tmp_path / "quotas.yaml/x.db")


@pytest.mark.slow
def test_a_database_that_is_away_is_named_without_its_password(failure):
    address = f"127.0.0.1:{free_port()}/books"
    said = failure("--ledger", f"postgresql://me:hunter2@{address}")
    assert (f"postgresql://{address}" in said, "refused" in said, "hunter2" in said) == (True, True, False)


def test_a_port_in_use_is_named(failure):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        said = failure("--port", str(port))
    assert said.lower().endswith(f"can't listen on 127.0.0.1 port {port}: address already in use\n")


def test_without_teams_it_listens_only_on_loopback(failure, tmp_path):
    assert "--allow-keyless" in failure("--host", "0.0.0.0")
    assert not (tmp_path / "ledger.db").exists()


async def has_heard(rig, calls):
    async def check():
        return (await rig.bill())["count"] >= calls

    await eventually(check)


async def exit_status(rig):
    await eventually(lambda: rig.process.poll() is not None, 60)
    return rig.process.returncode


def log_of(rig):
    return rig.config.with_name("serve.log").read_text()


async def test_the_banner_gives_the_url_both_locations_and_whose_key_each_upstream_uses(spawn, provider):
    base = {"base_url": f"{provider}/v1"}
    upstreams = {"ours": base | {"api_key_env": "SET"}, "theirs": base | {"api_key_env": "UNSET"}}
    rig = await spawn(env={"SET": "sk-hunter2"}, upstreams=upstreams)
    banner = await eventually(lambda: "theirs" in log_of(rig) and log_of(rig))
    for part in (f"OPENAI_BASE_URL={rig.url}/v1", str(rig.config), rig.ledger, "ours uses the key in SET"):
        assert part in banner
    assert "theirs uses the caller's own key (UNSET is not set)" in banner
    assert "hunter2" not in banner


async def test_sigterm_lets_calls_in_flight_finish_and_settle(spawn):
    rig = await spawn(quotas={"task": {"usd": 0.015}}, policy={"min_output_tokens": 1000})
    plain, stream, left = (
        asyncio.ensure_future(rig.call(f"[mock delay={delay}]", task=task, limit=1000, stream=task == "stream"))
        for task, delay in (("plain", 1.5), ("stream", 1.5), ("left", 2))
    )
    await has_heard(rig, 3)
    left.cancel()
    waiter = asyncio.ensure_future(rig.call(task="plain", limit=1000))

    async def is_waiting():
        return b"spendgate_waiting_calls 1" in (await rig.get("/metrics")).body

    await eventually(is_waiting)
    rig.process.terminate()
    assert (await waiter).code == "budget_busy"
    with pytest.raises(aiohttp.ClientConnectionError):
        await rig.call()
    assert ((await plain).status, (await stream).body.endswith(b"data: [DONE]\n\n")) == (200, True)

    assert await exit_status(rig) == 0
    charged = sql(rig.ledger, "SELECT COUNT(*), SUM(cost_nanos), SUM(estimated) FROM calls WHERE cost_nanos > 0")
    assert charged == [(3, nanos((await rig.bill())["usd"]), 0)]
    assert (count(rig.ledger, "holds"), count(rig.ledger, "leases")) == (0, 0)


@pytest.mark.slow
async def test_a_half_sent_request_does_not_keep_it_from_ending(spawn):
    rig = await spawn()
    with socket.create_connection(("127.0.0.1", urlsplit(rig.url).port)) as caller:
        caller.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
        await rig.get("/readyz")
        rig.process.terminate()
        assert await exit_status(rig) == 0
    assert "ERROR" not in log_of(rig)


@pytest.mark.slow
async def test_a_database_that_hangs_does_not_keep_it_from_ending(spawn, stack, database):
    link = await stack.enter_async_context(Link(database))
    rig = await spawn(link.url.replace("postgres@", "postgres:hunter2@"))
    assert (await rig.get("/readyz")).status == 200
    link.hang()
    async with asyncio.timeout(10):
        assert {reply.status for reply in await asyncio.gather(rig.call(), rig.get("/readyz"))} == {503}
    rig.process.terminate()
    assert (await exit_status(rig), "hunter2" in log_of(rig)) == (0, False)


@pytest.mark.slow
async def test_a_second_signal_ends_it_at_once(spawn):
    rig = await spawn()
    call = asyncio.ensure_future(rig.call("[mock delay=600]"))
    await has_heard(rig, 1)
    rig.process.send_signal(signal.SIGINT)
    await eventually(lambda: "Finishing" in log_of(rig))
    rig.process.send_signal(signal.SIGINT)
    assert (await exit_status(rig), count(rig.ledger, "holds")) == (128 + signal.SIGINT, 1)
    await asyncio.gather(call, return_exceptions=True)


@pytest.mark.slow
async def test_after_kill_9_and_a_restart_the_ledger_covers_the_bill_and_the_bill_is_within_the_limit(spawn):
    sections = {"quotas": {"task": {"usd": 0.2}}, "policy": {"min_output_tokens": 1000}}

    async def drain(rig, delay):
        while (reply := await rig.call(f"[mock out=900 delay={delay}]", limit=1000)).status == 200:
            pass
        return reply.code

    rig = await spawn(**sections)
    await rig.call("[mock out=900]", limit=1000)
    callers = asyncio.gather(*(drain(rig, 600) for _ in range(8)), return_exceptions=True)
    await has_heard(rig, 9)
    rig.process.kill()
    await callers

    async with asyncio.timeout(30):
        rig = await spawn(**sections)
        assert await asyncio.gather(*(drain(rig, 0) for _ in range(8))) == ["budget_exceeded"] * 8
    assert Decimal("0.16") <= (await rig.bill())["usd"] < await rig.spent() <= Decimal("0.2")
    assert (sum(call["estimated"] for call in await rig.calls()), (await rig.task())["held_usd"]) == (8, 0)
