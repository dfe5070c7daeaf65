"""A reply, whose body is read as it arrives."""

import asyncio
import zlib
from typing import Self

from multidict import CIMultiDict

ACCEPTED_ENCODING = "gzip"
MAX_UNREAD_BYTES = 1 << 20  # past this, the connection is not read until a busy reader catches up
MAX_UNPACKED_BYTES = 1 << 20  # in one read, so that a small piece can't unpack to a huge one
_COMPRESSIONS = ("gzip", "deflate", "br", "zstd")  # the last two were not asked for, and fail as not valid
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class BadReplyError(ConnectionError):
    """The reply is malformed or cut short. The message never quotes it."""


class Reply:
    __slots__ = (
        *("_arrival", "_error", "_transport", "_unpacker", "_unread", "_unread_bytes"),
        *("bytes_read", "content_type", "headers", "is_paused", "is_whole", "status"),
    )

    def __init__(self, transport: asyncio.Transport) -> None:
        self.status = self.bytes_read = self._unread_bytes = 0
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.content_type = ""  # in lower case, and without parameters
        self.is_whole = False  # all of it has arrived, though it may not have been read
        self.is_paused = False
        self._transport: asyncio.Transport | None = transport  # until nothing more can come
        self._unread: list[bytes] = []
        self._unpacker: zlib._Decompress | None = None
        self._arrival: asyncio.Future[None] | None = None  # while the reader waits, until it has read
        self._error = ""

    @property
    def is_exhausted(self) -> bool:
        """Whether there is nothing more to read."""
        return not (self._unread or self._transport)

    async def read(self) -> bytes:
        """Returns what has arrived since the last read, or b"" at the end. What came before a fault is given first."""
        while True:
            if self._unread:
                piece, self._unread = b"".join(self._unread), []
                if self.is_paused and self._transport:
                    self._transport.resume_reading()
                self._unread_bytes, self._arrival, self.is_paused = 0, None, False
                if piece := self._unpack(self._unpacker, piece) if self._unpacker else piece:
                    self.bytes_read += len(piece)
                    return piece
            elif self.is_whole:
                return b""
            else:
                await self.arrival()

    async def read_all(self, max_bytes: int) -> bytes:
        pieces = []
        while piece := await self.read():
            if self.bytes_read > max_bytes:
                raise BadReplyError(f"the reply is longer than {max_bytes:,} bytes")
            pieces.append(piece)
        return b"".join(pieces)

    def arrival(self) -> asyncio.Future[None]:
        """Ends when there is news. Raises if there can be none."""
        if not self._transport:
            raise BadReplyError(self._error)
        self._arrival = asyncio.get_running_loop().create_future()
        return self._arrival

    def close(self) -> None:
        """Hangs up, unless the whole reply has arrived."""
        if self._transport:
            self._transport.abort()
            self.fail("the reply was given up")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The connection calls the rest.

    def begin(self, status: int) -> None:
        if self.headers.get("Content-Encoding", "").lower() in _COMPRESSIONS:
            self._unpacker = zlib.decompressobj(_GZIP_OR_ZLIB)
        self.status, self.content_type = status, self.headers.get("Content-Type", "").partition(";")[0].strip().lower()

    def feed(self, piece: bytes, is_last: bool) -> None:
        if not self._transport:
            return
        if piece:
            self._unread.append(piece)
            self._unread_bytes += len(piece)
        if is_last:
            self.is_whole, self._transport = True, None
        elif self._unread_bytes > MAX_UNREAD_BYTES and not self._arrival:  # else the reader is about to take them
            self._transport.pause_reading()
            self.is_paused = True
        self._wake_reader()

    def fail(self, error: str) -> None:
        self._error, self._transport = error, None
        self._wake_reader()

    def _wake_reader(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    def _unpack(self, unpacker: "zlib._Decompress", packed: bytes) -> bytes:
        try:
            piece = unpacker.decompress(packed, MAX_UNPACKED_BYTES)
        except zlib.error:
            raise BadReplyError("the reply's compression is not valid") from None
        if unpacker.eof:  # gzip may go on with another member
            self._unpacker = zlib.decompressobj(_GZIP_OR_ZLIB)
        if rest := unpacker.unused_data or unpacker.unconsumed_tail:
            self._unread.append(rest)
        return piece
