"""The shape of a system prompt and its tools: enough to see which line changed, and not what it said."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from zlib import crc32

from proxy.core.request import Block
from proxy.core.stored import from_json, to_json
from proxy.core.text import fingerprint

MAX_BLOCKS = 8
MAX_LINES = 1000  # in all blocks together; the rest of a block counts as one line
SKETCHED_BYTES = 8000  # from the start of a system text
SKETCH_SIZE = 64


@dataclass(frozen=True, slots=True)
class Part:
    kind: str  # "tools" or "system"
    hash: str
    characters: int
    lines: list[int]  # 16 bits of each line's hash: enough to see a change, too few to recover the line
    sketch: list[int]  # 16-bit hashes of a sample of word pairs; similar texts have similar samples

    def similarity(self, other: "Part") -> float:
        """From 0 to 1: about the share of the longer text that the other has too."""
        shared = len(set(self.sketch) & set(other.sketch)) / max(1, len(set(self.sketch)), len(set(other.sketch)))
        shorter, longer = sorted([self.characters, other.characters])
        return min(shared, shorter / max(1, longer))


def write_fingerprint(blocks: Sequence[Block]) -> str:
    blocks = blocks[:MAX_BLOCKS]
    return to_json(list[Part], [_part(block, len(blocks)) for block in blocks])


def read_fingerprint(stored: str) -> list[Part]:
    return from_json(list[Part], stored)


def _part(block: Block, block_count: int) -> Part:
    text = block.text.encode(errors="surrogatepass")
    lines = [crc32(line) & 0xFFFF for line in text.split(b"\n", MAX_LINES // block_count)]
    words = text[:SKETCHED_BYTES].split() if block.kind == "system" else []
    counts = Counter(map(b" ".join, pairwise(words)))
    pairs = [crc32(pair, occurrence) for pair, count in counts.items() for occurrence in range(count)]
    sketch = [pair & 0xFFFF for pair in sorted(pairs)[:SKETCH_SIZE]]
    return Part(block.kind, fingerprint(block.text), len(block.text), lines, sketch)
