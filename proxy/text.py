"""Text that callers and providers chose, made fit to store and to compare; and times as text."""

from datetime import UTC, datetime

from xxhash import xxh3_64_hexdigest

MAX_NAME_LENGTH = 200


def storable(name: str) -> str:
    """JSON and headers can carry half an emoji or a NUL. Databases can't."""
    if name.isascii() and name.isprintable():
        return name[:MAX_NAME_LENGTH]
    return name[:MAX_NAME_LENGTH].encode(errors="backslashreplace").decode().replace("\0", "\\0")


def fingerprint(text: str) -> str:
    return xxh3_64_hexdigest(text.encode(errors="surrogatepass"))


def timestamp(at_ms: int) -> str:
    return datetime.fromtimestamp(at_ms // 1000, UTC).isoformat().replace("+00:00", "Z")


def latency(ms: int | None) -> str:
    return "-" if ms is None else f"{ms} ms" if ms < 1000 else f"{ms / 1000:,.1f} s"
