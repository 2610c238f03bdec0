"""This node's connections: it dials every other live node, and each of them dials it."""

import asyncio
import logging
import socket
from collections.abc import Sequence

from trunkline.cluster.ownership import LocalBrokers
from trunkline.cluster.peers import InboundConnection, LocalNode, OutboundConnection, PeerConnection
from trunkline.cluster.timing import SILENCE_S
from trunkline.cluster.tls import PeerTls
from trunkline.cluster.tunnels import Tunnels

REDIAL_S = 0.25

_log = logging.getLogger(__name__)


class Mesh:
    def __init__(self, local: LocalNode, brokers: LocalBrokers, tls: PeerTls) -> None:
        self.tunnels = Tunnels(tls)
        self._local = local
        self._brokers = brokers
        self._tls = tls
        self._members: dict[str, str] = {}
        self._inbound: dict[str, InboundConnection] = {}
        self._outbound: dict[str, OutboundConnection] = {}
        self._dialling: dict[str, asyncio.Task[None]] = {}
        self._servers: list[asyncio.Server] = []
        self._closed = False

    async def listen(self, sockets: Sequence[socket.socket]) -> None:
        for each in sockets:
            server = await asyncio.get_running_loop().create_server(
                lambda: self.tunnels.accept(
                    lambda: InboundConnection(self._local, self._brokers, self._greeted)
                ),
                sock=each,
                ssl=self._tls.server,
                ssl_handshake_timeout=SILENCE_S if self._tls.server else None,
            )
            self._servers.append(server)

    def meet(self, members: dict[str, str]) -> None:
        """The addresses of the live nodes, by id. A working connection stays even if not listed."""
        self._members = members
        for peer, address in members.items():
            self._dial(peer, address)

    def reached(self) -> list[str]:
        return [peer for peer, connection in self._outbound.items() if connection.open]

    def connection_to(self, peer: str) -> OutboundConnection | None:
        connection = self._outbound.get(peer)
        return connection if connection is not None and connection.open else None

    def connections(self) -> list[PeerConnection]:
        return [each for each in (*self._inbound.values(), *self._outbound.values()) if each.open]

    def nudge(self) -> None:
        """Have the others look at the leases now."""
        for connection in self._inbound.values():
            connection.send(["nudge"])

    async def close(self) -> None:
        self._closed = True
        for server in self._servers:
            server.close()
        for connection in self.connections():
            connection.end("this node is stopping", flush=True)
        tasks = list(self._dialling.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _greeted(self, connection: InboundConnection, address: str) -> None:
        if self._closed:
            connection.end("this node is stopping")
            return
        # Commands that are late on the earlier connection must not follow those on this one.
        if earlier := self._inbound.get(connection.peer):
            earlier.end("its node has connected again")
        self._inbound = {peer: each for peer, each in self._inbound.items() if each.open}
        self._inbound[connection.peer] = connection
        self._dial(connection.peer, address)

    def _dial(self, peer: str, address: str) -> None:
        if peer != self._local.id and peer not in self._dialling and not self._closed:
            self._dialling[peer] = asyncio.create_task(self._stay_connected(peer, address))

    async def _stay_connected(self, peer: str, address: str) -> None:
        fields = {"peer": peer, "address": address}
        reported = False
        self.tunnels.addresses[peer] = address
        try:
            while True:
                connection = OutboundConnection(self._local, peer, self._brokers.ports)
                self._outbound[peer] = connection
                reason = await _connect(connection, address, self._tls)
                if connection.greeted.is_set():
                    _log.info("peer.disconnected", extra=fields | {"reason": reason})
                    reported = False
                elif not reported and peer in self._members:
                    _log.warning("peer.unreachable", extra=fields | {"reason": reason})
                    reported = True
                await asyncio.sleep(REDIAL_S)
                if peer not in self._members:
                    return
        finally:
            del self._dialling[peer], self.tunnels.addresses[peer]
            self._outbound.pop(peer).end("this node is stopping")


async def _connect(connection: OutboundConnection, address: str, tls: PeerTls) -> str:
    """Returns once the connection has failed or ended, with the reason."""
    try:
        await tls.connect(address, connection)
    except OSError as error:
        connection.end(str(error) or "it does not answer")
    return await asyncio.shield(connection.closed)
