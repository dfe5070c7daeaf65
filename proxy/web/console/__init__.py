"""The web pages under /console. Task ids may be any text, so they travel in the query and never in the path."""

from aiohttp import web

from proxy.web.console import buttons, pages
from proxy.web.console.adviser import ADVISER, Adviser
from proxy.web.services import SERVICES


def install(app: web.Application) -> None:
    app[ADVISER] = Adviser(app[SERVICES])
    app.on_cleanup.append(app[ADVISER].close)
    app.add_routes([*pages.routes, *buttons.routes])
