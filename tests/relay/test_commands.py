"""`trunkline relay`, as processes."""

import asyncio
import gzip
import hashlib
import json
import socket
import struct

import pytest
from aiohttp import web

from tests.relay.support import MIB, Door, command, noise
from tests.support.host import free_ports
from trunkline.servicebus.entities import Kind


def test_create_list_and_delete(server, name):
    assert server.run("relay", "create", name, "--anonymous").returncode == 0
    listed = json.loads(server.run("relay", "list", "--json").stdout)
    assert {"name": name, "listeners": 0, "anonymous": True} in listed
    assert server.run("relay", "delete", name, "--yes").returncode == 0
    refused = server.run("relay", "expose", name, "1")
    assert refused.returncode == 1
    assert f"There is no hybrid connection '{name}'" in refused.stderr


async def test_mistakes_are_named(server, name, http):
    await Door(server.connection, http).create(name, Kind.QUEUE)
    assert "is a queue" in server.run("relay", "delete", name, "--yes").stderr
    assert "PORT or HOST:PORT" in server.run("relay", "expose", name, "tcp://x").stderr
    assert "Cannot listen" in server.run("relay", "connect", name, server.port).stderr


async def test_a_tcp_service_through_two_namespaces(start_relay):
    async def digest_after_eof(reader, writer):
        data = await reader.read()
        if data == b"crash":
            linger = struct.pack("ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        else:
            writer.write(hashlib.sha256(data).digest() + data)
        writer.close()

    async def ask(data):
        reader, writer = await asyncio.open_connection("127.0.0.1", local_port)
        try:
            writer.write(data)
            writer.write_eof()
            return await reader.read()
        finally:
            writer.close()

    one, two = await start_relay("a"), await start_relay("b")
    env = {"TRUNKLINE_CONNECTION_STRING": one.text, "TRUNKLINE_SECOND_CONNECTION_STRING": two.text}
    folders = ("--data", one.node.folder, "--second-data", two.node.folder)
    service = await asyncio.start_server(digest_after_eof, "127.0.0.1", 0)
    exposing = command("expose", "till", service.sockets[0].getsockname()[1], **env)
    async with exposing, command("connect", "till", "0", *folders) as connect:
        local_port = int(connect.said.rpartition(":")[2])
        data = noise(5 * MIB)
        assert await ask(data) == hashlib.sha256(data).digest() + data
        with pytest.raises(ConnectionResetError):
            await ask(b"crash")

        await one.administer(lambda admin: admin.delete("till"))
        assert (await ask(b"a")).endswith(b"a")
        await one.create("till")
        await one.until_listeners("till", 1)
        await two.stop()
        assert (await ask(b"b")).endswith(b"b")

        service.close()
        with pytest.raises(OSError):
            await ask(b"c")


async def test_an_http_service(relay, http):
    async def handle(request):
        body = await request.read()
        seen = f"{request.method} {request.raw_path} {request.content_length}"
        response = web.Response(status=302, headers={"Seen": seen, "Location": "/next"}, body=body)
        if "zipped" in request.query:
            response.body, response.headers["Content-Encoding"] = gzip.compress(b"text"), "gzip"
        response.headers.extend([("Set-Cookie", "a=1; Path=/"), ("Set-Cookie", "b=2; Path=/b")])
        assert "ServiceBusAuthorization" not in request.headers
        return response

    app = web.Application(client_max_size=8 * MIB)
    app.router.add_route("*", "/base/{path:.*}", handle)
    runner = web.AppRunner(app)
    await runner.setup()
    (port,) = free_ports(1)
    await web.TCPSite(runner, "127.0.0.1", port).start()
    env = {"TRUNKLINE_CONNECTION_STRING": relay.text}
    exposing = command("expose", "till", f"http://127.0.0.1:{port}/base", **env)
    async with exposing, command("connect", "till", "0", "--http", **env) as connect:
        url = connect.said.split()[-1]
        for size in (3, 3 * MIB):
            options = {"data": noise(size), "allow_redirects": False, "expect100": True}
            async with http.post(f"{url}/a%20b?c=1", **options) as response:
                assert (response.status, await response.read()) == (302, noise(size))
                assert response.headers["Seen"] == f"POST /base/a%20b?c=1 {size}"
                assert response.headers.getall("Set-Cookie") == ["a=1; Path=/", "b=2; Path=/b"]
                assert "Content-Security-Policy" not in response.headers
        async with http.get(f"{url}/?zipped", allow_redirects=False) as response:
            assert await response.read() == b"text"
        async with http.head(f"{url}/?zipped") as response:
            assert response.content_length == len(gzip.compress(b"text"))
        async with http.get(url, headers={"Host": "rebound.invalid"}) as response:
            assert response.status == 403

        direct = await relay.call("GET", "till/x", allow_redirects=False)
        assert direct.headers["Seen"] == "GET /base/x None"
        await runner.cleanup()
        assert (await relay.call("GET", "till/x")).status == 503
