"""Pictures, audio, completions and compaction: bounded, priced, and refused quickly when they are wrong."""

import asyncio
from decimal import Decimal
from itertools import cycle, islice

import pytest
from aiohttp import web

from tests.support.conduct import DOLLAR, last_request, spend
from tests.support.media import MEDIA_PRICES, form, wav
from tests.support.rig import CHAIN

TASK = {"X-Task-Id": "t"}
FORM = {"Content-Type": "multipart/form-data; boundary=b"}


async def post(rig, path, body):
    return await rig.request("POST", f"/v1/{path}", headers=TASK, **{"json" if type(body) is dict else "data": body})


async def test_thirty_callers_on_mixed_routes_drain_a_dollar_and_no_more(gate, provider):
    rig = await gate(models=MEDIA_PRICES, quotas=DOLLAR)
    await rig.session.put(f"{provider}/steering", json={"out": 600, "think": 100, "delay": 0.01})
    contents = {"contents": [{"parts": [{"text": "hello"}]}], "generationConfig": {"maxOutputTokens": 700}}
    requests = [
        lambda: ("images/generations", {"model": "painter", "prompt": "a cat", "quality": "low", "n": 2}),
        lambda: ("images/edits", form(model="sketcher", prompt="a hat", image=b"picture")),
        lambda: ("audio/speech", {"model": "speaker", "input": "word " * 200}),
        lambda: ("audio/speech", {"model": "actor", "input": "word " * 50, "stream_format": "sse"}),
        lambda: ("audio/transcriptions", form(model="listener", file=wav(60))),
        lambda: ("audio/transcriptions", form(model="scribe", file=wav(30))),
        lambda: ("completions", {"model": "big", "prompt": "Once", "max_tokens": 700}),
        lambda: ("responses/compact", {"model": "big", "input": "hello"}),
        lambda: ("models/big:generateContent", contents),
        lambda: ("chat/completions", {"model": "big", "messages": [{"role": "user", "content": "hello"}]}),
    ]

    async def caller(request):
        while (reply := await post(rig, *request())).status == 200:
            pass
        return reply.status

    assert {(await post(rig, *request())).status for request in requests} == {200}
    assert set(await asyncio.gather(*map(caller, islice(cycle(requests), 30)))) == {402}
    bill = await rig.bill()
    assert Decimal("0.98") < bill["usd"] == await rig.spent() <= 1
    print(f"${bill['usd']} in {bill['count']} calls")


@pytest.mark.parametrize(
    ("path", "body", "code", "cause"),
    [
        ("images/generations", {"model": "unknown", "prompt": "a"}, "unpriced_model", "has no price"),
        ("images/generations", {"model": "speaker", "prompt": "a"}, "unpriced_model", "has no price"),
        ("images/generations", {"model": "painter", "output_format": "svg"}, "unpriced_model", "svg.model"),
        ("images/generations", {"model": "painter", "n": "9"}, "invalid_request", "`n` must be a whole number"),
        ("images/generations", {"model": "painter", "n": 101}, "invalid_request", "at most 100"),
        ("images/generations", {"model": "painter", "n": 99}, "budget_exceeded", "Budget exceeded"),
        ("images/generations", {"prompt": "a"}, "invalid_request", "`model`"),
        ("images/edits", lambda: form(model="sketcher", n=b"9"), "invalid_request", "may not be a file"),
        ("audio/speech", {"model": "speaker", "input": ["a"]}, "invalid_request", "`input` must be text"),
        ("audio/speech", {"model": "actor", "input": "a", "speed": 0}, "invalid_request", "`speed`"),
        ("audio/transcriptions", {"model": "listener"}, "invalid_request", "one `file`"),
        ("chat/completions", {"model": "speaker", "messages": []}, "unpriced_model", "has no price"),
        ("embeddings", {"model": "speaker", "input": "a"}, "unpriced_model", "has no price"),
        ("completions", {"model": "big", "prompt": {}}, "invalid_request", "`prompt` must be"),
    ],
)
async def test_what_is_wrong_or_cannot_be_priced_is_refused_unsent(rig, path, body, code, cause):
    reply = await post(rig, path, body() if callable(body) else body)
    assert reply.code == code and cause in reply.json["error"]["message"]
    assert (await rig.bill())["count"] == 0


async def test_a_form_that_could_be_read_in_two_ways_is_refused(rig):
    def part(value, disposition='name="model"'):
        return f"--b\r\nContent-Disposition: form-data; {disposition}\r\n\r\n{value}\r\n"

    for body, cause in [
        (part("sketcher") + part("painter") + "--b--", "repeats the field"),
        (part("sketcher", 'name="x"; name="model"') + "--b--", "one name"),
        (part("sketcher") + "--b--\r\n" + part("painter"), "closing boundary"),
        (part("sketcher"), "does not end"),
        (part("a", 'name="a[]"') * 501 + "--b--", "500 parts"),
    ]:
        reply = await rig.request("POST", "/v1/images/edits", data=body, headers=FORM)
        assert cause in reply.json["error"]["message"]
    assert (await rig.bill())["count"] == 0


