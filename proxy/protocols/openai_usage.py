"""Usage as Chat Completions and Responses report it."""

from decimal import Decimal

from proxy.core.money import NANOS_PER_USD
from proxy.core.response import ResponseInfo, Usage
from proxy.protocols.body import Json
from proxy.protocols.fields import MAX_COUNT, count_at, is_negative, name_at, object_at, text_at

TICKS_PER_USD = 10**10  # xAI's unit of money
_CACHED_KEYS = frozenset(("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens"))
_HOSTED_TOOL_KEYS = frozenset(("server_tool_use", "server_tool_use_details", "server_side_tool_usage_details"))


def read_usage(reply: Json, response_info: ResponseInfo, input_name: str, output_name: str) -> bool:
    """Returns whether the reply had any. Its fields are `<name>_tokens` and `<name>_tokens_details`."""
    response_info.tier = name_at(reply, "service_tier") or response_info.tier
    usage = object_at(reply, "usage") or object_at(object_at(reply, "x_groq"), "usage")
    input_key, output_key = f"{input_name}_tokens", f"{output_name}_tokens"
    input_tokens, output_tokens = count_at(usage, input_key), count_at(usage, output_key)
    if not (input_tokens and output_tokens):
        response_info.has_negative_usage |= is_negative(usage, input_key, output_key)
        if not (input_tokens or output_tokens):
            return False
    details, output_details = object_at(usage, f"{input_key}_details"), object_at(usage, f"{output_key}_details")
    cached = count_at(details, "cached_tokens")
    if not cached and (aliases := usage.keys() & _CACHED_KEYS):
        cached = max(count_at(usage, alias) for alias in aliases)
    written = count_at(details, "cache_write_tokens") or count_at(usage, "cache_creation_input_tokens")
    audio, reasoning = count_at(details, "audio_tokens"), count_at(output_details, "reasoning_tokens")

    # The total may hold tokens that neither count does: cached input, audio input, or else unseen reasoning.
    unlisted = max(0, count_at(usage, "total_tokens") - input_tokens - output_tokens)
    if unlisted in (reasoning, reasoning + cached):
        output_tokens += reasoning
        input_tokens += unlisted - reasoning
    elif unlisted in (cached, audio) or usage.get("prompt_audio_seconds"):
        input_tokens += unlisted
    else:
        output_tokens += unlisted
    response_info.usages = [
        Usage(
            input_tokens,
            output_tokens,
            cache_read_tokens=cached,
            cache_write_tokens=written,
            cache_write_1h_tokens=count_at(object_at(details, "cache_write_tokens_details"), "ttl_12h_tokens"),
            audio_input_tokens=audio,
            audio_output_tokens=count_at(output_details, "audio_tokens"),
            image_output_tokens=count_at(output_details, "image_tokens"),
            model=text_at(reply, "model"),
        )
    ]
    if "tool_usage" in reply or not _HOSTED_TOOL_KEYS.isdisjoint(usage):
        _read_hosted_tools(usage, object_at(reply, "tool_usage"), response_info)
    read_cost(usage, response_info)
    return True


def read_cost(usage: Json, response_info: ResponseInfo) -> None:
    """Read the provider's own figure, as OpenRouter, Perplexity and xAI write it."""
    if "cost" not in usage and "cost_in_usd_ticks" not in usage:
        return
    parts = [object_at(usage, "cost").get("total_cost", usage.get("cost"))]
    if usage.get("is_byok"):  # then `cost` is only OpenRouter's fee, and the model's host sends its own bill
        parts.append(object_at(usage, "cost_details").get("upstream_inference_cost"))
    per_usd = 1
    if parts == [None]:
        parts, per_usd = [usage.get("cost_in_usd_ticks")], TICKS_PER_USD
    amounts = [Decimal(str(part)) / per_usd for part in parts if type(part) in (int, float)]
    if len(amounts) == len(parts):
        is_valid = all(amount.is_finite() and amount >= 0 for amount in amounts)
        response_info.has_negative_usage |= not is_valid
        response_info.cost_nanos = round(min(sum(amounts), MAX_COUNT) * NANOS_PER_USD) if is_valid else None


def _read_hosted_tools(usage: Json, tool_usage: Json, response_info: ResponseInfo) -> None:
    openrouter, xai = object_at(usage, "server_tool_use_details"), object_at(usage, "server_side_tool_usage_details")
    response_info.web_searches = max(
        count_at(object_at(usage, "server_tool_use") or openrouter, "web_search_requests"),
        sum(count_at(xai, f"{tool}_calls") for tool in ("web_search", "x_search", "code_interpreter")),  # one fee
        count_at(object_at(tool_usage, "web_search"), "num_requests"),
    )
    response_info.file_searches = count_at(xai, "file_search_calls")
    drawing = object_at(tool_usage, "image_gen")
    if output_tokens := count_at(drawing, "output_tokens"):
        text_tokens = count_at(object_at(drawing, "output_tokens_details"), "text_tokens")
        response_info.image_tool_usage = Usage(
            count_at(drawing, "input_tokens"),
            output_tokens,
            cache_read_tokens=count_at(object_at(drawing, "cached_tokens_details"), "cached_text_tokens"),
            image_input_tokens=count_at(object_at(drawing, "input_tokens_details"), "image_tokens"),
            image_output_tokens=max(0, output_tokens - text_tokens),
        )
