"""What one call of a conversation leaves for the next."""

from dataclasses import replace

from proxy.core.records import Call
from proxy.core.tasks import Conversation, Memory
from proxy.policy.inputs import PolicyInput
from proxy.policy.verdicts import Decision, Grant

LEAST_CACHED_TOKENS = 1024
WARM_MS = {"none": 5 * 60_000, "short": 5 * 60_000, "long": 60 * 60_000}
MAX_CACHE_MISSES = 2  # in a row; after that, the provider is taken to have no cache for this conversation
MAX_CONVERSATIONS = 16  # that one task remembers
AVERAGED_CALLS = 8
MAX_FIRST_AVERAGE = 2000  # tokens
NOTHING_SEEN = Conversation()  # shared, so it must not be changed


def continued(seen: Conversation | None, left_nanos: int | None) -> Conversation:
    """The conversation as its next call finds it. More money ends the state that it was in."""
    if seen is None:
        return NOTHING_SEEN
    if (seen.share or seen.is_downgraded) and (left_nanos is None or left_nanos > seen.left_nanos):
        return replace(seen, share=0, is_downgraded=False)
    return seen


def cache_misses(seen: Conversation, cache_write: str) -> int:
    """A request that pays for no cache may still find one. That is believed only once the provider has reported it."""
    return MAX_CACHE_MISSES if cache_write == "none" and not seen.warm_tokens else seen.cache_misses


def can_keep_notices(memory: Memory, seen: Conversation) -> bool:
    """A conversation with notices is never forgotten, so one place stays free for the others."""
    return (
        bool(seen.notices)
        or sum([bool(each.notices) for each in memory.conversations.values()]) < MAX_CONVERSATIONS - 1
    )


def keep(memory: Memory, key: str, seen: Conversation) -> None:
    table = memory.conversations
    table[key] = seen
    if len(table) > MAX_CONVERSATIONS:
        del table[min(table, key=lambda each: bool(table[each].notices))]  # the oldest that has none


def calls_in_state(seen: Conversation, conduct: str) -> int:
    """How many of the conversation's calls have run in this state."""
    return seen.calls_in_state if seen.conduct == conduct else 0


def note_call(seen: Conversation, policy_input: PolicyInput, decision: Decision, grant: Grant, call: Call) -> None:
    """Update a conversation with a call that has succeeded."""
    _note_usage(seen, call, policy_input.info.cache_write)
    seen.calls_in_state = calls_in_state(seen, decision.conduct) + 1 if decision.conduct != "normal" else 0
    seen.conduct, seen.is_trimmed = decision.conduct, grant.edits.trim is not None
    seen.share = round(decision.own_share, 6) if decision.state != "normal" else 0
    seen.is_downgraded = "downgrade" in grant.actions
    seen.left_nanos = (decision.left_nanos or 0) if seen.share or seen.is_downgraded else 0


def _note_usage(seen: Conversation, call: Call, cache_write: str) -> None:
    """Learn how the conversation grows, and whether the provider caches it."""
    seen.cache_misses = cache_misses(seen, cache_write) if call.input_tokens >= LEAST_CACHED_TOKENS else 0
    if seen.warm_tokens and call.input_tokens >= seen.warm_tokens:
        seen.growth_tokens = _average(seen.growth_tokens, call.input_tokens - seen.warm_tokens)
        if call.cache_read_tokens * 2 >= seen.warm_tokens:
            seen.cache_misses = 0
        elif call.model == seen.model and call.at_ms <= seen.warm_until_ms:
            seen.cache_misses = min(seen.cache_misses + 1, MAX_CACHE_MISSES)
    if call.input_tokens >= LEAST_CACHED_TOKENS:
        seen.warm_tokens, seen.output_tokens = call.input_tokens, _average(seen.output_tokens, call.output_tokens)
        seen.warm_until_ms = call.at_ms + call.latency_ms + WARM_MS[cache_write]
    else:
        seen.warm_tokens = seen.warm_until_ms = 0
    seen.model = call.model if seen.warm_tokens or call.model != call.requested_model else ""


def _average(so_far: int, newest: int) -> int:
    """A moving average, so that one large step does not look like the pace of all later ones."""
    so_far = so_far or min(newest, MAX_FIRST_AVERAGE)
    return so_far + (newest - so_far) // AVERAGED_CALLS
