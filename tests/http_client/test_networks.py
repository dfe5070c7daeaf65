"""TLS and HTTP proxies, in a process of its own, which has the real event loop and reads SSL_CERT_FILE as it starts."""

import asyncio
import base64
import json
import re
import socket
from contextlib import suppress

import pytest
from aiohttp import web
from yarl import URL

from proxy.demo.provider import create_app
from tests.support.certificates import self_signed

HOST = "provider.invalid"
LOGIN = b"Proxy-Authorization: Basic " + base64.b64encode(b"ann:p@ss")


@pytest.fixture
async def tls_provider(stack, tmp_path):
    async def start(name):
        pem, context = await asyncio.to_thread(self_signed, tmp_path, name)
        runner = web.AppRunner(create_app(), access_log=None, shutdown_timeout=0.01)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        return runner.addresses[0][1], {"SSL_CERT_FILE": str(pem)}

    return start


@pytest.fixture
async def http_proxy(stack):
    """Takes every connection to one port on loopback. Returns its URL, and what came on each connection."""

    async def start(port):
        heard = []

        async def copy(reader, writer, kept):
            with suppress(ConnectionError):
                while data := await reader.read(1 << 16):
                    kept += data
                    writer.write(data)
            writer.close()

        async def relay(reader, writer):
            heard.append(head := bytearray(await reader.readuntil(b"\r\n\r\n")))
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n") if head.startswith(b"CONNECT") else far_writer.write(bytes(head))
            await asyncio.gather(copy(reader, far_writer, head), copy(far_reader, writer, bytearray()))

        server = await asyncio.start_server(relay, "127.0.0.1", 0)
        stack.callback(server.close)
        return f"http://ann:p%40ss@127.0.0.1:{server.sockets[0].getsockname()[1]}", heard

    return start


async def three_calls(rig):
    replies = [await rig.call(), await rig.call("word " * 100_000, stream=True), await rig.call()]
    assert [reply.status for reply in replies] == [200] * 3
    assert [(call["outcome"], call["estimated"]) for call in await rig.calls()] == [("ok", False)] * 3


@pytest.mark.slow
async def test_calls_over_tls_and_an_end_with_the_connection_open(spawn, tls_provider):
    port, trust = await tls_provider("localhost")
    rig = await spawn(env=trust, upstreams={"mock": {"base_url": f"https://localhost:{port}/v1"}})
    await three_calls(rig)
    rig.process.terminate()
    assert await asyncio.to_thread(rig.process.wait, 30) == 0
    assert not re.search("ERROR|WARNING|Traceback", rig.config.with_name("serve.log").read_text())


async def test_calls_over_tls_share_one_tunnel_through_an_http_proxy(spawn, tls_provider, http_proxy):
    port, trust = await tls_provider(HOST)
    url, heard = await http_proxy(port)
    await three_calls(
        await spawn(env=trust | {"HTTPS_PROXY": url}, upstreams={"mock": {"base_url": f"https://{HOST}/v1"}})
    )
    [tunnel] = heard
    assert tunnel.startswith(f"CONNECT {HOST}:443 ".encode()) and LOGIN in tunnel and b"word" not in tunnel


async def test_each_plain_call_through_an_http_proxy_names_its_host_and_login(gate, provider, http_proxy, monkeypatch):
    url, heard = await http_proxy(URL(provider).port)
    monkeypatch.setenv("http_proxy", url)
    monkeypatch.setenv("no_proxy", "")
    await three_calls(await gate(upstreams={"mock": {"base_url": f"http://{HOST}/v1"}}))
    [requests] = heard
    assert re.findall(rb"POST (\S+)", requests) == [f"http://{HOST}/v1/chat/completions".encode()] * 3
    assert requests.count(LOGIN) == 3


@pytest.mark.slow
@pytest.mark.parametrize("states_length", [True, False])
async def test_a_large_reply_is_whole_though_its_server_ends_tls_abruptly(spawn, stack, tmp_path, states_length):
    reply = json.dumps({"choices": [{"message": {"content": "x" * 3_000_000}}], "usage": {"prompt_tokens": 1}}).encode()
    head = b"HTTP/1.1 200 OK\r\n%s\r\n" % (b"Content-Length: %d\r\n" % len(reply) * states_length)
    pem, context = await asyncio.to_thread(self_signed, tmp_path, "localhost")
    listening = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    listening.settimeout(30)

    def answer():
        with context.wrap_socket(listening.accept()[0], server_side=True) as connection:
            while (heard := connection.recv(1 << 16)) and not heard.endswith(b"}"):
                pass
            connection.sendall(head + reply)

    upstreams = {"abrupt": {"base_url": f"https://localhost:{listening.getsockname()[1]}/v1"}}
    rig = await spawn(env={"SSL_CERT_FILE": str(pem)}, upstreams=upstreams)
    for _ in range(5):
        _, got = await asyncio.gather(asyncio.to_thread(answer), rig.call())
        assert (got.status, len(got.body)) == (200, len(reply))
