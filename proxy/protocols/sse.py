"""Server-sent events: where they end, and what they carry."""

from collections.abc import Iterable, Iterator

from proxy.protocols.body import Json, to_json

MAX_EVENT_BYTES = 64 << 20
_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")


class Framer:
    """Cuts a stream between events, wherever the network cut it."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, piece: bytes) -> bytes:
        """Returns the events that are now whole."""
        if not self._unfinished and piece.endswith(_BLANK_LINES):
            return piece
        searched = max(0, len(self._unfinished) - 2)
        self._unfinished += piece
        end = _last_end(self._unfinished, searched, len(self._unfinished))
        if not end and len(self._unfinished) > MAX_EVENT_BYTES:
            raise ConnectionAbortedError(f"an event is longer than {MAX_EVENT_BYTES >> 20} MiB")
        events = bytes(self._unfinished[:end])
        del self._unfinished[:end]
        return events

    def flush(self) -> bytes:
        rest, self._unfinished = bytes(self._unfinished), bytearray()
        return rest


def spans_with(events: bytes, needles: Iterable[bytes]) -> list[tuple[int, int]]:
    """Return the start and end of each event that contains one of the needles, in order."""
    starts: dict[int, int] = {}  # by end, so that an event with several needles counts once
    for needle in needles:
        end, last = 0, events.rfind(needle)  # most are absent, and `rfind` shows that twice as quickly
        while end <= last and (found := events.find(needle, end)) >= 0:
            start, end = _last_end(events, end, found) or end, _next_end(events, found)
            starts[end] = start
    return [(starts[end], end) for end in sorted(starts)]


def split(events: bytes) -> Iterator[bytes]:
    end = 0
    while end < len(events):
        start, end = end, _next_end(events, end)
        yield events[start:end]


def data_of(event: bytes) -> bytes:
    lines = event.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join(line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))


def render(events: Iterable[Json]) -> bytes:
    lines = []
    for event in events:
        if "type" in event:
            lines.append(f"event: {event['type']}\n")
        lines.append(f"data: {to_json(event)}\n\n")
    return "".join(lines).encode()


def _last_end(data: bytes | bytearray, start: int, stop: int) -> int:
    """The end of the last blank line in a range, or 0. Each search narrows the range for the next."""
    end = 0
    for blank in _BLANK_LINES:
        if (found := data.rfind(blank, max(start, end), stop)) >= 0:
            end = found + len(blank)
    return end


def _next_end(data: bytes, start: int) -> int:
    # Search a small window first. Otherwise, a kind of blank line that the stream never uses costs a full scan.
    window = 1024
    while True:
        ends = [at + len(blank) for blank in _BLANK_LINES if (at := data.find(blank, start, start + window)) >= 0]
        if ends or start + window >= len(data):
            return min(ends, default=len(data))
        window *= 8
