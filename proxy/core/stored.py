"""Dataclasses as the JSON that the ledger stores.

Every field is stored under its name. A field that the JSON lacks gets its default, and an unknown field is ignored.
So a dataclass can gain a field with no migration.
"""

import json
from dataclasses import MISSING, fields
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

T = TypeVar("T")


def to_json(value: object) -> str:
    return _ENCODER.encode(value)


def from_json(shape: type[T], text: str) -> T:
    value: T = _adapter(cast(Any, shape)).validate_python(json.loads(text))
    return value


def _changed_fields(value: Any) -> dict[str, object]:
    defaults = _defaults(value.__class__)
    return {name: field for name, default in defaults.items() if (field := getattr(value, name)) != default}


@cache
def _defaults(shape: Any) -> dict[str, object]:
    return {
        field.name: field.default if field.default_factory is MISSING else field.default_factory()
        for field in fields(shape)
    }


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_changed_fields)
