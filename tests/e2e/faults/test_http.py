"""The HTTP library's defaults are not a proxy's."""

import asyncio
import gzip
import json
import socket
import zlib
from pathlib import Path

import pytest
from yarl import URL

from proxy.auth import keys
from proxy.gateway.bodies import zstd
from tests.support.components import free_port
from tests.support.rig import CHAIN, PATHS, eventually, request_body
from tests.support.scripts import USUAL_USD, http_reply, usual_reply

CHAT = PATHS["chat"]
BODY = json.dumps(request_body("chat", limit=100), indent=3).encode()
REPLY = usual_reply("chat").whole


def answering(headers=b""):
    async def answer(writer):
        writer.write(http_reply(REPLY, headers))

    return answer


async def test_a_conversation_of_five_megabytes_is_forwarded(gate):
    rig = await gate()
    messages = [{"role": "user", "content": f"{turn}{'x' * 5000}"} for turn in range(1100)]
    assert (await rig.call(messages=messages)).status == 200
    assert (await rig.bill())["calls"][0]["request"]["messages"] == messages


@pytest.mark.parametrize(
    ("encoding", "data"),
    [
        ("identity", BODY),
        ("gzip", gzip.compress(BODY)),
        ("GZIP", gzip.compress(BODY[:9]) + gzip.compress(BODY[9:])),
        ("zstd", zstd.compress(BODY)),
        ("deflate", zlib.compress(BODY)),
    ],
    ids=["identity", "gzip", "gzip in two members", "zstd", "deflate"],
)
async def test_a_body_arrives_decoded_and_otherwise_byte_for_byte(gate, raw_provider, encoding, data):
    upstreams, heard = await raw_provider(answering())
    rig = await gate(upstreams=upstreams)
    reply = await rig.request("POST", CHAT, data=data, headers={"Content-Encoding": encoding})
    assert reply.body == json.dumps(REPLY).encode()
    head, body = heard[0].split(b"\r\n\r\n")
    assert body == BODY and b"Content-Encoding" not in head


async def test_a_chunked_upload_whose_model_is_rewritten_has_one_correct_length(gate, raw_provider):
    async def pieces():
        yield BODY[:20]
        yield BODY[20:]

    upstreams, heard = await raw_provider(answering())
    rig = await gate(upstreams=upstreams, models=CHAIN, quotas={"global": {"usd": 9}}, policy={"low": {"at": 0}})
    assert (await rig.request("POST", CHAT, data=pieces(), expect100=True)).status == 200
    head, body = heard[0].lower().split(b"\r\n\r\n")
    assert json.loads(body)["model"] == "small"
    assert [head.count(name) for name in (b"content-length", b"transfer-encoding", b"expect")] == [1, 0, 0]


async def test_after_the_provider_closes_an_idle_connection_the_next_call_works(gate, raw_provider):
    writers = []

    async def answer(writer):
        writers.append(writer)
        writer.write(http_reply(REPLY))

    upstreams, heard = await raw_provider(answer)
    rig = await gate(upstreams=upstreams)
    for _ in range(3):
        assert [(await rig.call()).status for _ in range(2)] == [200, 200]
        writers[-1].close()
        await writers[-1].wait_closed()
    assert (len(heard), len(set(writers))) == (6, 3)
    assert [call["cost_usd"] for call in await rig.calls()] == [USUAL_USD] * 6


@pytest.mark.parametrize(
    "last_words", [b"", http_reply(REPLY)[:-9], b"SSH-2.0\r\n\r\n"], ids=["none", "half", "not HTTP"]
)
async def test_a_request_that_the_provider_may_have_heard_is_charged_and_never_sent_again(
    gate, raw_provider, last_words
):
    async def answer(writer):
        writer.write(http_reply(REPLY) if len(heard) == 1 else last_words)
        if len(heard) > 1:
            writer.close()

    upstreams, heard = await raw_provider(answer)
    rig = await gate(upstreams=upstreams)
    assert [(await rig.call()).status for _ in range(2)] == [200, 502]
    _, lost = await rig.calls()
    assert (len(heard), lost["estimated"], lost["cost_usd"] > 0) == (2, True, True)


