"""Measuring a request: a quick bound at first, and a count when policy asks for one."""

from functools import partial

from cachetools import TTLCache

from proxy.core.accounts import Payer
from proxy.core.records import Call
from proxy.core.text import fingerprint
from proxy.gateway.capacity import in_thread
from proxy.gateway.lockstep import next_step
from proxy.gateway.prefixes import Prefixes
from proxy.gateway.provider_count import count_at_provider
from proxy.gateway.request import CallRequest
from proxy.gateway.upstreams import Upstreams
from proxy.ledger.ledger import Ledger
from proxy.metering import size, tokens
from proxy.policy import inputs
from proxy.policy.inputs import PolicyInput
from proxy.protocols.body import Body
from proxy.settings.schema import Settings

INLINE_CHARACTERS = 20_000  # about a millisecond of counting
MAX_UNASKED_BYTES = 250_000  # a larger request with no known prefix is counted only when policy asks
COUNTED_PAYERS, COUNTED_SECONDS = 16_384, 600


class Sizer:
    """Makes policy's input.

    When policy asks for a count, the call must be admitted a second time. A payer that needed one count will need the
    next too, so its calls are counted beforehand for a while.
    """

    def __init__(self, ledger: Ledger, upstreams: Upstreams) -> None:
        self._upstreams = upstreams
        self._prefixes = Prefixes(ledger)
        self._counted: TTLCache[Payer, bool] = TTLCache(COUNTED_PAYERS, COUNTED_SECONDS)

    async def policy_input_of(self, request: CallRequest, settings: Settings) -> PolicyInput:
        info, payer, step = request.info, request.attribution.task_ref.payer, request.attribution.step
        prefix_hash, known = await self._prefixes.find(request)
        await next_step()
        prepare = partial(
            inputs.prepare,
            info,
            payer,
            settings,
            step=step,
            has_our_key=request.caller.has_our_key,
            upstreams=request.caller.upstreams,
            is_internal=request.is_internal,
            is_retry="X-Retry-Reason" in request.headers,
            request_hash=_request_hash(request.body),
        )
        policy_input = await in_thread(prepare) if inputs.is_heavy(info, payer, step, settings) else prepare()
        policy_input.prefix_hash, policy_input.known = prefix_hash, known
        policy_input.may_ask_provider = bool(info.hidden and request.protocol.counting_path)
        if payer in self._counted and (known or info.text_bytes <= MAX_UNASKED_BYTES):
            await count(policy_input, settings)
        return policy_input

    async def ask_provider(self, request: CallRequest, policy_input: PolicyInput, settings: Settings) -> None:
        policy_input.may_ask_provider = False
        for name in policy_input.serving(request.info.model, settings)[:1]:
            if counted := await count_at_provider(request, settings.upstreams[name], self._upstreams):
                policy_input.size = size.with_provider_count(policy_input.size, request.info, counted)

    def note(self, policy_input: PolicyInput, call: Call) -> None:
        """Learn from a call that has been settled."""
        self._prefixes.remember(call)
        if policy_input.size.counted and policy_input.payer not in self._counted:
            self._counted[policy_input.payer] = True


def _request_hash(body: Body) -> str:
    """Where the URL names the model, equal bodies can be different requests."""
    target, of_body = body.target, body.fingerprint()
    return fingerprint(f"{target.method} {target.path}?{target.query} {of_body}") if target.model else of_body


async def count(policy_input: PolicyInput, settings: Settings) -> None:
    if tokens.is_loaded() and _work(policy_input) <= INLINE_CHARACTERS:
        inputs.count(policy_input, settings)
    else:
        await in_thread(inputs.count, policy_input, settings)


def _work(policy_input: PolicyInput) -> int:
    """About how many characters a count must read. The blocks that an earlier turn counted cost little."""
    info = policy_input.info
    if not (info.opening and policy_input.known) or info.stored_tokens:
        return info.text_bytes
    work = info.text_bytes // 100
    for block in reversed(info.blocks[info.opening.blocks.start :]):
        if block.counted:
            break
        work += len(block.text) + len(block.other_text)
    return work


async def count_text(text: str) -> int:
    if tokens.is_loaded() and len(text) <= INLINE_CHARACTERS:
        return tokens.count(text)
    return await in_thread(tokens.count, text)
