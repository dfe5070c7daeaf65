"""Some tokenizers, such as Claude 2's, first replace each ligature by its letters. That can make a text longer."""

import re
import unicodedata
from functools import cache

SLICE_CHARACTERS = 1 << 20
_ASCII = bytes(range(128))


def added_bytes(text: str) -> int:
    """Look up single characters, because normalising a whole text can take quadratic time."""
    if len(text) > SLICE_CHARACTERS:  # other threads can run between the slices
        return sum([added_bytes(text[at : at + SLICE_CHARACTERS]) for at in range(0, len(text), SLICE_CHARACTERS)])
    pattern, growth, first_bytes = _growing_characters()
    data = text.encode(errors="replace")
    # Each of these two steps is much quicker than the next.
    if not any(map(data.__contains__, first_bytes)):
        return 0
    others = data.translate(None, _ASCII).decode()
    return sum(map(growth.__getitem__, pattern.findall(others)))


@cache
def _growing_characters() -> tuple[re.Pattern[str], dict[str, int], set[int]]:
    """A pattern for them, how much each grows, and the bytes that they begin with."""
    characters = filter(unicodedata.decomposition, map(chr, range(0x10000)))
    sizes = {each: len(unicodedata.normalize("NFKC", each).encode()) - len(each.encode()) for each in characters}
    growth = {each: size for each, size in sizes.items() if size > 0}
    return re.compile(f"[{''.join(growth)}]"), growth, {each.encode()[0] for each in growth}
