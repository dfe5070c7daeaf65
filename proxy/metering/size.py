"""How many input tokens a request has. Its bytes give a quick upper bound, and it is counted only when that matters."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from proxy.core.request import Block, Picture, RequestInfo
from proxy.metering import tokens
from proxy.protocols import pictures
from proxy.protocols.dialects import Dialect

FRAMING_TOKENS = 4  # around each block
PREAMBLE_TOKENS = 1000  # what a provider may put before the prompt, and again before its tools or a schema
TOOL_PREAMBLE_TOKENS = 800
HIDDEN_TOKENS = 32_000  # the allowance for each kind of input that the request does not show
PROVIDER_COUNT_MARGIN = 1.02  # providers call their own count an estimate


@dataclass(slots=True)
class Size:
    tokens: int  # by our tokenizer if `counted`, else equal to `bound`
    bound: int  # no tokenizer gives more
    unseen: int = 0  # the allowances, which are in neither of the above
    counted: bool = True
    has_schemas: bool = False
    tool_calls: int = 0  # in the history; providers wrap each in their own markup
    split_tokens: int = 0  # how many more tokens a smaller vocabulary can cut the text into
    pictures: tuple[tuple[Picture, int, int], ...] = ()  # each size, its estimate in `tokens`, and how often it occurs
    has_hidden_input: bool = False  # of a size that neither we nor the provider have counted
    has_hosted_work: bool = False  # which no count can bound
    counted_for: str | None = None  # the model for which the provider counted `tokens`

    def upper(self, dialect: Dialect, model: str) -> int:
        """Return the most input that the provider is expected to bill on this model."""
        unseen = self.unseen
        for picture, estimate, times in self.pictures:
            unseen += max(0, pictures.most_tokens(picture, model) - estimate) * times
        if not self.counted:
            return self.bound + unseen
        if model == self.counted_for:
            return math.ceil(self.tokens * PROVIDER_COUNT_MARGIN) + dialect.token_overhead + unseen
        overhead = dialect.token_overhead + TOOL_PREAMBLE_TOKENS * self.has_schemas
        overhead += dialect.tool_call_tokens * self.tool_calls
        if dialect.uses_o200k(model):
            return min(self.bound, math.ceil(self.tokens * dialect.o200k_margin) + overhead) + unseen
        return min(self.bound, math.ceil(self.tokens * dialect.token_margin) + self.split_tokens + overhead) + unseen


def bound(info: RequestInfo) -> Size:
    has_schemas, tool_calls, media = info.folded("kinds", None, (False, 0, 0), _plus_kinds)
    most = info.text_bytes + media + info.stored_tokens + PREAMBLE_TOKENS * (1 + has_schemas)
    size = Size(most, most, info.allowance_tokens, counted=False, has_schemas=has_schemas, tool_calls=tool_calls)
    if info.pictures:
        sizes = Counter(info.pictures).items()
        size.pictures = tuple((each, pictures.expected_tokens(each, info.model), times) for each, times in sizes)
    if info.hidden or info.unbounded or info.unproven_units:
        size.unseen += HIDDEN_TOKENS * len({*info.hidden, *info.unbounded})
        size.has_hidden_input, size.has_hosted_work = bool(info.hidden or info.unproven_units), bool(info.unbounded)
    return size


def count_blocks(info: RequestInfo) -> list[int]:
    return [(block.counted or _count_block(block))[0] for block in info.blocks]


def count(size: Size, info: RequestInfo) -> Size:
    """Count a request that `bound` has sized."""
    if size.counted_for:
        return size  # the provider's own count is better
    total, split = info.folded("counts", None, (0, 0), _plus_counts)
    return replace(size, tokens=min(total + info.stored_tokens, size.bound), split_tokens=split, counted=True)


def with_provider_count(size: Size, info: RequestInfo, input_tokens: int) -> Size:
    """Replace our count and the allowances for hidden input by the provider's count of the whole request."""
    return replace(
        size,
        tokens=input_tokens,
        bound=2 * input_tokens + size.bound,  # another model of the same provider may count more
        unseen=HIDDEN_TOKENS * len(set(info.unbounded)),
        counted=True,
        has_hidden_input=False,
        counted_for=info.model,
    )


def _plus_kinds(so_far: tuple[bool, int, int], blocks: list[Block]) -> tuple[bool, int, int]:
    has_schemas, tool_calls, media_tokens = so_far
    for block in blocks:
        has_schemas |= block.kind in ("tools", "parameters")
        tool_calls += block.kind == "call"
        media_tokens += block.media_tokens
    return has_schemas, tool_calls, media_tokens


def _plus_counts(so_far: tuple[int, int], blocks: list[Block]) -> tuple[int, int]:
    total, split = so_far
    for block in blocks:
        counted = block.counted or _count_block(block)
        total, split = total + counted[0], split + counted[1]
    return total, split


def _count_block(block: Block) -> tuple[int, int]:
    """Return its tokens, and how many more a smaller vocabulary can cut them into."""
    total, split = block.media_tokens + FRAMING_TOKENS, 0
    for text in (block.text, block.tool, block.other_text):
        if text:
            counted = tokens.measure(text)
            total, split = total + counted.tokens, split + counted.split_tokens
    block.counted = total, split
    return block.counted
