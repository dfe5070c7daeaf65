"""Against a server on a bare socket, which writes what each test tells it to."""

import asyncio
import gzip
import re
import zlib
from types import SimpleNamespace

import pytest
from multidict import CIMultiDict
from yarl import URL

from proxy.http_client.client import Address, Client, Upload
from proxy.http_client.connection import MAX_HEAD_BYTES
from proxy.http_client.reply import MAX_UNPACKED_BYTES, BadReplyError
from tests.support.rig import eventually

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
CLOSE = None  # in a script, closes the connection


def sized(body, headers=b""):
    return b"%s%sContent-Length: %d\r\n\r\n%s" % (OK, headers, len(body), body)


def byte_by_byte(data):
    return [data[at : at + 1] for at in range(len(data))]


@pytest.fixture
async def serve(stack):
    """Each request gets the next script: a list of pieces, which are written apart."""

    async def start(*scripts, reads_body=True):
        server, unplayed = SimpleNamespace(heard=[], connections=0, open=0, written=0, writer=None), iter(scripts)

        async def talk(reader, writer):
            stack.callback(asyncio.current_task().cancel)
            server.connections, server.open, server.writer = server.connections + 1, server.open + 1, writer
            try:
                while not writer.is_closing():
                    head = await reader.readuntil(b"\r\n\r\n")
                    length = re.search(rb"Content-Length: (\d+)", head)
                    server.heard.append(head + await reader.readexactly(int(length[1]) if length and reads_body else 0))
                    for piece in next(unplayed):
                        writer.close() if piece is CLOSE else writer.write(piece)
                        await writer.drain()
                        await asyncio.sleep(0.001)
                        server.written += 1
                    if not reads_body:
                        await asyncio.Event().wait()
            except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
                pass
            writer.close()
            server.open -= 1

        listening = await asyncio.start_server(talk, "127.0.0.1", 0)
        stack.callback(listening.close)
        server.client, url = Client(), URL(f"http://127.0.0.1:{listening.sockets[0].getsockname()[1]}/path?q=1")
        stack.push_async_callback(server.client.close)

        def send(method="POST", body=b"{}", **headers):
            return server.client.send(method, Address.of(url), CIMultiDict(headers), Upload(body))

        async def fetch(*arguments):
            with await send(*arguments) as reply:
                return await reply.read_all(1 << 30)

        server.send, server.fetch, server.authority = send, fetch, url.authority
        return server

    return start


async def test_what_a_request_looks_like(serve):
    server = await serve([sized(b"")], [sized(b"")])
    await server.send(Note="caf\udce9")
    await server.send("GET", b"", **{"User-Agent": "agent/1"})
    post, get = [each.decode("latin-1").split("\r\n") for each in server.heard]
    shared = [f"Host: {server.authority}", "Accept-Encoding: gzip"]
    assert (post[0], post[-2:]) == ("POST /path?q=1 HTTP/1.1", ["", "{}"])
    assert set(post[1:-2]) == {*shared, "Content-Length: 2", "Note: café", "User-Agent: spendgate"}
    assert set(get[1:-2]) == {*shared, "User-Agent: agent/1"}


@pytest.mark.parametrize("value", ["a\r\nOther: b", "a\nb", "a\rb"])
async def test_a_line_break_in_a_header_is_never_sent(serve, value):
    server = await serve([sized(b"ok")])
    with pytest.raises(ValueError, match="line break"):
        await server.send(Note=value)
    assert (await server.fetch(), len(server.heard), server.connections) == (b"ok", 1, 1)


WHOLE_REPLIES = {
    "a length": [sized(b"hello")],
    "chunks": [CHUNKED + b"2\r\nhe\r\n3;note\r\nllo\r\n0\r\n\r\n"],
    "a trailer": [CHUNKED + b"5\r\nhello\r\n0\r\nContent-Type: other\r\n\r\n"],
    "early hints": [b"HTTP/1.1 103 Early Hints\r\nContent-Type: other\r\n\r\n" + sized(b"hello")],
    "bare line feeds": [b"HTTP/1.1 200 OK\nContent-Length: 5\n\nhello"],
    "closing": [b"HTTP/1.0 200 OK\r\n\r\nhello", CLOSE],
    "gzip in two members": [sized(gzip.compress(b"he") + gzip.compress(b"llo"), b"Content-Encoding: GZIP\r\n")],
    "deflate": [sized(zlib.compress(b"hello"), b"Content-Encoding: deflate\r\n")],
}


@pytest.mark.parametrize("script", WHOLE_REPLIES.values(), ids=WHOLE_REPLIES)
async def test_a_reply_is_read_however_it_is_framed_and_cut(serve, script):
    server = await serve(script, [*byte_by_byte(script[0]), *script[1:]])
    for _ in range(2):
        reply = await server.send()
        assert (reply.status, await reply.read_all(5), reply.is_whole) == (200, b"hello", True)
        assert "Content-Type" not in reply.headers
    assert server.connections == (2 if CLOSE in script else 1)


