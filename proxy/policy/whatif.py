"""What enforcing would have done to a call that has run. Shadow mode records this, and replay computes it again."""

from dataclasses import dataclass, field, replace

from proxy.balances import Account, Standing
from proxy.facts import Facts
from proxy.metering.catalog import Catalog
from proxy.metering.size import Size
from proxy.metering.tariff import to_nanos
from proxy.money import usd
from proxy.policy.budgets import budgets_of
from proxy.policy.case import Case, Denial, Grant
from proxy.policy.planning import Planner
from proxy.records import Call
from proxy.usage import Usage


@dataclass(slots=True)
class WhatIf:
    outcome: str
    state: str = "normal"
    code: str | None = None
    model: str | None = None
    actions: list[str] = field(default_factory=list)
    nanos: int = 0
    tokens: int = 0

    def as_json(self) -> dict[str, object]:
        named = {name: getattr(self, name) for name in ("outcome", "state", "code", "model", "actions")}
        return named | {"cost_usd": usd(self.nanos)}


def what_if(call: Call, standing: Standing, catalog: Catalog, routed: str | None = None) -> WhatIf:
    """From the call's counts alone, as though it had been the only one in flight."""
    facts = Facts(call.requested_model, output_limit=call.asked_output_tokens, choices=call.choices, tier=call.tier)
    case = Case(facts, Size(call.input_tokens, call.input_tokens), Account(call.team, call.task, call.agent))
    case.trims = dict.fromkeys(rule.trim_to_tokens or 0 for rule in catalog.settings.policy.rules.values())
    terms = catalog.settings.terms(call.team, call.agent)
    alone = Standing(call.at_ms, standing.lineage, [replace(each, held_calls=0) for each in standing.balances])
    decision = Planner(case, alone, catalog, budgets_of(alone, terms, as_if_enforced=True), terms.turn).plan(routed)
    if isinstance(decision.verdict, Denial):
        return WhatIf("refused", decision.state, decision.verdict.refusal.code)

    assert isinstance(decision.verdict, Grant), "a counted call is granted or denied"
    offer = decision.verdict.offer
    output_tokens = min(call.output_tokens, offer.output_limit * call.choices)
    usage = Usage(call.input_tokens, output_tokens, call.cache_read_tokens, call.cache_write_tokens)
    tariff = offer.model.tariff(call.tier, False)
    assert tariff, "an offer has a price"
    is_unchanged = offer.model.name == call.model and output_tokens == call.output_tokens
    nanos = call.cost_nanos if is_unchanged else to_nanos(tariff.rates(call.input_tokens).femtos(usage))
    tokens = call.input_tokens + output_tokens
    return WhatIf("ok", decision.state, None, offer.model.name, decision.verdict.actions, nanos, tokens)


def note_savings(call: Call, result: WhatIf, standing: Standing) -> None:
    """So that the next call is judged as if this one had been enforced."""
    for balance in standing.balances:
        balance.saved_nanos += call.cost_nanos - result.nanos
        balance.saved_tokens += call.input_tokens + call.output_tokens - result.tokens
        balance.saved_calls += call.is_charged - (result.tokens > 0)
