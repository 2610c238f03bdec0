"""Relays to test against, and peers written with aiohttp's WebSocket client rather than ours."""

import asyncio
import hashlib
import random
import time
from contextlib import asynccontextmanager

import aiohttp
from yarl import URL

from tests.support.server import TRUNKLINE, environment
from tests.support.waiting import DEADLINE_S, eventually
from trunkline.relay import Response
from trunkline.remote.administration import RemoteAdministration
from trunkline.remote.endpoint import Endpoint
from trunkline.servicebus.entities import EntityDescription, Kind

MIB = 1024 * 1024


class Door:
    """One address of a namespace, and a plain client for it."""

    def __init__(self, connection, http):
        self.connection = connection
        self.http = http
        self.text = connection.text()
        self.url = connection.http_url

    def token(self, path="", life_s=3600):
        return self.connection.token(path, int(time.time()) + life_s)

    async def administer(self, request):
        async with RemoteAdministration(Endpoint.from_connection_string(self.connection)) as admin:
            return await request(admin)

    async def create(self, name, kind=Kind.HYBRID_CONNECTION, **settings):
        await self.administer(lambda admin: admin.create(name, EntityDescription(kind, **settings)))

    async def listeners(self, name):
        return (await self.administer(lambda admin: admin.get(name))).listener_count

    async def until_listeners(self, name, count):
        async def reached():
            return await self.listeners(name) == count

        await eventually(reached, what=f"{count} listeners")

    def signed(self, token=None):
        token = self.token() if token is None else token
        return {"ServiceBusAuthorization": token} if token else {}

    async def open(self, path, action, token=None, headers=None, **options):
        url = f"{self.url}/$hc/{path}{'&' if '?' in path else '?'}sb-hc-action={action}"
        return await self.join(url, headers=self.signed(token) | (headers or {}), **options)

    async def join(self, address, **options):
        return await self.http.ws_connect(URL(address, encoded=True), max_msg_size=0, **options)

    async def pair(self, name, control):
        """A sender's socket and the listener's end of it."""
        connecting = asyncio.create_task(self.open(name, "connect"))
        accepted = await self.join((await control.receive_json())["accept"]["address"])
        return await connecting, accepted

    def call(self, method, path, token=None, headers=None, **options):
        """A task that gives the response, with its body in `.data`."""

        async def send():
            url = URL(f"{self.url}/{path}", encoded=True)
            fields = self.signed(token) | (headers or {})
            async with self.http.request(method, url, headers=fields, **options) as response:
                response.data = await response.read()
            return response

        return asyncio.create_task(send())


def client():
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
    )


async def refusal(opening):
    try:
        await opening
    except aiohttp.WSServerHandshakeError as error:
        return error.status
    raise AssertionError("The handshake succeeded.")


async def close_code(socket):
    message = await socket.receive(DEADLINE_S)
    assert message.type is aiohttp.WSMsgType.CLOSE, message
    return message.data


async def respond(socket, request, body=b"", **fields):
    head = {"requestId": request["id"], "statusCode": 200, "body": bool(body)} | fields
    await socket.send_json({"response": head})
    if body:
        await socket.send_bytes(body)


async def echo_connection(offer):
    socket = await offer.accept(*offer.subprotocols[-1:])
    async for message in socket:
        await socket.send(message)


async def echo_request(request):
    return Response(200, await request.read(64 * MIB), {"Seen": f"{request.method} {request.path}"})


def noise(size):
    return random.Random(size).randbytes(size)


class Flood:
    """Numbered megabytes, produced as fast as they are taken."""

    def __init__(self, mib):
        self.mib = mib
        self.taken = 0
        self.digest = hashlib.sha256()

    async def __aiter__(self):
        for number in range(self.mib):
            chunk = number.to_bytes(4) * (MIB // 4)
            self.digest.update(chunk)
            yield chunk
            self.taken += 1

    async def stalls(self):
        """Waits until no more is taken, which must happen well before the end."""
        await eventually(lambda: self.taken)
        before = None
        while before != self.taken:
            before = self.taken
            await asyncio.sleep(0.3)
        assert self.taken < self.mib * 0.75

    async def arrives_as(self, chunks):
        digest = hashlib.sha256()
        async for chunk in chunks:
            digest.update(chunk)
        assert (self.taken, digest.digest()) == (self.mib, self.digest.digest())


@asynccontextmanager
async def command(*args, **env):
    """A running `trunkline relay` command, with the first line that it printed in `.said`."""
    process = await asyncio.create_subprocess_exec(
        *TRUNKLINE, "relay", *map(str, args), env=environment(**env), stdout=asyncio.subprocess.PIPE
    )
    try:
        process.said = (await asyncio.wait_for(process.stdout.readline(), DEADLINE_S)).decode()
        assert process.said, "The command ended."
        yield process
        process.terminate()
        assert await asyncio.wait_for(process.wait(), DEADLINE_S) == 0
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