BROKEN_REPLIES = {
    "short of its length": [sized(b"hello!")[:-1], CLOSE],
    "no last chunk": [CHUNKED + b"5\r\nhello\r\n", CLOSE],
    "a malformed chunk": [CHUNKED + b"5\r\nhello\r\nnonsense\r\n"],
}


@pytest.mark.parametrize("script", BROKEN_REPLIES.values(), ids=BROKEN_REPLIES)
async def test_a_broken_reply_gives_what_came_and_then_fails(serve, script):
    server = await serve(script)
    reply = await server.send()
    await eventually(lambda: not server.open)
    assert await reply.read() == b"hello"
    with pytest.raises(BadReplyError):
        await reply.read()
    assert not reply.is_whole


NO_REPLIES = {
    "silence": [CLOSE],
    "another protocol": [b"SSH-2.0-server\r\n"],
    "an upgrade": [b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: other\r\n\r\n"],
    "two lengths": [sized(b"hello", b"Content-Length: 4\r\n")],
    "an endless head": [OK + b"Long: " + b"x" * MAX_HEAD_BYTES],
    "brotli": [sized(b"hello", b"Content-Encoding: br\r\n")],
}


@pytest.mark.parametrize("script", NO_REPLIES.values(), ids=NO_REPLIES)
async def test_what_is_no_reply_fails_only_its_own_request(serve, script):
    server = await serve(script, [sized(b"ok")])
    with pytest.raises(BadReplyError):
        await server.fetch()
    assert await server.fetch() == b"ok"


@pytest.mark.parametrize("is_at_once", [True, False])
async def test_a_reply_that_nobody_asked_for_reaches_nobody(serve, is_at_once):
    replies = [sized(b"first"), sized(b"stray")]
    server = await serve([b"".join(replies)] if is_at_once else replies, [sized(b"second")])
    assert await server.fetch() == b"first"
    await eventually(lambda: not server.open)
    assert await server.fetch() == b"second"


async def test_a_reply_to_head_has_no_body_whatever_length_it_names(serve):
    server = await serve([OK + b"Content-Length: 5\r\n\r\n"], [sized(b"ok")])
    assert (await server.fetch("HEAD", b""), await server.fetch()) == (b"", b"ok")


async def test_a_connection_is_not_reused_if_the_server_will_close_it_or_has_not_read_the_request(serve):
    server = await serve([sized(b"a", b"Connection: close\r\n")], [sized(b"b")], [sized(b"c")], reads_body=False)
    bodies = [await server.fetch("POST", body) for body in (b"", bytes(32 << 20), b"")]
    assert (bodies, server.connections) == ([b"a", b"b", b"c"], 3)


async def test_an_idle_connection_is_closed_and_never_reused_late(serve, monkeypatch, stack):
    monkeypatch.setattr("proxy.http_client.client.IDLE_SECONDS", 0.01)
    server = await serve([sized(b"a")], [sized(b"b")])
    await server.fetch()
    await asyncio.sleep(0.02)
    assert (await server.fetch(), server.connections) == (b"b", 2)
    stack.callback(asyncio.create_task(server.client.close_idle_forever()).cancel)
    await eventually(lambda: not server.open)


async def test_giving_up_hangs_up_but_closing_a_whole_reply_spares_the_next(serve):
    server = await serve([sized(b"a")], [CHUNKED, b"1\r\nb\r\n"], [])
    first, second = await server.send(), await server.send()
    first.close()
    assert (await second.read(), await first.read(), server.connections) == (b"b", b"a", 1)
    second.close()
    await eventually(lambda: not server.open)
    waiting = asyncio.create_task(server.send())
    await eventually(lambda: len(server.heard) == 3)
    waiting.cancel()
    await eventually(lambda: not server.open)


async def test_a_slow_reader_holds_the_server_back_and_loses_nothing(serve):
    pieces = [bytes([number]) * (1 << 20) for number in range(64)]
    server = await serve([OK + b"Content-Length: %d\r\n\r\n" % (64 << 20), *pieces], [sized(b"ok")])
    reply = await server.send()
    first = await reply.read()
    await eventually(lambda: server.writer.transport.get_write_buffer_size())
    await asyncio.sleep(0.1)
    assert server.written < 32
    assert first + await reply.read_all(64 << 20) == b"".join(pieces)
    assert (await server.fetch(), server.connections) == (b"ok", 1)


async def test_a_small_reply_unpacks_to_a_huge_one_only_piece_by_piece(serve):
    packed = sized(gzip.compress(bytes(8 * MAX_UNPACKED_BYTES + 1)), b"Content-Encoding: gzip\r\n")
    server = await serve([packed], [packed])
    reply, sizes = await server.send(), []
    while piece := await reply.read():
        sizes.append(len(piece))
    assert (max(sizes), sum(sizes)) == (MAX_UNPACKED_BYTES, 8 * MAX_UNPACKED_BYTES + 1)
    with pytest.raises(BadReplyError, match="longer than"):
        await (await server.send()).read_all(MAX_UNPACKED_BYTES)
