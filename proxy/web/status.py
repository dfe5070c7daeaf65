"""The routes about the proxy as a whole: budgets, the audit log, health and metrics."""

import asyncio

from aiohttp import web

from proxy.auth.callers import is_same, keys_in
from proxy.auth.permissions import READ, READ_AUDIT
from proxy.core.refusal import RefusedError
from proxy.core.text import storable
from proxy.service import audit, budgets, gauges
from proxy.web import shapes
from proxy.web.context import PAGING, ApiContext, requires
from proxy.web.services import SERVICES

routes = web.RouteTableDef()


@routes.get("/api/budgets")
@requires(READ, query=(*PAGING, "user"))
async def list_budgets(ctx: ApiContext) -> web.Response:
    page = await budgets.listing(ctx, ctx.paging, storable(ctx.request.query.get("user", "")))
    found = [shapes.budget(view, ctx.services.settings, ctx.services.clock()) for view in page.items]
    return web.json_response({"budgets": found, "next": page.next})


@routes.get("/api/audit")
@requires(READ_AUDIT, query=PAGING)
async def list_audit(ctx: ApiContext) -> web.Response:
    page = await audit.listing(ctx, ctx.paging)
    return web.json_response({"audit": [shapes.audit_entry(entry) for entry in page.items], "next": page.next})


@routes.get("/healthz")
async def alive(request: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


@routes.get("/readyz")
async def ready(request: web.Request) -> web.Response:
    await request.app[SERVICES].ledger.check()
    return web.json_response({"status": "ok"})


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    from proxy.telemetry.exposition import CONTENT_TYPE, Scrape  # many proxies are never scraped

    services = request.app[SERVICES]
    if not any(is_same(key, services.identity.access.metrics_key) for key in keys_in(request.headers)):
        caller = await services.identity.identify(request.headers)
        if caller.has_our_key and not caller.is_admin:
            raise RefusedError("forbidden", "Metrics take the admin key or SPENDGATE_METRICS_KEY.")
    text = await asyncio.to_thread(Scrape(services.telemetry.metrics, await gauges.read(services)).render)
    return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE})
