"""Telling from a request's history that an agent is going in circles.

A step is a tool call with its result, and a turn is the steps that one reply asked for. `read_history` finds the
repeats, before the write lock is taken. Under the lock, `History.finding` leaves out those that a person has forgiven.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, takewhile
from operator import attrgetter
from typing import NamedTuple

from proxy.core.request import Block, RequestInfo
from proxy.core.tasks import Conversation
from proxy.policy.failures import has_failed, newest_results
from proxy.policy.polls import is_waiting_command
from proxy.settings.behaviour import Breaker
from proxy.settings.schema import Settings

WINDOW_STEPS = 20
# Codex starts a command's output with lines that differ on every run.
_TIMED_HEADS = ("Chunk ID", "Exit code", "Wall time", "Script ")
_TIMING = re.compile(r"^(?:Chunk ID|Wall time).*\n", re.MULTILINE)
_HEAD_CHARACTERS = 120
_HEAD, _TURN = attrgetter("head"), attrgetter("turn")
_SAME = "with the same arguments and result"


class Step(NamedTuple):
    call: Block
    result: Block
    number: int  # of its result in the history, from 1
    turn: int
    head: str  # of its outcome


class _Trail(NamedTuple):
    """What has been read of a history so far."""

    results: int = 0
    turn: int = 0
    last_step: str = ""
    last_block: Block | None = None
    is_answered: bool = False  # a result came after the latest call, so the next call begins a turn
    unanswered: tuple[Block, ...] = ()
    steps: tuple[Step, ...] = ()  # since the last user message, as many as the rules can need; polls are left out


_NO_TRAIL = _Trail()


class Repeat(NamedTuple):
    """Steps that one rule counts together."""

    tool: str
    how: str
    limit: int
    numbers: list[int]  # of one step from each turn, newest first
    is_new: bool  # this request brings the newest of them


@dataclass(slots=True)
class Finding:
    loop: str | None = None  # the cause, if the call is to be refused
    notice: str | None = None  # for the model, one repeat earlier
    read_only: bool = False


@dataclass(slots=True)
class History:
    steps: int = 0  # in the whole history; with `last_step`, the mark that an approval forgives up to
    last_step: str = ""
    last_failed: bool = False  # one of the results that this request brings is a failure
    repeats: list[Repeat] = field(default_factory=list)
    failing_since: int = 0  # if it is not 0, the steps from this one on hold enough failures for read-only mode
    numbers: dict[str, list[int]] = field(default_factory=dict)  # the steps with each call id, counted from 1

    def finding(self, conversation: Conversation | None) -> Finding:
        forgiven = self._forgiven(conversation)
        finding = Finding(read_only=self.failing_since > forgiven)
        for repeat in self.repeats:
            count = sum(number > forgiven for number in repeat.numbers)
            cause = f"{repeat.tool} was called {count} times {repeat.how}"
            if count >= repeat.limit:
                return Finding(cause, None, finding.read_only)
            if count >= _warning_count(repeat.limit) and repeat.is_new and not finding.notice:
                finding.notice = f"The tool {cause}. One more repeat stops this task. Try another way, or finish."
        return finding

    def _forgiven(self, conversation: Conversation | None) -> int:
        """How many steps an approval covers. Compaction moves the mark to an earlier place, or removes it."""
        if not conversation:
            return 0
        numbers = self.numbers.get(conversation.last_forgiven_step, [])
        place = bisect_right(numbers, conversation.forgiven_steps)
        return numbers[place - 1] if place else 0


def read_history(info: RequestInfo, settings: Settings) -> History:
    trail = info.folded("steps", settings, _NO_TRAIL, partial(_plus, settings))
    if not trail.results:
        return History()
    newest = newest_results(info)
    history = History(trail.results, trail.last_step, any(map(has_failed, newest)))
    if (breaker := settings.breaker) and (steps := list(reversed(trail.steps))):
        if len(set(map(_HEAD, steps))) < len(steps):  # else no two are alike
            history.repeats = list(_repeats(steps, trail.results - len(newest), breaker, settings))
        history.failing_since = _failing_since(steps, breaker.read_only_after)
    if history.repeats or history.failing_since:
        for number, result in enumerate([block for block in info.blocks if block.kind == "result"], 1):
            history.numbers.setdefault(result.call_id, []).append(number)
    return history


def _plus(settings: Settings, trail: _Trail, blocks: list[Block]) -> _Trail:
    results, turn, last_step, last_block, is_answered, open_calls, kept_steps = trail
    steps, unanswered = list(kept_steps), _by_id(open_calls)
    for block in blocks:
        if (kind := block.kind) == "call":
            if is_answered:
                turn, is_answered = turn + 1, False
                unanswered.pop(block.call_id, None)  # some servers give every call the same id
            unanswered.setdefault(block.call_id, deque()).append(block)
        elif kind == "result":
            results, last_step, is_answered = results + 1, block.call_id, True
            if calls := unanswered.get(last_step):
                call = calls.popleft()
                if not (settings.tool(call.tool).polls or is_waiting_command(call.text)):
                    steps.append(Step(call, block, results, turn, _outcome(block)[:_HEAD_CHARACTERS]))
        elif kind == "user" and not (last_block and last_block.kind == "result" and last_block.item == block.item):
            steps, unanswered = [], {}
        last_block = block
    needed = _needed(steps, settings.breaker) if settings.breaker else ()
    return _Trail(results, turn, last_step, last_block, is_answered, (*chain(*unanswered.values()),), needed)


def _by_id(calls: Iterable[Block]) -> dict[str, deque[Block]]:
    found: dict[str, deque[Block]] = {}
    for call in calls:
        found.setdefault(call.call_id, deque()).append(call)
    return found


def _needed(steps: list[Step], breaker: Breaker) -> tuple[Step, ...]:
    """The newest whole turns that fill the window, and are one more than any rule counts."""
    if len(steps) <= WINDOW_STEPS:
        return tuple(steps)
    wanted_turns = 1 + max(breaker.in_a_row or 0, breaker.same_error or 0, breaker.read_only_after or 0)
    turns = list(dict.fromkeys(map(_TURN, steps)))
    oldest = min(turns[-wanted_turns:][0], steps[-WINDOW_STEPS].turn)
    return tuple(steps[bisect_left(steps, oldest, key=_TURN) :])


def _repeats(steps: list[Step], old: int, breaker: Breaker, settings: Settings) -> Iterator[Repeat]:
    """For each rule, the steps that come within one of its limit. Those after number `old` came with this request."""
    rules: list[tuple[int | None, Callable[[int], Iterable[list[Step]]], str]] = [
        (breaker.in_a_row, lambda _: _runs(steps, _is_repeat), f"in a row {_SAME}"),
        (breaker.same_error, lambda _: _runs(steps, _is_same_error), "in a row with the same error"),
        (breaker.in_last_20, lambda least: _recurring(steps, least, settings), f"in the last 20 calls {_SAME}"),
    ]
    for limit, find, how in rules:
        if limit is None:
            continue
        least = _warning_count(limit)
        groups = [_one_for_each_turn(group) for group in find(least) if len(group) >= least]
        for group in sorted(groups, key=len, reverse=True):
            if len(group) >= least:
                yield Repeat(group[0].call.tool, how, limit, [step.number for step in group], group[0].number > old)


def _warning_count(limit: int) -> int:
    return max(2, limit - 1)


def _one_for_each_turn(steps: Iterable[Step]) -> list[Step]:
    newest: dict[int, Step] = {}
    for step in steps:
        newest.setdefault(step.turn, step)
    return list(newest.values())


def _failing_since(steps: list[Step], limit: int | None) -> int:
    failures = _one_for_each_turn(takewhile(lambda step: has_failed(step.result), steps))
    return failures[limit - 1].number if limit and len(failures) >= limit else 0


def _runs(steps: list[Step], alike: Callable[[Step, Step], bool]) -> Iterator[list[Step]]:
    """Only runs that reach the newest turn. A run that the agent has already left behind is no loop."""
    start = 0
    while start < len(steps) and steps[start].turn == steps[0].turn:
        end = start + 1
        while end < len(steps) and alike(steps[end - 1], steps[end]):
            end += 1
        yield steps[start:end]
        start = end


def _recurring(steps: list[Step], least: int, settings: Settings) -> Iterator[list[Step]]:
    """Identical steps in the window, back to the last progress between two of them."""
    groups = [steps[:WINDOW_STEPS]]
    for key in (_result_size, _sketch, _identity):  # each costs more than the last, and sees fewer steps
        groups = [alike for group in groups for alike in _grouped(group, key) if len(alike) >= least]
    if groups:
        progress = _progress(steps[:WINDOW_STEPS], settings)
        for group in groups:
            since = next((number for number in progress if group[-1].number < number < group[0].number), 0)
            yield [step for step in group if step.number > since]


def _progress(steps: list[Step], settings: Settings) -> list[int]:
    """The numbers of the steps that changed something in a new way, newest first."""
    changes = [step for step in steps if settings.tool(step.call.tool).side_effects]
    tries = _grouped(changes, lambda step: (step.call.tool, _canonical(step.call.text)))
    return sorted((alike[-1].number for alike in tries if not has_failed(alike[-1].result)), reverse=True)


def _grouped(steps: list[Step], key: Callable[[Step], Hashable]) -> Iterable[list[Step]]:
    groups: dict[Hashable, list[Step]] = {}
    for step in steps:
        groups.setdefault(key(step), []).append(step)
    return groups.values()


def _result_size(step: Step) -> Hashable:
    return len(_outcome(step.result))


def _sketch(step: Step) -> Hashable:
    arguments = step.call.text
    return _outcome(step.result), len(arguments) - arguments.count(" ") - arguments.count("\n")


def _identity(step: Step) -> Hashable:
    # Blocks hold no pixels, and two screenshots after the same scroll are not the same result.
    if step.result.media_tokens:
        return step.number
    return step.call.tool, _outcome(step.result), _canonical(step.call.text)


def _is_repeat(step: Step, other: Step) -> bool:
    return _sketch(step) == _sketch(other) and _identity(step) == _identity(other)


def _is_same_error(step: Step, other: Step) -> bool:
    alike = step.call.tool == other.call.tool and _outcome(step.result) == _outcome(other.result)
    return alike and has_failed(step.result) and has_failed(other.result)


def _outcome(result: Block) -> str:
    text = result.text
    # Waiting for a command that is still running is no repeat, so there the timing stays in.
    if text.startswith(_TIMED_HEADS) and " running " not in text[:_HEAD_CHARACTERS]:
        return _TIMING.sub("", text[:_HEAD_CHARACTERS]) + text[_HEAD_CHARACTERS:]
    return text


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):  # a custom tool takes free text
        return arguments
