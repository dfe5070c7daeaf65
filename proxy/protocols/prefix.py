"""Hashes that show that a request extends an earlier one.

A request's hash covers its whole history and every other field that can reach the prompt. Cache marks are left out,
because clients move them on each turn. The hash is cryptographic, since a match lowers what the proxy holds.
"""

import gc
import marshal
from hashlib import sha256
from itertools import islice
from typing import Any

from proxy.core.request import PREAMBLE, Block, RequestInfo
from proxy.protocols.base import ConversationProtocol
from proxy.protocols.body import Body, Json, to_json, to_plain_json
from proxy.protocols.content import CACHE_MARKS

EARLIER_TURNS = 3  # how far back an earlier request is looked for, in case the latest ones were not recorded
SEARCHED_BLOCKS = 500
MAX_MARK_CHARACTERS = 100
HASH_CHARACTERS, DIGEST_BYTES = 32, sha256().digest_size

# These fields don't reach the prompt, and some differ on every call.
_SETTINGS = frozenset(
    (
        *("model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "max_output_tokens"),
        *("temperature", "top_p", "top_k", "seed", "service_tier", "store", "metadata", "client_metadata", "user"),
        *("safety_identifier", "cache_control", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    )
)
_NESTING_KEYS = ("content", "output")  # other keys can hold the caller's own JSON, where nothing is a cache mark


class PrefixHashes:
    __slots__ = ("_blocks", "_chain", "_length", "_preamble", "whole")

    def __init__(self, protocol: ConversationProtocol, body: Body, info: RequestInfo) -> None:
        items = protocol.history(body)
        self._preamble, self._chain = _preamble_digest(protocol, body, info), _chain(items, info)
        self._blocks, self._length = info.blocks, len(items)
        self.whole = self._hash_of(self._length)

    def earlier(self, turns: int = EARLIER_TURNS) -> dict[str, int]:
        """Where a request of the latest turns may have ended: its hash and its number of items, longest first."""
        blocks, ends = self._blocks, _turn_starts(self._blocks, turns)
        if len(blocks) > 1 and blocks[-1].kind == blocks[-2].kind == "user":
            ends.insert(0, self._length - 1)  # a second message, with no reply between
        return {self.whole: self._length} | {self._hash_of(length): length for length in ends if length > 0}

    def _hash_of(self, length: int) -> str:
        digest = self._chain[(length - 1) * DIGEST_BYTES : length * DIGEST_BYTES]
        return sha256(self._preamble + digest).hexdigest()[:HASH_CHARACTERS]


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


def _turn_starts(blocks: list[Block], turns: int) -> list[int]:
    """The items with which the model's latest replies begin."""
    starts: list[int] = []
    start = None
    for block in islice(reversed(blocks), SEARCHED_BLOCKS):
        if block.kind in ("assistant", "call"):
            start = block.item
        elif start is not None and block.item not in (start, PREAMBLE):
            starts.append(start)
            start = None
            if len(starts) == turns:
                break
    return starts


def _chain(items: list[Json], info: RequestInfo) -> bytearray:
    """A digest of the first n items for each n from 1, end to end."""
    memo, kept_bytes = (info.opening.memo, info.opening.items * DIGEST_BYTES) if info.opening else ({}, 0)
    chain: bytearray = memo.get("chain", bytearray())[:kept_bytes]
    for item in items[len(chain) // DIGEST_BYTES :]:
        chain += _digest(chain[-DIGEST_BYTES:], _unmarked(item))
    memo["chain"] = chain[:kept_bytes]
    return chain


def _preamble_digest(protocol: ConversationProtocol, body: Body, info: RequestInfo) -> bytes:
    keys = sorted([key for key in body.fields if key not in _SETTINGS and key != protocol.prompt_keys[0]])

    def digest() -> bytes:
        return _digest(b"", [protocol.path, {key: _unmarked_parts(body.fields[key]) for key in keys}])

    return info.remembered("preamble digest", list(map(body.digest_of, keys)), digest)


def _digest(earlier: bytes | bytearray, value: Any) -> bytes:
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
