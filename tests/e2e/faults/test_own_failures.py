"""A failure of our own is logged, is named by its true cause, and touches only the call that met it."""

import asyncio
import json

import pytest
import yaml
from aiohttp import web

from proxy.ledger.db.database import UnavailableError
from proxy.ledger.transaction import Transaction
from tests.support.certificates import self_signed
from tests.support.conduct import DOLLAR, last_words, spend
from tests.support.ledgers import count
from tests.support.rig import eventually, quota_file


def failing(times, then, error=ZeroDivisionError):
    failures = iter(range(times))

    def fail_or_run(*arguments):
        if next(failures, None) is not None:
            raise error
        return then(*arguments)

    return fail_or_run


@pytest.mark.parametrize("escape", [r"\U1F600abc", r"\UFFFFFFFF", r"\ud83d"])
async def test_an_escape_that_names_no_character_does_not_end_reloading(gate, caplog, escape):
    rig = await gate()
    rig.config.write_text(quota_file(rig.provider_url) + f'policy: {{critical: {{notice: "{escape}"}}}}\n')
    await eventually(lambda: "kept the old settings" in caplog.text)
    assert "escape" in caplog.text
    await rig.reload(quotas={"task": {"usd": 0}})
    assert (await rig.call()).code == "budget_exceeded"


async def test_a_quota_file_that_a_json_library_wrote_may_hold_an_emoji(gate, provider, tmp_path):
    text = quota_file(provider, quotas=DOLLAR, policy={"critical": {"notice": "Finish 😀"}})
    (config := tmp_path / "quotas.json").write_text(json.dumps(yaml.safe_load(text)))
    rig = await gate({"config": config})
    await spend(rig, 0.95)
    assert (await rig.call(limit=100)).status == 200
    assert json.dumps("Finish 😀")[1:-1] in await last_words(rig)


@pytest.mark.parametrize("place", ["admission.decide", "gateway.context_shares", "attempt.reply_headers"])
async def test_a_bug_is_a_500_for_one_call_and_leaves_no_hold(gate, monkeypatch, caplog, place):
    rig = await gate()
    with monkeypatch.context() as patch:
        patch.setattr(f"proxy.gateway.{place}", lambda *_: 1 / 0)
        reply = await rig.call(protocol="messages")
    assert (reply.status, reply.code, reply.json["type"]) == (500, "internal_error", "error")
    assert "ZeroDivisionError" in caplog.text
    assert ((await rig.call()).status, (await rig.get("/readyz")).status, count(rig.ledger, "holds")) == (200, 200, 0)


async def test_a_bug_in_the_analytics_changes_no_charge(gate, monkeypatch):
    rig = await gate()
    monkeypatch.setattr("proxy.analytics.waste.WasteDetector.note", lambda *_: 1 / 0)
    assert (await rig.call()).status == 200
    assert await rig.spent() == (await rig.bill())["usd"] > 0


async def test_a_job_that_fails_is_logged_counted_and_started_again(gate, monkeypatch, caplog):
    rig = await gate()
    live = rig.services.live
    monkeypatch.setattr(live, "_read", failing(1, then=live._read))
    await rig.reload(quotas={"task": {"usd": 0}})
    assert "the background job quota_file failed" in caplog.text
    assert b'spendgate_job_failures_total{job="quota_file"} 1' in (await rig.get("/metrics")).body


async def test_a_commit_that_fails_once_posts_its_event_once(gate, posts, monkeypatch):
    rig = await gate(quotas={"task": {"usd": 0.02}}, webhook_url_env="TEST_WEBHOOK_URL")
    slow_call = asyncio.create_task(rig.call("[mock out=1500 delay=0.2]", limit=1500))
    await eventually(lambda: count(rig.ledger, "holds"))
    monkeypatch.setattr(Transaction, "save", failing(1, then=Transaction.save, error=UnavailableError("full")))
    await slow_call
    await eventually(lambda: posts and count(rig.ledger, "calls"))
    await rig.services.telemetry.webhook.flush()
    assert [post["event"] for post in posts] == ["state"]


async def test_a_line_break_in_the_providers_key_is_named(gate, provider, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", "first\nsecond")
    rig = await gate(upstreams={"mock": {"base_url": f"{provider}/v1", "api_key_env": "MOCK_KEY"}})
    reply = await rig.call()
    [call] = await rig.calls()
    assert (reply.status, call["cost_usd"]) == (502, 0)
    assert "MOCK_KEY has a line break" in call["reason"]
    assert b"second" not in reply.body


async def test_an_untrusted_certificate_is_named(gate, stack, tmp_path):
    _, context = await asyncio.to_thread(self_signed, tmp_path, "localhost")
    runner = web.AppRunner(web.Application())
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    rig = await gate(upstreams={"mock": {"base_url": f"https://127.0.0.1:{runner.addresses[0][1]}/v1"}})
    message = (await rig.call()).json["error"]["message"]
    assert "certificate is not trusted" in message
    assert "SSL_CERT_FILE" in message


async def test_the_webhook_goes_through_the_http_proxy(gate, listen, monkeypatch):
    asked = []

    async def relay(request):
        asked.append(request.host)
        return web.Response()

    http_proxy = web.Application()
    http_proxy.router.add_post("/hook", relay)
    monkeypatch.setenv("http_proxy", await listen(http_proxy))
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("HOOK", "http://chat.invalid/hook")
    rig = await gate(quotas={"task": {"usd": 0}}, webhook_url_env="HOOK")
    await rig.call()
    assert await eventually(lambda: asked) == ["chat.invalid"]