async def test_unknown_headers_and_the_query_arrive_unchanged_and_ours_do_not(gate, raw_provider):
    upstreams, heard = await raw_provider(answering(b"X-Note: one\r\nX-Note: two\r\nKeep-Alive: timeout=1\r\n"))
    rig = await gate(upstreams=upstreams)
    passed = [("anthropic-beta", "new-1,new-2"), ("anthropic-beta", "new-3"), ("anthropic-version", "2026-10-21")]
    passed += [("x-api-key", "sk-own"), ("User-Agent", "agent/1"), ("X-Long", "x" * 20_000)]
    kept = [
        ("X-Task-Id", "t"),
        ("X-Agent-Id", "a"),
        ("X-Task-Budget-Usd", "1"),
        ("Connection", "X-Hop"),
        ("X-Hop", "1"),
    ]
    target = "/v1/messages?beta=true&q=a%2Fb+c%20d&q=%7e&bare"
    url = URL(rig.url + target, encoded=True)
    async with rig.session.post(url, json=request_body("messages"), headers=passed + kept) as response:
        assert response.headers.getall("X-Note") == ["one", "two"] and "Keep-Alive" not in response.headers
    first, *lines = heard[0].split(b"\r\n\r\n")[0].decode().split("\r\n")
    assert first == f"POST {target} HTTP/1.1"
    assert [line for line in lines if tuple(line.split(": ")) in passed + kept] == list(map(": ".join, passed))
    assert f"Host: {URL(upstreams['raw']['base_url']).authority}" in lines


@pytest.mark.parametrize("odd", [b"caf\xc3\xa9", b"caf\xe9"], ids=["UTF-8", "Latin-1"])
async def test_a_header_that_is_not_ascii_fails_neither_way(gate, raw_provider, odd):
    upstreams, heard = await raw_provider(answering(b"X-Title: %s\r\n" % odd))
    rig = await gate(upstreams=upstreams)
    reader, writer = await asyncio.open_connection(URL(rig.url).host, URL(rig.url).port)
    head = b"POST /v1/chat/completions HTTP/1.0\r\nX-Task-Id: t\r\nX-Title: %s\r\nContent-Length: %d\r\n\r\n"
    writer.write(head % (odd, len(BODY)) + BODY)
    got = await reader.read()
    writer.close()
    assert got.startswith(b"HTTP/1.0 200") and b"X-Title: caf" in got and b"X-Title: caf" in heard[0]
    assert float(await rig.spent()) == USUAL_USD


async def test_a_caller_that_waits_to_be_asked_for_its_body_is_asked(gate):
    rig = await gate()
    async with rig.session.post(f"{rig.url}/v1/chat/completions", data=BODY, expect100=True) as response:
        assert response.status == 200


async def test_one_callers_cookie_is_not_sent_for_the_next(gate, provider):
    rig = await gate(upstreams={"named": {"base_url": provider.replace("127.0.0.1", "localhost") + "/v1"}})
    assert "Set-Cookie" in (await rig.call()).headers
    await rig.call()
    assert "Cookie" not in (await rig.bill())["calls"][1]["headers"]


@pytest.mark.slow
async def test_more_than_a_hundred_calls_run_at_once(gate, raw_provider):
    async def answer(writer):
        await eventually(lambda: len(heard) == 150)
        writer.write(http_reply(REPLY))

    upstreams, heard = await raw_provider(answer)
    rig = await gate(upstreams=upstreams)
    assert {reply.status for reply in await asyncio.gather(*(rig.call() for _ in range(150)))} == {200}


async def test_a_compressed_reply_is_metered_and_arrives_readable(gate):
    rig = await gate()
    await rig.script(REPLY, gzip=True)
    reply = await rig.call()
    assert (reply.json, float(reply.headers["X-Budget-Cost-Usd"])) == (REPLY, USUAL_USD)


