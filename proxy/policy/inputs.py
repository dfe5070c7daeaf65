"""What policy needs to know about a request. All of it is computed before the write lock is taken."""

from dataclasses import dataclass, field

from proxy.core.accounts import Payer
from proxy.core.request import RequestInfo, Trim
from proxy.core.text import fingerprint
from proxy.metering import size
from proxy.metering.size import Size
from proxy.policy import breaker, routing
from proxy.policy.known_prefix import KnownPrefix
from proxy.policy.tools import ToolGroups, group_tools
from proxy.policy.trim import plan_trim
from proxy.policy.workarounds import NO_WORKAROUNDS, Workarounds
from proxy.settings.schema import Settings

OPENING_CHARACTERS = 1_000_000  # of the first user message, that tell one conversation from another
MAX_LIGHT_BLOCKS, MAX_LIGHT_TOOLS, MAX_LIGHT_BYTES = 5000, 200, 2 << 20


@dataclass(slots=True)
class PolicyInput:
    info: RequestInfo
    size: Size
    payer: Payer
    step: str = ""
    has_our_key: bool = False  # and so no provider's key of its own
    upstreams: frozenset[str] | None = None  # the only ones that it may go to; None for all
    is_internal: bool = False  # the proxy's own call, which needs no task
    is_retry: bool = False
    request_hash: str = ""
    conversation: str = ""  # a hash of the agent and the first user message
    history: breaker.History = field(default_factory=breaker.History)
    route: routing.MatchedRoute | None = None
    tools: ToolGroups = field(default_factory=dict)
    workarounds: Workarounds = NO_WORKAROUNDS  # for what the provider has rejected
    trims: dict[int, Trim | None] = field(default_factory=dict)  # by `trim_to_tokens`; `count` fills it
    prefix_hash: str | None = None  # to record with the call
    known: KnownPrefix | None = None
    may_ask_provider: bool = False  # for a count; it is asked once at most
    usual_output_tokens: int = 0  # known only for a call that has run

    @property
    def expected_tokens(self) -> int:
        """Of input, as the provider will count it."""
        return self.known.expected_tokens if self.known and not self.size.counted_for else self.size.tokens

    @property
    def has_hidden_input(self) -> bool:
        """Whether it has input of a size that the provider has never reported."""
        return self.size.has_hidden_input and (self.known is None or self.known.new_size.has_hidden_input)

    def serving(self, model: str, settings: Settings) -> list[str]:
        """The upstreams that serve a model, and that this call may go to."""
        names = settings.serving(model)
        return names if self.upstreams is None else [name for name in names if name in self.upstreams]


def prepare(
    info: RequestInfo,
    payer: Payer,
    settings: Settings,
    *,
    step: str = "",
    has_our_key: bool = False,
    upstreams: frozenset[str] | None = None,
    is_internal: bool = False,
    is_retry: bool = False,
    request_hash: str = "",
) -> PolicyInput:
    """The size is only a bound so far. Policy asks for a `count` when it needs one."""
    opening = next((block.text for block in info.blocks if block.kind == "user"), "")
    return PolicyInput(
        info,
        size.bound(info),
        payer,
        step,
        has_our_key,
        upstreams,
        is_internal,
        is_retry,
        request_hash,
        conversation=fingerprint(f"{payer.agent}\n{opening[:OPENING_CHARACTERS]}"),
        history=breaker.read_history(info, settings),
        route=routing.first_route(info, payer.agent, step, settings),
        tools=_tool_groups(info, payer, settings) if info.tools else {},
    )


def _tool_groups(info: RequestInfo, payer: Payer, settings: Settings) -> ToolGroups:
    policy = settings.terms(payer.team, payer.agent).policy
    return info.remembered("tool groups", (info.tools, settings), lambda: group_tools(info.tools, policy, settings))


def is_heavy(info: RequestInfo, payer: Payer, step: str, settings: Settings) -> bool:
    """Whether `prepare` may take so long that it should run in a thread."""
    return (
        len(info.blocks) > MAX_LIGHT_BLOCKS
        or len(info.tools) > MAX_LIGHT_TOOLS
        or info.text_bytes > MAX_LIGHT_BYTES
        or any(rule.match and routing.applies(rule, payer.agent, step) for rule in settings.routes)
    )


def count(policy_input: PolicyInput, settings: Settings) -> None:
    """Replaces the bound with a count of tokens, and plans each trim that a state may ask for."""
    info, payer = policy_input.info, policy_input.payer
    policy_input.size = size.count(policy_input.size, info)
    if known := policy_input.known:
        known.new_size = size.count(known.new_size, known.new_part)
    for limit in {rule.trim_to_tokens for rule in settings.terms(payer.team, payer.agent).policy.rules.values()}:
        if limit:
            is_whole = info.choices and not info.continues  # stored context is not ours to cut
            policy_input.trims[limit] = plan_trim(info, limit, settings) if is_whole else None
