"""A request's JSON, kept so that what is not edited goes out as it came in.

The standard library's parser is the only fast one that accepts half an emoji (a lone surrogate), which agents send.
"""

import gc
import json
import re
import secrets
from bisect import bisect
from itertools import pairwise, repeat, takewhile
from operator import is_, itemgetter
from typing import Any, NamedTuple, NoReturn

from xxhash import xxh3_64, xxh3_128, xxh3_128_intdigest

from proxy.core.refusal import RefusedError, invalid
from proxy.core.text import fingerprint
from proxy.protocols.target import NO_TARGET

MAX_DEPTH = 128
MAX_MARKS = 2_000_000  # `{`, `[` and `,`, also inside text; this limits the number of values to parse
UNCOUNTED_BYTES = 4_000_000  # a smaller body can't exceed MAX_MARKS by much, so it is not checked
MARKED_ITEMS = 4  # how far back in a history a cache mark is looked for
MAX_PLACES = 200  # of earlier turns, from which an edited history can be written anew

Json = dict[str, Any]
Places = tuple[tuple[int, int], ...]  # in a history: how many items come before each, and how many bytes of the body

_SPACE = r"[ \t\r\n]*"
_CLOSING = rf"(\}}){_SPACE}\Z"
_OPENING = re.compile(rf"\ufeff?{_SPACE}\{{{_SPACE}(?:{_CLOSING})?")
_COLON = re.compile(rf"{_SPACE}:{_SPACE}")
_AFTER_VALUE = re.compile(rf'{_SPACE}(?:,{_SPACE}(?=")|{_CLOSING})')
_LIST_OF_OBJECTS = re.compile(rf"\[{_SPACE}(?=\{{)")
_AFTER_ITEM = re.compile(rf"{_SPACE}(?:,{_SPACE}|(\]))")
_SEED = secrets.randbits(64)  # so that no caller can prepare two bodies with one digest
_NOWHERE, _ABSENT = slice(0, 0), repeat(object())
_TOO_DEEP = f"The body is nested more than {MAX_DEPTH} deep."


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


_decode_at = json.JSONDecoder(parse_constant=_no_constant).raw_decode
to_json = json.JSONEncoder(separators=(",", ":")).encode
to_plain_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode  # as a model reads it


class Member(NamedTuple):
    """A parsed member of a body, and how to recognise its text."""

    value: Any
    characters: int
    length: int  # in bytes
    digest: int


class Bookmark(NamedTuple):
    """A place near the end of a history. The next turn is the same up to there, so parsing can resume there."""

    length: int  # of the body so far, up to the end of an item
    digests: "_Digests"  # of those bytes, which are not kept
    fields: Json  # the members before the history
    spans: dict[str, slice]
    key: str  # the key of the history, which starts at byte `start`
    start: int
    items: list[Any]
    places: Places  # of this bookmark and each earlier one
    later: dict[str, Member]  # the lists after the history

    def begins(self, raw: bytes) -> bool:
        return len(raw) > self.length and _digest(raw, 0, self.length) == self.digests.secret.intdigest()


class _Digests(NamedTuple):
    secret: xxh3_128  # proves that a body begins with the same bytes
    public: xxh3_64  # is the same in every process

    def plus(self, more: memoryview) -> "_Digests":
        secret, public = self.secret.copy(), self.public.copy()
        secret.update(more)
        public.update(more)
        return _Digests(secret, public)


_START: tuple[Places, _Digests, int] = (), _Digests(xxh3_128(seed=_SEED), xxh3_64()), 0


def _digest(raw: bytes, start: int, stop: int) -> int:
    return xxh3_128_intdigest(memoryview(raw)[start:stop], _SEED)


class _Rest:
    """The part of a body that must be parsed, as text."""

    __slots__ = ("_at", "_length", "_offset", "text")

    def __init__(self, raw: bytes, start: int) -> None:
        self.text = str(memoryview(raw)[start:], "utf-8")
        self._length, self._at, self._offset = len(raw), 0, start

    def offset(self, at: int) -> int:
        """Turn a place in the text into a place in the body. Places must be asked for in order."""
        text = self.text
        if self._length - self._offset == len(text) - self._at:  # only ASCII is left
            return self._offset + at - self._at
        if at - self._at <= len(text) - at:
            self._at, self._offset = at, self._offset + len(text[self._at : at].encode())
        else:
            self._at, self._offset = at, self._length - len(text[at:].encode())
        return self._offset

    def skip_to(self, at: int, offset: int) -> None:
        self._at, self._offset = at, offset


