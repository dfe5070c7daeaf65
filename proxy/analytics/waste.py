"""What part of a call's cost could have been avoided. Advice adds these amounts up."""

from collections import Counter
from dataclasses import dataclass

from proxy.analytics.context_shares import ContextShares
from proxy.analytics.prompt_fingerprint import write_fingerprint
from proxy.core.records import Call, RuleSet
from proxy.core.slots import slots
from proxy.core.text import fingerprint
from proxy.metering.tariff import FEMTOS_PER_NANO, Rates
from proxy.policy.candidates import Candidate
from proxy.policy.conversations import LEAST_CACHED_TOKENS, WARM_MS
from proxy.policy.inputs import PolicyInput

AMPLE_OUTPUT_TOKENS = 1000
CACHE_ENTRIES = 4096  # in each of the detector's caches
REPEAT_MS = 10 * 60_000  # After this time, the same request is a new question.
# A fingerprint is slow to make, so a process makes only a limited number in each window.
FINGERPRINT_WINDOW_MS = 10 * 60_000
MAX_FINGERPRINTS, MAX_FINGERPRINTS_PER_AGENT = 1000, 6

_TRANSIENT = frozenset({"sdk", "rate_limit", "timeout", "network"})  # reasons for which trying again can help
_FINAL = frozenset({None, "parse", "permission"})  # how a call ends if the same request would end the same way


@dataclass(slots=True)
class _Latest:
    """The latest call that had something in common with this one."""

    ended_at_ms: int = 0  # 0 if there was none
    input_tokens: int = 0
    was_final: bool = False


class WasteDetector:
    """Compares each call with the latest ones of this process, which costs less than asking the ledger."""

    def __init__(self) -> None:
        self._by_request, self._by_prompt, self._by_rules = (slots(CACHE_ENTRIES, _Latest) for _ in range(3))
        self._fingerprinted: set[int] = set()
        self._fingerprint_counts: Counter[tuple[str, str]] = Counter()
        self._window_ends_at_ms = 0

    def note(
        self, call: Call, policy_input: PolicyInput, shares: ContextShares, candidate: Candidate, now_ms: int
    ) -> RuleSet | None:
        """Fill in the waste of a call that has its cost and context shares. Return its rules, if they are new."""
        # The planner's own calls repeat whenever someone asks for a quote again, which is not waste.
        call.repeated = not policy_input.is_internal and self._is_repeat(call, policy_input, now_ms)
        if not call.input_tokens:
            return None
        rates = candidate.tariff.rates(call.input_tokens)
        if (excess := call.output_tokens - AMPLE_OUTPUT_TOKENS * call.choices) > 0:
            call.bloat_nanos = min(call.cost_nanos, excess * rates.output // FEMTOS_PER_NANO)
        if not (shares.rules or shares.stacked_characters):
            return None

        input_nanos = max(0, call.cost_nanos - call.output_tokens * rates.output // FEMTOS_PER_NANO)
        call.rules_nanos = input_nanos * call.rules_tokens // call.input_tokens
        call.stacking_nanos = input_nanos * shares.stacked_characters // (sum(shares.characters.values()) or 1)
        if not shares.rules:
            return None
        texts = [block.text for block in shares.rules]
        digest = policy_input.info.remembered("rules digest", texts, lambda: fingerprint("\0".join(texts)))
        rules = hash((call.team, call.agent, digest))
        if call.input_tokens >= LEAST_CACHED_TOKENS:
            call.drift_nanos = _cache_miss_nanos(call, self._missed_tokens(call, policy_input, rules, now_ms), rates)
        if self._needs_fingerprint(call, rules, now_ms):
            return RuleSet(call.team, call.agent, digest, now_ms, write_fingerprint(shares.rules))
        return None

    def _is_repeat(self, call: Call, policy_input: PolicyInput, now_ms: int) -> bool:
        """Return whether the same request was already answered, or rejected for a permanent reason."""
        same = self._by_request(hash((call.team, call.task, call.agent, policy_input.request_hash)))
        if now_ms - same.ended_at_ms > REPEAT_MS:
            is_repeat = bool(call.retry_reason and call.cost_nanos and call.retry_reason not in _TRANSIENT)
        else:  # copies that run side by side are samples, unless they say otherwise
            is_repeat = same.was_final and (same.ended_at_ms <= call.at_ms or call.retry_reason is not None)
        same.ended_at_ms, same.was_final = now_ms, call.failure in _FINAL
        return is_repeat

    def _missed_tokens(self, call: Call, policy_input: PolicyInput, rules: int, now_ms: int) -> int:
        """Count the tokens that missed the cache because the rules changed since the agent's last call."""
        agent = call.team, call.agent, call.model
        of_rules, of_agent = self._by_rules(rules), self._by_prompt(hash(agent))
        of_conversation = self._by_prompt(hash((agent, call.task, policy_input.conversation)))
        warm, warm_since_ms = 0, call.at_ms - WARM_MS["long" if policy_input.info.cache_write == "long" else "short"]
        if not of_rules.ended_at_ms and of_agent.ended_at_ms >= warm_since_ms:
            is_continued = of_conversation.ended_at_ms >= warm_since_ms
            warm = min(of_conversation.input_tokens, call.input_tokens) if is_continued else call.rules_tokens
        of_rules.ended_at_ms = of_agent.ended_at_ms = of_conversation.ended_at_ms = now_ms
        of_conversation.input_tokens = call.input_tokens
        return max(0, warm - call.cache_read_tokens) if warm >= LEAST_CACHED_TOKENS else 0

    def _needs_fingerprint(self, call: Call, rules: int, now_ms: int) -> bool:
        if now_ms >= self._window_ends_at_ms:
            self._fingerprinted, self._fingerprint_counts = set(), Counter()
            self._window_ends_at_ms = now_ms + FINGERPRINT_WINDOW_MS
        if rules in self._fingerprinted or len(self._fingerprinted) >= MAX_FINGERPRINTS:
            return False
        if self._fingerprint_counts[call.team, call.agent] >= MAX_FINGERPRINTS_PER_AGENT:
            return False
        self._fingerprinted.add(rules)
        self._fingerprint_counts[call.team, call.agent] += 1
        return True


def _cache_miss_nanos(call: Call, tokens: int, rates: Rates) -> int:
    """What these tokens of the input cost beyond the price of reading them from the cache."""
    written = min(tokens, call.cache_write_tokens)
    femtos = written * rates.cache_write + (tokens - written) * rates.input - tokens * rates.cache_read
    return max(0, femtos // FEMTOS_PER_NANO)
