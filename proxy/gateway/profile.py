"""What a prompt is made of, as counts and hashes, for reports and advice."""

import re
from dataclasses import dataclass

from proxy.facts import Block, Facts
from proxy.records import CONTEXT_BLOCKS, Call, RuleSet
from proxy.refusal import invalid
from proxy.settings.schema import Settings
from proxy.text import fingerprint
from proxy.wires.body import to_json

MAX_LABELS = 100
MAX_OUTLINE_LINES = 400
REMEMBERED_RULE_SETS = 4096
CHARACTERS_PER_TOKEN = 4
_LABEL = re.compile(rf"\s*(\d{{1,9}})(?:\s*-\s*(\d{{1,9}}))?\s*=\s*({'|'.join(CONTEXT_BLOCKS)})\s*")
_USUAL = {"tools": "rules", "system": "rules", "parameters": "rules", "result": "workspace"}


@dataclass(slots=True)
class Profile:
    characters: dict[str, int]  # by context block
    rules: list[Block]
    rules_hash: str

    def apportion(self, call: Call) -> None:
        """Shares out the call's true input."""
        scale = call.input_tokens / max(1, sum(self.characters.values()))
        call.rules_hash = self.rules_hash
        call.rules_tokens = int(self.characters["rules"] * scale)
        call.workspace_tokens = int(self.characters["workspace"] * scale)
        call.retrieval_tokens = int(self.characters["retrieval"] * scale)
        call.summary_tokens = int(self.characters["summary"] * scale)
        others = call.rules_tokens + call.workspace_tokens + call.retrieval_tokens + call.summary_tokens
        call.recent_tokens = call.input_tokens - others


def profile_of(facts: Facts, labels_header: str, settings: Settings) -> Profile:
    labels = _labels(labels_header) if labels_header else ()
    characters = dict.fromkeys(CONTEXT_BLOCKS, 0)
    characters["recent"] = facts.stored_tokens * CHARACTERS_PER_TOKEN
    rules, retrieving, has_begun = [], set(), False
    for block in facts.blocks:
        name = _USUAL.get(block.kind, "recent")
        if name != "rules":
            has_begun = True
            if block.tool and settings.tool(block.tool).retrieval:
                retrieving.add(block.call_id)
            elif name == "workspace" and block.call_id in retrieving:
                name = "retrieval"
        elif not has_begun and block.kind != "parameters":
            rules.append(block)
        for items, label in labels:
            if block.item in items:
                name = label
        characters[name] += len(block.text) + block.media_tokens * CHARACTERS_PER_TOKEN
    rules.sort(key=lambda block: block.kind != "tools")  # as providers cache them
    return Profile(characters, rules, fingerprint("\0".join([block.text for block in rules])) if rules else "")


class Outlines:
    """Outlines each set of rules the first time that this process sees it."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def if_new(self, profile: Profile, at_ms: int) -> RuleSet | None:
        if not profile.rules_hash or profile.rules_hash in self._seen:
            return None
        if len(self._seen) >= REMEMBERED_RULE_SETS:
            self._seen.clear()
        self._seen.add(profile.rules_hash)
        outline = [
            [block.kind, [[fingerprint(line)[:8], len(line)] for line in block.text.split("\n", MAX_OUTLINE_LINES)]]
            for block in profile.rules[:8]
        ]
        return RuleSet(profile.rules_hash, at_ms, to_json(outline))


def _labels(header: str) -> list[tuple[range, str]]:
    parts = [_LABEL.fullmatch(part) for part in header.lower().split(",") if part.strip()]
    if not all(parts) or len(parts) > MAX_LABELS:
        raise invalid(
            f"X-Context-Blocks must look like 1=summary,2-4=retrieval, with up to {MAX_LABELS} labels"
            f" from {', '.join(CONTEXT_BLOCKS)}."
        )
    return [(range(int(part[1]), int(part[2] or part[1]) + 1), part[3]) for part in parts if part]
