"""A bounded cache for what every call looks up. Those of cachetools take several times as long, and need a lock."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(slots=True)
class Slot(Generic[T]):
    value: T | None = None


def slots(most: int, empty: Callable[[], T]) -> Callable[[Hashable], T]:
    """Gives each key an object to fill in. Only those of the latest keys are kept."""
    return lru_cache(most)(lambda _: empty())
