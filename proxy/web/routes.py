"""All the routes."""

from collections.abc import Awaitable
from functools import partial
from typing import Any

from aiohttp import web

from proxy.service.services import Services
from proxy.web import calls, console, corrections, keys, origins, quotes, reports, status, tasks
from proxy.web.guard import guard
from proxy.web.listener import Connections
from proxy.web.services import SERVICES


def create_app(services: Services, connections: Connections, console_notice: str = "") -> web.Application:
    app = web.Application(middlewares=[web.middleware(partial(guard, services, connections))])
    app[SERVICES] = services
    app.on_response_prepare.append(origins.add_cors_headers)
    app.add_routes(calls.routes)
    app.add_routes(tasks.routes)
    app.add_routes(reports.routes)
    app.add_routes(status.routes)
    app.add_routes(quotes.routes)
    app.add_routes(keys.routes)
    app.add_routes(corrections.routes)
    console.install(app, console_notice)
    app.router.add_route("*", "/{anything:(?s:.*)}", calls.unknown)
    return app


def add_shortcut(server: web.Server, services: Services, connections: Connections) -> None:
    """Lets model calls skip the application, whose routing takes a twentieth of their CPU.

    It still gets those that need it for more: CORS headers, `100 Continue`, or a model's name in the path.
    """
    through_application, handlers = server.request_handler, calls.by_path(services.gateway)

    def handle(request: Any) -> Awaitable[web.StreamResponse]:
        handler, headers = handlers.get(request.rel_url.raw_path), request.headers
        if handler and request.method == "POST" and "Origin" not in headers and "Expect" not in headers:
            return guard(services, connections, request, handler)
        return through_application(request)

    server.request_handler = handle
