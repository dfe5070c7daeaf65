"""Reports and advice."""

import asyncio
from contextlib import suppress

from aiohttp import web

from proxy.insight.advice import USUAL_WINDOW, advise
from proxy.insight.report import grouping, report
from proxy.insight.since import parse_since
from proxy.ledger import totals
from proxy.ledger.totals import Scope
from proxy.refusal import RefusedError, invalid
from proxy.web.services import Services
from proxy.web.visit import Visit

IDLE_SECONDS = 1  # between looks for calls to sum

routes = web.RouteTableDef()


@routes.get("/api/report")
async def get_report(request: web.Request) -> web.Response:
    visit = await Visit.of(request)
    scope, (limit, cursor) = await _scope(visit, usual_since="0"), visit.paging
    by = grouping(request.query.get("by"), scope)
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
        raise invalid("`cursor` must be the `next` of an earlier page.")
    found = await visit.services.ledger.report(lambda db: report(db, by, scope, limit, int(cursor or 0)).as_json())
    return web.json_response(found)


@routes.get("/api/advice")
async def get_advice(request: web.Request) -> web.Response:
    visit = await Visit.of(request)
    scope = await _scope(visit, USUAL_WINDOW)
    advice = await visit.services.ledger.report(lambda db: advise(db, scope))
    return web.json_response({"advice": [each.as_json() for each in advice], "next": None})


async def _scope(visit: Visit, usual_since: str) -> Scope:
    query = visit.request.query
    since_ms = parse_since(query.get("since") or usual_since, visit.services.clock())
    if task := query.get("task") or visit.caller.task:
        return Scope(*await visit.task(task), since_ms)
    return Scope(visit.team, None, since_ms)


async def total_for_ever(services: Services) -> None:
    """Keeps the hourly totals close behind the calls."""
    await asyncio.sleep(IDLE_SECONDS)
    while True:
        due = []
        with suppress(RefusedError):
            due = await services.ledger.report(lambda db: totals.instalments(db, services.clock()))
            for instalment in due:
                await services.ledger.write(instalment.add)
        await asyncio.sleep(0 if due else IDLE_SECONDS)
