"""What one process takes on at once, and each owner's fair share of it.

An owner is a team, or a task where there are no teams. It may hold three quarters of what the other owners leave. So
one owner can use most of an idle proxy, and the next always finds room.
"""

import asyncio
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import ParamSpec, Self, TypeVar

from proxy.core.refusal import RefusedError

P = ParamSpec("P")
T = TypeVar("T")

SHARE = 0.75
MEMORY_BYTES = 320 << 20  # for requests' bodies, raw and parsed
MOST_FOR_ONE_REQUEST = 224 << 20  # a request that needs more counts as this much, so that it can run alone
MEMORY_WAIT_SECONDS = 60
WORKER_THREADS = 2
QUICK_SWITCH_SECONDS, USUAL_SWITCH_SECONDS = 0.0005, sys.getswitchinterval()


@dataclass(eq=False)
class _Owner:
    name: str
    requests: int = 0
    memory: int = 0
    waiting: deque[tuple["Place", int, asyncio.Future[None]]] = field(default_factory=deque)  # for memory

    @cached_property
    def turn(self) -> asyncio.Lock:
        """At the worker threads."""
        return asyncio.Lock()


class Capacity:
    def __init__(self, max_requests: int) -> None:
        self.requests = self.memory = 0
        self._workers, self._working = asyncio.Semaphore(WORKER_THREADS), 0
        self._max_requests = max_requests
        self._owners: dict[str, _Owner] = {}
        self._with_waiters: dict[_Owner, None] = {}  # in the order of their next turn

    def place_for(self, name: str) -> "Place":
        owner = self._owners.get(name) or _Owner(name)
        if owner.requests + 1 > SHARE * (self._max_requests - self.requests + owner.requests):
            raise _busy(f"{owner.requests:,} requests running or waiting")
        self._owners[name] = owner
        owner.requests += 1
        self.requests += 1
        return Place(self, owner)

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[None]:
        """A small call needs Python's lock dozens of times, so a busy worker must hand it over sooner than is usual."""
        async with self._workers:
            self._working += 1
            sys.setswitchinterval(QUICK_SWITCH_SECONDS)
            try:
                yield
            finally:
                self._working -= 1
                if not self._working:
                    sys.setswitchinterval(USUAL_SWITCH_SECONDS)

    def resize(self, place: "Place", size: int) -> bool:
        """Returns whether the place could have that much memory."""
        owner, more = place.owner, size - place.memory
        if more > 0 and owner.memory + more > SHARE * (MEMORY_BYTES - self.memory + owner.memory):
            return False
        place.memory, owner.memory, self.memory = size, owner.memory + more, self.memory + more
        if more < 0 and self._with_waiters:
            self._serve_waiters()
        return True

    def resize_later(self, place: "Place", size: int) -> asyncio.Future[None]:
        granted = asyncio.get_running_loop().create_future()
        place.owner.waiting.append((place, size, granted))
        self._with_waiters[place.owner] = None
        return granted

    def leave(self, place: "Place") -> None:
        self.resize(place, 0)
        self.requests -= 1
        place.owner.requests -= 1
        if not place.owner.requests:
            del self._owners[place.owner.name]
        if place.owner.waiting:  # it may have given up at the head of the queue
            self._serve_waiters()

    def _serve_waiters(self) -> None:
        for owner in list(self._with_waiters):
            while owner.waiting:
                place, size, granted = owner.waiting[0]
                if not granted.done():
                    if not self.resize(place, size):
                        break
                    granted.set_result(None)
                owner.waiting.popleft()
            else:
                del self._with_waiters[owner]


class Place:
    """One request's part of the capacity. Within its `with` block, the functions below act on it."""

    __slots__ = ("_token", "capacity", "memory", "owner")

    def __init__(self, capacity: Capacity, owner: _Owner) -> None:
        self.capacity, self.owner, self.memory = capacity, owner, 0

    def __enter__(self) -> Self:
        self._token = _place.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _place.reset(self._token)
        self.capacity.leave(self)


_place = ContextVar[Place | None]("place", default=None)


async def reserve_memory(size: int) -> None:
    """Waits for it. Call this before the body is read, when the request holds nothing that others wait for."""
    size = min(size, MOST_FOR_ONE_REQUEST)
    if (place := _place.get()) and not place.capacity.resize(place, size):
        try:
            await asyncio.wait_for(place.capacity.resize_later(place, size), MEMORY_WAIT_SECONDS)
        except TimeoutError:
            raise _short_of_memory(place) from None


def set_memory(size: int) -> None:
    """For a request that turns out to need more or less. It can't wait for more while it holds some."""
    if (place := _place.get()) and not place.capacity.resize(place, min(size, MOST_FOR_ONE_REQUEST)):
        raise _short_of_memory(place)


async def in_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Slow work runs off the event loop, and each owner has one piece of it running at a time."""
    if not (place := _place.get()):
        return await asyncio.to_thread(work, *args, **kwargs)
    async with place.owner.turn, place.capacity.worker():
        return await asyncio.to_thread(work, *args, **kwargs)


def _busy(held: str) -> RefusedError:
    return RefusedError("proxy_busy", f"Your team or task has its full share of this proxy, with {held}. Retry.")


def _short_of_memory(place: Place) -> RefusedError:
    return _busy(f"{place.owner.memory >> 20} MiB of requests in flight")