@pytest.mark.slow
async def test_at_the_most_verbose_level_no_key_or_prompt_is_in_a_log_the_ledger_a_metric_or_an_error(spawn, provider):
    team, admin = "sg-team-SECRET", "admin-SECRET"
    upstreams = {
        "gone": {"base_url": f"http://127.0.0.1:{free_port()}/v1", "api_key_env": "ACME_KEY", "models": ["tiny"]},
        "mock": {"base_url": f"{provider}/v1", "api_key_env": "ACME_KEY"},
    }
    env = {"ACME_KEY": "sk-SECRET", "SPENDGATE_ADMIN_KEY": admin, "SPENDGATE_LOG_LEVEL": "debug"}
    rig = await spawn(env=env, upstreams=upstreams, teams={"a": {"keys": [keys.hash_of(team)]}})
    task_key = (await rig.post("/api/tasks", {"id": "t"}, key=team)).json["key"]

    replies = []
    for key in (team, task_key, admin, "sg-wrong-SECRET", "sk-own-SECRET"):
        for fields in ({}, {"stream": True}, {"model": "tiny"}, {"model": "unpriced"}, {"messages": "SECRET"}):
            replies.append(await rig.call("A SECRET prompt", key=key, **fields))
        replies.append(await rig.get("/v1/nothing?key=SECRET", headers={"x-api-key": key}))
    assert {reply.status for reply in replies} >= {200, 400, 401, 402, 404, 502}
    for broken in (b"Authorization: Bearer SECRET\x01", b"Authorization Bearer SECRET", b"A: SECRET" + b"x" * 70_000):
        reader, writer = await asyncio.open_connection(URL(rig.url).host, URL(rig.url).port)
        writer.write(b"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\n%s\r\n\r\n" % broken)
        assert b" 400 " in await reader.readline()
        writer.close()
    replies += [await rig.get(path, key=admin) for path in ("/metrics", "/api/audit", "/api/tasks/t/calls?team=a")]

    places = {f"reply {n}": reply.body + str(reply.headers).encode() for n, reply in enumerate(replies)}
    places |= {path.name: path.read_bytes() for path in Path(rig.ledger).parent.iterdir()}
    assert b"unpriced_model" in places["serve.log"] and "ledger.db" in places
    assert [name for name, data in places.items() if b"SECRET" in data or task_key.encode() in data] == []


async def test_a_caller_that_leaves_before_the_provider_is_reached_pays_nothing(gate):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        rig = await gate(upstreams={"full": {"base_url": f"http://127.0.0.1:{full.getsockname()[1]}/v1"}})

        async def is_held():
            return (await rig.task()).get("held_usd")

        calling = asyncio.create_task(rig.call(stream=True))
        await eventually(is_held)
        calling.cancel()
        [call] = await eventually(rig.calls)
    assert (call["outcome"], call["cost_usd"]) == ("failed", 0)


async def test_a_provider_that_hangs_up_on_a_request_may_have_billed_it(gate, raw_provider):
    async def answer(writer):
        writer.close()

    upstreams, _ = await raw_provider(answer)
    rig = await gate(upstreams=upstreams)
    assert (await rig.call()).code == "upstream_unreachable"
    assert await rig.spent() > 0


async def test_a_malformed_chunk_ends_the_call_at_once(gate, raw_provider):
    async def answer(writer):
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n")
        await asyncio.sleep(0.05)
        writer.write(b"no length\r\n")

    upstreams, _ = await raw_provider(answer, silence_seconds=20)
    assert (await (await gate(upstreams=upstreams)).call()).code == "upstream_unreachable"


async def test_a_provider_cannot_spoil_the_headers_of_a_reply(gate, raw_provider):
    upstreams, _ = await raw_provider(answering(b"X-Odd: a\x01b\r\nX-Budget-Actions: trim\r\n"))
    reply = await (await gate(upstreams=upstreams)).call(limit=100)
    assert (reply.status, reply.headers["X-Odd"], reply.actions) == (200, "a b", set())


async def test_a_plain_reply_is_read_past_a_byte_order_mark_and_fails_if_cut_or_endless(gate, monkeypatch):
    monkeypatch.setattr("proxy.gateway.attempt.MAX_KEPT_BYTES", 10_000)
    rig, whole = await gate(), json.dumps(REPLY)
    for text, status in (("\ufeff" + whole, 200), (whole[:-20], 200), (whole + " " * 10_000, 502)):
        await rig.script(text, gzip=True)
        assert (await rig.call()).status == status
    calls = [(call["outcome"], call["estimated"]) for call in await rig.calls()]
    assert calls == [("ok", False), ("failed", True), ("failed", True)]


async def test_the_names_of_messages_are_held_for(gate):
    rig = await gate(quotas={"task": {"usd": 0.005}})
    messages = [{"role": "user", "content": "x", "name": "a " * 30}] * 100
    assert (await rig.call(messages=messages, limit=16)).code == "budget_exceeded"


async def test_our_key_reaches_no_provider_under_any_name(gate):
    rig = await gate()
    key = (await rig.post("/api/tasks", {"id": "t"})).json["key"]
    body = {"model": "big", "messages": [{"role": "user", "content": "hi"}]}
    reply = await rig.post(f"/v1/chat/completions?beta=true&key={key}", body, key=key, headers={"x-goog-api-key": key})
    [call] = (await rig.bill())["calls"]
    assert (reply.status, call["query"], key in json.dumps(call)) == (200, "beta=true", False)
