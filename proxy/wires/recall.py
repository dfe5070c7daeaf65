"""Each turn of a conversation repeats the earlier ones. This keeps what they said, so that they are read once."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from proxy.facts import Facts
from proxy.wires.body import Body, Json, ParsedList

ItemReader = Callable[[int, Json, Facts], None]
UNSETTLED_ITEMS = 3  # clients move their cache marks along the newest messages


class _Opening(NamedTuple):
    """The first items of a history."""

    reader: ItemReader
    length: int
    last_item: Json
    facts: Facts


class Recall:
    def __init__(self) -> None:
        self._lists: Mapping[str, ParsedList] = {}
        self._opening: _Opening | None = None

    def parse(self, raw: bytes) -> Body:
        body = Body(raw, self._lists)
        self._lists = body.lists
        return body

    def read_opening(self, items: list[Json], reader: ItemReader, facts: Facts) -> int:
        """Adds to `facts` what all but the newest items say, and returns how many those are."""
        length, known = len(items) - UNSETTLED_ITEMS, self._opening
        if length <= 0:
            return 0
        said, start = Facts(facts.model), 0
        # `parse` gives the very same object only for an item that is unchanged, with all before it.
        is_kept = known and known.length <= length and items[known.length - 1] is known.last_item
        if known and is_kept and (known.reader, known.facts.model) == (reader, facts.model):
            _add(known.facts, said)
            start = known.length
        for index in range(start, length):
            reader(index, items[index], said)
        self._opening = _Opening(reader, length, items[length - 1], said)
        _add(said, facts)
        return length


def _add(said: Facts, facts: Facts) -> None:
    """All that an item can say."""
    facts.blocks += said.blocks
    facts.tools += said.tools
    facts.hidden += said.hidden
    facts.text_bytes += said.text_bytes
    facts.allowance_tokens += said.allowance_tokens
    facts.searches = max(facts.searches, said.searches)
    facts.audio |= said.audio
    facts.provider_bound |= said.provider_bound
