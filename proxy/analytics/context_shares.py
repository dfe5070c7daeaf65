"""Which block of the context a prompt's text belongs to."""

import re
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from proxy.core.records import CONTEXT_BLOCKS, Call
from proxy.core.refusal import invalid
from proxy.core.request import Block, RequestInfo
from proxy.settings.schema import Settings

MAX_LABELS = 100
CHARACTERS_PER_TOKEN = 4
FRESH_RETRIEVALS = 2  # the newest results; any before them are stacked
_LABEL = re.compile(rf"\s*(\d{{1,9}})(?:\s*-\s*(\d{{1,9}}))?\s*=\s*({'|'.join(CONTEXT_BLOCKS)})\s*")


@dataclass(slots=True)
class ContextShares:
    characters: dict[str, int]  # by context block
    stacked_characters: int
    rules: tuple[Block, ...]  # the tools and system texts that open the prompt, in the order that providers cache them

    def apportion(self, call: Call) -> None:
        """Divide the call's reported input tokens among the blocks."""
        scale = call.input_tokens / (sum(self.characters.values()) or 1)
        call.rules_tokens = int(self.characters["rules"] * scale)
        call.workspace_tokens = int(self.characters["workspace"] * scale)
        call.retrieval_tokens = int(self.characters["retrieval"] * scale)
        call.summary_tokens = int(self.characters["summary"] * scale)
        others = call.rules_tokens + call.workspace_tokens + call.retrieval_tokens + call.summary_tokens
        call.recent_tokens = call.input_tokens - others


class _Tally(NamedTuple):
    """The shares of the blocks that it has been given so far."""

    characters: dict[str, int]
    fresh: tuple[int, ...] = ()  # the lengths of the newest retrieved blocks
    retrieving: frozenset[str] = frozenset()  # the ids of the calls of retrieval tools
    rules: tuple[Block, ...] = ()
    has_begun: bool = False


_EMPTY = _Tally(dict.fromkeys(CONTEXT_BLOCKS, 0))


def context_shares(info: RequestInfo, labels_header: str, settings: Settings) -> ContextShares:
    if labels_header:
        tally = _plus(settings, _labels(labels_header, info), _EMPTY, info.blocks)
    else:
        tally = info.folded("context shares", settings, _EMPTY, partial(_plus, settings, None))
    characters = tally.characters
    if info.stored_tokens:
        characters = characters | {"recent": characters["recent"] + info.stored_tokens * CHARACTERS_PER_TOKEN}
    return ContextShares(characters, characters["retrieval"] - sum(tally.fresh), tally.rules)


def _plus(settings: Settings, labels: dict[int, str] | None, tally: _Tally, blocks: list[Block]) -> _Tally:
    characters, fresh, retrieving, rules, has_begun = tally
    characters, new_retrieving, new_rules = characters.copy(), set(), []
    for block in blocks:
        kind = block.kind
        if kind == "result":
            is_retrieved = block.call_id in retrieving or block.call_id in new_retrieving
            name, has_begun = "retrieval" if is_retrieved else "workspace", True
        elif kind in ("assistant", "call", "user"):
            name, has_begun = "recent", True
            if block.tool and settings.tool(block.tool).retrieval:
                new_retrieving.add(block.call_id)
        else:
            name = "rules"
            if kind == "tools" or (kind == "system" and not has_begun):
                new_rules.append(block)
        if labels:
            name = labels.get(block.item, name)
        length = len(block.text) + block.media_tokens * CHARACTERS_PER_TOKEN
        characters[name] += length
        if name == "retrieval":
            fresh = (*fresh, length)[-FRESH_RETRIEVALS:]
    if new_retrieving:
        retrieving |= new_retrieving
    if new_rules:
        rules = tuple(sorted([*rules, *new_rules], key=lambda block: block.kind != "tools"))
    return _Tally(characters, fresh, retrieving, rules, has_begun)


def _labels(header: str, info: RequestInfo) -> dict[int, str]:
    """Map the index of a message to its label. If a message has two labels, the later one wins."""
    parts = [_LABEL.fullmatch(part) for part in header.lower().split(",") if part.strip()]
    spans = [(int(part[1]), int(part[2] or part[1]), part[3]) for part in parts if part]
    if len(spans) < len(parts) or len(spans) > MAX_LABELS or any(first > last for first, last, _ in spans):
        raise invalid(
            f"X-Context-Blocks must look like 1=summary,2-4=retrieval, with up to {MAX_LABELS} labels"
            f" from {', '.join(CONTEXT_BLOCKS)}."
        )
    final = max((block.item for block in info.blocks), default=0)
    labels: dict[int, str] = {}
    for first, last, name in spans:
        labels |= dict.fromkeys(range(first, min(last, final) + 1), name)
    return labels
