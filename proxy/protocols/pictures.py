"""A picture's size in pixels, and the tokens that each family of models bills for it."""

import base64
import io
import math
import re
from collections.abc import Callable
from functools import lru_cache, partial

from proxy.core.request import Picture

USUAL_TOKENS = 1600  # the estimate for a model whose rule is not known
USUAL_LOW_DETAIL_TOKENS = 85
ASSUMED_SIDE = 2048  # of a picture whose size can't be read
HEADER_CHARACTERS = 1 << 18  # of base64; a JPEG's size can come after its metadata
MAX_PATCHES = 30_000  # OpenAI rejects a larger picture

Rule = Callable[[Picture], int]


def dimensions(data: str) -> tuple[int, int] | None:
    """Read the width and height from base64 or from a data URL. Nothing is ever fetched."""
    start = data.find(",", 0, 256) + 1
    try:
        header = base64.b64decode("".join(data[start : start + HEADER_CHARACTERS].split()) + "==")
    except ValueError:
        return None
    import imagesize  # type: ignore[import-untyped]  # most processes never see a picture

    width, height = imagesize.get(io.BytesIO(header), exif_rotation=False)
    return (width, height) if width > 0 and height > 0 else None


def expected_tokens(picture: Picture, model: str) -> int:
    if rule := _rule_of(model):
        return rule(picture)
    return USUAL_LOW_DETAIL_TOKENS if picture.detail == "low" else min(USUAL_TOKENS, _patches(picture, 32))


def most_tokens(picture: Picture, model: str) -> int:
    return (_rule_of(model) or _any_model)(picture)


def _patches(picture: Picture, side: int) -> int:
    return math.ceil(picture.width / side) * math.ceil(picture.height / side)


def _by_patches(factor: float, low: int, high: int, original: int, picture: Picture) -> int:
    """The picture is scaled down to the number of patches that its detail allows."""
    allowed = {"low": low, "high": high}.get(picture.detail, original)
    return math.ceil(min(_patches(picture, 32), allowed) * factor) + 1


def _by_tiles(base: int, per_tile: int, picture: Picture) -> int:
    """The picture is scaled down to at most 2048 by 768 pixels, and cut into tiles of 512."""
    if picture.detail == "low":
        return base
    short, long = sorted((picture.width, picture.height))
    scale = min(1, 2048 / long, 768 / short)
    return base + per_tile * math.ceil(short * scale / 512) * math.ceil(long * scale / 512)


def _claude(picture: Picture) -> int:
    return min(_patches(picture, 28), 4784) + 10


def _any_model(picture: Picture) -> int:
    """The most of the rules that other models use: a fixed price, patches of 16 pixels, and unscaled ones of 28."""
    return max(2600, min(_patches(picture, 16), 9500) + 100, min(_patches(picture, 28), 36_000))


_RULES: dict[str, Rule] = {
    r"gpt-4o-mini": partial(_by_tiles, 2833, 5667),
    r"gpt-(4\.1|5)-(mini|nano)|\bo4-mini": partial(_by_patches, 2.46, 6144, 6144, 6144),
    r"gpt-4|gpt-5(\.1)?(?![.\d])|\bo[13]\b": partial(_by_tiles, 85, 170),
    r"gpt-5\.[2-5]": partial(_by_patches, 1.2, 6144, 6144, 10_000),
    r"gpt-(5\.[6-9]|6)": partial(_by_patches, 1.2, 256, 2500, MAX_PATCHES),
    r"claude": _claude,
}


@lru_cache(1024)
def _rule_of(model: str) -> Rule | None:
    return next((rule for pattern, rule in _RULES.items() if re.search(pattern, model.lower())), None)
