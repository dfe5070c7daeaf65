"""What the ledger keeps of calls: counts and hashes, never text. Each field is a column."""

from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Literal

from proxy.core.accounts import Payer

CONTEXT_BLOCKS = ("rules", "workspace", "retrieval", "recent", "summary")
TOKEN_COUNTS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
FAILURE_LABELS = ("parse", "permission", "timeout", "network", "rate_limit", "other")


@dataclass(slots=True)
class Call:
    id: str  # sorts by time of arrival
    at_ms: int  # when it was judged
    team: str
    task: str  # like agent and step, empty if the caller gave none
    agent: str
    step: str
    requested_model: str
    model: str = ""  # empty if no provider was asked
    upstream: str = ""
    outcome: Literal["ok", "refused", "failed"] = "refused"
    failure: str | None = None  # a refusal's code, or a failure's label
    status: int = 0
    repeats: int = 0  # of this refusal, which have no records of their own
    state: str = "normal"
    actions: str = ""  # comma-separated
    reason: str = ""  # for the actions or the refusal, in the proxy's words

    input_tokens: int = 0  # cached ones included
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    hold_nanos: int = 0
    cost_nanos: int = 0
    estimated: bool = False
    lapsed: bool = False  # charged in full because its process's lease ended
    latency_ms: int = 0

    # Enough of the request to judge it again.
    asked_output_tokens: int | None = None
    choices: int = 1
    tier: str | None = None
    conversation: str = ""  # a hash of the agent and the first user message
    cache_write: str = ""  # as in `RequestInfo`
    shadow: str | None = None  # JSON: what enforcing would have done
    premises: str | None = None  # JSON: what that rested on, besides counts

    retry_reason: str | None = None
    request_hash: str = ""
    stored_id: str | None = None
    prefix_hash: str | None = None  # by which a request that extends this one finds it
    prefix_tokens: int = 0  # at least the provider's count of the request as it came; 0 if that is not known
    rules_tokens: int = 0
    workspace_tokens: int = 0
    retrieval_tokens: int = 0
    recent_tokens: int = 0
    summary_tokens: int = 0

    # For advice. The amounts are parts of the cost, and may overlap.
    repeated: bool = False
    rules_nanos: int = 0
    bloat_nanos: int = 0
    stacking_nanos: int = 0
    drift_nanos: int = 0

    user_id: str = ""
    key_id: str = ""

    @property
    def payer(self) -> Payer:
        return Payer(self.team, self.task, self.agent, self.user_id, self.key_id)

    def copy(self) -> "Call":
        """Ten times as quick as `dataclasses.replace`, with so many fields."""
        return Call(*_CALL_VALUES(self))

    @property
    def is_charged(self) -> bool:
        """Whether it counts against a quota of calls."""
        return self.input_tokens + self.output_tokens > 0


@dataclass(frozen=True, slots=True)
class PrefixCount:
    """What the provider reported for a call that a later request extends."""

    model: str
    upstream: str
    input_tokens: int
    output_tokens: int


_CALL_VALUES = attrgetter(*[field.name for field in fields(Call)])


@dataclass(slots=True)
class Hold:
    id: str  # the call's
    at_ms: int
    team: str
    task: str
    agent: str
    step: str
    requested_model: str
    model: str
    upstream: str
    nanos: int
    input_tokens: int
    output_tokens: int
    pooled_tokens: int = 0
    lease: str = ""
    # How far the call could pass its hold, if nothing bounds its input.
    unbounded_nanos: int = 0
    unbounded_tokens: int = 0
    user_id: str = ""
    key_id: str = ""

    @property
    def payer(self) -> Payer:
        return Payer(self.team, self.task, self.agent, self.user_id, self.key_id)


@dataclass(slots=True)
class ToolCall:
    team: str
    task: str
    id: str  # the provider's, or the reporter's
    call_id: str  # the model call that asked for it; empty if it was reported
    at_ms: int
    agent: str
    step: str
    tool: str
    cost_nanos: int = 0
    latency_ms: int | None = None  # until its result comes back
    failure: str | None = None
    sent_at_ms: int = 0  # to the caller, whereas `at_ms` is its model call's
    model: str = ""  # that asked for it
    after_seq: int = 0  # if it was reported, the last call that had settled by then
    user_id: str = ""
    key_id: str = ""

    @property
    def payer(self) -> Payer:
        return Payer(self.team, self.task, self.agent, self.user_id, self.key_id)


@dataclass(slots=True)
class ToolResult:
    id: str
    at_ms: int
    failure: str | None


@dataclass(slots=True)
class Adjustment:
    """A correction by a person. The entries that it corrects stay as they are."""

    id: str
    at_ms: int
    team: str
    task: str  # empty if it is the team's alone
    user_id: str
    nanos: int  # negative for a refund
    reason: str
    actor: str


@dataclass(slots=True)
class RuleSet:
    """An agent's system prompt and tools, when they were last seen."""

    team: str
    agent: str
    hash: str
    at_ms: int
    outline: str  # see `proxy.analytics.prompt_fingerprint`


@dataclass(slots=True)
class AuditEntry:
    at_ms: int
    team: str  # empty if it concerns all
    actor: str
    action: str
    target: str
    nanos: int | None = None
    user_id: str = ""
    key_id: str = ""
    reason: str = ""  # of an adjustment
