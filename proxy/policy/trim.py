"""Choosing what to cut from a long conversation.

Each move of the cut loses the provider's cache, so it must move rarely. Nothing is remembered between requests:
the conversation is replayed turn by turn, which arrives at the cuts that its earlier requests were given.
"""

from collections import deque
from dataclasses import dataclass, field

from proxy.core.request import PREAMBLE, Block, RequestInfo, Trim
from proxy.metering import tokens
from proxy.metering.size import FRAMING_TOKENS, count_blocks
from proxy.settings.schema import Settings

# Shares of the room that the limit leaves beside the opening, which is never cut.
TARGET_SHARE = 0.4  # a cut goes down to this
ENOUGH_SHARE = 2 / 3  # below this, the next stage, which cuts more, is skipped
KEPT_CHARACTERS = 120  # of a shortened result
CUT_MARK = "\n[The rest of this old result was removed to save tokens.]"


@dataclass(slots=True, eq=False)
class _Turn:
    """What the model said, and all that came back before it spoke again. So dropping one keeps roles alternating."""

    tokens: int = 0
    lasting_tokens: int = 0  # system text and tools, which stay when the turn goes
    items: set[int] = field(default_factory=set)
    results: list[tuple[Block, int, bool]] = field(default_factory=list)  # with its tokens, and whether retrieved
    has_user_text: bool = False
    has_user_message: bool = False  # clients put reminders beside results; this is text that came alone


def plan_trim(info: RequestInfo, limit: int, settings: Settings) -> Trim | None:
    if sum(counts := count_blocks(info)) <= limit:
        return None
    opening, *turns = _split(info.blocks, counts, settings)
    history = _History(opening, limit)
    for turn in turns:
        history.add(turn)
    shortened = {key: text for key, text in history.shortened.items() if key[0] not in history.dropped}
    return Trim(history.tokens, frozenset(history.dropped), shortened) if history.dropped or shortened else None


def _split(blocks: list[Block], counts: list[int], settings: Settings) -> list[_Turn]:
    """The first is the opening: all that precedes the model's first words."""
    turns = [turn := _Turn()]
    tools: dict[str, str] = {}
    open_calls, answered, result_item, lasting_item = 0, True, PREAMBLE, PREAMBLE
    for block, count in zip(blocks, counts, strict=True):
        kind = block.kind
        if kind in ("system", "tools") or block.item in (lasting_item, PREAMBLE):
            lasting_item = block.item
            turn.lasting_tokens += count
            continue
        if kind in ("assistant", "call"):
            if answered and not open_calls and block.item not in turn.items:
                turns.append(turn := _Turn())
            answered = False
            if kind == "call":
                open_calls += 1
                tools[block.call_id] = block.tool
        elif kind == "result":
            open_calls, answered, result_item = max(0, open_calls - 1), True, block.item
            if not block.is_structured:
                turn.results.append((block, count, settings.tool(tools.get(block.call_id, "")).retrieval))
        elif kind == "user":
            answered = turn.has_user_text = True
            turn.has_user_message |= block.item != result_item
        turn.tokens += count
        turn.items.add(block.item)
    return turns


class _History:
    """The conversation as the provider is shown it, growing by a turn at a time."""

    def __init__(self, opening: _Turn, limit: int) -> None:
        self.tokens = opening.tokens + opening.lasting_tokens
        self.dropped: set[int] = set()
        self.shortened: dict[tuple[int, str], str] = {}
        self._limit = limit
        self._target = self.tokens + (limit - self.tokens) * TARGET_SHARE
        self._enough = self.tokens + (limit - self.tokens) * ENOUGH_SHARE
        self._old_turns: deque[_Turn] = deque()
        self._retrieved: deque[tuple[_Turn, Block, int]] = deque()
        self._other_results: deque[tuple[_Turn, Block, int]] = deque()
        self._first_text = opening if opening.has_user_text else None
        self._newest_text: _Turn | None = None
        self._newest_message: _Turn | None = None

    def add(self, turn: _Turn) -> None:
        self.tokens += turn.tokens + turn.lasting_tokens
        if turn.has_user_text:
            self._first_text = self._first_text or turn
            self._newest_text = turn
        if turn.has_user_message:
            self._newest_message = turn
        if self.tokens > self._limit:
            self._shorten(self._retrieved)
            if self.tokens > self._enough:
                self._shorten(self._other_results)
            if self.tokens > self._enough:
                self._drop_turns()
        self._old_turns.append(turn)
        if len({(block.item, block.call_id) for block, _, _ in turn.results}) < len(turn.results):
            return  # an edit could not tell these results apart
        for block, count, retrieved in turn.results:
            (self._retrieved if retrieved else self._other_results).append((turn, block, count))

    def _shorten(self, results: deque[tuple[_Turn, Block, int]]) -> None:
        while results and self.tokens > self._target:
            turn, block, count = results.popleft()
            text = block.text[:KEPT_CHARACTERS] + CUT_MARK
            saved = count - tokens.count(text) - FRAMING_TOKENS
            if saved > 0:
                self.shortened[block.item, block.call_id] = text
                turn.tokens -= saved
                self.tokens -= saved

    def _drop_turns(self) -> None:
        spared = []
        while self._old_turns and self.tokens > self._target:
            turn = self._old_turns.popleft()
            if turn in (self._first_text, self._newest_text, self._newest_message):
                spared.append(turn)
            else:
                self.dropped |= turn.items
                self.tokens -= turn.tokens
        self._old_turns.extendleft(reversed(spared))
