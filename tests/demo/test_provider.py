from decimal import Decimal

import aiohttp
import pytest

from proxy.demo.provider import create_app
from tests.support.reference import reference_app
from tests.support.rig import PATHS, eventually, request_body

CHAT = "/v1/chat/completions"
LONG = "lorem " * 1500
STEERINGS = ["", "out=333", "out=5000", "tool=search", "usage=none", "status=503", "cut=4", "cut=4 finish=1"]
STEERINGS += ["hidden=900", "refuse=tiny", "ceiling=399"]


def chat(text, **fields):
    return {"model": "big", "messages": [{"role": "user", "content": text}], **fields}


def spread():
    """Each protocol, plain and streamed, under each kind of steering; then requests that break each rule."""
    system = [{"type": "text", "text": LONG.upper(), "cache_control": {"type": "ephemeral"}}]
    for steering in STEERINGS:
        text = f"hello there [mock {steering}]"
        for model, stream in [("big", False), ("big", True), ("tiny", True)]:
            common = {"model": model, "stream": stream}
            yield CHAT, chat(f"{LONG} {text}", max_tokens=400, n=2, **common)
            yield CHAT, chat(text, stream_options={"include_usage": True}, **common)
            yield "/v1/responses", {"instructions": LONG, "input": text, "max_output_tokens": 400, **common}
            yield "/v1/messages", chat(text, system=system, max_tokens=400, **common)
        yield "/v1/embeddings", {"model": "small", "input": [LONG, text]}
    tools = [{"type": "function", "function": {"name": "search"}}]
    for fields in [
        {"model": "unknown"},
        {"max_tokens": 0},
        {"max_tokens": 5, "max_completion_tokens": 5},
        {"max_output_tokens": 50},
        {"max_tokens": 2000, "thinking": {"budget_tokens": 2000}},
        {"tools": []},
        {"tool_choice": "none"},
        {"tools": tools, "tool_choice": tools[0]},
        {"tools": tools, "tool_choice": {"type": "function", "function": {"name": "other"}}},
        {"messages": [{"role": "tool", "tool_call_id": "call_1", "content": "orphan"}]},
    ]:
        yield CHAT, chat("hi", **fields)
    yield "/v1/messages", chat("no limit")
    yield "/v1/responses", {"model": "big", "input": "hi", "max_output_tokens": 15}


async def play_spread(client):
    replies = []
    for path, body in spread():
        try:
            async with client.post(path, json=body) as response:
                replies.append((response.status, await response.read()))
        except aiohttp.ClientError:
            replies.append("cut")
    return replies


async def bill_of(client):
    bill = await (await client.get("/bill")).json()
    for call in bill["calls"]:
        if "wire" in call:  # the reference provider's name for it
            call["protocol"] = call.pop("wire")
    return Decimal(bill["usd"]), [{**call, "headers": None, "times": None} for call in bill["calls"]]


async def test_answers_and_bills_like_the_reference(aiohttp_client):
    ours = await aiohttp_client(create_app())
    reference = await aiohttp_client(reference_app())
    assert await play_spread(ours) == await play_spread(reference)
    assert await bill_of(ours) == await bill_of(reference)


async def test_total_is_right_without_the_list_of_calls(aiohttp_client):
    full, brief = await aiohttp_client(create_app()), await aiohttp_client(create_app(keep_calls=False))
    await play_spread(full)
    await play_spread(brief)
    _, calls = await bill_of(full)
    assert await bill_of(brief) == (sum(Decimal(call["usd"]) for call in calls), [])


async def test_a_caller_that_leaves_a_stream_pays_for_what_was_sent(aiohttp_client):
    client = await aiohttp_client(create_app())
    response = await client.post(CHAT, json=chat("[mock out=5000 pace=0.1]", stream=True))
    response.close()

    async def is_cut_short():
        return (await bill_of(client))[1][0]["output"] < 5000

    await eventually(is_cut_short)


