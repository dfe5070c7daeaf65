"""A message's content as text and media. Whatever is not recognised is counted as text."""

import re
from typing import Any

from proxy.core.refusal import invalid
from proxy.core.request import Block, Opening, Picture, RequestInfo
from proxy.core.text import storable
from proxy.protocols import normalising, pictures
from proxy.protocols.body import Body, Json, to_plain_json
from proxy.protocols.fields import object_at, text_at
from proxy.protocols.kinds import PART_KINDS, PartKind

# The fewest characters of base64 that stand for one token.
AUDIO_CHARACTERS = 100
FILE_CHARACTERS = 40
ENCRYPTED_CHARACTERS = 4
MAX_LABEL_CHARACTERS = 64

CACHE_MARKS = frozenset(("cache_control", "prompt_cache_breakpoint"))
# While these are short, the tokens allowed for the markup of each block cover them.
_LABELS = frozenset(("type", "role", "status", "id", "call_id", "tool_call_id", "tool_use_id"))
_MEDIA_KEYS = ("data", "url", "image_url", "audio_url", "file_data", "document_url", "result", "input_audio")
_ENCRYPTED_KEYS = ("signature", "encrypted_content", "encrypted_stdout", "encrypted_index")
_NESTING_KEYS = ("content", "source", "output")  # other keys can hold the caller's own JSON, which is all text
_MEDIA_KINDS = (PartKind.PICTURE, PartKind.AUDIO, PartKind.FILE)
_LINK = re.compile(r"[a-z][a-z0-9]*://")
_SEARCHED = "bytes without a long cache lifetime"
_ESCAPED_LETTER = re.compile(rb"\\u00(?:3[12]|5[fF]|[67])")


def add_content(block: Block, content: Any, info: RequestInfo) -> Block:
    """Fill `block`, and add to `info` what the content means for the whole request."""
    if type(content) is str:
        block.text = content
    elif content is not None:
        parts = content if type(content) is list else [content]
        block.text = "\n".join([_text_of(part, block, info) for part in parts])
    if not block.text.isascii():
        info.allowance_tokens += normalising.added_bytes(block.text)
    info.blocks.append(block)
    return block


def add_texts(given: Any, key: str, info: RequestInfo) -> int:
    """Add a text, a list of token ids, or a list of either. Return how many texts that is."""
    if not isinstance(given, str | list):
        raise invalid(f"`{key}` must be text or a list.")
    texts = given if type(given) is list and not all(type(item) is int for item in given) else [given]
    for index, item in enumerate(texts):
        if type(item) is list:
            info.blocks.append(Block("user", index, "", media_tokens=len(item)))
        else:
            add_content(Block("user", index, ""), item, info)
    return len(texts)


def add_unread(block: Block, node: Json, *read_keys: str) -> Block:
    """Count the members of `node` that its reader did not use, since a server may put them in the prompt."""
    for key, value in node.items():
        if key in read_keys or key in CACHE_MARKS or (not value and len(key) <= MAX_LABEL_CHARACTERS):
            continue
        if not (key in _LABELS and type(value) is str and len(value) <= MAX_LABEL_CHARACTERS):
            block.other_text += to_plain_json({key: value for key, value in node.items() if key not in read_keys})
            break
    return block


def name_key(call: Json) -> tuple[str, ...]:
    """Return the key of a tool call's name as a read key, unless the name is too long for `Block.tool`."""
    name = call.get("name")
    return ("name",) if type(name) is str and len(name) <= MAX_LABEL_CHARACTERS else ()


def add_picture(block: Block, data: str, detail: str, info: RequestInfo) -> None:
    """`data` is base64 or a data URL, and is empty for a picture that is given by reference."""
    size = pictures.dimensions(data)
    if size is None:
        info.hidden.append("a picture whose size can't be read")
    picture = Picture(*size or (pictures.ASSUMED_SIDE,) * 2, detail if detail in ("low", "high") else "auto")
    info.pictures.append(picture)
    block.media_tokens += pictures.expected_tokens(picture, info.model)


