"""What every protocol can do, and the steps that they share."""

import re
from abc import ABC, abstractmethod
from typing import ClassVar

from proxy.core.refusal import Refusal, RefusedError, invalid
from proxy.core.request import PREAMBLE, Block, Edits, Kind, RequestInfo
from proxy.core.response import ResponseInfo, Usage
from proxy.core.text import MAX_NAME_LENGTH, storable
from proxy.protocols.body import Body, Json
from proxy.protocols.content import head_may_ask_for_long_cache, history_may_ask_for_long_cache
from proxy.protocols.dialects import Dialect
from proxy.protocols.editing import RequestEditor, with_model
from proxy.protocols.fields import (
    MAX_COUNT,
    count_at,
    name_at,
    strings_under,
    typed,
    typed_objects,
    unescape,
)
from proxy.protocols.parse_cache import ParseCache
from proxy.protocols.target import Target
from proxy.protocols.tools import forced_tools

# Policy goes through these lists while other calls wait, so their length is limited.
MAX_BLOCKS, MAX_TOOLS, MAX_OTHER_MODELS = 100_000, 10_000, 16
_TOO_MANY = (
    f"A call may have {MAX_BLOCKS:,} messages, tool calls and results, {MAX_TOOLS:,} tools"
    f" and {MAX_OTHER_MODELS} further models. Send fewer."
)
WHOLE_BYTES = 1 << 20  # a longer history is parsed an item at a time, so that other threads can run between them
MAX_SETTING_CHARACTERS = 256  # a longer string in an unknown field is counted as a part of the prompt
MAX_SETTINGS_BYTES = 512  # of all shorter strings together; the provider's overhead covers that much
_GENERATED_TEXT = strings_under(
    "content", "text", "reasoning", "reasoning_content", "thinking", "arguments", "partial_json", "refusal"
)
EVERY_MODEL = re.compile("")  # in `unfit_models`, it keeps a call on the model that it asks for
AZURE_PREFIX = "/openai"
USUAL_PREFIXES = ("/v1", f"{AZURE_PREFIX}/v1", AZURE_PREFIX, "")  # clients differ on where the base URL ends


class Reframer(ABC):
    """Writes a stream of events in another form, for a caller that asked for that."""

    content_type: ClassVar[str]

    @abstractmethod
    def feed(self, piece: bytes) -> bytes: ...

    @abstractmethod
    def end(self) -> bytes: ...


