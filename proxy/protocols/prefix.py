"""Hashes that show that a request extends an earlier one.

A request's hash covers its whole history and every other field that can reach the prompt. Cache marks are left out,
because clients move them on each turn. The hash is cryptographic, since a match lowers what the proxy holds.
"""

import gc
import marshal
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from proxy.core.request import PREAMBLE, RequestInfo
from proxy.protocols.base import ConversationProtocol
from proxy.protocols.body import Body, Json, to_json, to_plain_json
from proxy.protocols.content import CACHE_MARKS

EARLIER_TURNS = 3  # how far back an earlier request is looked for, in case the latest ones were not recorded
SEARCHED_BLOCKS = 500
MAX_MARK_CHARACTERS = 100
HASH_CHARACTERS = 32

# These fields don't reach the prompt, and some differ on every call.
_SETTINGS = frozenset(
    (
        *("model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "max_output_tokens"),
        *("temperature", "top_p", "top_k", "seed", "service_tier", "store", "metadata", "client_metadata", "user"),
        *("safety_identifier", "cache_control", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    )
)
_NESTING_KEYS = ("content", "output")  # other keys can hold the caller's own JSON, where nothing is a cache mark


@dataclass(slots=True)
class PrefixHashes:
    whole: str
    earlier: dict[str, int]  # where an earlier request may have ended: its hash and its number of items, longest first
    last_turn: int  # the item with which the model's latest reply begins, if there is one


def prefix_hashes(protocol: ConversationProtocol, body: Body, info: RequestInfo) -> PrefixHashes:
    items = protocol.history(body)
    preamble, chain = _preamble_digest(protocol, body, info), _chain(items, info)

    def hash_of(length: int) -> str:
        return sha256(preamble + chain[length]).hexdigest()[:HASH_CHARACTERS]

    turns, lengths = _turn_starts(info), {len(items)}
    if [block.kind for block in info.blocks[-2:]] == ["user", "user"]:
        lengths.add(len(items) - 1)  # a second message, with no reply between
    hashes = {length: hash_of(length) for length in sorted({*lengths, *turns}, reverse=True)}
    earlier = {digest: length for length, digest in hashes.items() if length}
    return PrefixHashes(hashes[len(items)], earlier, turns[0] if turns else 0)


def conversation_hash(conversation_id: str) -> str:
    """Stands in for the hash of a history that the provider stores."""
    return sha256(to_json(conversation_id).encode()).hexdigest()[:HASH_CHARACTERS]


def new_part(protocol: ConversationProtocol, body: Body, info: RequestInfo, known_items: int) -> RequestInfo | None:
    """What follows the prefix, as a request of its own. Return None if that can bring in more than it shows."""
    items = protocol.history(body)[known_items:]
    level: list[Any] = items
    while level := gc.get_referents(*level):  # the values in all the lists and objects
        if "tool_reference" in level or "tool_addition" in level:
            return None  # the provider loads a deferred tool's definition, which it has not counted yet
    text_bytes = body.history_bytes_after(known_items) or len(to_plain_json(items).encode(errors="replace"))
    part = RequestInfo(info.model, text_bytes=text_bytes)
    if info.pictures or info.audio or info.hidden or info.allowance_tokens:
        protocol.read_items(items, part)  # only this tells which of them are the new part's
    else:
        part.blocks = info.blocks_from(known_items)
    part.unbounded = info.unbounded
    return part


def _turn_starts(info: RequestInfo) -> list[int]:
    """The items with which the model's latest replies begin."""
    starts: list[int] = []
    start = None
    for block in reversed(info.blocks[-SEARCHED_BLOCKS:]):
        if block.kind in ("assistant", "call"):
            start = block.item
        elif start is not None and block.item not in (start, PREAMBLE):
            starts.append(start)
            start = None
            if len(starts) == EARLIER_TURNS:
                break
    return starts


def _chain(items: list[Json], info: RequestInfo) -> list[bytes]:
    """A digest of the first n items, for each n from 0."""
    opening = info.opening
    chain: list[bytes] = opening.memo.get("chain", [b""])[: opening.items + 1] if opening else [b""]
    for item in items[len(chain) - 1 :]:
        chain.append(_digest(chain[-1], _unmarked(item)))
    if opening:
        opening.memo["chain"] = chain[: opening.items + 1]
    return chain


def _preamble_digest(protocol: ConversationProtocol, body: Body, info: RequestInfo) -> bytes:
    keys = sorted(body.fields.keys() - _SETTINGS - {protocol.prompt_keys[0]})

    def digest() -> bytes:
        return _digest(b"", [protocol.path, {key: _unmarked_parts(body.fields[key]) for key in keys}])

    return info.remembered("preamble digest", list(map(body.digest_of, keys)), digest)


def _digest(earlier: bytes, value: Any) -> bytes:
    # This version of marshal gives equal values equal bytes, and is several times as quick as JSON.
    return sha256(earlier + marshal.dumps(value, 2)).digest()


def _unmarked(node: Json) -> Json:
    return {
        key: _unmarked_parts(value) if key in _NESTING_KEYS else value
        for key, value in node.items()
        if key not in CACHE_MARKS or len(to_json(value)) > MAX_MARK_CHARACTERS
    }


def _unmarked_parts(value: Any) -> Any:
    if type(value) is not list:
        return value
    parts = [_unmarked(part) if type(part) is dict else part for part in value]
    match parts:
        case [{"type": "text" | "input_text", "text": str(text), **rest}] if not rest:
            return text  # to mark a plain string, a client must wrap it in a part
    return parts
