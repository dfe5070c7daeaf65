"""Where the routes find the parts of the running proxy."""

from aiohttp import web

from proxy.service.services import Services

SERVICES = web.AppKey("services", Services)
