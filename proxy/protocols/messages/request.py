"""Reading a request to Anthropic's Messages."""

from proxy.core.request import PREAMBLE, Block, Kind, RequestInfo
from proxy.protocols.base import ConversationProtocol
from proxy.protocols.body import Body, Json, to_plain_json
from proxy.protocols.content import add_content, add_unread, name_key
from proxy.protocols.fields import name_at, object_at, objects_at, text_at, typed_objects, whole
from proxy.protocols.messages.unfit import REJECT_A_PREFILL, unfit_models
from proxy.protocols.parse_cache import ParseCache
from proxy.protocols.tools import add_tools

_KINDS: dict[str, Kind] = {"system": "system", "assistant": "assistant"}


class MessagesRequest(ConversationProtocol):
    prompt_keys = ("messages", "system")
    counting_path = "/messages/count_tokens"
    counted_keys = (
        *("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config", "cache_control"),
        *("compaction", "context_management", "mcp_servers", "resumption", "speed"),
    )

    def read(self, body: Body, cache: ParseCache | None = None) -> RequestInfo:
        info = super().read(body, cache)
        if info.cache_write == "short" and body.raw.rfind(b'"cache_control"') < 0:
            info.cache_write = "none"
        if (messages := self.history(body)) and messages[-1].get("role") == "assistant":
            info.unfit_models.append(REJECT_A_PREFILL)
        return info

    def _read(self, fields: Json, info: RequestInfo) -> None:
        info.output_limit = whole(fields, "max_tokens", 0)
        fallbacks = objects_at(fields, "fallbacks")
        info.tier = "fast" if any(each.get("speed") == "fast" for each in (fields, *fallbacks)) else None
        info.us_only = fields.get("inference_geo") == "us"
        info.other_models = [name_at(fallback, "model") for fallback in fallbacks]
        info.fallback_output_limit = max([whole(each, "max_tokens", 0) or 0 for each in fallbacks], default=0)
        _read_provider_work(fields, info)
        add_tools(typed_objects(fields, "tools"), info)

        if system := fields.get("system"):
            for part in system if type(system) is list else [system]:  # each can end a cached prefix
                add_content(Block("system", PREAMBLE, ""), part, info)
        info.unfit_models += unfit_models(fields)
        info.forbids_by_notice = True

    def _read_item(self, index: int, item: Json, info: RequestInfo) -> None:
        content = item.get("content")
        if type(content) is list:
            content = [part for part in content if not _read_tool_part(index, part, info)]
        block = add_unread(Block(_KINDS.get(text_at(item, "role"), "user"), index, ""), item, "content")
        if content:
            add_content(block, content, info)
        elif block.other_text:
            info.blocks.append(Block("parameters", index, block.other_text))


def _read_provider_work(fields: Json, info: RequestInfo) -> None:
    info.unbounded += [f"`{key}`" for key in ("container", "mcp_servers") if fields.get(key)]
    if fields.get("thread") and object_at(fields, "thread").get("type") != "create":
        info.unbounded.append("`thread`")  # the counting route does not accept one
    if any("compact" in text_at(edit, "type") for edit in objects_at(object_at(fields, "context_management"), "edits")):
        info.unbounded.append("server-side compaction")
    if object_at(fields, "resumption").get("token"):
        info.hidden.append("a resumed reply")
        info.takes_notice = False
    info.provider_bound = bool(info.unbounded or info.hidden or fields.get("thread"))
    if fields.get("fallbacks") == "default":
        info.has_unnamed_fallback = True
        info.unbounded.append("a fallback model that the provider chooses")


def _read_tool_part(index: int, part: object, info: RequestInfo) -> bool:
    """Return whether the part is a tool call or a result, each of which is a block of its own."""
    if type(part) is not dict:
        return False
    match part.get("type"):
        case "tool_use":
            call = Block("call", index, to_plain_json(part.get("input")), name_at(part, "id"), name_at(part, "name"))
            info.blocks.append(add_unread(call, part, "input", *name_key(part)))
            return True
        case "tool_result":
            result = Block("result", index, "", name_at(part, "tool_use_id"), is_error=part.get("is_error") is True)
            add_unread(add_content(result, part.get("content"), info), part, "content", "is_error")
            return True
        case "tool_addition" | "compaction":
            changes = [part, *objects_at(part, "tool_changes")]
            definitions = (object_at(object_at(change, "tool"), "definition") for change in changes)
            add_tools([definition for definition in definitions if definition], info)
    return False
