"""This node's links: it dials every other live node, and each of them dials it."""

import asyncio
import logging
import socket
from collections.abc import Sequence

from trunkline.cluster.hosting import Hosting
from trunkline.cluster.inbound import Inbound
from trunkline.cluster.link import Link, Me
from trunkline.cluster.outbound import Outbound
from trunkline.cluster.timing import SILENCE_S
from trunkline.cluster.tls import PeerTls
from trunkline.cluster.tunnels import Tunnels

REDIAL_S = 0.25

_log = logging.getLogger(__name__)


class Mesh:
    def __init__(self, me: Me, hosting: Hosting, tls: PeerTls) -> None:
        self.tunnels = Tunnels(tls)
        self._me = me
        self._hosting = hosting
        self._tls = tls
        self._members: dict[str, str] = {}
        self._inbound: dict[str, Inbound] = {}
        self._outbound: dict[str, Outbound] = {}
        self._dialling: dict[str, asyncio.Task[None]] = {}
        self._servers: list[asyncio.Server] = []
        self._closed = False

    async def listen(self, sockets: Sequence[socket.socket]) -> None:
        for each in sockets:
            server = await asyncio.get_running_loop().create_server(
                lambda: self.tunnels.accept(
                    lambda: Inbound(self._me, self._hosting, self._greeted)
                ),
                sock=each,
                ssl=self._tls.server,
                ssl_handshake_timeout=SILENCE_S,
            )
            self._servers.append(server)

    def meet(self, members: dict[str, str]) -> None:
        """The addresses of the live nodes, by id. A working link stays even if not listed."""
        self._members = members
        for peer, address in members.items():
            self._dial(peer, address)

    def reached(self) -> list[str]:
        return [peer for peer, link in self._outbound.items() if link.open]

    def links(self) -> list[Link]:
        return [link for link in (*self._inbound.values(), *self._outbound.values()) if link.open]

    def nudge(self) -> None:
        """Have the others look at the leases now."""
        for link in self._inbound.values():
            link.send(["nudge"])

    async def close(self) -> None:
        self._closed = True
        for server in self._servers:
            server.close()
        for link in self.links():
            link.end("this node is stopping", flush=True)
        tasks = list(self._dialling.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _greeted(self, link: Inbound, address: str) -> None:
        if self._closed:
            link.end("this node is stopping")
            return
        # Commands that are late on the earlier link must not follow those on this one.
        if earlier := self._inbound.get(link.peer):
            earlier.end("its node has connected again")
        self._inbound = {peer: each for peer, each in self._inbound.items() if each.open}
        self._inbound[link.peer] = link
        self._dial(link.peer, address)

    def _dial(self, peer: str, address: str) -> None:
        if peer != self._me.id and peer not in self._dialling and not self._closed:
            self._dialling[peer] = asyncio.create_task(self._stay_connected(peer, address))

    async def _stay_connected(self, peer: str, address: str) -> None:
        fields = {"peer": peer, "address": address}
        reported = False
        self.tunnels.addresses[peer] = address
        try:
            while True:
                link = self._outbound[peer] = Outbound(self._me, peer, self._hosting.ports)
                reason = await _connect(link, address, self._tls)
                if link.greeted.is_set():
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


async def _connect(link: Outbound, address: str, tls: PeerTls) -> str:
    """Returns once the link has failed or ended, with the reason."""
    try:
        await tls.connect(address, link)
    except OSError as error:
        link.end(str(error) or "it does not answer")
    return await asyncio.shield(link.closed)
