"""Dataclasses as the JSON that the ledger stores.

Every field is stored under its name. A field that the JSON lacks gets its default, and an unknown field is ignored.
So a dataclass can gain a field with no migration.
"""

from functools import cache
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

T = TypeVar("T")


def to_json(shape: type[T], value: T) -> str:
    """Like any column's text, its texts must be `storable`."""
    return _adapter(cast(Any, shape)).dump_json(value, exclude_defaults=True).decode()


def from_json(shape: type[T], text: str) -> T:
    value: T = _adapter(cast(Any, shape)).validate_json(text)
    return value


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)
