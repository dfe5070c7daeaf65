"""The routes that clients take for a provider's."""

from collections.abc import Awaitable
from functools import partial

from aiohttp import web

from proxy.core.refusal import RefusedError
from proxy.gateway.free import FreeRelay
from proxy.gateway.gateway import Gateway
from proxy.protocols import urls
from proxy.protocols.base import USUAL_PREFIXES, Protocol
from proxy.protocols.dialects import GEMINI_ROOT
from proxy.protocols.free import FREE_ROUTES, MODEL_LIST, FreeRoute
from proxy.protocols.registry import PROTOCOLS
from proxy.protocols.target import Target
from proxy.settings.providers import relayed
from proxy.web.guard import Handler
from proxy.web.origins import NOT_FOR_MODELS
from proxy.web.services import SERVICES


async def metered(protocol: Protocol, request: web.Request) -> web.StreamResponse:
    return await _serve(request.app[SERVICES].gateway, protocol, request, request.match_info.get("model", ""))


def by_path(gateway: Gateway) -> dict[str, Handler]:
    """The metered routes whose paths name no model."""
    paths = [(path, protocol) for protocol in PROTOCOLS for path in urls.paths_of(protocol)]
    return {path: partial(_serve, gateway, protocol) for path, protocol in paths if "{" not in path}


def _serve(
    gateway: Gateway, protocol: Protocol, request: web.Request, model: str = ""
) -> Awaitable[web.StreamResponse]:
    return gateway.serve(request, protocol, _target(request, model))


async def free(route: FreeRoute | None, request: web.Request) -> web.StreamResponse:
    """With no `route`, lists the models."""
    if request.method == "GET" and urls.names_a_method(request.path):
        return await unknown(request)
    services = request.app[SERVICES]
    caller = await services.identity.identify(request.headers)
    target = _target(request, request.match_info.get("model", ""))
    relay = FreeRelay(request, target, caller, services.settings, services.gateway.upstreams)
    with services.gateway.capacity.place_for(caller.team or ""):
        return await (relay.serve(route) if route else relay.list_models())


async def unknown(request: web.Request) -> web.StreamResponse:
    """Any other path is relayed if the quota file says so."""
    services, path = request.app[SERVICES], request.path
    maker = urls.maker_of(path, request.headers)
    upstreams = (each for each in services.settings.upstreams.values() if urls.speaks(maker, each.dialect_name))
    pattern = None if path.startswith(NOT_FOR_MODELS) else relayed(urls.versioned(path), upstreams)
    if pattern and urls.may_be_relayed(request.method, request.rel_url.raw_path):
        target = _target(request)
        target = target._replace(model=pattern, path=urls.in_format_of(maker, target.path))
        return await services.gateway.serve(request, urls.RELAYS[maker], target)
    raise RefusedError("not_found", f"There is no {request.method} {path[:200]}. {_hint(path)}")


def _hint(path: str) -> str:
    if path.startswith(("/v1/v1", f"{GEMINI_ROOT}/v1")):
        return "This client adds the version itself: take it off the base URL."
    if path == "/" or path.startswith(NOT_FOR_MODELS):
        return "Model calls go under /v1, tasks are at /api/tasks, and the web pages at /console."
    paths = ", ".join(protocol.prefixes[0] + protocol.path for protocol in PROTOCOLS)
    return f"spendgate relays only what it can meter, or what an upstream's `relay` lists. It meters POST to {paths}."


def _target(request: web.Request, model: str = "") -> Target:
    url, content_type = request.rel_url, request.headers.get("Content-Type", "")
    return urls.target_of(request.method, url.raw_path, url.raw_query_string, model, content_type)


def _free_route(route: FreeRoute, prefix: str) -> web.RouteDef:
    path = prefix + route.path
    if route.method == "POST":
        return web.post(path, partial(free, route))
    return web.get(path.replace("{model}", "{model:.+}"), partial(free, route), allow_head=False)  # as in `acme/big`


routes = [
    *(web.post(path, partial(metered, protocol)) for protocol in PROTOCOLS for path in urls.paths_of(protocol)),
    *(_free_route(route, prefix) for route in FREE_ROUTES for prefix in route.prefixes),
    *(web.get(prefix + MODEL_LIST, partial(free, None), allow_head=False) for prefix in (*USUAL_PREFIXES, GEMINI_ROOT)),
]