def head_may_ask_for_long_cache(body: Body) -> bool:
    raw, history = body.raw, body.history_span
    return _may_name_long_cache(raw, 0, history.start) or _may_name_long_cache(raw, history.stop, len(raw))


def history_may_ask_for_long_cache(body: Body, opening: Opening | None) -> bool:
    """What an earlier turn searched is skipped."""
    start = opening.memo.get(_SEARCHED, 0) if opening else body.history_span.start
    if _may_name_long_cache(body.raw, start, body.history_span.stop):
        return True
    if opening and body.bookmark:
        opening.memo[_SEARCHED] = body.bookmark.length
    return False


def _may_name_long_cache(raw: bytes, start: int, stop: int) -> bool:
    """Any block can name a cache lifetime, escapes can spell it, and a repeated key can hide it from our parser."""
    return start < stop and (
        raw.rfind(b'"1h"', start, stop) >= 0
        or raw.rfind(b'"12h"', start, stop) >= 0
        or _ESCAPED_LETTER.search(raw, start, stop) is not None
    )


def _text_of(part: Any, block: Block, info: RequestInfo) -> str:
    if type(part) is not dict:
        return part if type(part) is str else to_plain_json(part)
    name = text_at(part, "type")
    kind = PART_KINDS.get(name)
    if kind is PartKind.TEXT and type(text := part.get("text")) is str:
        if len(part) > 2:
            add_unread(block, part, "text")
        return text
    if _is_media(part):
        block.other_text += to_plain_json(_take_media(part, block, info))
        return ""
    if kind is PartKind.STORED:
        info.hidden.append("a stored item")
    elif kind is None and name:
        info.hidden.append(f"content of the unknown type {storable(name)}")
        return to_plain_json(part)
    return to_plain_json(_without_binary(part, block, info))


def _is_media(part: Json) -> bool:
    is_text_document = object_at(part, "source").get("type") in ("text", "content")
    return PART_KINDS.get(text_at(part, "type")) in _MEDIA_KINDS and not is_text_document


def _without_binary(node: Any, block: Block, info: RequestInfo) -> Any:
    """Return a copy without media, encrypted text and cache marks. The first two are added to the block."""
    if type(node) is list:
        return [_without_binary(item, block, info) for item in node]
    if type(node) is not dict:
        return node
    if _is_media(node):
        return _take_media(node, block, info)
    kept = {}
    for key, value in node.items():
        is_encrypted = key in _ENCRYPTED_KEYS or (key, node.get("type")) == ("data", "redacted_thinking")
        if is_encrypted and type(value) is str and value.isascii() and " " not in value:
            info.provider_bound |= bool(value)
            info.text_bytes -= len(value)
            block.media_tokens += len(value) // ENCRYPTED_CHARACTERS
        elif key not in CACHE_MARKS:
            kept[key] = _without_binary(value, block, info) if key in _NESTING_KEYS else value
    return kept


def _take_media(part: Json, block: Block, info: RequestInfo) -> Json:
    """Add a picture, a sound or a file to the block. Return the rest of the part, such as its title."""
    rest: Json = {}
    data = detail = ""
    for holder in (part, *(value for value in part.values() if type(value) is dict)):
        info.provider_bound |= bool(holder.get("file_id"))
        detail = text_at(holder, "detail") or detail
        for key, value in holder.items():
            if key in _MEDIA_KEYS and type(value) is str and not data and not _LINK.match(value):
                data = value
            elif key not in CACHE_MARKS and not (holder is part and type(value) is dict):
                rest.setdefault(key, []).append(value)
    info.text_bytes -= len(data)

    kind = PART_KINDS[part["type"]]
    if kind is PartKind.PICTURE:
        add_picture(block, data, detail, info)
    elif kind is PartKind.AUDIO:
        info.audio = True
        block.media_tokens += len(data) // AUDIO_CHARACTERS
        if not data:
            info.hidden.append("audio given by reference")
    elif part.get("execution") != "client":  # the client reads such a video itself, and sends what it finds
        info.allowance_tokens += len(data) // FILE_CHARACTERS
        info.hidden.append("an attached file" if data else "a file given by reference")
    return rest
