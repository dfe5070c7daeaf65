"""The whole quota file, and the proxy's lookups in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from proxy.core.accounts import EVERYONE, Account
from proxy.core.periods import Period, period_at
from proxy.settings.behaviour import Breaker, Policy, Quotes, Route, Tool
from proxy.settings.providers import ModelEntry, PriceRefresh, Upstream
from proxy.settings.quotas import (
    Agent,
    Mode,
    PeriodQuota,
    Quota,
    Quotas,
    Team,
    TurnQuota,
    User,
    longest,
    with_long_period,
)
from proxy.settings.section import Section, SettingError
from proxy.settings.tool_patterns import ToolPatterns
from proxy.settings.values import Count, HostNames, Name, Origins, Variable, first_match, matches_any

DEFAULT_TEAM = "default"
UserLookup = Callable[[str], tuple[PeriodQuota, ...] | None]
_REMEMBERED_NAMES = 2048
_REMEMBERED_TERMS = 16_384  # a thousand teams, each with several agents


@dataclass(frozen=True, slots=True)
class Terms:
    """The quotas for one agent of one team."""

    everyone: tuple[PeriodQuota, ...]
    team: tuple[PeriodQuota, ...]
    user: tuple[PeriodQuota, ...]  # for each user whom `users` does not name
    task: Quota
    agent: Quota | None
    turn: TurnQuota
    shadow: bool
    policy: Policy
    models: tuple[str, ...]
    named_user: UserLookup | None  # None if the file has no `users`

    def period_quotas(self, account: Account) -> tuple[PeriodQuota, ...]:
        """The limits of everyone, of this team or of one of its users. Each has its own balance."""
        if account.scope != "user":
            return self.team if account.scope == "team" else self.everyone
        named = self.named_user(account.id) if self.named_user else None
        return self.user if named is None else with_long_period(named, longest(self.team))

    def allows(self, model: str) -> bool:
        return "*" in self.models or matches_any(self.models, model)


class Settings(Section):
    null_switches_off = ("breaker",)

    upstreams: Annotated[dict[Name, Upstream], Field(min_length=1)]
    models: dict[Name, ModelEntry] = Field(default_factory=dict)
    prices: PriceRefresh = Field(default_factory=PriceRefresh)
    quotas: Quotas = Field(default_factory=Quotas)
    policy: Policy = Field(default_factory=Policy)
    teams: dict[Name, Team] = Field(default_factory=dict)
    users: dict[Name, User] = Field(default_factory=dict)
    agents: dict[Name, Agent] = Field(default_factory=dict)
    tools: dict[Name, Tool] = Field(default_factory=dict)
    breaker: Breaker | None = Field(default_factory=Breaker)
    routes: list[Route] = Field(default_factory=list)
    quotes: Quotes = Field(default_factory=Quotes)
    allowed_origins: Origins = ()
    allowed_hosts: HostNames = ()
    webhook_url_env: Variable | None = None
    mode: Mode = "enforce"
    retention_days: Annotated[Count, Field(ge=32, le=100_000)] | None = None  # a month is summed from its calls

    @model_validator(mode="after")
    def _fallbacks_exist(self) -> Self:
        for name, upstream in self.upstreams.items():
            if upstream.fallback and (upstream.fallback == name or upstream.fallback not in self.upstreams):
                raise SettingError("expected the name of another upstream", "upstreams", name, "fallback")
        return self

    @model_validator(mode="after")
    def _keys_are_unshared(self) -> Self:
        for name, team in self.teams.items():
            for index, key in enumerate(team.keys):
                if self.team_by_key[key] != name:
                    raise SettingError(f"team {self.team_by_key[key]} has this key too", "teams", name, "keys", index)
        return self

    @model_validator(mode="after")
    def _team_policies_are_consistent(self) -> Self:
        for name, team in self.teams.items():
            try:
                self.policy.merged(team.policy).check_order()
            except SettingError as error:
                raise SettingError(str(error), "teams", name, "policy", *error.path) from None
        return self

    @cached_property
    def team_by_key(self) -> dict[str, str]:
        return {key: name for name, team in reversed(self.teams.items()) for key in team.keys}

    @cached_property
    def max_tool_nanos(self) -> int:
        return max((tool.nanos for tool in self.tools.values()), default=0)

    def replacing(self, **sections: Any) -> "Settings":
        """Unchecked. Not `model_copy`, which would keep the answers that these settings have cached."""
        kept = {name: getattr(self, name) for name in Settings.model_fields}
        return Settings.model_construct(**kept | sections)

    def task_quota(self, team: str) -> Quota:
        return self.terms(team, "").task

    def period_quotas(self, account: Account) -> tuple[PeriodQuota, ...]:
        return self.terms(account.team, "").period_quotas(account)

    def periods(self, account: Account, at_ms: int) -> list[Period]:
        """The periods in which the global account, a team or a user has balances at this moment."""
        return [
            period_at(quota.per, quota.timezone, at_ms) for quota in self.terms(account.team, "").period_quotas(account)
        ]

    @property
    def timezone(self) -> str:
        """The zone in which dates are shown."""
        return longest(self.period_quotas(EVERYONE)).timezone

    @cached_property
    def user_quotas(self) -> list[PeriodQuota]:
        """Every limit that some user may have."""
        given = [team.quotas.user for team in self.teams.values()] + [user.quotas.user for user in self.users.values()]
        return [quota for quotas in (self.quotas.user, *given) for quota in quotas or ()]

    # The lookups below run on every call, so each remembers its answers.

    @cached_property
    def tool(self) -> Callable[[str], Tool]:
        patterns, unlisted = ToolPatterns(self.tools), Tool()
        return lru_cache(_REMEMBERED_NAMES)(lambda name: patterns.first_match(name) or unlisted)

    @cached_property
    def serving(self) -> Callable[[str], list[str]]:
        """The names of the upstreams that serve a model, in the file's order. A relayed path counts as a model."""

        def serving(model: str) -> list[str]:
            relaying = [name for name, upstream in self.upstreams.items() if model in upstream.relay]
            return relaying or [name for name, each in self.upstreams.items() if matches_any(each.models, model)]

        return lru_cache(_REMEMBERED_NAMES)(serving)

    @cached_property
    def terms(self) -> Callable[[str, str], Terms]:
        """By team and agent."""
        of_team = lru_cache(_REMEMBERED_TERMS)(self._team_terms)
        return lru_cache(_REMEMBERED_TERMS)(lambda team, agent: self._for_agent(of_team(team), agent))

    @cached_property
    def _named_user(self) -> UserLookup | None:
        limits = {pattern: user.quotas.user for pattern, user in self.users.items() if user.quotas.user is not None}
        return lru_cache(_REMEMBERED_NAMES)(lambda user_id: first_match(limits, user_id)) if limits else None

    def _team_terms(self, name: str) -> Terms:
        team = self.teams.get(name) or Team()
        everyone = with_long_period(self.quotas.everyone, PeriodQuota())
        own = with_long_period(team.quotas.team, longest(everyone))
        return Terms(
            everyone=everyone,
            team=own,
            user=with_long_period(self.quotas.user if team.quotas.user is None else team.quotas.user, longest(own)),
            task=team.quotas.task or self.quotas.task,
            agent=None,
            turn=team.quotas.turn or self.quotas.turn,
            shadow=(team.mode or self.mode) == "shadow",
            policy=self.policy.merged(team.policy) if team.policy.model_fields_set else self.policy,
            models=team.models,
            named_user=self._named_user,
        )

    def _for_agent(self, terms: Terms, name: str) -> Terms:
        agent = first_match(self.agents, name) if name else None
        if agent is None:
            return terms
        own = agent.quotas.turn or TurnQuota()
        turn = TurnQuota(
            input_tokens=least(terms.turn.input_tokens, own.input_tokens),
            output_tokens=least(terms.turn.output_tokens, own.output_tokens),
        )
        return replace(terms, agent=agent.quotas.task, turn=turn)


def least(*limits: int | None) -> int | None:
    """The tightest of some limits, where None is unlimited."""
    tightest = None
    for limit in limits:
        if limit is not None and (tightest is None or limit < tightest):
            tightest = limit
    return tightest