async def test_speech_that_reports_no_usage_is_estimated_closely(rig):
    assert (await post(rig, "audio/speech", {"model": "actor", "input": "Read this aloud. " * 50})).status == 200
    [call] = await rig.calls()
    assert call["estimated"] and call["cost_usd"] == pytest.approx(float((await rig.bill())["usd"]), rel=0.1)


@pytest.mark.parametrize(
    "audio", [b"unknown format" * 7000, wav(1) + b"\x80" * 100_000], ids=["unknown", "understated"]
)
async def test_audio_of_unknown_length_is_hidden_input(gate, audio):
    rig = await gate(models=MEDIA_PRICES, quotas={"task": {"usd": 0.1}})

    def transcribe(**fields):
        return post(
            rig,
            "audio/transcriptions",
            form(model="listener", file=audio, prompt="[mock seconds=300 delay=0.02]", **fields),
        )

    await asyncio.gather(*(transcribe() for _ in range(10)))
    assert await rig.spent() == (await rig.bill())["usd"] == Decimal("0.12")  # one call too many, at most
    await rig.reload(models=MEDIA_PRICES, policy={"hidden_input": "reject"})
    assert (await transcribe()).code == "unmetered_request"


async def test_a_false_header_passes_the_limit_by_one_call_at_most(gate):
    rig = await gate(models=MEDIA_PRICES, quotas={"task": {"usd": 0.01}})
    fields = {"model": "listener", "file": wav(15), "prompt": "[mock seconds=60 delay=0.02]"}
    await asyncio.gather(*(post(rig, "audio/transcriptions", form(**fields)) for _ in range(10)))
    assert await rig.spent() == (await rig.bill())["usd"] == Decimal("0.012")


async def test_speech_reaches_the_caller_while_it_is_made(gate, listen):
    heard = asyncio.Event()

    async def speak(request):
        response = web.StreamResponse(headers={"Content-Type": "audio/mpeg"})
        await response.prepare(request)
        await response.write(b"first")
        await heard.wait()
        await response.write(b"second")
        return response

    app = web.Application()
    app.router.add_post("/v1/audio/speech", speak)
    rig = await gate(models=MEDIA_PRICES, upstreams={"voice": {"base_url": f"{await listen(app)}/v1"}})
    body = {"model": "speaker", "input": "a" * 1000}
    async with asyncio.timeout(20), rig.session.post(f"{rig.url}/v1/audio/speech", json=body, headers=TASK) as reply:
        assert await reply.content.readexactly(5) == b"first"
        heard.set()
        assert await reply.read() == b"second"
    assert await rig.spent() == Decimal("0.015")


async def test_a_failed_call_is_free_and_an_svg_is_charged_at_its_author_s_prices(rig):
    assert (await post(rig, "images/generations", {"model": "sketcher", "prompt": "[mock status=500]"})).status == 500
    assert await rig.spent() == 0
    author = {"model": "big", "input_tokens": 1000, "output_tokens": 2000}
    await rig.script({"data": [{}], "usage": {"input_tokens": 10, "output_tokens": 100}, "svg_usage": author})
    await post(rig, "images/generations", {"model": "painter", "output_format": "svg", "svg": {"model": "big"}})
    assert await rig.spent() == Decimal("0.00305") + Decimal("0.022")


async def test_a_completion_keeps_its_text_and_its_default_length(gate, provider):
    upstreams = {"mock": {"base_url": f"{provider}/v1", "dialect": "openai"}}
    rig = await gate(upstreams=upstreams, quotas=DOLLAR, policy={"critical": {"notice": "Finish now."}})
    await spend(rig, 0.91)
    reply = await post(rig, "completions", {"model": "big", "prompt": ["Once", "Twice"]})
    assert await last_request(rig) == {"model": "big", "prompt": ["Once", "Twice"], "max_tokens": 16}
    assert "notice" not in reply.actions


async def test_a_long_prompt_is_never_taken_for_an_earlier_one(rig):
    for prompt in ("word " * 5000, "word " * 20_000, ["word " * 10_000] * 2, [[5] * 20_000] * 2):
        assert (await post(rig, "completions", {"model": "big", "prompt": prompt, "max_tokens": 1})).status == 200
    assert all(call["cost_usd"] <= call["hold_usd"] for call in await rig.calls())


async def test_compaction_moves_to_a_cheaper_model_and_is_otherwise_unchanged(gate):
    rig = await gate(models=CHAIN, quotas=DOLLAR, policy={"critical": {"notice": "Finish now."}})
    await spend(rig, 0.91)
    assert (await post(rig, "responses/compact", {"model": "big", "input": "hello"})).actions == {"downgrade"}
    assert await last_request(rig) == {"model": "tiny", "input": "hello"}
