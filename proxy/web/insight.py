"""Reports and advice."""

from aiohttp import web

from proxy.insight.advice import USUAL_WINDOW, advise
from proxy.insight.report import grouping, report
from proxy.insight.since import parse_since
from proxy.ledger.totals import Scope
from proxy.web.visit import Visit

routes = web.RouteTableDef()


@routes.get("/api/report")
async def get_report(request: web.Request) -> web.Response:
    visit = await Visit.of(request)
    scope, paging = await _scope(visit, usual_since="0"), visit.paging
    by, offset = grouping(request.query.get("by"), scope), paging.number
    found = await visit.services.ledger.report(lambda db: report(db, by, scope, paging.limit, offset).as_json())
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
