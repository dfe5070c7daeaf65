"""What a request says and what the proxy changes in it, whichever protocol it came on."""

import re
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeVar

from proxy.core.response import Unit, Usage

T = TypeVar("T")
Kind = Literal["tools", "system", "parameters", "user", "assistant", "call", "result"]
PREAMBLE = -1  # the item of a block that stands outside the list of messages
STORED_CONVERSATION = "the stored `conversation`"  # a cause of hidden input


@dataclass(slots=True)
class Block:
    """A piece of the prompt. One message may hold several."""

    kind: Kind
    item: int  # the index of its message
    text: str  # of a call, the arguments
    call_id: str = ""
    tool: str = ""
    is_error: bool = False
    media_tokens: int = 0  # an estimate for what it holds besides text
    is_structured: bool = False  # a result that plain text can't replace
    other_text: str = ""  # members that the proxy does not interpret, such as citations; they are only counted
    counted: tuple[int, int] | None = field(default=None, compare=False)  # kept, since the next turn has this block too


class Picture(NamedTuple):
    width: int
    height: int
    detail: str  # "low", "high" or "auto"


class Opening(NamedTuple):
    """The start of a history that the parse cache keeps, so that work on it can be kept as well."""

    items: int
    blocks: slice
    # It is shared by requests whose openings extend each other, so an entry may be about a longer or a shorter one.
    memo: dict[str, Any]


@dataclass(slots=True)
class RequestInfo:
    model: str
    stream: bool = False
    output_limit: int | None = None
    least_output_limit: int = 1  # that the protocol accepts
    choices: int = 1  # how many answers the output limit applies to; 0 where nothing is generated
    predicted_tokens: int = 0  # billed as output if the model rejects them
    tier: str | None = None
    us_only: bool = False
    cache_write: Literal["none", "short", "long"] = "short"  # the most expensive kind that it can cause
    audio: bool = False
    dialects: tuple[str, ...] = ()  # of the upstreams to prefer, among those that serve the model

    # For a route that has no output limit, or is not billed in tokens.
    fixed_output_tokens: int = 0  # the most that it writes
    units: Mapping[Unit, int] | None = None  # the most that it uses
    unproven_units: Mapping[Unit, int] | None = None  # the most if the header of its file is false
    assumed: Usage | None = None  # what it is charged for, where the reply does not say

    blocks: list[Block] = field(default_factory=list)
    opening: Opening | None = field(default=None, compare=False)
    tools: list[str] = field(default_factory=list)
    forced_tools: Sequence[str] = ()  # the model must call one of these
    takes_notice: bool = True
    forbids_by_notice: bool = False  # a forbidden tool stays in the request, and a notice names it
    text_bytes: int = 0  # the body less its inline media
    allowance_tokens: int = 0  # held for files and providers' own tools, on top of the blocks
    pictures: list[Picture] = field(default_factory=list)

    # Why the call may cost more than the request shows, as phrases for an error message.
    hidden: list[str] = field(default_factory=list)  # input of a fixed size that the provider can count
    unbounded: list[str] = field(default_factory=list)  # work that the provider does during the call
    searches: int = 0  # the most that the provider is expected to run
    other_models: list[str] = field(default_factory=list)  # that the provider may call as well
    has_unnamed_fallback: bool = False  # the provider may call a model of its own choice
    fallback_output_limit: int = 0  # the highest that one of those has for itself
    image_model: str | None = None  # that a hosted tool draws with; it is also in `other_models`
    container_gigabytes: int = 0  # of a container that a hosted tool may start
    conversation_id: str | None = None  # of the stored conversation that it builds on
    continues: str | None = None  # the stored reply that it builds on
    stored_tokens: int = 0  # in that reply and its context, by the ledger
    provider_bound: bool = False  # it holds state that only its own provider can read
    unfit_models: list[re.Pattern[str]] = field(default_factory=list)  # the names of those that would reject it

    def copy(self) -> "RequestInfo":
        copy = RequestInfo(*_REQUEST_VALUES(self))
        for name in _REQUEST_LISTS:
            setattr(copy, name, getattr(self, name).copy())
        return copy

    def remembered(self, name: str, source: object, work: Callable[[], T]) -> T:
        """The result of `work`, which an earlier turn may have got from an equal `source`."""
        memo = self.opening.memo if self.opening else {}
        kept: tuple[object, T] | None = memo.get(name)
        result = kept[1] if kept and kept[0] == source else work()
        memo[name] = source, result  # the same object compares at once next time, and an equal one would not
        return result

    def folded(self, name: str, source: object, empty: T, plus: Callable[[T, list[Block]], T]) -> T:
        """Add all blocks to `empty`, going on from an earlier turn that had an equal `source`.

        `plus` must not change the value that it is given.
        """
        if not self.opening:
            return plus(empty, self.blocks)
        blocks, memo, stop = self.blocks, self.opening.memo, self.opening.blocks.stop
        source = source, blocks[: self.opening.blocks.start]
        kept = memo.get(name)
        _, done, value = kept if kept and kept[0] == source and kept[1] <= stop else (source, 0, empty)
        if done < stop:
            value = plus(value, blocks[done:stop])
        memo[name] = source, stop, value
        return plus(value, blocks[stop:]) if stop < len(blocks) else value

    def blocks_from(self, item: int) -> list[Block]:
        return self.blocks[bisect_left(self.blocks, item, key=_ITEM) :]

    def add(self, items: "RequestInfo") -> None:
        """Add what was read from some items of the history. This lists every field that an item can set."""
        self.blocks += items.blocks
        self.tools += items.tools
        self.pictures += items.pictures
        self.hidden += items.hidden
        self.unbounded += items.unbounded
        for model in items.other_models:
            if model not in self.other_models:
                self.other_models.append(model)
        self.text_bytes += items.text_bytes
        self.allowance_tokens += items.allowance_tokens
        self.searches += items.searches
        self.image_model = items.image_model or self.image_model
        self.container_gigabytes = items.container_gigabytes or self.container_gigabytes
        self.audio |= items.audio
        self.provider_bound |= items.provider_bound


_ITEM = attrgetter("item")
_REQUEST_LISTS = [each.name for each in fields(RequestInfo) if each.default_factory is list]
_REQUEST_VALUES = attrgetter(*[each.name for each in fields(RequestInfo)])


@dataclass(frozen=True, slots=True)
class Trim:
    tokens: int  # what remains
    dropped_items: frozenset[int] = frozenset()
    shortened: Mapping[tuple[int, str], str] = field(default_factory=dict)  # (item, call id): the result's new text


@dataclass(frozen=True, slots=True)
class Notice:
    """The proxy's words to the model, after one message of a conversation."""

    item: int = 0  # the index of that message
    mark: str = ""  # a hash that tells whether the same message is still there
    text: str = ""
    limits_hash: str = ""  # of what it says about the budget and the tools, apart from the amount
    left: int = 0  # that amount


@dataclass(slots=True)
class Edits:
    model: str | None = None
    output_limit: int | None = None
    drop_params: tuple[str, ...] = ()
    forbidden_tools: frozenset[str] = frozenset()
    notices: Sequence[Notice] = ()  # earlier turns' too
    trim: Trim | None = None
    prefix_was_edited: bool = False  # in an earlier request, so what the model signed then no longer matches
