"""Which web pages may call the proxy, and under which names it answers.

A browser lets any page send requests to 127.0.0.1. It names the page in `Origin`, so a foreign one is refused. A page
can also point its own name at 127.0.0.1 (DNS rebinding). Its `Origin` then looks like ours, and only `Host` shows it.
"""

from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web

from proxy.core.network import is_loopback
from proxy.core.refusal import RefusedError
from proxy.settings.schema import Settings
from proxy.settings.values import matches_any
from proxy.web.services import SERVICES

PREFLIGHT_SECONDS = 600  # how long a browser may remember that a page is allowed
_MONITORING = ("/healthz", "/readyz", "/metrics")
NOT_FOR_MODELS = ("/api", "/console", *_MONITORING)


def check_host(request: web.Request, settings: Settings) -> None:
    """Where there are teams, every request needs a key, so any name will do."""
    if settings.teams:
        return
    name = _host_name(request.headers.get("Host", ""))
    if _is_loopback(name) or matches_any(settings.allowed_hosts, name):
        return
    # Probes and Prometheus call each replica by its address. A page can't use an address as its own name.
    if not (request.path in _MONITORING and _is_address(name)):
        raise RefusedError(
            "forbidden",
            f"Without keys, this proxy answers only to localhost, a loopback address or a name in `allowed_hosts`."
            f" To call it as {name[:100]!r}, add that name there.",
        )


def is_foreign(request: web.Request) -> bool:
    """Whether a page of another site sent the request."""
    origin = request.headers.get("Origin")
    return origin is not None and origin.lower().partition("://")[2] != request.headers.get("Host", "").lower()


async def admit_foreign(request: web.Request) -> web.Response | None:
    """Raises unless the page may make this request. Returns the reply to a preflight, which carries no key."""
    if request.path.startswith(NOT_FOR_MODELS):
        raise RefusedError("forbidden", "Pages of other sites may not call this route.")
    if not _is_listed(request):
        raise RefusedError("forbidden", "Pages of other sites may call this proxy only if in `allowed_origins`.")
    if request.method == "OPTIONS":
        headers = {
            "Access-Control-Allow-Methods": "GET, POST, DELETE",
            "Access-Control-Allow-Headers": request.headers.get("Access-Control-Request-Headers", ""),
            "Access-Control-Allow-Private-Network": "true",
            "Access-Control-Max-Age": str(PREFLIGHT_SECONDS),
        }
        return web.Response(status=204, headers=headers)
    if not (await request.app[SERVICES].identity.identify(request.headers)).has_our_key:
        raise RefusedError("forbidden", "A page of another site needs a spendgate key (sg-...) as its API key.")
    return None


async def add_cors_headers(request: web.Request, response: web.StreamResponse) -> None:
    """Runs just before any reply's headers are sent, so streams and errors get them too."""
    if not is_foreign(request):
        return
    headers = response.headers
    if request.method != "OPTIONS":
        for name in [name for name in headers if name.lower().startswith("access-control-")]:
            headers.popall(name, None)  # the provider's rules are about its own host
    if _is_listed(request) and not request.path.startswith(NOT_FOR_MODELS):
        headers["Access-Control-Expose-Headers"] = ", ".join(dict.fromkeys(headers))
        headers["Access-Control-Allow-Origin"] = request.headers["Origin"]
        headers.add("Vary", "Origin")


def _is_listed(request: web.Request) -> bool:
    return matches_any(request.app[SERVICES].settings.allowed_origins, request.headers["Origin"])


_is_loopback = lru_cache(64)(is_loopback)


@lru_cache(64)
def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or "localhost"
    except ValueError:
        return host


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True
