"""The quota file's `routes`: a rule's own answer, a small model, or a large one after a failure."""

from typing import TYPE_CHECKING, NamedTuple

from proxy.core.request import RequestInfo
from proxy.settings.behaviour import Route
from proxy.settings.schema import Settings
from proxy.settings.values import matches

if TYPE_CHECKING:
    import regex

# A pattern does not match a longer text, or a text that takes it longer to search.
MAX_MATCHED_CHARACTERS = 4096
MAX_MATCH_SECONDS = 0.05


class MatchedRoute(NamedTuple):
    reply: str | None  # with the pattern's groups filled in
    model: str | None
    escalate_to: str | None


def first_route(info: RequestInfo, agent: str, step: str, settings: Settings) -> MatchedRoute | None:
    for rule in settings.routes if info.choices else ():
        if not applies(rule, agent, step):
            continue
        if not rule.match:
            return MatchedRoute(rule.reply, rule.model, rule.escalate_to)
        if match := _search(rule.match.pattern, info):
            return MatchedRoute(rule.reply and match.expand(rule.reply), rule.model, rule.escalate_to)
    return None


def applies(rule: Route, agent: str, step: str) -> bool:
    pairs = (rule.agent, agent), (rule.step, step)
    return all(name and matches(pattern, name) for pattern, name in pairs if pattern)


def step_key(agent: str, step: str) -> str:
    return step or agent


def _search(pattern: str, info: RequestInfo) -> "regex.Match[str] | None":
    """Unlike `re`, the `regex` package has a time-out, and lets other threads run while it searches."""
    import regex  # most quota files have no pattern

    text = next((block.text for block in reversed(info.blocks) if block.kind == "user"), "")
    if len(text) > MAX_MATCHED_CHARACTERS:
        return None
    try:
        return regex.search(pattern, text, concurrent=True, timeout=MAX_MATCH_SECONDS)
    except TimeoutError:
        return None
