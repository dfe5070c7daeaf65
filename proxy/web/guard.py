"""Runs around every request. It refuses pages of other sites, and gives errors the shape of the route's provider."""

import logging
from collections.abc import Awaitable, Callable

from aiohttp import web
from yarl import URL

from proxy.core.refusal import INTERNAL_ERROR, Refusal, RefusedError
from proxy.gateway.replies import refuse
from proxy.protocols import urls
from proxy.service.services import Services
from proxy.web import origins
from proxy.web.listener import Connections

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

log = logging.getLogger("spendgate")


async def guard(
    services: Services, connections: Connections, request: web.Request, handler: Handler
) -> web.StreamResponse:
    if transport := request.transport:
        connections.begin_request(transport)
    try:
        if request.rel_url.raw_query_string:
            request = _with_key_in_header(request)
        origins.check_host(request, services.settings)
        if origins.is_foreign(request) and (preflight := await origins.admit_foreign(request)) is not None:
            return preflight
        if request.headers.get("Upgrade", "").lower() == "websocket":
            raise RefusedError("upgrade_unsupported", "Calls over a WebSocket are not metered. Use HTTP.")
        return await handler(request)
    except RefusedError as error:
        return _refuse(request, error.refusal)
    except web.HTTPException:
        raise
    except Exception:
        log.exception("a request failed")
        if request.writer.output_size:
            raise  # a reply has begun, so the server can only close the connection
        return _refuse(request, INTERNAL_ERROR)
    finally:
        if transport:
            connections.end_request(transport)


def _refuse(request: web.Request, refusal: Refusal) -> web.Response:
    return refuse(refusal, urls.maker_of(request.path, request.headers))


def _with_key_in_header(request: web.Request) -> web.Request:
    """A key in the query is then checked, and kept from the provider, like any other."""
    if not (found := urls.key_in_query(request.path, request.rel_url.raw_query_string)):
        return request
    headers, (key_header, rest) = request.headers.copy(), found
    headers.extend(key_header)
    return request.clone(
        headers=headers, rel_url=URL.build(path=request.rel_url.raw_path, query_string=rest, encoded=True)
    )
