"""Each turn of a conversation repeats the earlier ones. This keeps them in parsed form, so that they are read once."""

import gc
from collections.abc import Callable
from sys import getsizeof
from typing import Any, NamedTuple

from proxy.core.request import Block, Opening, RequestInfo
from proxy.protocols.body import Body, Bookmark, Json
from proxy.protocols.fields import without

HeadReader = Callable[[Body], RequestInfo]
ItemReader = Callable[[int, Json, RequestInfo], None]
_KEY_BYTES = 64  # a short key of a JSON object


class _Head(NamedTuple):
    """What was read from a request's tools, system text and parameters."""

    source: object
    info: RequestInfo
    memory_bytes: int


class _Opening(NamedTuple):
    """The first items of a history, and what was read from them."""

    reader: ItemReader
    length: int
    last_item: Json
    info: RequestInfo
    memory_bytes: int
    memo: dict[str, Any]


class ParseCache:
    """The last request of one conversation."""

    def __init__(self) -> None:
        self._bookmark: Bookmark | None = None
        self._head: _Head | None = None
        self._opening: _Opening | None = None

    @property
    def memory_bytes(self) -> int:
        return (self._head.memory_bytes if self._head else 0) + (self._opening.memory_bytes if self._opening else 0)

    def new_bytes(self, raw: bytes) -> int:
        """How much of this body is not parsed yet."""
        return len(raw) - self._bookmark.length if self._bookmark and self._bookmark.begins(raw) else len(raw)

    def parse(self, raw: bytes, history_key: str) -> Body:
        body = Body(raw, history_key, self._bookmark)
        self._bookmark = body.bookmark
        if body.bookmark is None:
            self._head = self._opening = None
        return body

    def read_head(self, body: Body, reader: HeadReader) -> RequestInfo:
        """Return what the reader finds outside the history. It is read again only if that part has changed."""
        if self._bookmark is None:
            return reader(body)
        source = reader, body.target.model, body.digests_around_history()
        if self._head is None or self._head.source != source:
            info, key = reader(body), self._bookmark.key
            self._head = _Head(source, info, _memory_of([without(body.fields, key)], info.blocks))
        return self._head.info.copy()

    def read_opening(self, items: list[Json], reader: ItemReader, info: RequestInfo) -> int:
        """Add the items up to the bookmark to `info`, and return how many those are."""
        length, known = min(len(self._bookmark.items), len(items)) if self._bookmark else 0, self._opening
        if not length:
            return 0
        # `parse` returns the same object for an item only if it and all items before it are unchanged.
        is_kept = known and known.length <= length and items[known.length - 1] is known.last_item
        if known and is_kept and (known.reader, known.info.model) == (reader, info.model):
            opening, start, memory, memo = known.info, known.length, known.memory_bytes, known.memo
        else:
            opening, start, memory, memo = RequestInfo(info.model), 0, 0, {}
        self._opening = None  # a reader that fails would leave it half extended
        known_blocks = len(opening.blocks)
        for index in range(start, length):
            reader(index, items[index], opening)
        memory += _memory_of(items[start:length], opening.blocks[known_blocks:])
        self._opening = _Opening(reader, length, items[length - 1], opening, memory, memo)
        info.opening = Opening(length, slice(len(info.blocks), len(info.blocks) + len(opening.blocks)), memo)
        info.add(opening)
        return length


def _memory_of(values: list[Json], blocks: list[Block]) -> int:
    """Measure parsed JSON and the blocks read from it. One emoji makes a Python string four times as large."""
    memory, seen, level = 0, set[int](), list[object](values)
    while level:
        memory += sum(map(getsizeof, level)) + _KEY_BYTES * len(level)
        seen.update(map(id, level))
        level = gc.get_referents(*level)
    texts = [text for block in blocks for text in (block.text, block.other_text) if text and id(text) not in seen]
    return memory + sum(map(getsizeof, blocks)) + sum(map(getsizeof, texts))
