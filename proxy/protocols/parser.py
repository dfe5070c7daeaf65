"""Parsing requests, with a bounded cache of each agent's last one."""

from cachetools import LRUCache

from proxy.core.accounts import Payer
from proxy.core.request import RequestInfo
from proxy.protocols.base import Protocol
from proxy.protocols.body import Body
from proxy.protocols.parse_cache import ParseCache
from proxy.protocols.target import Target

INLINE_BYTES = 1 << 20  # work on a larger body would delay other calls, so it goes to a thread
MIN_CACHED_BYTES = 16 << 10  # a smaller body is parsed quickly anyway
# The caches stay within the usual memory, unless that would leave too few conversations for a busy proxy.
USUAL_CACHE_MEMORY, MAX_CACHE_MEMORY, LEAST_CONVERSATIONS = 24 << 20, 224 << 20, 80
MAX_ENTRY_MEMORY = 16 << 20


class ParseCaches:
    def __init__(self) -> None:
        self._caches = LRUCache[Payer, ParseCache](MAX_CACHE_MEMORY, getsizeof=lambda cache: cache.memory_bytes)

    def of(self, payer: Payer, size: int) -> ParseCache | None:
        """Take a payer's cache for one request. It is measured again when it is put back."""
        if not MIN_CACHED_BYTES <= size <= MAX_ENTRY_MEMORY // 2:
            return None
        return self._caches.pop(payer, None) or ParseCache()

    def put_back(self, payer: Payer, cache: ParseCache | None) -> None:
        if cache and 0 < cache.memory_bytes <= MAX_ENTRY_MEMORY:
            self._caches[payer] = cache
            while len(self._caches) > LEAST_CONVERSATIONS and self._caches.currsize > USUAL_CACHE_MEMORY:
                self._caches.popitem()


def parse(protocol: Protocol, data: bytes, target: Target, cache: ParseCache | None = None) -> tuple[Body, RequestInfo]:
    body = protocol.decode(data, target, cache)
    body.target = target
    return body, protocol.read(body, cache)
