"""The listener and the web app on loopback, with a stand-in for the AMQP engine."""

import asyncio
import ssl
from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiohttp import web as aioweb

from trunkline.gateway.http import web, websocket_upgrade
from trunkline.gateway.listener import PortListener, is_loopback
from trunkline.gateway.memory.client_memory import ClientMemory
from trunkline.gateway.ports import addresses_for, open_port
from trunkline.gateway.tls_identity import TlsIdentity
from trunkline.server.certificates import ensure_authority
from trunkline.server.folder import AUTHORITY_FILE


class Echo(asyncio.Protocol):
    """Sends back what it gets, and stops reading while it cannot write."""

    def __init__(self):
        self.received_bytes = 0
        self.paused = self.lost = False

    def connection_made(self, transport):
        self.transport = transport
        transport.get_extra_info("meter").account.sign_in()

    def data_received(self, data):
        self.received_bytes += len(data)
        self.transport.write(data)

    def pause_writing(self):
        self.paused = True
        self.transport.pause_reading()

    def resume_writing(self):
        self.paused = False
        self.transport.resume_reading()

    def connection_lost(self, exc):
        self.lost = True


@asynccontextmanager
async def doorway(
    folder, is_local=is_loopback, limits=None, identity=None, silence_s=20, idle_s=75, **app
):
    ensure_authority(folder, ["bus.example.com"])
    identity = identity or TlsIdentity(folder / AUTHORITY_FILE)
    echoes = []

    def amqp():
        echoes.append(Echo())
        return echoes[-1]

    async def scheme(request):
        return aioweb.Response(text=request.scheme)

    routes = [*websocket_upgrade.routes(amqp), aioweb.get("/{path:.*}", scheme)]
    async with web.serving(web.build_app(routes, is_local, **app), idle_s) as http:
        listener = PortListener(
            amqp, http, identity.context, is_local, ClientMemory(limits), silence_s
        )
        sockets = open_port(addresses_for(None), 0)
        await listener.start(sockets)
        trust = ssl.create_default_context(cafile=folder / "ca.pem")
        trust.verify_flags |= ssl.VERIFY_X509_STRICT
        try:
            yield SimpleNamespace(
                port=sockets[0].getsockname()[1],
                addresses=[each.getsockname()[0] for each in sockets],
                trust=trust,
                echoes=echoes,
            )
        finally:
            listener.close()
            for echo in echoes:
                echo.transport.abort()
