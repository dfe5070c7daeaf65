"""Why a call was changed. A reason is data, and this is the one place that puts it into words."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple


class Cause(Enum):
    """The action that a cause leads to, if any, and its words."""

    SHARE_SPENT = None, "with this call, {} was at {}% of its budget"
    AHEAD_OF_PACE = None, "{} had spent {}% of its budget, with {}% of the {} gone"
    FEW_CALLS = None, "{} could pay for only a few more calls"
    EARLIER_STATE = None, "the budget was already short at an earlier call"
    ROUTED = "route", "a route chose {}"
    DOWNGRADED = "downgrade", "moved to the cheaper {}"
    FELL_BACK = "fallback", "sent to the upstream {} after another failed"
    CLAMPED = "clamp", "output limited to {:,} tokens"
    TRIMMED = "trim", "history trimmed from {:,} to {:,} tokens"
    TOOLS_FORBIDDEN = "forbid_tools", "{} of its tools forbidden"
    READ_ONLY = "forbid_tools", "{} of its tools forbidden after repeated failures"
    BUDGET_NOTICE = "notice", "told that little is left"
    REPEAT_NOTICE = "notice", "told that it is repeating itself"

    def __init__(self, action: str | None, words: str) -> None:
        self.action = action
        self.words = words

    def of(self, *values: str | int) -> "Reason":
        return Reason(self, values)


class Reason(NamedTuple):
    cause: Cause
    values: tuple[str | int, ...]  # for the gaps in the cause's words


def actions(reasons: Iterable[Reason]) -> list[str]:
    found = []
    for cause, _ in reasons:
        if cause.action and cause.action not in found:
            found.append(cause.action)
    return found


def sentence(reasons: Iterable[Reason]) -> str:
    text = "; ".join([cause.words.format(*values) for cause, values in reasons])
    return f"{text[0].upper()}{text[1:]}." if text else ""
