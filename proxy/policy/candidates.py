"""Where a model can run, with what output limit, and at what worst cost."""

from dataclasses import dataclass, field, replace

from proxy.core.refusal import Refusal
from proxy.metering.catalog import Catalog, Model
from proxy.metering.charge import WorstCase, unbounded_worst_case, worst_case
from proxy.metering.size import Size
from proxy.metering.tariff import Rates, Tariff
from proxy.policy.inputs import PolicyInput
from proxy.settings.providers import Upstream, preferring
from proxy.settings.schema import least

USUAL_OUTPUT_TOKENS = 16_384  # where neither the caller nor a quota sets a limit
MAX_OUTPUT_TOKENS = 10_000_000  # keeps any hold inside a 64-bit column
_UNPRICED = Tariff(((0, Rates(*[0] * len(Rates._fields))),), prices_output=True, estimated=True)


@dataclass(slots=True)
class Candidate:
    """One way to run a call."""

    model: Model  # that we ask
    models: list[Model]  # that one, then any that the provider may call for it
    upstream_name: str
    upstream: Upstream
    tariff: Tariff  # of the one that we ask
    worst: WorstCase
    output_limit: int
    is_fallback: bool = False
    unbounded_worst: WorstCase | None = None  # if the call can cost more than `worst`


@dataclass(slots=True)
class ModelSelector:
    """Makes the candidates for one call."""

    policy_input: PolicyInput
    catalog: Catalog
    at_ms: int
    size: Size
    output_cap: int | None = None
    output_floor: int = 0  # no estimate takes the output limit below this
    needs_price: bool = True
    added_tokens: int = 0  # by the proxy, such as a notice
    _made: dict[tuple[str, int, int | None, int], Candidate | Refusal] = field(default_factory=dict)

    @property
    def is_trimmed(self) -> bool:
        return self.size.tokens < self.policy_input.size.tokens

    def candidate(self, name: str) -> Candidate | Refusal:
        """At the first upstream that serves the model, that the call may go to, and that has room for it."""
        key = name, self.size.tokens, self.output_cap, self.added_tokens
        if key not in self._made:
            self._made[key] = self._make(name)
        return self._made[key]

    def _make(self, name: str) -> Candidate | Refusal:
        settings = self.catalog.settings
        refusal = None
        upstreams = self.policy_input.serving(name, settings)
        if dialects := self.policy_input.info.dialects:
            upstreams = preferring(dialects, upstreams, settings.upstreams)
        if name != self.policy_input.info.model:
            upstreams = [each for each in upstreams if self._may_move(name, each)]
        for usual in upstreams:
            upstream = self._or_fallback(usual) if self.policy_input.workarounds else usual
            candidate = self._candidate_at(name, upstream, is_last=usual == upstreams[-1])
            if isinstance(candidate, Candidate):
                candidate.is_fallback = candidate.upstream_name != usual
                return candidate
            refusal = candidate
        return refusal or no_upstream(name)

    def _or_fallback(self, upstream_name: str) -> str:
        for each in self.policy_input.workarounds:
            if each.kind == "skip_upstream" and each.subject == upstream_name:
                upstream_name = self.catalog.settings.upstreams[upstream_name].fallback or upstream_name
        return upstream_name

    def _candidate_at(self, name: str, upstream_name: str, is_last: bool) -> Candidate | Refusal:
        policy_input, info, size = self.policy_input, self.policy_input.info, self.size
        upstream = self.catalog.settings.upstreams[upstream_name]
        if policy_input.has_our_key and (refusal := lacks_key(upstream_name, upstream)):
            return refusal
        models, tariffs = [], []
        for each in (name, *info.other_models):
            model = self.catalog.model(each, upstream_name, self.at_ms)
            tariff = model.tariff(info.tier, info.us_only)
            if tariff is None or not tariff.can_price(info.units, bool(info.choices or info.fixed_output_tokens)):
                if self.needs_price:
                    return unpriced(each)
                model, tariff = replace(model, tariff=lambda tier, us_only: _UNPRICED), _UNPRICED
            models.append(model)
            tariffs.append(tariff)

        most_input = self._most_input(name, upstream_name, upstream) + self.added_tokens
        limit = self._output_limit(models[0], upstream.max_request_tokens if is_last else None, most_input)
        # The provider judges the window of the model that was asked for. We choose no other that looks too small.
        room = least(upstream.max_request_tokens, None if name == info.model else models[0].context_tokens)
        if room is not None and size.tokens + limit > room:
            return too_long(size.tokens + limit, room, "with its output limit, no upstream has room for it")
        worst = worst_case(tariffs, info, most_input)
        candidate = Candidate(models[0], models, upstream_name, upstream, tariffs[0], worst, limit)
        # Another call can add to a stored conversation before this one runs.
        is_open = policy_input.has_hidden_input or size.has_hosted_work or info.conversation_id
        if is_open or upstream.dialect.reasons_past_limit(name):
            candidate.unbounded_worst = unbounded_worst_case(models, tariffs, info, upstream.dialect, worst)
        return candidate

    def _most_input(self, name: str, upstream_name: str, upstream: Upstream) -> int:
        size, known = self.size, self.policy_input.known
        if known is None or size.counted_for or (self.is_trimmed and not size.has_hidden_input):
            return size.upper(upstream.dialect, name)
        return known.most_tokens(size, upstream_name, upstream.dialect, name)

    def _output_limit(self, model: Model, last_pool_tokens: int | None, most_input: int) -> int:
        """A call skips a pool that is too small for it. In the last pool, it gets a lower output limit instead."""
        info, size, window = self.policy_input.info, self.size, model.context_tokens
        if not info.choices:
            return 0
        given = least(info.output_limit, self.output_cap)
        limit = USUAL_OUTPUT_TOKENS if given is None else given
        limit = min(limit, model.entry.max_output_tokens or MAX_OUTPUT_TOKENS)
        is_callers = info.output_limit is not None and model.name == info.model
        if is_callers and limit == info.output_limit:
            return limit
        if workarounds := self.policy_input.workarounds:
            limit = min(limit, workarounds.tokens("ceiling", model.name) or limit)
            window = workarounds.tokens("window", model.name) or window

        def room_in(total: int) -> int:
            # The margin for another tokenizer may itself pass the total, though the prompt does not.
            return max(total - (most_input - size.unseen), (total - size.tokens) // 2)

        # If the prompt alone is larger, the published window is wrong or the call fails anyway.
        if window is not None and size.tokens < window and not is_callers:
            limit = min(limit, max(room_in(window), self.output_floor))
        if last_pool_tokens is not None:
            limit = min(limit, room_in(last_pool_tokens))
        return max(limit, least(info.least_output_limit, info.output_limit) or 0)

    def _may_move(self, name: str, upstream_name: str) -> bool:
        settings, info = self.catalog.settings, self.policy_input.info
        payer = self.policy_input.payer
        if not settings.terms(payer.team, payer.agent).allows(name):
            return False
        if self.policy_input.workarounds.has("skip_model", name) or self.policy_input.workarounds.has("keep_model"):
            return False
        if any(pattern.search(name) for pattern in info.unfit_models):
            return False
        homes = self.policy_input.serving(info.model, settings)
        if not homes or upstream_name == homes[0]:
            return True
        home, target = settings.upstreams[homes[0]], settings.upstreams[upstream_name]
        if home.is_pool and upstream_name in homes:
            return True  # the call could have gone there as it was
        needs_callers_key = not self.policy_input.has_our_key and not (home.api_key and target.api_key)
        return home.dialect is target.dialect and not info.provider_bound and not needs_callers_key


def no_upstream(model: str) -> Refusal:
    return Refusal("unknown_model", f"No upstream serves {model!r}. Add it to an upstream's `models`.")


def unpriced(model: str) -> Refusal:
    return Refusal("unpriced_model", f"{model!r} has no price. Give it one under `models` in the quota file.")


def lacks_key(name: str, upstream: Upstream) -> Refusal | None:
    """For a caller with no provider's key of its own. An upstream that names no variable is taken to need none."""
    if upstream.api_key or not upstream.api_key_env:
        return None
    remedy = f"Set {upstream.api_key_env} where it runs, and restart it."
    return Refusal("forbidden", f"The proxy has no key for upstream {name!r}. {remedy}")


def too_long(tokens: int, maximum: int, cause: str) -> Refusal:
    # Clients compact their history when they read these first words.
    message = f"prompt is too long: {tokens} tokens > {maximum} maximum ({cause}). Shorten the conversation."
    return Refusal("context_length_exceeded", message)
