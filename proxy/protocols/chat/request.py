"""Reading a request to Chat Completions."""

import re

from proxy.core.refusal import invalid
from proxy.core.request import Block, Kind, RequestInfo
from proxy.core.text import storable
from proxy.protocols.base import ConversationProtocol
from proxy.protocols.body import Json, to_plain_json
from proxy.protocols.content import add_content, add_unread, name_key
from proxy.protocols.fields import (
    name_at,
    object_at,
    objects_at,
    text_at,
    typed,
    typed_objects,
    whole,
)
from proxy.protocols.tools import SEARCHES_EXPECTED, add_tools

MAX_CHOICES = 128
LIMIT_KEYS = ("max_completion_tokens", "max_tokens")
_KINDS: dict[str, Kind] = {"system": "system", "developer": "system", "assistant": "assistant"}
_KINDS |= {"tool": "result", "function": "result"}
_SEALED_KEYS = ("reasoning_details", "extra_content", "thinking_blocks")
_SEARCH_FIELDS = ("web_search_options", "search_parameters", "plugins", "data_sources")
_SEARCHING_MODELS = re.compile(r"-search|compound|sonar|:online$")
_NO_FUNCTIONS = re.compile(r"gpt-6[.0-9]*-astra")


class ChatRequest(ConversationProtocol):
    prompt_keys = ("messages",)

    def _read(self, fields: Json, info: RequestInfo) -> None:
        limits = [limit for key in LIMIT_KEYS if (limit := whole(fields, key, 1))]
        if limits and "n_predict" not in fields:  # llama.cpp lets that one override the others
            info.output_limit = max(limits)
        info.choices = max(whole(fields, "n", 1) or 1, whole(fields, "best_of", 1) or 1)
        if info.choices > MAX_CHOICES:
            raise invalid(f"`n` must be at most {MAX_CHOICES}.")
        typed(fields, "stream_options", dict)
        info.audio = "audio" in fields
        if prediction := fields.get("prediction"):
            info.predicted_tokens = len(to_plain_json(prediction).encode(errors="replace")) // 2
        info.other_models = [storable(name) for name in typed(fields, "models", list) or [] if type(name) is str]
        self._read_tools(fields, info)

    def _read_item(self, index: int, item: Json, info: RequestInfo) -> None:
        kind = _KINDS.get(text_at(item, "role"), "user")
        block = add_content(Block(kind, index, ""), item.get("content"), info)
        if kind == "result":
            block.call_id = answered_id(item)
        if kind == "assistant":
            info.blocks += [_call_block(index, call) for call in calls_of(item)]
        if len(item) > 2 or "content" not in item or "role" not in item:
            add_unread(block, item, "content", *(_call_keys(item) if kind == "assistant" else ()))
            info.provider_bound |= any(map(item.get, _SEALED_KEYS))
        if item.get("audio"):
            info.audio = True
            info.hidden.append("audio given by reference")

    def _read_tools(self, fields: Json, info: RequestInfo) -> None:
        add_tools(typed_objects(fields, "tools") + typed_objects(fields, "functions"), info)
        info.unbounded += [f"`{key}`" for key in _SEARCH_FIELDS if fields.get(key) is not None]
        if _SEARCHING_MODELS.search(info.model):
            info.unbounded.append("a model that searches")
        if info.unbounded:
            info.searches = info.searches or SEARCHES_EXPECTED
        if info.tools:
            info.unfit_models.append(_NO_FUNCTIONS)


def calls_of(message: Json) -> list[Json]:
    legacy = object_at(message, "function_call")
    return objects_at(message, "tool_calls") + ([{"function": legacy}] if legacy else [])


def _call_keys(message: Json) -> list[str]:
    """Return the keys whose whole values `calls_of` reads."""
    keys = ["function_call"] if object_at(message, "function_call") else []
    return [*keys, "tool_calls"] if objects_at(message, "tool_calls") == message.get("tool_calls") else keys


def _called(call: Json) -> Json:
    return object_at(call, "function") or object_at(call, "custom")


def called_name(call: Json) -> str:
    return name_at(_called(call), "name")


def _call_block(index: int, call: Json) -> Block:
    called = _called(call)
    name, key = name_at(called, "name"), "arguments" if "arguments" in called else "input"
    text = arguments if type(arguments := called.get(key)) is str else to_plain_json(arguments)
    block = Block("call", index, text, name_at(call, "id") or name, name)
    add_unread(block, call, *[key for key in ("function", "custom") if call.get(key) is called])
    return add_unread(block, called, *name_key(called), key)


def answered_id(message: Json) -> str:
    return name_at(message, "tool_call_id") or name_at(message, "name")