class Body:
    """`fields` is never changed. To edit, copy it, replace whole values, and `render` the copy."""

    __slots__ = ("_spans", "bookmark", "fields", "history_span", "raw", "target")

    def __init__(self, raw: bytes, history_key: str | None = None, earlier: Bookmark | None = None) -> None:
        """With `history_key`, set `bookmark` to a place in that list."""
        if len(raw) > UNCOUNTED_BYTES and sum(map(raw.count, b"{[,")) > MAX_MARKS:
            raise RefusedError("request_too_large", f"The body has over {MAX_MARKS:,} brackets and commas. Send less.")
        known = self.bookmark = earlier if earlier and earlier.key == history_key and earlier.begins(raw) else None
        self.raw, self.target, self.history_span = raw, NO_TARGET, _NOWHERE
        self.fields: Json = dict(known.fields) if known else {}
        self._spans: dict[str, slice] = dict(known.spans) if known else {}  # of each member, with its key
        try:
            self._scan(_Rest(raw, known.length if known else 0), history_key)
        except json.JSONDecodeError as error:
            at = len(raw) - len(error.doc[error.pos :].encode())
            raise invalid(f"The body is not a valid JSON object: {error.msg} (byte {at:,}).") from None
        except UnicodeDecodeError as error:
            raise invalid(f"The body is not UTF-8 (byte {len(raw) - len(error.object) + error.start:,}).") from None
        except ValueError as error:
            raise invalid(f"The body is not a valid JSON object: {error}.") from None
        except RecursionError:
            raise invalid(_TOO_DEEP) from None

    def source(self, key: str) -> str:
        """Return a field's value as JSON text, with no letters escaped."""
        member = self.raw[self._spans[key]].decode()
        if "\\u" in member:
            return to_plain_json(self.fields[key])
        return member[member.index(":", _decode_at(member)[1]) + 1 :].lstrip()

    def fingerprint(self) -> str:
        if not (mark := self.bookmark):
            return fingerprint(self.raw)
        digest = mark.digests.public.copy()
        digest.update(memoryview(self.raw)[mark.length :])
        return digest.hexdigest()

    def digest_of(self, key: str) -> int:
        span = self._spans[key]
        return _digest(self.raw, span.start, span.stop)

    def digests_around_history(self) -> tuple[int, int]:
        history = self.history_span
        return _digest(self.raw, 0, history.start), _digest(self.raw, history.stop, len(self.raw))

    def history_bytes_after(self, items: int) -> int | None:
        """Known only if an earlier turn had a bookmark there."""
        for known, length in reversed(self.bookmark.places if self.bookmark else ()):
            if known <= items:
                return self.history_span.stop - length if known == items else None
        return None

    def render(self, fields: Json) -> bytes:
        if len(fields) == len(self.fields) and all(map(is_, fields.values(), map(self.fields.get, fields, _ABSENT))):
            return self.raw
        raw = memoryview(self.raw)
        pieces: list[bytes | memoryview] = []
        for key, value in fields.items():
            is_kept = key in self.fields and value is self.fields[key]
            pieces += b",", *([raw[self._spans[key]]] if is_kept else self._changed_member(key, value))
        return b"".join([b"{", *pieces[1:], b"}"])

    def _changed_member(self, key: str, value: Any) -> list[bytes | memoryview]:
        if (mark := self.bookmark) and key == mark.key and type(value) is list:
            same = sum(takewhile(bool, map(is_, value, mark.items)))
            if place := bisect(mark.places, same, key=itemgetter(0)):
                end = len(self.fields[key]), self.history_span.stop - 1
                return self._changed_history(mark, value, (*mark.places[place - 1 :], end))
        return [f"{to_json(key)}:{to_json(value)}".encode()]

    def _changed_history(self, mark: Bookmark, items: list[Any], places: Places) -> list[bytes | memoryview]:
        """It is unchanged up to the first of the places. After that, each turn that is unchanged keeps its bytes."""
        raw, sent, (at, length) = memoryview(self.raw), self.fields[mark.key], places[0]
        turns = {id(sent[i]): (sent[i:j], raw[start:stop]) for (i, start), (j, stop) in pairwise(places) if i < j}
        pieces: list[bytes | memoryview] = [raw[mark.start : length]]
        while at < len(items):
            turn, text = turns.get(id(items[at]), ([], b""))
            if not turn or sum(map(is_, turn, items[at : at + len(turn)])) < len(turn):
                turn, text = [items[at]], f",{to_json(items[at])}".encode()
            pieces.append(text)
            at += len(turn)
        return [*pieces, b"]"]

    def _scan(self, rest: _Rest, history_key: str | None) -> None:
        text, fields = rest.text, self.fields
        if known := self.bookmark:
            first = _AFTER_ITEM.match(text) or _expected("another item or the end", text, 0)
            end = self._scan_history(rest, first, known.key, known.start, list(known.items))
            mark = _AFTER_VALUE.match(text, end) or _expected("another key or the end", text, end)
        else:
            mark = _OPENING.match(text) or _expected("'{'", text, 0)
        values, earlier, end = [], known.later if known else {}, mark.end()
        offset = rest.offset(end)
        while not mark.lastindex:
            key_start = mark.end()
            key, key_end = _decode_at(text, key_start)
            if not isinstance(key, str):
                raise json.JSONDecodeError("Expecting a key", text, key_start)
            if key in fields:
                # The provider might use the other value, such as an output limit that we never checked.
                raise json.JSONDecodeError("Repeated key", text, key_start)
            start = (_COLON.match(text, key_end) or _expected("':'", text, key_end)).end()
            offset += key_start - end  # only ASCII stands between two members
            if key == history_key and (opening := _LIST_OF_OBJECTS.match(text, start)):
                end = self._scan_history(rest, opening, key, offset, [])
            elif (same := earlier.get(key)) and _digest(self.raw, offset, offset + same.length) == same.digest:
                fields[key], end = same.value, key_start + same.characters
                rest.skip_to(end, offset + same.length)
            else:
                fields[key], end = _decode_at(text, start)
                values.append(fields[key])
            span = self._spans[key] = slice(offset, rest.offset(end))
            # A number could have more digits next time, but a list ends where it did.
            if self.bookmark and key != history_key and type(fields[key]) is list:
                self.bookmark.later[key] = Member(fields[key], end - key_start, span.stop - offset, self.digest_of(key))
            mark, offset = _AFTER_VALUE.match(text, end) or _expected("another key or the end", text, end), span.stop
        _check_depth(values, MAX_DEPTH)

    def _scan_history(self, rest: _Rest, mark: re.Match[str], key: str, start: int, items: list[Any]) -> int:
        """Parse items, starting at the `mark` before one. Return where the list ends."""
        text, known, ends = rest.text, len(items), [mark.start()]
        while not mark.lastindex:
            item, end = _decode_at(text, mark.end())
            items.append(item)
            ends.append(end)
            mark = _AFTER_ITEM.match(text, end) or _expected("another item or the end", text, end)
        _check_depth(items[known:], MAX_DEPTH - 1)

        # Clients move their cache marks along the newest messages, so those will not come again as they are.
        marked = text.find('"cache_control"', ends[-MARKED_ITEMS - 1 :][0], ends[-1])
        settled = len(ends) - 1 if marked < 0 else bisect(ends, marked) - 1
        if settled and type(items[known + settled - 1]) is dict:  # a number could have more digits next time
            length, earlier = rest.offset(ends[settled]), self.bookmark
            places, digests, known_bytes = (earlier.places, earlier.digests, earlier.length) if earlier else _START
            self.bookmark = Bookmark(
                length,
                digests.plus(memoryview(self.raw)[known_bytes:length]),
                dict(self.fields),
                dict(self._spans),
                key,
                start,
                items[: known + settled],
                (*places[-MAX_PLACES:], (known + settled, length)),
                later={},
            )
        elif self.bookmark:
            self.bookmark = self.bookmark._replace(later={})
        self.fields[key] = items
        self._spans[key] = self.history_span = slice(start, rest.offset(mark.end()))
        return mark.end()


def _expected(what: str, text: str, at: int) -> NoReturn:
    raise json.JSONDecodeError(f"Expecting {what}", text, at)


def _check_depth(values: list[Any], most: int) -> None:
    for _ in range(most - 1):
        if not (values := gc.get_referents(*values)):  # the members of all the lists and objects
            return
    if not {dict, list}.isdisjoint(map(type, values)):
        raise invalid(_TOO_DEEP)
