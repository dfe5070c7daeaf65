"""Fetching the price list from a server on loopback."""

import asyncio
import re
from types import SimpleNamespace

import pytest
from aiohttp import web
from typer.testing import CliRunner

from proxy.cli.main import COMMANDS, app_with
from tests.support.components import free_port
from tests.support.rig import eventually, quota_file
from tests.support.scripts import script_usage

DAY = 24 * 3600


def price_list(input_usd, match=None):
    prices = {"input_mtok": input_usd, "output_mtok": 10}
    model = {"id": "big", "match": match or {"equals": "big"}, "prices": prices}
    return [{"id": "acme", "name": "Acme", "api_pattern": "http://127", "models": [model]}]


@pytest.fixture
async def mirror(listen, monkeypatch):
    """Serves `answer`: a list as JSON, text as it is, or a status."""
    monkeypatch.setattr("proxy.metering.refresh.POLL_SECONDS", 0.01)
    state = SimpleNamespace(answer=price_list(2), requests=0)

    async def serve(request):
        state.requests += 1
        if isinstance(state.answer, int):
            return web.Response(status=state.answer)
        return web.Response(text=state.answer) if isinstance(state.answer, str) else web.json_response(state.answer)

    server = web.Application()
    server.router.add_get("/prices", serve)
    state.url = f"{await listen(server)}/prices?token=hush"
    return state


async def cost_of_a_million(rig):
    await script_usage(rig, "chat", {"prompt_tokens": 1_000_000})
    return float((await rig.call()).headers["X-Budget-Cost-Usd"])


async def age_seconds(rig):
    return float(re.search(rb"\nspendgate_price_list_age_seconds (\S+)", (await rig.get("/metrics")).body)[1])


async def refreshed(rig, clock, seconds):
    before = rig.services.gateway.prices.current
    clock.skip(seconds)
    await eventually(lambda: rig.services.gateway.prices.current is not before)


@pytest.fixture
async def rig(gate, mirror, clock):
    rig = await gate({"clock": clock}, models={}, prices={"refresh": True, "url": mirror.url})
    await eventually(lambda: rig.services.gateway.prices.current.is_fetched)
    return rig


async def test_nothing_is_fetched_unless_the_file_asks(gate, mirror):
    rig = await gate(models={}, prices={"url": mirror.url})
    assert ((await rig.call()).code, mirror.requests) == ("unpriced_model", 0)
    await rig.reload(models={}, prices={"refresh": True, "url": mirror.url})
    await eventually(lambda: rig.services.gateway.prices.current.is_fetched)
    assert await cost_of_a_million(rig) == 2


async def test_the_list_is_fetched_daily_and_the_installed_one_fills_its_gaps(rig, mirror, clock):
    mirror.answer = price_list(3)
    clock.skip(DAY - 60)
    await asyncio.sleep(0.05)
    assert (await cost_of_a_million(rig), mirror.requests) == (2, 1)
    assert await age_seconds(rig) >= DAY - 60
    await refreshed(rig, clock, 60)
    assert await cost_of_a_million(rig) == 3 and await age_seconds(rig) < 60
    assert rig.services.gateway.catalog().model("gpt-4o", "mock", clock()).tariff(None, False)


async def test_a_failed_refresh_keeps_the_last_list_and_is_tried_again(rig, mirror, clock, caplog):
    nonsense = [503, "<html>", "{}", [], [{"id": 1}], price_list(-2), price_list("NaN"), price_list(2, {"regex": "("})]
    for failures, mirror.answer in enumerate(nonsense, 1):
        clock.skip(DAY)
        await eventually(lambda failures=failures: caplog.text.count("kept the last price list") == failures)
        assert await cost_of_a_million(rig) == 2
    assert await age_seconds(rig) >= len(nonsense) * DAY
    assert not any("hush" in record.getMessage() for record in caplog.records if record.name == "spendgate")
    mirror.answer = price_list(4)
    await refreshed(rig, clock, 600)
    assert await cost_of_a_million(rig) == 4


async def test_a_proxy_starts_while_the_server_is_down(gate, caplog):
    rig = await gate(prices={"refresh": True, "url": f"http://127.0.0.1:{free_port()}/prices"})
    await eventually(lambda: "kept the last price list" in caplog.text)
    assert (await rig.call()).status == (await rig.get("/readyz")).status == 200


async def test_a_call_in_flight_keeps_the_prices_that_it_was_held_at(rig, mirror):
    call = asyncio.create_task(rig.call("[mock delay=1 hidden=1000]"))
    await eventually(lambda: rig.services.gateway.calls_in_flight)
    before, mirror.answer = rig.services.gateway.prices.current, price_list(200)
    await rig.reload(models={}, prices={"refresh": True, "url": f"{mirror.url}&again"})
    await eventually(lambda: rig.services.gateway.prices.current is not before)
    assert not call.done()
    assert (await call).status == 200
    assert await rig.spent() == (await rig.bill())["usd"]
    assert await cost_of_a_million(rig) == 200


async def test_check_shows_the_age_of_the_list(mirror, provider, tmp_path):
    async def check(**prices):
        (path := tmp_path / "quotas.yaml").write_text(quota_file(provider, prices=prices))
        return (await asyncio.to_thread(CliRunner().invoke, app_with(COMMANDS), ["check", str(path)])).output

    assert re.search(r"prices +installed .* ago; not refreshed", await check())
    assert re.search(r"prices +fetched less than a day ago; refreshed daily", await check(refresh=True, url=mirror.url))
    mirror.answer = 404
    assert "warning: `prices.url` answered 404" in await check(refresh=True, url=mirror.url)
