"""The routes that cost nothing, and so are relayed without a hold."""

import asyncio
from collections.abc import Iterable, Mapping

import aiohttp
from aiohttp import web

from proxy.auth.callers import KEY_HEADERS, Caller
from proxy.core.refusal import Refusal, RefusedError
from proxy.gateway.bodies import read_body
from proxy.gateway.capacity import in_thread
from proxy.gateway.upstreams import Upstreams, reply_headers, unreachable
from proxy.http_client.client import Upload
from proxy.policy.allowed import model_refusal
from proxy.policy.candidates import lacks_key, no_upstream
from proxy.protocols.body import Json
from proxy.protocols.free import FreeRoute, merged_list
from proxy.protocols.registry import GEMINI
from proxy.protocols.target import Target
from proxy.protocols.urls import NATIVE_DIALECTS, in_format_of, maker_of, speaks
from proxy.settings.providers import preferring
from proxy.settings.schema import Settings
from proxy.settings.values import matches_any

TIMEOUT_SECONDS = 30
MAX_REPLY_BYTES = 32 << 20
STRAGGLER_SECONDS = 2  # how long a list of models waits for other upstreams, once one has answered


class FreeRelay:
    def __init__(
        self, request: web.Request, target: Target, caller: Caller, settings: Settings, upstreams: Upstreams
    ) -> None:
        self._request = request
        self._target = target
        self._caller = caller
        self._settings = settings
        self._upstreams = upstreams
        self._maker = maker_of(request.path, request.headers)

    async def serve(self, route: FreeRoute) -> web.Response:
        data = await read_body(self._request) if route.method == "POST" else None
        model = await in_thread(route.model, self._target, data)
        if data is not None and (refusal := model_refusal(self._caller.team or "", [model], self._settings)):
            raise RefusedError.of(refusal)  # it is free, but its prompt would reach that model's provider
        names = self._reachable(self._settings.serving(model))
        if self._maker is GEMINI:
            names = preferring(NATIVE_DIALECTS[GEMINI], names, self._settings.upstreams)
        if not names:
            refusal = no_upstream(model)
            raise RefusedError.of(refusal if data is not None else Refusal("not_found", refusal.message))
        return await self._relay(names[0], route.upstream_path(model), self._request.headers, data or b"")

    async def list_models(self) -> web.Response:
        """Of the upstreams that speak the caller's format. Its own key goes to only one of them."""
        upstreams, headers, path = self._settings.upstreams, self._request.headers, self._target.path
        names = preferring(NATIVE_DIALECTS[self._maker], self._reachable(upstreams), upstreams)
        if not names or (self._maker is GEMINI and not speaks(GEMINI, upstreams[names[0]].dialect_name)):
            raise RefusedError("not_found", "No upstream may get the key that came with this request.")
        # Google's upstream also speaks OpenAI's format, but a key that came in that format is not meant for it.
        keyless = [name for name in names if not upstreams[name].api_key]
        trusted = next((name for name in keyless if name == names[0] or upstreams[name].dialect_name != "gemini"), None)
        names = [name for name in names if name == trusted or not lacks_key(name, upstreams[name])]
        if len(names) == 1 or self._maker is GEMINI:
            return await self._relay(names[0], path, headers)

        anonymous = headers.copy()
        for key_header in KEY_HEADERS:
            anonymous.popall(key_header, None)
        asked = {
            name: asyncio.create_task(self._list(name, headers if name == trusted else anonymous)) for name in names
        }
        try:
            return await self._joined(asked)
        finally:
            for task in asked.values():
                task.cancel()

    def _reachable(self, names: Iterable[str]) -> list[str]:
        allowed = self._caller.upstreams
        return [name for name in names if allowed is None or name in allowed]

    async def _joined(self, asked: Mapping[str, asyncio.Task[web.Response | Refusal]]) -> web.Response:
        """An upstream that hangs is left out, so that it does not delay the others' answer."""
        pending = set(asked.values())
        while pending and not self._merged(asked):
            _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        if pending:
            await asyncio.wait(pending, timeout=STRAGGLER_SECONDS)
        if merged := self._merged(asked):
            return web.json_response(merged)
        first = next(iter(asked.values())).result()
        if isinstance(first, Refusal):
            raise RefusedError.of(first)
        return first

    def _merged(self, asked: Mapping[str, asyncio.Task[web.Response | Refusal]]) -> Json | None:
        replies = {name: task.result() for name, task in asked.items() if task.done()}
        lists = {
            name: reply.body
            for name, reply in replies.items()
            if isinstance(reply, web.Response) and reply.status == 200 and isinstance(reply.body, bytes)
        }
        return merged_list(lists, lambda name, model: matches_any(self._settings.upstreams[name].models, model))

    async def _list(self, name: str, headers: Mapping[str, str]) -> web.Response | Refusal:
        try:
            return await self._relay(name, self._target.path, headers)
        except RefusedError as error:
            return error.refusal

    async def _relay(self, name: str, path: str, headers: Mapping[str, str], data: bytes = b"") -> web.Response:
        upstream, target, path = self._settings.upstreams[name], self._target, in_format_of(self._maker, path)
        if self._caller.has_our_key and (refusal := lacks_key(name, upstream)):
            raise RefusedError.of(refusal)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                reply = await self._upstreams.send(upstream, path, target.query, headers, Upload(data), target.method)
                with reply:
                    body = await reply.read_all(MAX_REPLY_BYTES)
                return web.Response(status=reply.status, headers=reply_headers(reply), body=body)
        except TimeoutError:
            raise RefusedError("upstream_timeout", f"Upstream {name!r} did not answer in time. Retry.") from None
        except (aiohttp.ClientError, OSError) as error:
            raise RefusedError.of(unreachable(error)) from None
