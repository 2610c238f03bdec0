"""The relay across the nodes of a cluster.

Each tunnel carries WebSocket frames and begins with one JSON message. After `mirror` it stands for
a control channel: the other node writes to it as it would to a listener. After `join` it stands
for a rendezvous socket. So a listener counts on every node for exactly as long as it can be
reached from there, and a slow reader holds up no traffic but its own.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from trunkline.relay.protocol import ControlMessage, read_head, read_message, send_message
from trunkline.relay.server.channel import Channel, node_of
from trunkline.relay.server.handshake import Denial
from trunkline.relay.server.hub import Arrival, Hub, splice
from trunkline.relay.websocket import WebSocket

if TYPE_CHECKING:
    from trunkline.cluster.mesh import Mesh

LOOK_S = 0.5
ANNOUNCE_WAIT_S = 2.0


class Peers:
    def __init__(self, hub: Hub, mesh: "Mesh | None") -> None:
        """Without a mesh there are no other nodes, and this does nothing."""
        self._hub = hub
        self._mesh = mesh
        self._mirroring: dict[tuple[Channel, str], asyncio.Event] = {}  # set once it was tried
        self._tunnels: dict[WebSocket, str] = {}  # each with the node at its other end
        if mesh:
            hub.tasks.start(self._follow())

    def knows(self, node: str) -> bool:
        return self._mesh is not None and node in self._mesh.tunnels.addresses

    async def announce(self, channel: Channel) -> None:
        """Returns once the other nodes have the channel, or have had long enough."""
        with suppress(TimeoutError):
            async with asyncio.timeout(ANNOUNCE_WAIT_S):
                for tried in self._spread(channel):
                    await tried.wait()

    async def pass_on(self, arrival: Arrival, open_socket: Callable[[], WebSocket]) -> None:
        """Takes a listener to the node where its sender waits."""
        try:
            tunnel = await self._open(node_of(arrival.ticket), "join", arrival._asdict())
        except OSError:
            raise Denial(503, "The sender's node cannot be reached.") from None
        try:
            verdict = await read_head(tunnel)
            if verdict.kind != "admitted":
                raise Denial(**verdict.fields)
            listener = open_socket()
        except BaseException:
            tunnel.abort()
            raise
        self._hub.carry(splice(listener, tunnel), None, listener, tunnel)

    def accept(self) -> WebSocket:
        tunnel = WebSocket(client=False, ends_on_silence=True)
        self._hub.tasks.start(self._serve(tunnel))
        return tunnel

    async def _serve(self, tunnel: WebSocket) -> None:
        kind, fields, _ = await read_head(tunnel)
        self._track(tunnel, fields.pop("node"))

        def admit() -> WebSocket:
            tunnel.write(ControlMessage("admitted", {}).text())
            return tunnel

        if kind == "mirror":
            self._hub.add(Channel(fields["entity"], fields["origin"], admit(), permit=None))
            return
        try:
            self._hub.admit(Arrival(**fields), admit)
        except Denial as refusal:
            said = {"status": refusal.status, "description": str(refusal)}
            tunnel.write(ControlMessage("refused", said).text())
            tunnel.end()

    def _spread(self, channel: Channel) -> list[asyncio.Event]:
        for node in self._reached():
            if (channel, node) not in self._mirroring:
                self._mirroring[channel, node] = asyncio.Event()
                self._hub.tasks.start(self._mirror(channel, node))
        return [self._mirroring[channel, node] for node in self._reached()]

    async def _mirror(self, channel: Channel, node: str) -> None:
        tunnel = None
        try:
            described = {"entity": channel.entity_id, "origin": channel.origin}
            tunnel = channel.mirrors[node] = await self._open(node, "mirror", described)
            await read_head(tunnel)
            self._mirroring[channel, node].set()
            while channel.socket.can_send:
                await channel.send(await read_message(tunnel))
        except OSError:
            pass  # `_follow` tries again
        finally:
            self._mirroring.pop((channel, node)).set()
            channel.mirrors.pop(node, None)
            if tunnel:
                tunnel.end()

    async def _open(self, node: str, kind: str, fields: dict[str, object]) -> WebSocket:
        if self._mesh is None:
            raise ConnectionError("This is not a cluster.")
        tunnel = WebSocket(client=True, ends_on_silence=True)
        await self._mesh.tunnels.open(node, tunnel)
        self._track(tunnel, node)
        await send_message(tunnel, ControlMessage(kind, fields | {"node": self._hub.node_id}))
        return tunnel

    def _track(self, tunnel: WebSocket, node: str) -> None:
        async def until_closed() -> None:
            try:
                await tunnel.wait_closed()
            finally:
                tunnel.abort()
                del self._tunnels[tunnel]

        self._tunnels[tunnel] = node
        self._hub.tasks.start(until_closed())

    def _reached(self) -> list[str]:
        return self._mesh.reached() if self._mesh else []

    async def _follow(self) -> None:
        """The cluster notices a frozen node sooner than a tunnel's own pings would."""
        before: set[str] = set()
        while True:
            reached = set(self._reached())
            if lost := before - reached:
                for tunnel in [each for each, node in self._tunnels.items() if node in lost]:
                    tunnel.abort()
            before = reached
            for channel in self._hub.own_channels():
                self._spread(channel)
            await asyncio.sleep(LOOK_S)
