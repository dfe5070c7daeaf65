"""The older Completions. The model continues a plain text, so there are no tools and no place for a notice."""

import time

from proxy.core.refusal import invalid
from proxy.core.request import Edits, RequestInfo
from proxy.core.response import Usage
from proxy.protocols import sse
from proxy.protocols.body import Body, Json
from proxy.protocols.chat import Chat
from proxy.protocols.chat.request import MAX_CHOICES
from proxy.protocols.content import add_texts
from proxy.protocols.dialects import Dialect
from proxy.protocols.fields import object_at, whole, without
from proxy.protocols.parse_cache import ParseCache


class Completions(Chat):
    path = "/completions"
    operation = "text_completion"
    prompt_keys = ("prompt",)
    has_two_limit_names = False

    def _read(self, fields: Json, info: RequestInfo) -> None:
        info.takes_notice = False
        if "n_predict" not in fields:  # llama.cpp lets that one override the limit
            info.output_limit = whole(fields, "max_tokens", 0)
        info.choices = max(whole(fields, "n", 1) or 1, whole(fields, "best_of", 1) or 1)
        if info.choices > MAX_CHOICES:
            raise invalid(f"`n` must be at most {MAX_CHOICES}.")

    def _read_input(self, fields: Json, info: RequestInfo, cache: ParseCache | None) -> None:
        prompts = add_texts("" if fields.get("prompt") is None else fields["prompt"], "prompt", info)
        info.choices *= prompts
        if prompts > 1:  # each prompt is billed with the suffix
            info.allowance_tokens += (prompts - 1) * len(str(fields.get("suffix") or "").encode(errors="replace"))

    def history(self, body: Body) -> list[Json]:
        """A list of prompts is no conversation."""
        return []

    def _limit_output(self, fields: Json, limit: int, dialect: Dialect) -> None:
        if fields.get("max_tokens") is None:  # our limit must not make the answer longer than the default
            limit = min(limit, dialect.completion_tokens or limit)
        fields.pop("n_predict", None)
        fields["max_tokens"] = limit

    def _edit(self, fields: Json, info: RequestInfo, edits: Edits, dialect: Dialect) -> None:
        super()._edit(fields, info, Edits(), dialect)  # this only asks a stream for its usage

    def text_reply(self, text: str, call_id: str, model: str, usage: Usage) -> Json:
        return {
            "id": f"cmpl-{call_id}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": model,
            "choices": [{"index": 0, "text": text, "finish_reason": "stop"}],
            "usage": super().text_reply(text, call_id, model, usage)["usage"],
        }

    def text_stream(self, reply: Json, body: Body, instead_of: Json | None = None) -> bytes:
        wants_usage = object_at(body.fields, "stream_options").get("include_usage")
        return sse.render([reply if wants_usage else without(reply, "usage")]) + b"data: [DONE]\n\n"
