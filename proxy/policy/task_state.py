"""What a call leaves behind in its task's memory, and what people should hear of it."""

from typing import TypeVar

from proxy.core.accounts import Payer
from proxy.core.events import Event
from proxy.core.need import Need
from proxy.core.records import Call
from proxy.core.snapshot import BudgetSnapshot
from proxy.core.tasks import Conversation, Task
from proxy.policy import notices
from proxy.policy.budgets import Budget, state_of, task_limit_nanos
from proxy.policy.conversations import NOTHING_SEEN, keep, note_call
from proxy.policy.inputs import PolicyInput
from proxy.policy.routing import applies, step_key
from proxy.policy.verdicts import Decision, Denial, Grant
from proxy.settings.schema import Settings

T = TypeVar("T")
REMEMBERED = 16  # of each kind, in one task


def remember(
    snapshot: BudgetSnapshot, policy_input: PolicyInput, decision: Decision, call: Call, settings: Settings
) -> list[Event]:
    """Changes the tasks of `snapshot`."""
    verdict, history = decision.verdict, policy_input.history
    if not snapshot.lineage:
        if not (isinstance(verdict, Denial) and verdict.loop):
            return []
        mark = f"{policy_input.conversation} {history.steps} {history.last_step}"
        return [Event("loop", call.team, "", cause=verdict.loop, mark=mark)]
    task = snapshot.lineage[0]
    was_looping = _remember_conversation(task, policy_input, decision, call)
    if call.outcome == "failed" or policy_input.is_retry or history.last_failed:
        remember_failure(task, call.agent, call.step, settings)

    if isinstance(verdict, Grant):
        rejections = task.memory.rejections.pop(policy_input.request_hash, 0)
        if call.status == 400:
            put(task.memory.rejections, policy_input.request_hash, rejections + 1)
        if task.awaits == "loop" and task.awaits_mark == policy_input.conversation:
            task.awaits, task.awaits_mark = None, ""
        for each in snapshot.lineage:
            if each.awaits == "approval" and each.awaits_mark != approval_mark(each, settings):
                each.awaits, each.awaits_mark = None, ""  # the quota file has given it more
            need = each.memory.need
            if need is None or call.at_ms >= need.at_ms:  # a call that began before the refusal proves nothing
                each.at_limit, each.memory.need = False, need if each.awaits == "approval" else None
    elif isinstance(verdict, Denial):
        if verdict.blocker:
            remember_need(snapshot, call.payer, verdict)
            for each in snapshot.lineage:
                if each is task or each.id == verdict.blocker.task:
                    each.hit_limit = each.at_limit = True
        if verdict.loop:
            flag(task, "loop", policy_input.conversation, call.at_ms)
            return [] if was_looping else [Event("loop", task.team, task.id, id=task.id, cause=verdict.loop)]
    return []


def remember_need(snapshot: BudgetSnapshot, payer: Payer, denial: Denial) -> None:
    """An approval of any of these tasks can then tell whether it is enough."""
    nanos, tokens = (denial.needed if denial.unit == unit else 1 for unit in ("usd", "tokens"))
    for task in snapshot.lineage:
        task.memory.need = Need(payer.task, payer.agent, payer.user_id, nanos, tokens, snapshot.at_ms)


def remember_failure(task: Task, agent: str, step: str, settings: Settings) -> None:
    if any(rule.escalate_to and applies(rule, agent, step) for rule in settings.routes):
        put(task.memory.failed_steps, step_key(agent, step), 1, 16 * REMEMBERED)


def flag(task: Task, awaits: str, mark: str, at_ms: int) -> bool:
    """Notes that a person is wanted. Returns False if that was noted already."""
    if (task.awaits, task.awaits_mark) == (awaits, mark):
        return False
    task.awaits, task.awaits_mark, task.awaits_since_ms = awaits, mark, at_ms
    return True


def approval_mark(task: Task, settings: Settings) -> str:
    """A task asks once for each limit that it reaches."""
    return str(task_limit_nanos(task, settings.task_quota(task.team)))


def announce(budgets: list[Budget], denial: Denial | None, settings: Settings) -> list[Event]:
    """Each state of a budget is announced once, and afresh when its limit changes."""
    events = []
    for account, per in dict.fromkeys((budget.account, budget.per) for budget in budgets if not budget.is_rate):
        own = [budget for budget in budgets if (budget.account, budget.per) == (account, per)]
        balance, limits = own[0].balance, "".join(f"{budget.limit}:" for budget in own)
        state = "exhausted" if denial and (denial.blocker, denial.per) == (account, per) else state_of(own, settings)
        told = balance.announced if balance.announced.startswith(f"{limits} ") else limits
        if state != "normal" and state not in told:
            balance.announced = f"{told} {state}"
            limit, spent = (own[0].limit, own[0].spent) if own[0].unit == "usd" else (None, balance.spent_nanos)
            whose = account.team, account.task, account.scope, account.id
            events.append(Event("state", *whose, state, limit, spent, per=per))
    return events


def _remember_conversation(task: Task, policy_input: PolicyInput, decision: Decision, call: Call) -> bool:
    """Returns whether its previous call was stopped as a loop."""
    seen = task.memory.conversations.pop(policy_input.conversation, None) or Conversation()
    was_looping, seen.is_looping = seen.is_looping, call.failure == "loop_detected"
    seen.steps, seen.last_step = policy_input.history.steps, policy_input.history.last_step
    if isinstance(decision.verdict, Grant) and call.outcome == "ok":
        edits = decision.verdict.edits
        if "critical" in (seen.conduct, decision.conduct):
            was_told = task.memory.told_to_finish or "notice" in decision.verdict.actions
            task.memory.told_to_finish = was_told and decision.conduct == "critical"
        note_call(seen, policy_input, decision, decision.verdict, call)
        seen.prefix_was_edited |= bool(edits.trim)
    if isinstance(decision.verdict, Grant) and call.is_charged and decision.verdict.edits.notices:
        seen.notices = notices.to_remember(seen.notices, decision.verdict.edits.notices)
    if seen != NOTHING_SEEN:
        keep(task.memory, policy_input.conversation, seen)
    return was_looping


def put(table: dict[str, T], key: str, value: T, most: int = REMEMBERED) -> None:
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]
