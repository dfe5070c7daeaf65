"""Shadow mode's record of a call."""

import json
from dataclasses import replace

from proxy.core.records import Call
from proxy.core.snapshot import BudgetSnapshot
from proxy.core.stored import to_json
from proxy.core.text import MAX_NAME_LENGTH, storable
from proxy.metering.catalog import Catalog
from proxy.policy.conduct import restrain
from proxy.policy.decide import memory_of, route, screen
from proxy.policy.inputs import PolicyInput
from proxy.policy.verdicts import Answer, Decision, Grant
from proxy.policy.whatif import ANSWERED, Premises, TaskLimit, what_if
from proxy.settings.schema import Settings

MAX_FORCED_TOOLS = 16


def record(
    call: Call,
    policy_input: PolicyInput,
    decision: Decision,
    snapshot: BudgetSnapshot,
    catalog: Catalog,
    fees_nanos: int,
) -> None:
    """For a call that has run, before it is charged. Notes the saving, which later calls are judged with."""
    premises = _premises(policy_input, decision, snapshot, catalog.settings)
    result = what_if(call, premises, snapshot, memory_of(snapshot).shadow_conversations, catalog)
    if (as_if := result.decision) and isinstance(grant := as_if.verdict, Grant) and call.choices:
        counted = replace(policy_input, size=replace(policy_input.size, counted=True))
        as_if.finding = decision.finding
        restrain(grant, as_if, counted, result.budgets, catalog.settings, result.seen, bool(snapshot.lineage))
        result.actions = grant.actions
    call.shadow, call.premises = json.dumps(result.as_json()), to_json(Premises, premises)
    for balance in snapshot.balances:
        balance.saved_nanos += call.cost_nanos + fees_nanos - result.with_fees(fees_nanos)
        balance.saved_tokens += call.input_tokens + call.output_tokens - result.tokens
        balance.saved_calls += call.is_charged - (result.tokens > 0)


def _premises(policy_input: PolicyInput, decision: Decision, snapshot: BudgetSnapshot, settings: Settings) -> Premises:
    denial = screen(policy_input, snapshot, settings, decision.finding)
    refusal = denial.refusal if denial else None
    routed = route(policy_input, memory_of(snapshot))
    has_own_key = isinstance(decision.verdict, Grant) and decision.verdict.candidate.upstream.api_key is not None
    return Premises(
        refusal.code if refusal and refusal.code != "task_required" else None,  # which the record itself shows
        ANSWERED if isinstance(routed, Answer) else routed,
        policy_input.is_internal,
        (policy_input.has_our_key or has_own_key) and not policy_input.info.provider_bound,
        {task.id: TaskLimit(task.base_nanos, task.cap_nanos, task.approved_nanos) for task in snapshot.lineage},
        _forced_tools(policy_input),
        decision.finding.read_only,
    )


def _forced_tools(policy_input: PolicyInput) -> list[str]:
    """A long list is not kept, so that a record stays small. It is taken to hold a tool that is allowed."""
    names = policy_input.info.forced_tools
    return [storable(name[:MAX_NAME_LENGTH]) for name in names] if len(names) <= MAX_FORCED_TOOLS else []
