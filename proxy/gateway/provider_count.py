"""Asking a provider's free counting route how large a request's files and stored context are."""

import asyncio
import logging

import aiohttp

from proxy.core.refusal import RefusedError
from proxy.gateway.request import CallRequest
from proxy.gateway.upstreams import Upstreams
from proxy.http_client.client import Upload
from proxy.protocols.fields import parse_object
from proxy.settings.providers import Upstream

TIMEOUT_SECONDS = 15
MAX_REPLY_BYTES = 1 << 16

log = logging.getLogger("spendgate")


async def count_at_provider(request: CallRequest, upstream: Upstream, upstreams: Upstreams) -> int | None:
    """Returns None if there is no such route or it fails. The call then stays unbounded, and takes turns."""
    counting = request.protocol.count_request(request.body, request.info, upstream.dialect)
    if counting is None:
        return None
    (path, data), query = counting, request.protocol.counting_query(request.query)
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            with await upstreams.send(upstream, path, query, request.headers, Upload(data), "POST") as reply:
                if reply.status == 200:
                    return request.protocol.read_count(parse_object(await reply.read_all(MAX_REPLY_BYTES)))
                log.info("a provider's counting route answered %d", reply.status)
    except (aiohttp.ClientError, OSError, RefusedError) as error:
        log.info("a provider's counting route failed: %s", type(error).__name__)
    return None
