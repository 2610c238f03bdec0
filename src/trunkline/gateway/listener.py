"""One listener for every protocol: a connection's first bytes say what it speaks.

`AMQP` is AMQP, 0x16 opens a TLS handshake, inside which we look again, and the rest is HTTP. Once
that is known, the protocol's own object takes over the transport and the listener drops out.
"""

import asyncio
import ipaddress
import socket
import ssl
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import cast

from trunkline.gateway.plain_text import AmqpRefusal
from trunkline.gateway.tls import TlsLayer

BACKLOG = 4096
_AMQP = b"AMQP"
_TLS_HANDSHAKE = 0x16

ProtocolFactory = Callable[[], asyncio.Protocol]
PlainTextRule = Callable[[str], bool]  # whether the peer at this IP address may go without TLS


@dataclass(frozen=True)
class ListenerLimits:
    """For connections that have not yet shown their protocol, the TLS handshake included."""

    silence_s: float = 20
    undecided_max: int = 8192


def is_loopback(address: str) -> bool:
    try:
        ip = ipaddress.ip_address(address)
    except ValueError:
        return False
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


def may_speak(transport: asyncio.BaseTransport, plain_text_from: PlainTextRule) -> bool:
    if transport.get_extra_info("sslcontext") is not None:
        return True
    peer = transport.get_extra_info("peername")
    return peer is not None and plain_text_from(peer[0])


class Listener:
    def __init__(
        self,
        amqp: ProtocolFactory,
        http: ProtocolFactory,
        tls_context: Callable[[], ssl.SSLContext],
        plain_text_from: PlainTextRule = is_loopback,
        limits: ListenerLimits | None = None,
    ) -> None:
        self._amqp = amqp
        self._http = http
        self._tls_context = tls_context
        self._plain_text_from = plain_text_from
        self._limits = limits or ListenerLimits()
        self._servers: list[asyncio.Server] = []
        self._undecided: dict[asyncio.Transport, asyncio.TimerHandle] = {}  # oldest first

    async def start(self, sockets: Iterable[socket.socket]) -> None:
        loop = asyncio.get_running_loop()
        for bound in sockets:
            server = await loop.create_server(lambda: _Sniffer(self), sock=bound, backlog=BACKLOG)
            self._servers.append(server)

    def close(self) -> None:
        """Accept no more. Connections that were handed over are their protocols' to close."""
        for server in self._servers:
            server.close()
        for transport in list(self._undecided):
            self._drop(transport)

    def _watch(self, transport: asyncio.Transport) -> None:
        if len(self._undecided) >= self._limits.undecided_max:
            # The oldest goes, so that silent peers cannot keep out one that speaks at once.
            self._drop(next(iter(self._undecided)))
        self._undecided[transport] = asyncio.get_running_loop().call_later(
            self._limits.silence_s, self._drop, transport
        )

    def _forget(self, transport: asyncio.Transport) -> None:
        if timer := self._undecided.pop(transport, None):
            timer.cancel()

    def _drop(self, transport: asyncio.Transport) -> None:
        self._forget(transport)
        transport.abort()


class _Sniffer(asyncio.Protocol):
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._seen = b""
        self._socket: asyncio.Transport
        self._transport: asyncio.Transport  # the socket, or TLS over it

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if not isinstance(transport, TlsLayer):
            self._socket = self._transport
            self._listener._watch(self._socket)

    def connection_lost(self, exc: Exception | None) -> None:
        self._listener._forget(self._socket)

    def data_received(self, data: bytes) -> None:
        seen, self._seen = self._seen + data, b""
        listener, transport = self._listener, self._transport
        successor: asyncio.Protocol
        if len(seen) < len(_AMQP) and _AMQP.startswith(seen):
            self._seen = seen
            return
        if seen[0] == _TLS_HANDSHAKE and transport is self._socket:
            successor = TlsLayer(listener._tls_context(), inner=self)
        elif seen.startswith(_AMQP) and not may_speak(transport, listener._plain_text_from):
            successor = AmqpRefusal(on_lost=lambda: listener._forget(transport))
        else:
            # HTTP refuses plain text request by request, because it lets health probes through.
            successor = listener._amqp() if seen.startswith(_AMQP) else listener._http()
            listener._forget(self._socket)
        transport.set_protocol(successor)
        successor.connection_made(transport)
        successor.data_received(seen)