async def test_other_prices_and_the_free_routes(aiohttp_client):
    client = await aiohttp_client(create_app(prices={"own": ("1", "0", "0", "3")}))
    models = await (await client.get("/v1/models")).json()
    assert [model["id"] for model in models["data"]] == ["own"]
    counted = await client.post("/v1/messages/count_tokens", json=chat("one two", model="own"))
    assert await counted.json() == {"input_tokens": 2}
    await client.post(CHAT, json=chat("one two", model="own"))
    assert (await bill_of(client))[0] == Decimal("0.000062")


async def test_a_request_overrides_the_default_steering_key_by_key(aiohttp_client):
    client = await aiohttp_client(create_app(steering={"out": 7}))

    async def outcome(text):
        reply = await (await client.post(CHAT, json=chat(text))).json()
        return reply["usage"]["completion_tokens"], reply["choices"][0]["finish_reason"]

    assert await outcome("hi") == (7, "stop")
    await client.put("/steering", json={"out": 9, "tool": "search"})
    assert await outcome("hi") == (9, "tool_calls")
    assert await outcome("[mock out=3]") == (3, "tool_calls")


async def test_a_scripted_reply_carries_its_headers_and_is_free(aiohttp_client):
    client = await aiohttp_client(create_app())
    await client.post("/next", json={"status": 429, "body": "{}", "headers": {"Retry-After": "7"}})
    response = await client.post(CHAT, json=chat("hi"))
    assert (response.status, response.headers["Retry-After"]) == (429, "7")
    assert (await bill_of(client))[0] == 0


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", PATHS)
async def test_many_tool_calls_and_a_free_error_after_status_200(aiohttp_client, protocol, stream):
    client = await aiohttp_client(create_app())
    failed = await client.post(PATHS[protocol], json=request_body(protocol, "[mock error=overloaded]", stream=stream))
    assert failed.status == 200
    assert "overloaded" in await failed.text()
    assert (await bill_of(client))[0] == 0
    reply = await client.post(PATHS[protocol], json=request_body(protocol, "[mock tool=a times=3]", stream=stream))
    assert '_1_2"' in await reply.text()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", PATHS)
async def test_a_tool_call_has_the_steered_arguments(aiohttp_client, protocol, stream):
    client = await aiohttp_client(create_app(steering={"tool": "shell", "arguments": '{"command": "git status"}'}))
    reply = await client.post(PATHS[protocol], json=request_body(protocol, stream=stream))
    assert "git status" in await reply.text()


async def test_servers_that_reject_or_ignore_parts_of_a_request(aiohttp_client):
    client = await aiohttp_client(create_app())
    for text, fields, status in [
        ("[mock reject=seed,name]", {}, 200),
        ("[mock reject=seed,name]", {"metadata": {"name": "x"}}, 400),
        ("[mock reject_text=budget]", {}, 200),
        ("[mock reject_text=budget] a budget", {}, 400),
    ]:
        assert (await client.post(CHAT, json=chat(text, **fields))).status == status
    for name, written in [("max_tokens", 5), ("max_completion_tokens", 20)]:
        reply = await client.post(CHAT, json=chat("[mock heeds=max_tokens]", **{name: 5}))
        assert (await reply.json())["usage"]["completion_tokens"] == written


async def test_a_seeded_share_of_calls_fails(aiohttp_client):
    async def statuses(seed):
        client = await aiohttp_client(create_app(steering={"status": 503, "share": 0.5, "seed": seed}))
        return [(await client.post(CHAT, json=chat("hi"))).status for _ in range(40)]

    first = await statuses(1)
    assert 10 < first.count(503) < 30
    assert await statuses(1) == first != await statuses(2)


async def test_counting_includes_hidden_input_and_a_moved_mark_keeps_the_cache(aiohttp_client):
    client = await aiohttp_client(create_app())
    counted = await client.post("/v1/responses/input_tokens", json={"model": "big", "input": "[mock hidden=70]"})
    assert await counted.json() == {"input_tokens": 72}
    marked = [{"type": "text", "text": LONG, "cache_control": {"type": "ephemeral"}}]
    await client.post("/v1/messages", json=chat(marked, max_tokens=9))
    reply = await client.post("/v1/messages", json=chat(LONG, max_tokens=9))
    assert (await reply.json())["usage"]["cache_read_input_tokens"] == 1408
