"""The sections `policy`, `tools`, `breaker`, `routes` and `quotes`."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from proxy.core.money import NANOS_PER_USD
from proxy.settings.section import Section, SettingError
from proxy.settings.values import AnyCase, Count, Name, Names, Nanos, PositiveCount, Seconds, Share

State = Literal["normal", "low", "critical", "exhausted"]
_DEFAULT_RULES: dict[State, dict[str, Any]] = {
    "low": {"at": 0.7, "downgrade": 1},
    "critical": {"at": 0.9, "downgrade": 2, "forbid_tools": ("side_effects",)},
}


class StateRule(Section):
    """What the proxy does to a call once a share `at` of a budget is spent."""

    null_switches_off = ("forbid_tools", "output_tokens", "trim_to_tokens", "notice")

    at: Share = 0
    downgrade: Count = 0
    forbid_tools: Names = ()
    grace_calls: Count = 5  # for this many calls, `forbid_tools` spares the tools that save work
    output_tokens: PositiveCount | None = None
    trim_to_tokens: PositiveCount | None = None
    notice: str | None = None


class Policy(Section):
    null_switches_off = ("low", "critical")

    low: StateRule | None = Field(default_factory=StateRule)
    critical: StateRule | None = Field(default_factory=StateRule)
    exhausted: Annotated[Literal["reject", "ask"], AnyCase] = "reject"
    min_output_tokens: Count = 4096
    wait_seconds: Seconds = 120
    untagged: Annotated[Literal["allow", "reject"], AnyCase] = "allow"
    hidden_input: Annotated[Literal["allow", "reject"], AnyCase] = "allow"

    @cached_property
    def normal_until(self) -> float:
        """The share of a budget at which the first other state begins."""
        return min([rule.at for state, rule in self.rules.items() if state != "normal"], default=1)

    @cached_property
    def rules(self) -> dict[State, StateRule]:
        """The policy table, mildest first, without the states that are switched off."""
        rules: dict[State, StateRule] = {"normal": StateRule()}
        inherited: dict[str, Any] = {}
        for (state, defaults), given in zip(_DEFAULT_RULES.items(), (self.low, self.critical), strict=True):
            if given is not None:
                own = given.model_dump(exclude_unset=True)
                rules[state] = StateRule.model_construct(**defaults | inherited | own)
                # What a milder state forbids adds to what the next forbids by default.
                inherited = {key: value for key, value in own.items() if key != "at"}
                if "forbid_tools" in own:
                    both = (*own["forbid_tools"], *_DEFAULT_RULES["critical"]["forbid_tools"])
                    inherited["forbid_tools"] = tuple(dict.fromkeys(both))
        return rules

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        self.check_order()
        return self

    def check_order(self) -> None:
        low, critical = self.low, self.rules.get("critical")  # a `low` left at its default may simply be skipped
        if low and critical and low.at > critical.at:
            raise SettingError(f"low begins at {low.at:.0%}, after critical at {critical.at:.0%}", "low", "at")


class TeamPolicy(Policy):
    """A team's changes to the file's policy."""

    def check_order(self) -> None:
        """The order of its states can be judged only once the two are merged."""


class Tool(Section):
    side_effects: bool = False
    saves_work: bool = False
    retrieval: bool = False
    polls: bool = False
    nanos: Nanos = Field(0, alias="usd")


Repeats = Annotated[Count, Field(ge=2)]


class Breaker(Section):
    null_switches_off = ("in_a_row", "in_last_20", "same_error", "read_only_after")

    in_a_row: Repeats | None = 4
    in_last_20: Annotated[Repeats, Field(le=20)] | None = 5
    same_error: Repeats | None = 4
    read_only_after: PositiveCount | None = 5


class Route(Section):
    agent: Name | None = None
    step: Name | None = None
    match: re.Pattern[str] | None = None
    reply: str | None = None
    model: Name | None = None
    escalate_to: Name | None = None

    @field_validator("match", mode="before")
    @classmethod
    def _compiles(cls, pattern: Any) -> Any:
        try:
            return re.compile(pattern) if isinstance(pattern, str) else pattern
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"not a regular expression: {error}") from None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.agent or self.step):
            raise SettingError("a route needs agent, step or both")
        if (self.reply is None) == (self.model is None and self.escalate_to is None):
            raise SettingError("a route needs either reply, or model and/or escalate_to")
        if self.match and self.reply:
            try:
                self.match.sub(self.reply, "")
            except (re.error, IndexError) as error:
                raise SettingError(f"does not go with match: {error}", "reply") from None
        return self


class Quotes(Section):
    null_switches_off = ("planner",)

    planner: Name | None = None
    confirm_above_nanos: Nanos = Field(NANOS_PER_USD // 2, alias="confirm_above_usd")
    ttl_seconds: Annotated[Seconds, Field(gt=0)] = 300
    require: Annotated[Literal["never", "auto", "always"], AnyCase] = "never"
    max_nanos: Nanos | None = Field(None, alias="max_usd")

    @property
    def chooses_planner(self) -> bool:
        """Whether the file names a planner, or switches planning off."""
        return "planner" in self.model_fields_set
