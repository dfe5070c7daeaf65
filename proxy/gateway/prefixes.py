"""Finding the earlier call that a request extends, and recording a call for the request that will extend it."""

import math
from collections.abc import Callable
from dataclasses import replace

from proxy.core.records import Call, PrefixCount
from proxy.core.request import STORED_CONVERSATION, RequestInfo
from proxy.core.response import ResponseInfo
from proxy.core.slots import Slot, slots
from proxy.gateway.capacity import in_thread
from proxy.gateway.request import CallRequest
from proxy.ledger.ledger import Ledger
from proxy.ledger.queries import prefixes
from proxy.metering import size
from proxy.policy.inputs import PolicyInput
from proxy.policy.known_prefix import KnownPrefix
from proxy.policy.verdicts import Grant
from proxy.protocols.base import ConversationProtocol
from proxy.protocols.parser import INLINE_BYTES
from proxy.protocols.prefix import PrefixHashes, conversation_hash, new_part

MIN_TEXT_BYTES = 4096  # the margin of a shorter prompt is too small to be worth a look-up
MAX_TEXT_BYTES = 12 << 20  # no window takes so much, so hashing it would be wasted
MAX_BYTES_PER_TOKEN = 16  # a lower count is not believed; some servers leave out what they had cached
REMEMBERED_CALLS = 16_384


class Prefixes:
    """The ledger has every count. This process also keeps its own latest ones, which saves a read on most turns."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._recent: Callable[[tuple[str, str]], Slot[PrefixCount]] = slots(REMEMBERED_CALLS, Slot)

    async def find(self, request: CallRequest) -> tuple[str | None, KnownPrefix | None]:
        """Return the hash to record for this request, and its known prefix."""
        protocol, body, info = request.protocol, request.body, request.info
        team = request.attribution.task_ref.payer.team
        if info.continues or info.conversation_id:
            return await self._find_stored(info, team)
        is_small = info.text_bytes + info.allowance_tokens < MIN_TEXT_BYTES and not (info.hidden or info.pictures)
        if is_small or info.text_bytes > MAX_TEXT_BYTES or not isinstance(protocol, ConversationProtocol):
            return None, None
        if not (items := len(protocol.history(body))):
            return None, None  # the hash would not cover a completion's prompt

        is_large = len(body.raw) > INLINE_BYTES
        read = protocol, body, info
        hashes = await in_thread(PrefixHashes, *read) if is_large else PrefixHashes(*read)
        if (longest := await self._longest(team, hashes)) is None:
            return hashes.whole, None
        length, count = longest
        part = await in_thread(new_part, *read, length) if is_large else new_part(*read, length)
        if part is None:
            return hashes.whole, None
        if length == items:
            count = replace(count, output_tokens=0)  # the same request again, which has no reply in it
        return hashes.whole, KnownPrefix(count, part, size.bound(part), bool(info.hidden or info.pictures))

    def remember(self, call: Call) -> None:
        if call.prefix_hash and call.prefix_tokens:
            count = PrefixCount(call.model, call.upstream, call.prefix_tokens, call.output_tokens)
            self._recent((call.team, call.prefix_hash)).value = count

    async def _longest(self, team: str, hashes: PrefixHashes) -> tuple[int, PrefixCount] | None:
        """The longest prefix that has a count, as its number of items and that count."""
        likely = hashes.earlier(turns=1)
        for each, length in likely.items():
            if count := self._recent((team, each)).value:
                return length, count
        if len(likely) < 2:  # a conversation's first call is not worth a read
            return None
        earlier = hashes.earlier()
        counts = await self._ledger.look_up(lambda db: prefixes.counts(db, team, earlier))
        return next(((length, counts[each]) for each, length in earlier.items() if each in counts), None)

    async def _find_stored(self, info: RequestInfo, team: str) -> tuple[str | None, KnownPrefix | None]:
        own_hash = conversation_hash(info.conversation_id) if info.conversation_id else None
        query, key = (prefixes.stored_conversation, own_hash) if own_hash else (prefixes.stored_reply, info.continues)
        stored = await self._ledger.look_up(lambda db: query(db, team, key or ""))
        if info.continues and (own_hash or not stored):
            info.hidden.append("a `previous_response_id` that this proxy has not seen")
        if stored is None:
            return own_hash, None
        count, is_reported = stored
        part = replace(info, hidden=[cause for cause in info.hidden if cause != STORED_CONVERSATION])
        info.stored_tokens = count.input_tokens
        return own_hash, KnownPrefix(count, part, size.bound(part), has_media=True) if is_reported else None


def note_prefix(call: Call, policy_input: PolicyInput, grant: Grant, reply: ResponseInfo) -> None:
    """Add to a call's record what the next turn needs to find it."""
    call.prefix_tokens = _reported_tokens(call, policy_input.info, grant, reply)
    if call.prefix_tokens or (policy_input.info.conversation_id and call.input_tokens):
        call.prefix_hash = policy_input.prefix_hash


def _reported_tokens(call: Call, info: RequestInfo, grant: Grant, reply: ResponseInfo) -> int:
    """The most that the provider would count in the request as the caller sent it. 0 if the reply does not tell."""
    if not (reply.usage_is_final and reply.usages) or call.input_tokens != sum(u.input_tokens for u in reply.usages):
        return 0
    if info.continues or info.conversation_id:
        return call.input_tokens  # the provider stores what it was sent
    edits = grant.edits
    was_shortened = edits.trim or (edits.prefix_was_edited and info.provider_bound)
    has_provider_work = len(reply.usages) > 1 or reply.web_searches or reply.file_searches
    if was_shortened or has_provider_work or call.input_tokens * MAX_BYTES_PER_TOKEN < info.text_bytes:
        return 0
    if edits.forbidden_tools and not info.forbids_by_notice:  # their definitions may have been removed
        definitions = replace(info, blocks=[block for block in info.blocks if block.kind == "tools"])
        margin = grant.candidate.upstream.dialect.token_margin
        return call.input_tokens + math.ceil(sum(size.count_blocks(definitions)) * margin)
    return call.input_tokens
