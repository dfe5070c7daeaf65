"""What quotes learn from."""

from typing import NamedTuple


class Outcome(NamedTuple):
    """A task that is over, with its descendants."""

    nanos: int
    hit_limit: bool = False  # so it would have cost more
    plan_nanos: int | None = None  # what a planner's plan for it came to, uncorrected
    tool_nanos: int = 0  # of `nanos`
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    duration_ms: int = 0
