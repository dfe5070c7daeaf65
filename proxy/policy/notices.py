"""Where notices go in a conversation.

A notice stays where it was put. If it moved or vanished, the next turn would lose the provider's cache from there on,
and reasoning that the model signed after it would no longer match.
"""

from collections.abc import Iterable, Sequence
from itertools import islice

from proxy.core.request import Notice, RequestInfo, Trim
from proxy.core.text import fingerprint
from proxy.policy.budgets import Budget, left_in_words, left_nanos
from proxy.settings.behaviour import StateRule

MAX_NOTICES = 24  # in one conversation; half of them are kept free for the budget's
MAX_NAMED_TOOLS, MAX_NAME_LENGTH = 20, 64
MARKED_CHARACTERS = 200
LAST_BLOCKS = 8  # how far back the last message of the user or of a tool is looked for
LIFTED = "spendgate: the limits in its earlier notices no longer apply. Go on with the task."
AMOUNT_BYTES = 32  # enough for the amount that replaces `{left}`


def still_in_place(earlier: Iterable[Notice], info: RequestInfo, trim: Trim | None) -> list[Notice]:
    """The earlier notices whose messages are still in their places."""
    dropped = trim.dropped_items if trim else ()
    return [notice for notice in earlier if notice.item not in dropped and notice.mark == _mark(info, notice.item)]


def with_new(
    notices: list[Notice],
    info: RequestInfo,
    budget_text: str,
    budgets: list[Budget],
    repeat_text: str,
    tools: frozenset[str],
) -> list[Notice] | None:
    """Adds a notice if there is something new to say. Returns None if there is, but it has no place."""
    limits = "\n".join(filter(None, [budget_text, _forbidding(tools) if info.forbids_by_notice else ""]))
    item, left = _place(info), left_nanos(budgets) or 0
    before = [notice for notice in notices if notice.item != item]  # the same request may come twice
    last = before[-1] if before else Notice()
    limits_hash = fingerprint(limits) if limits else ""
    has_halved = bool(budget_text) and 2 * left < last.left
    if limits_hash == last.limits_hash and not has_halved and not repeat_text:
        return notices
    if item is None or len(before) >= (MAX_NOTICES if budget_text and not repeat_text else MAX_NOTICES // 2):
        return None
    limits = limits.replace("{left}", left_in_words(budgets)) if limits or not last.limits_hash else LIFTED
    text = "\n".join(filter(None, [limits, repeat_text]))
    return [*before, Notice(item, _mark(info, item), text, limits_hash, left)]


def most_tokens(earlier: list[Notice], info: RequestInfo, rule: StateRule | None = None) -> int:
    """The most input that the earlier notices, and a new one for this state, can add. A token is at least a byte."""
    tokens = sum([len(notice.text.encode(errors="replace")) for notice in earlier])
    if rule and rule.notice:
        tokens += len(rule.notice.encode()) + AMOUNT_BYTES
    if rule and rule.forbid_tools and info.forbids_by_notice:
        tokens += min(len(info.tools), MAX_NAMED_TOOLS) * MAX_NAME_LENGTH
    return tokens


def to_remember(earlier: list[Notice], sent: Sequence[Notice]) -> list[Notice]:
    """Others are kept while there is room, because conversations that begin alike share one memory."""
    places = {(notice.item, notice.mark) for notice in sent}
    return [*(notice for notice in earlier if (notice.item, notice.mark) not in places), *sent][-MAX_NOTICES:]


def _place(info: RequestInfo) -> int | None:
    """After the newest message of the user or of a tool."""
    if not info.takes_notice:
        return None
    for block in islice(reversed(info.blocks), LAST_BLOCKS):
        if block.kind in ("user", "result"):
            return block.item
        if block.kind in ("assistant", "call") and info.provider_bound:
            return None  # the model has signed what comes before
    return None


def _mark(info: RequestInfo, item: int) -> str:
    if not (blocks := info.blocks_from(item)) or (block := blocks[0]).item != item:
        return ""
    return fingerprint(f"{block.kind} {block.call_id or block.text[:MARKED_CHARACTERS]}")


def _forbidding(tools: frozenset[str]) -> str:
    if not tools:
        return ""
    names = [name[:MAX_NAME_LENGTH] for name in sorted(tools)[:MAX_NAMED_TOOLS]]
    others = f" and {len(tools) - len(names)} more" if len(tools) > len(names) else ""
    return f"Do not call these tools; they are unavailable: {', '.join(names)}{others}."
