"""One connection to a server. It carries one request at a time."""

import asyncio
from collections.abc import Callable

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from proxy.http_client.reply import BadReplyError, Reply

MAX_HEAD_BYTES = 256 << 10


class Connection(asyncio.Protocol):
    """The parser calls the methods that begin with `on_`."""

    def __init__(
        self,
        transport: asyncio.Transport,
        end_of_head: bytes,
        when_idle: Callable[["Connection"], None],
        when_lost: Callable[["Connection"], None],
    ) -> None:
        self.transport = transport
        self._end_of_head = end_of_head  # the headers that every request on it must have, and the blank line
        self._when_idle = when_idle
        self._when_lost = when_lost
        self._reply: Reply | None = None
        self._wants_body = self._has_ended = self._is_reusable = False
        self._head_bytes = 0
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append  # a stream's many small chunks then run no Python
        self._parser = HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(  # as other clients have for replies
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        transport.set_protocol(self)

    def send(self, head: bytes, body: bytes) -> Reply:
        reply = self._reply = Reply(self.transport)
        self._wants_body, self._has_ended, self._head_bytes = not head.startswith(b"HEAD "), False, 0
        self.transport.writelines((head, self._end_of_head, body))
        return reply

    def data_received(self, data: bytes) -> None:
        if not (reply := self._reply):
            self.transport.abort()  # such as a 408 on an idle connection
            return
        is_malformed = False
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            is_malformed = True
        if not reply.status:
            self._head_bytes += len(data)
            is_malformed |= self._head_bytes > MAX_HEAD_BYTES
        reply.feed(b"".join(self._pieces), self._has_ended)
        self._pieces.clear()
        if self._has_ended:
            self._reply = None
            # A server may answer before it has read the whole request.
            if self._is_reusable and not is_malformed and not self.transport.get_write_buffer_size():
                self._when_idle(self)
            else:
                self.transport.abort()
        elif is_malformed:
            self._reply = None
            reply.fail("the reply is not valid HTTP")
            self.transport.abort()

    def eof_received(self) -> None:
        self.transport.abort()  # without waiting to send the rest of a request

    def connection_lost(self, error: Exception | None) -> None:
        # uvloop drops what it has not decrypted yet if the server closes abruptly during a pause.
        if (reply := self._reply) and not error and not reply.is_paused and _ends_by_closing(reply):
            reply.feed(b"", is_last=True)
        elif reply:
            reply.fail("the connection closed before the reply was whole")
        self._when_lost(self)
        del self._parser  # the two refer to each other

    def on_message_begin(self) -> None:
        if self._has_ended:
            raise BadReplyError("a second reply came to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._reply and not self._reply.status:  # else it is a trailer
            self._reply.headers.add(name.decode("latin-1"), value.decode(errors="surrogateescape").strip())

    def on_headers_complete(self) -> None:
        assert self._reply is not None
        if (status := self._parser.get_status_code()) < 200:
            self._reply.headers.clear()  # the real reply follows
            return
        self._reply.begin(status)
        if not self._wants_body:  # the parser can't know that, and would wait for one
            self._has_ended, self._is_reusable = True, False

    def on_message_complete(self) -> None:
        if self._reply and self._reply.status:
            self._has_ended, self._is_reusable = True, self._parser.should_keep_alive()


def _ends_by_closing(reply: Reply) -> bool:
    is_chunked = "chunked" in reply.headers.get("Transfer-Encoding", "").lower()
    return bool(reply.status) and not is_chunked and "Content-Length" not in reply.headers
