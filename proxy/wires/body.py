"""A request's JSON, kept so that what is not edited goes out as it came in.

The standard library's parser is the only fast one that takes half an emoji, which real agents send.
"""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from proxy.refusal import RefusedError, invalid

MAX_DEPTH = 128
MAX_MARKS = 2_000_000  # `{`, `[` and `,`, in text too: they bound the values, each of which costs time and memory
MAX_REUSED_LISTS = 8

Json = dict[str, Any]

_SPACE = r"[ \t\r\n]*"
_CLOSING = rf"(\}}){_SPACE}\Z"
_OPENING = re.compile(rf"\ufeff?{_SPACE}\{{{_SPACE}(?:{_CLOSING})?")
_COLON = re.compile(rf"{_SPACE}:{_SPACE}")
_AFTER_VALUE = re.compile(rf'{_SPACE}(?:,{_SPACE}(?=")|{_CLOSING})')
_LIST_OF_OBJECTS = re.compile(rf"\[{_SPACE}(?=\{{)")
_AFTER_ITEM = re.compile(rf"{_SPACE}(?:,{_SPACE}|(\]))")
_TOO_DEEP = f"The body is nested more than {MAX_DEPTH} deep."


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


_decode_at = json.JSONDecoder(parse_constant=_no_constant).raw_decode
to_json = json.JSONEncoder(separators=(",", ":")).encode


class ParsedList(NamedTuple):
    """A list of an earlier body. Each turn of a conversation repeats the last one's messages, which are then reused."""

    sources: list[str]  # of each item, from the end of the one before
    items: list[Any]


class Body:
    """`fields` is never changed. To edit, copy it, replace whole values, and `render` the copy."""

    __slots__ = ("_spans", "_text", "fields", "lists", "raw")

    def __init__(self, raw: bytes, earlier: Mapping[str, ParsedList] | None = None) -> None:
        """With `earlier`, even if empty, `lists` is filled for the next body to reuse."""
        if len(raw) > MAX_MARKS and sum(map(raw.count, b"{[,")) > MAX_MARKS:
            raise RefusedError("request_too_large", f"The body has over {MAX_MARKS:,} brackets and commas. Send less.")
        self.raw = raw
        self.fields: Json = {}
        self.lists: dict[str, ParsedList] = {}
        self._spans: dict[str, tuple[int, int, int]] = {}  # where each key starts, and its value starts and ends
        try:
            self._text = raw.decode()
            self._scan(earlier)
        except ValueError as error:
            raise invalid(f"The body is not a valid JSON object: {error}.") from None
        except RecursionError:
            raise invalid(_TOO_DEEP) from None

    def source(self, key: str) -> str:
        _, start, end = self._spans[key]
        return self._text[start:end]

    def render(self, fields: Json) -> bytes:
        kept = {key for key, value in fields.items() if key in self.fields and value is self.fields[key]}
        if len(kept) == len(fields) == len(self.fields):
            return self.raw
        members = (
            self._text[self._spans[key][0] : self._spans[key][2]] if key in kept else f"{to_json(key)}:{to_json(value)}"
            for key, value in fields.items()
        )
        return f"{{{','.join(members)}}}".encode()

    def _scan(self, earlier: Mapping[str, ParsedList] | None) -> None:
        text, whole_values = self._text, []
        mark = _expect(_OPENING, text, 0, "'{'")
        while not mark.lastindex:
            key_start = mark.end()
            key, key_end = _decode_at(text, key_start)
            if not isinstance(key, str):
                raise json.JSONDecodeError("Expecting a key", text, key_start)
            if key in self.fields:
                # The provider might heed the other one, and so a limit that was never judged.
                raise json.JSONDecodeError("Repeated key", text, key_start)
            start = _expect(_COLON, text, key_end, "':'").end()
            if earlier is not None and len(self.lists) < MAX_REUSED_LISTS and _LIST_OF_OBJECTS.match(text, start):
                self.lists[key], end = _scan_list(text, start, earlier.get(key, ParsedList([], [])))
                self.fields[key] = self.lists[key].items
            else:
                self.fields[key], end = _decode_at(text, start)
                whole_values.append(self.fields[key])
            self._spans[key] = key_start, start, end
            mark = _expect(_AFTER_VALUE, text, end, "another key or the end")
        _check_depth(whole_values, MAX_DEPTH)


def _scan_list(text: str, start: int, earlier: ParsedList) -> tuple[ParsedList, int]:
    """Returns where it ends, too."""
    end, shared = start, 0
    for source in earlier.sources:
        # Only an object is sure to end where it did: `1` is also the start of `12`.
        if not (text.startswith(source, end) and source[-1] == "}"):
            break
        end += len(source)
        shared += 1
    sources, items = earlier.sources[:shared], earlier.items[:shared]
    mark = _expect(_AFTER_ITEM if shared else _LIST_OF_OBJECTS, text, end, "another item or the end")
    while not mark.lastindex:
        item, end = _decode_at(text, mark.end())
        sources.append(text[mark.start() : end])
        items.append(item)
        mark = _expect(_AFTER_ITEM, text, end, "another item or the end")
    _check_depth(items[shared:], MAX_DEPTH - 1)
    return ParsedList(sources, items), mark.end()


def _expect(pattern: re.Pattern[str], text: str, at: int, what: str) -> re.Match[str]:
    if match := pattern.match(text, at):
        return match
    raise json.JSONDecodeError(f"Expecting {what}", text, at)


def _check_depth(values: list[Any], most: int) -> None:
    level: list[Any] = [values]
    for _ in range(most):
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise invalid(_TOO_DEEP)
