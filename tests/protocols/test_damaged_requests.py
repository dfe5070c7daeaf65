"""A request with one value of the wrong type is read and edited, or refused. It never meets a bug."""

import json

import pytest
from aiohttp import web

from proxy.core.refusal import RefusedError
from proxy.core.request import Edits, Trim
from proxy.core.response import ResponseInfo
from proxy.protocols.dialects import DIALECTS
from proxy.protocols.parser import parse
from proxy.protocols.registry import PROTOCOLS
from proxy.protocols.target import Target
from tests.support import histories
from tests.support.media import MEDIA_PRICES

BY_PATH = {protocol.path: protocol for protocol in PROTOCOLS}
WRONG = (None, True, -1, 1.5, 10**400, "", "\ud83d", [], [[]], [None], {}, {"a": {}})
PICTURE = {"inlineData": {"mimeType": "image/png", "data": "aGk="}}
GEMINI = {
    "contents": [
        {"role": "user", "parts": [{"text": "Go."}, PICTURE, {"fileData": {"fileUri": "a"}}]},
        {"role": "model", "parts": [{"functionCall": {"name": "a", "args": {"b": 1}}, "thoughtSignature": "c2ln"}]},
        {
            "role": "user",
            "parts": [{"functionResponse": {"name": "a", "response": {"output": "b"}, "parts": [PICTURE]}}],
        },
    ],
    "systemInstruction": {"parts": [{"text": "Rules."}]},
    "tools": [{"functionDeclarations": [{"name": "a"}, {"name": "b"}]}, {"googleSearch": {}}],
    "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["a", "b"]}},
    "generationConfig": {"maxOutputTokens": 9, "thinkingConfig": {"thinkingBudget": 9}, "responseModalities": ["TEXT"]},
    "serviceTier": "flex",
    "model": "models/big",
}
IMAGE = {"prompt": "a", "n": 2, "size": "16x16", "quality": "low", "output_format": "gif", "frame_count": 2}
REQUESTS = {
    "/models/{model}:generateContent": GEMINI,
    "/images/edits": IMAGE | {"images": [{"file_id": "a"}], "partial_images": 1, "svg": {"model": "a"}, "stream": True},
    "/audio/speech": {"input": "a", "instructions": "b", "speed": 1, "stream_format": "sse"},
    "/completions": {
        "prompt": ["a", [1]],
        "suffix": "b",
        "n": 2,
        "max_tokens": 9,
        "stream": True,
        "stream_options": {},
    },
    "/responses/compact": {"input": [{"role": "user", "content": "a"}], "tools": [{"name": "a"}]},
}
TURNS = [histories.User("Go."), histories.Step(), histories.Said("Done."), histories.User("More.")]
OTHER_REQUESTS = {
    protocol.path: histories.request(name, TURNS, tools=["read_rows"], system="Rules.")
    for name, protocol in histories.PROTOCOLS.items()
} | {"/embeddings": {"input": ["a", [1]], "dimensions": 2}}
DETAILS = [{"modality": "AUDIO", "tokenCount": 1}]
REPLY = {
    "type": "a.completed",
    "candidates": [{"content": GEMINI["contents"][1], "groundingMetadata": {"webSearchQueries": ["a"]}}],
    "usageMetadata": {"promptTokenCount": 1, "promptTokensDetails": DETAILS, "serviceTier": "flex"},
    "usage": {"input_tokens": 0, "seconds": 1.5, "input_tokens_details": {"image_tokens": 1}},
    "svg_usage": {"model": "a"},
    "data": [{}],
}


def damaged(node):
    """Every copy of `node` with one value replaced."""
    for key, value in node.items() if type(node) is dict else enumerate(node) if type(node) is list else ():
        for other in (*WRONG, *damaged(value)):
            copy = node.copy()
            copy[key] = other
            yield copy


@pytest.mark.parametrize("path", REQUESTS)
def test_it_is_refused_or_can_be_edited(path):
    protocol, edited = BY_PATH[path], 0
    for request in damaged(REQUESTS[path]):
        try:
            body, info = parse(protocol, json.dumps(request).encode(), Target(model="big"))
        except RefusedError as error:
            assert error.refusal.status == 400
            continue
        results = {(block.item, block.call_id): "cut" for block in info.blocks if block.kind == "result"}
        edits = Edits("small", 5, ("top_p",), frozenset("a"), trim=Trim(1, shortened=results))
        assert json.loads(protocol.edit(body, info, edits, DIALECTS["generic"]))
        edited += 1
    assert edited


@pytest.mark.slow
@pytest.mark.parametrize(("path", "fields"), (REQUESTS | OTHER_REQUESTS).items(), ids=[*REQUESTS, *OTHER_REQUESTS])
async def test_a_long_one_meets_no_bug_in_the_caches_or_the_known_prefix(gate, listen, path, fields):
    async def accept(request):
        await request.read()
        usage = {"prompt_tokens": 5000, "completion_tokens": 1, "input_tokens": 5000, "output_tokens": 1}
        return web.json_response({"usage": usage, "usageMetadata": {"promptTokenCount": 5000}})

    provider = web.Application()
    provider.router.add_post("/{path:.*}", accept)
    rig = await gate(upstreams={"lax": {"base_url": f"{await listen(provider)}/v1"}}, models=MEDIA_PRICES)
    url = f"/v1beta{path.format(model='big')}" if "{" in path else f"/v1{path}"
    model = {"/images/edits": "sketcher", "/audio/speech": "speaker"}.get(path, "big")
    whole = {"model": model, "user": "word " * 4000} | fields
    requests = whole, *damaged(whole)
    statuses = {(await rig.post(url, request, headers={"X-Task-Id": "t"})).status for request in requests}
    assert 200 in statuses and max(statuses) < 500


@pytest.mark.parametrize("path", REQUESTS)
def test_a_damaged_reply_gives_no_negative_usage(path):
    for reply in damaged(REPLY):
        for read in (BY_PATH[path].read_reply, BY_PATH[path].read_event):
            read(reply, info := ResponseInfo())
            assert all(min(usage.fresh_tokens, usage.output_tokens) >= 0 for usage in info.usages)
