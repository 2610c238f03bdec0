"""Microsoft's Node packages, unmodified."""

import asyncio

import pytest

from tests.relay.hyco_peers import hyco
from tests.relay.support import echo_connection, echo_request, noise
from trunkline.relay import Caller, Listener

pytestmark = [pytest.mark.servers, pytest.mark.usefixtures("shared")]


@pytest.mark.parametrize(("kind", "scheme"), [("ws", "http"), ("ws", "https"), ("https", "https")])
async def test_with_each_other(server, name, kind, scheme):
    async with (
        hyco(f"{kind}-listen", server, name, scheme),
        hyco(f"{kind}-send", server, name, scheme),
    ):
        pass


@pytest.mark.parametrize("role", ["ws-send", "https-send"])
async def test_their_senders_with_our_listener(server, name, role):
    handlers = {"on_request": echo_request, "on_connection": echo_connection}
    async with Listener(server.connection_string, name, **handlers), hyco(role, server, name):
        pass


async def test_our_caller_with_their_websocket_listener(server, name):
    async with hyco("ws-listen", server, name), Caller(server.connection_string, name) as caller:
        socket = await caller.connect("/suffix?own=1", subprotocols=["a", "b"])
        async with socket:
            assert socket.subprotocol == "a"
            await socket.send(noise(500_000))
            assert await socket.receive() == noise(500_000)


async def test_our_caller_with_their_http_listener(server, name):
    async with hyco("https-listen", server, name), Caller(server.connection_string, name) as caller:
        for method, status in (("GET", 200), ("GET", 204), ("HEAD", 200), ("DELETE", 404)):
            reply = await caller.request(method, f"/x?status={status}")
            assert (reply.status, reply.body) == (status, b"")
            assert reply.headers["Seen"] == f"{method} /{name}/x?status={status}"
        for size in (10, 65_000, 65_536, 65_537, 1_000_000):
            for manner in ("whole", "pieces"):
                assert (await caller.request("GET", f"?size={size}&{manner}")).body == b"x" * size
        bodies = [noise(size) for size in range(1, 150_000, 3_000)]
        replies = await asyncio.gather(*(caller.request("POST", body=body) for body in bodies))
        assert [reply.body for reply in replies] == bodies
