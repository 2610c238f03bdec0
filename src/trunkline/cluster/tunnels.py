"""Byte streams between nodes, for traffic that must not hold up commands.

A tunnel is a TCP connection of its own, to the same port and under the same TLS as a
`PeerConnection`. Its first byte, `_MARK`, tells the two apart.
"""

import asyncio
import hmac
from collections.abc import Callable
from typing import cast

from trunkline.cluster.timing import SILENCE_S
from trunkline.cluster.tls import PeerTls

_MARK = b"\xc1"  # begins no frame

ProtocolFactory = Callable[[], asyncio.Protocol]


class Tunnels:
    def __init__(self, tls: PeerTls) -> None:
        self.addresses: dict[str, str] = {}  # of the nodes that the mesh dials
        self._tls = tls
        self._factory: ProtocolFactory | None = None

    def serve(self, factory: ProtocolFactory | None) -> None:
        """Sets what handles the tunnels that other nodes open."""
        self._factory = factory

    async def open(self, peer: str, protocol: asyncio.Protocol) -> None:
        """Raises OSError if the node is unknown or does not answer."""
        if peer not in self.addresses:
            raise ConnectionError("It is not a node of this cluster.")
        transport = await self._tls.connect(self.addresses[peer], protocol)
        transport.write(_MARK)

    def accept(self, peer: ProtocolFactory) -> asyncio.Protocol:
        """The protocol of a new connection. Its first byte makes it a tunnel or a `peer`."""
        return _Undecided(peer, self._factory, self._tls.password)


class _Undecided(asyncio.Protocol):
    def __init__(
        self, peer: ProtocolFactory, tunnel: ProtocolFactory | None, password: bytes
    ) -> None:
        self._password = password
        self._seen = b""
        self._peer = peer
        self._tunnel = tunnel

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._timer = asyncio.get_running_loop().call_later(SILENCE_S, self._transport.abort)

    def data_received(self, data: bytes) -> None:
        self._seen += data
        given, data = self._seen[: len(self._password)], self._seen[len(self._password) :]
        if not data:
            return
        self._timer.cancel()
        factory = self._tunnel if data.startswith(_MARK) else self._peer
        if factory is None or not hmac.compare_digest(given, self._password):
            self._transport.abort()
            return
        successor = factory()
        self._transport.set_protocol(successor)
        successor.connection_made(self._transport)
        if rest := data.removeprefix(_MARK):
            successor.data_received(rest)
