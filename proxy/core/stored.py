"""Dataclasses as the JSON that the ledger stores.

Every field is stored under its name. A field that the JSON lacks gets its default, and an unknown field is ignored.
So a dataclass can gain a field with no migration.
"""

import json
from dataclasses import MISSING, fields
from functools import cache
from itertools import compress, repeat
from operator import ne
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

T = TypeVar("T")


def to_json(value: object) -> str:
    return _ENCODER.encode(value)


def from_json(shape: type[T], text: str) -> T:
    value: T = _adapter(cast(Any, shape)).validate_python(json.loads(text))
    return value


def _changed_fields(value: Any) -> dict[str, object]:
    names, defaults = _defaults(value.__class__)
    values = list(map(getattr, repeat(value), names))
    return dict(compress(zip(names, values, strict=True), map(ne, values, defaults)))


@cache
def _defaults(shape: Any) -> tuple[list[str], list[object]]:
    defaults = [each.default if each.default_factory is MISSING else each.default_factory() for each in fields(shape)]
    return [each.name for each in fields(shape)], defaults


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_changed_fields)
