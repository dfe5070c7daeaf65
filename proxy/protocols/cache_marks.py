"""Which kind of cache write a request can cause. A mark may stand anywhere in it, so all its values are searched."""

import gc
from typing import Any

from proxy.core.request import CacheWrite, Opening
from proxy.protocols.body import Json

_BY_PRICE: tuple[CacheWrite, ...] = ("none", "short", "long")


def cache_write_in(values: list[Any], least: CacheWrite) -> CacheWrite:
    while values and least != "long":
        if "1h" in values or "12h" in values:
            least = "long"
        elif least == "none" and any("cache_control" in value for value in values if type(value) is dict):
            least = "short"
        values = gc.get_referents(*values)  # the members of all the lists and objects
    return least


def cache_write_in_history(items: list[Json], opening: Opening | None, least: CacheWrite) -> CacheWrite:
    """What an earlier turn searched is skipped."""
    if not opening:
        return cache_write_in(items, least)
    searched, found = opening.memo.get("cache write", (0, least))
    found = cache_write_in(items[searched : opening.items], found)
    opening.memo["cache write"] = opening.items, found
    return cache_write_in(items[opening.items :], found)


def more_expensive(one: CacheWrite, other: CacheWrite) -> CacheWrite:
    return max(one, other, key=_BY_PRICE.index)
