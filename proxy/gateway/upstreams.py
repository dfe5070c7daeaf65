"""How a request reaches a provider: its address, its headers, and redirects."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from urllib.parse import unquote_plus

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from proxy.auth import keys
from proxy.auth.attribution import OUR_HEADERS
from proxy.auth.callers import KEY_HEADERS, PRIVATE_HEADER, Access, key_in, password_in
from proxy.core.refusal import Refusal, RefusedError
from proxy.gateway.lockstep import next_step
from proxy.http_client.client import CONNECT_SECONDS, Address, Client, Upload
from proxy.http_client.reply import Reply
from proxy.protocols.dialects import DIALECTS
from proxy.settings.providers import Upstream

MAX_REDIRECTS = 5
_REDIRECTS = frozenset(range(300, 400)) - {304}

# These describe one connection, or a body's encoding on it.
_HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "proxy-authenticate"}
_HOP_BY_HOP |= {"proxy-authorization", "proxy-connection", "content-length", "content-encoding"}
_NOT_SENT = _HOP_BY_HOP | {"host", "expect", "accept-encoding", PRIVATE_HEADER.lower(), *map(str.lower, OUR_HEADERS)}
_NOT_SENT |= {"x-http-method-override", "x-goog-fieldmask"}  # these would change the route, or hide the usage
_NOT_SENT |= {"origin"}  # the proxy has judged the page; some providers refuse every call from one
# A CDN or a load balancer in front of the proxy adds these. They hold the caller's address, and can hold its login.
_NOT_SENT |= {"cdn-loop", "forwarded", "true-client-ip", "x-real-ip"}
_ADDED_BY_CDN = re.compile(r"cf-(?!aig-)|x-forwarded-")  # a caller itself writes `cf-aig-*`, for an AI Gateway
_KEY_NAMES = set(map(str.lower, KEY_HEADERS))
# An upstream may be another spendgate, whose headers are about other budgets.
_NOT_RETURNED = _HOP_BY_HOP | {"x-budget-actions", "x-budget-cost-usd", "x-budget-remaining-usd"}
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")  # aiohttp won't write these in a reply's headers
_BAD_KEY = "The proxy's key in {} has a line break or another control character. Correct it, and restart the proxy."


class Upstreams:
    def __init__(self, access: Access) -> None:
        self._secrets = {access.admin_key, access.metrics_key}
        self.client = Client()

    async def send(
        self,
        upstream: Upstream,
        path: str,
        query: str,
        headers: Mapping[str, str],
        upload: Upload,
        method: str = "POST",
    ) -> Reply:
        sent = _end_to_end(headers, _is_sent)
        for name, value in headers.items():
            if name.lower() in _KEY_NAMES and self._is_ours(value):
                sent.popall(name, None)
                sent, query = _without_key(key_in(value), sent, query)
        sent.setdefault("Content-Type", "application/json")
        if upstream.api_key:
            if not upstream.api_key.isprintable():
                raise RefusedError("upstream_unreachable", _BAD_KEY.format(upstream.api_key_env))
            _replace_key(sent, upstream.dialect.key_header_for(path), upstream.api_key)
        await next_step()
        address = _address(upstream.base_url, upstream.dialect_name, path, query)
        # A caller that followed a redirect itself would go around the budget.
        for _ in range(MAX_REDIRECTS + 1):
            reply = await self.client.send(method, address, sent, upload)
            if reply.status not in _REDIRECTS:
                return reply
            reply.close()
            address = Address.of(_redirected(address.url, reply))
            if reply.status == HTTPStatus.SEE_OTHER:
                method, upload = "GET", Upload()
        raise RefusedError("upstream_unreachable", "The provider redirects without end. Check its `base_url`.")

    def _is_ours(self, value: str) -> bool:
        key = password_in(value) or key_in(value)  # a browser that has seen the console sends that to every route
        return key in self._secrets or any(word.startswith(keys.PREFIX) for word in key.split())


def reply_headers(reply: Reply) -> CIMultiDict[str]:
    headers = _end_to_end(reply.headers, _is_returned)
    if "".join(headers.values()).isprintable():
        return headers
    return CIMultiDict([(name, _CONTROL.sub(" ", value)) for name, value in headers.items()])


def unreachable(error: Exception) -> Refusal:
    """Names the cause of a failure to connect. The error's own text is left out, since it may quote a secret."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "not valid")
        cause = f"its certificate is not trusted ({why}). For a private authority, set SSL_CERT_FILE for the proxy"
    elif isinstance(error, aiohttp.ClientSSLError):
        cause = "the TLS handshake failed. Check that its `base_url` should begin with https"
    elif isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
        cause = "the HTTP proxy gave no connection to it. Check HTTPS_PROXY and HTTP_PROXY"
    elif isinstance(error, aiohttp.ClientConnectorDNSError):
        cause = "its host name was not found. Check its `base_url`"
    elif isinstance(error, TimeoutError):
        cause = f"it took no connection within {CONNECT_SECONDS} s. Retry, or check its `base_url`"
    else:
        cause = "the connection failed. Retry, or check its `base_url`"
    return Refusal("upstream_unreachable", f"The provider could not be reached: {cause}.")


def _redirected(url: URL, reply: Reply) -> URL:
    """The key and the prompt are meant for one origin only."""
    with suppress(KeyError, ValueError):
        if (target := url.join(URL(reply.headers["Location"]))).origin() == url.origin():
            return target
    message = f"The provider answered {reply.status}, a redirect to another origin. Correct its `base_url`."
    raise RefusedError("upstream_unreachable", message)


def _without_key(key: str, headers: CIMultiDict[str], query: str) -> tuple[CIMultiDict[str], str]:
    """Some clients repeat their key under a name of their own."""
    kept = CIMultiDict([(name, value) for name, value in headers.items() if key_in(value) != key])
    return kept, "&".join(pair for pair in query.split("&") if unquote_plus(pair.partition("=")[2]) != key)


def _replace_key(headers: CIMultiDict[str], key_header: str, key: str) -> None:
    for name in KEY_HEADERS:
        headers.popall(name, None)
    headers[key_header] = f"Bearer {key}" if key_header == "Authorization" else key


def _end_to_end(headers: Mapping[str, str], is_passed: Callable[[str], bool]) -> CIMultiDict[str]:
    passed = CIMultiDict([pair for pair in headers.items() if is_passed(pair[0])])
    for name in headers.get("Connection", "").split(","):
        passed.popall(name.strip(), None)
    return passed


@lru_cache(256)
def _is_sent(name: str) -> bool:
    return name.lower() not in _NOT_SENT and not _ADDED_BY_CDN.match(name.lower())


@lru_cache(256)
def _is_returned(name: str) -> bool:
    return name.lower() not in _NOT_RETURNED


@lru_cache(256)
def _address(base_url: str, dialect_name: str, path: str, query: str) -> Address:
    base = URL(base_url)
    path = DIALECTS[dialect_name].url_path(base.raw_path, path)
    query = "&".join(filter(None, (base.raw_query_string, query)))
    url = URL.build(scheme=base.scheme, authority=base.raw_authority, path=path, query_string=query, encoded=True)
    return Address.of(url)