class Protocol(ABC):
    path: ClassVar[str]  # after a prefix
    prefixes: ClassVar[tuple[str, ...]] = USUAL_PREFIXES
    operation: ClassVar[str] = "chat"  # its name in spans
    prompt_keys: ClassVar[tuple[str, ...]]  # the fields that the protocol turns into blocks itself, history first
    counting_path: ClassVar[str] = ""  # of the free route that counts a request's input
    counted_keys: ClassVar[tuple[str, ...]] = ()  # the fields which that route accepts
    has_two_limit_names: ClassVar[bool] = False  # for the output limit; a dialect says which one its provider takes
    needles: ClassVar[tuple[bytes, ...]] = ()  # only the stream events that contain one of these are parsed
    keep_alive: ClassVar[bytes] = b": keep-alive\n\n"  # what clients skip in a stream
    streamed_text: ClassVar[re.Pattern[bytes]] = _GENERATED_TEXT

    def decode(self, data: bytes, target: Target, cache: ParseCache | None) -> Body:
        if cache:
            return cache.parse(data, self.prompt_keys[0])
        return Body(data, self.prompt_keys[0] if len(data) > WHOLE_BYTES else None)

    def read(self, body: Body, cache: ParseCache | None = None) -> RequestInfo:
        fields, info = body.fields, cache.read_head(body, self._read_head) if cache else self._read_head(body)
        info.text_bytes += len(body.raw)
        self._read_input(fields, info, cache)
        if len(info.blocks) > MAX_BLOCKS or len(info.tools) > MAX_TOOLS or len(info.other_models) > MAX_OTHER_MODELS:
            raise RefusedError("request_too_large", _TOO_MANY)
        info.forced_tools = self._forced_tools(fields, info.tools) if info.tools else ()
        info.searches = min(info.searches, MAX_COUNT)
        if info.cache_write == "short" and history_may_ask_for_long_cache(body, info.opening):
            info.cache_write = "long"
        return info

    def count_request(self, body: Body, info: RequestInfo, dialect: Dialect) -> tuple[str, bytes] | None:
        """Return the path and the body of a free request that counts the hidden input, if there is such a route."""
        if not info.hidden or self.counting_path not in dialect.counting_paths:
            return None
        fields = {key: value for key, value in body.fields.items() if key in self.counted_keys}
        return self.counting_path, body.render(fields)

    def read_count(self, reply: Json) -> int | None:
        return count_at(reply, "input_tokens") or None

    def edit(self, body: Body, info: RequestInfo, edits: Edits, dialect: Dialect) -> bytes:
        """Return the body to send. If nothing needs changing, these are the bytes that came."""
        return body.render(with_model(body.fields, info.model))

    def upstream_path(self, body: Body, model: str) -> str:
        return self.path

    def upstream_query(self, target: Target) -> str:
        return target.query

    def counting_query(self, query: str) -> str:
        """Return the part of the upstream's query that its counting route takes too."""
        return query

    def reframer(self, target: Target) -> Reframer | None:
        return None

    def hides_usage(self, body: Body, dialect: Dialect) -> bool:
        """Whether `edit` asks for a usage event that the caller does not expect."""
        return False

    def is_opaque(self, content_type: str) -> bool:
        """Whether a reply of this type has nothing to read, so that its bytes are only passed on."""
        return False

    def error(self, refusal: Refusal) -> Json:
        kind = "insufficient_quota" if refusal.status == 402 else "invalid_request_error"
        kind = "server_error" if refusal.status >= 500 else kind
        members = {"message": refusal.message, "type": kind, "param": None, "code": refusal.code}
        return {"error": {**members, **refusal.details}}

    def error_event(self, refusal: Refusal) -> Json:
        return self.error(refusal)

    @abstractmethod
    def read_reply(self, reply: Json, response_info: ResponseInfo) -> None: ...

    def read_event(self, event: Json, response_info: ResponseInfo) -> bool:
        """Read one event of a stream. Return whether it carries only usage."""
        return False

    def _forced_tools(self, fields: Json, offered: list[str]) -> list[str]:
        return forced_tools(fields.get("tool_choice") or fields.get("function_call"), offered)

    def _read_head(self, body: Body) -> RequestInfo:
        """Read all but the history, since that part usually comes again unchanged."""
        fields = body.fields
        info = RequestInfo(model_of(fields, body.target.model), typed(fields, "stream", bool) or False)
        info.tier = name_at(fields, "service_tier") or None
        if fields.get("background"):
            raise RefusedError("unmetered_request", "A background call reports no usage. Remove `background`.")
        self._read_parameters(body, info)
        self._read(fields, info)
        if info.cache_write == "short" and head_may_ask_for_long_cache(body):
            info.cache_write = "long"
        return info

    def _read_parameters(self, body: Body, info: RequestInfo) -> None:
        """Schemas, and fields that only some provider knows, may be put in the prompt too."""
        settings_bytes = 0
        for key, value in body.fields.items():
            if key in self.prompt_keys:
                continue
            if type(value) in (dict, list) or (type(value) is str and len(value) > MAX_SETTING_CHARACTERS):
                kind: Kind = "tools" if key in ("tools", "functions") else "parameters"
                info.blocks.append(Block(kind, PREAMBLE, body.source(key)))
            elif type(value) is str:
                settings_bytes += len(value.encode(errors="replace"))
            if len(key) > MAX_SETTING_CHARACTERS:
                settings_bytes += len(key.encode(errors="replace"))
        info.allowance_tokens += max(0, settings_bytes - MAX_SETTINGS_BYTES)

    @abstractmethod
    def _read(self, fields: Json, info: RequestInfo) -> None:
        """Read every field except the input (the messages, or the texts to embed)."""

    @abstractmethod
    def _read_input(self, fields: Json, info: RequestInfo, cache: ParseCache | None) -> None: ...


class ConversationProtocol(RequestEditor, Protocol):
    """A protocol in which a model writes text, so its calls can be limited, edited and streamed."""

    @abstractmethod
    def text_reply(self, text: str, call_id: str, model: str, usage: Usage) -> Json:
        """Build an ordinary reply with the proxy's own text."""

    @abstractmethod
    def text_stream(self, reply: Json, body: Body, instead_of: Json | None = None) -> bytes:
        """Turn a `text_reply` into events. On a stream that has begun, they replace the event `instead_of`."""

    def _read_input(self, fields: Json, info: RequestInfo, cache: ParseCache | None) -> None:
        items = self._history(fields)
        for index in range(cache.read_opening(items, self._read_item, info) if cache else 0, len(items)):
            self._read_item(index, items[index], info)

    def history(self, body: Body) -> list[Json]:
        """For a body that `read` has accepted, so the items are not checked again."""
        items = body.fields.get(self.prompt_keys[0])
        return items if type(items) is list else self._history(body.fields)

    def read_items(self, items: list[Json], info: RequestInfo) -> None:
        for index, item in enumerate(items):
            self._read_item(index, item, info)

    def _history(self, fields: Json) -> list[Json]:
        if typed(fields, "messages", list) is None:
            raise invalid("`messages` is required.")
        return typed_objects(fields, "messages")

    @abstractmethod
    def _read_item(self, index: int, item: Json, info: RequestInfo) -> None: ...


def model_of(fields: Json, in_url: str = "") -> str:
    model = in_url or typed(fields, "model", str)
    if not model or storable(model) != model:
        raise invalid(f"`model` must name a model, in at most {MAX_NAME_LENGTH} characters.")
    return model


def generated_text(reply: bytes) -> str:
    return unescape(b"".join(_GENERATED_TEXT.findall(reply)))
