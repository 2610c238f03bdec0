"""One listener for every protocol: a connection's first bytes say what it speaks.

`AMQP` is AMQP, 0x16 opens a TLS handshake, inside which we look again, and the rest is HTTP. Once
that is known, the protocol's own object takes over, behind a `Meter`, and the listener drops out.
"""

import asyncio
import ipaddress
import socket
import ssl
from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol, cast

from trunkline.gateway.http_framing import HttpFraming
from trunkline.gateway.late import Late
from trunkline.gateway.memory.accounts import Account
from trunkline.gateway.memory.client_memory import ClientMemory
from trunkline.gateway.meter import Meter
from trunkline.gateway.plain_text import REFUSAL, AmqpRefusal
from trunkline.gateway.tls import TlsLayer
from trunkline.servicebus.errors import BusError, Fault

BACKLOG = 4096
SILENCE_S = 20  # for a connection to show its protocol, the TLS handshake included
# What a stranger's protocol costs before it has done anything.
PLAIN_BYTES = 24 * 1024
TLS_BYTES = 128 * 1024
_AMQP = b"AMQP"
_TLS_HANDSHAKE = 0x16

ProtocolFactory = Callable[[], asyncio.Protocol]
PlainTextRule = Callable[[str], bool]  # whether the peer at this IP address may go without TLS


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


class Accepting(Protocol):
    def close(self) -> None: ...


class PortListener:
    def __init__(
        self,
        amqp: ProtocolFactory | BusError,
        http: ProtocolFactory,
        tls_context: Callable[[], ssl.SSLContext],
        plain_text_from: PlainTextRule = is_loopback,
        memory: ClientMemory | None = None,
        silence_s: float = SILENCE_S,
    ) -> None:
        """`amqp` is an error for a port that refuses it."""
        self._amqp = amqp
        self._http = http
        self._tls_context = tls_context
        self._plain_text_from = plain_text_from
        self._memory = memory or ClientMemory()
        self._silence_s = silence_s
        self._servers: list[Accepting] = []
        self._undecided: dict[asyncio.Transport, asyncio.TimerHandle] = {}

    async def start(
        self,
        sockets: Iterable[socket.socket],
        accept: Callable[[socket.socket, ProtocolFactory], Accepting] | None = None,
    ) -> None:
        """`accept` is for sockets that other processes accept on too."""
        loop, sniffer = asyncio.get_running_loop(), partial(_Sniffer, self)
        for bound in sockets:
            if accept:
                self._servers.append(accept(bound, sniffer))
            else:
                self._servers.append(await loop.create_server(sniffer, sock=bound, backlog=BACKLOG))

    def close(self) -> None:
        """Accept no more. Connections that were handed over are their protocols' to close."""
        for server in self._servers:
            server.close()
        for transport in list(self._undecided):
            self._drop(transport)

    def _watch(self, transport: asyncio.Transport) -> None:
        self._undecided[transport] = asyncio.get_running_loop().call_later(
            self._silence_s, self._drop, transport
        )

    def _forget(self, transport: asyncio.Transport) -> None:
        if timer := self._undecided.pop(transport, None):
            timer.cancel()

    def _drop(self, transport: asyncio.Transport) -> None:
        self._forget(transport)
        transport.abort()


class _Sniffer(asyncio.Protocol):
    def __init__(self, listener: PortListener) -> None:
        self._listener = listener
        self._seen = b""
        self._refusal: BusError | None = None
        self._waits = False
        self._account: Account
        self._socket: asyncio.Transport
        self._transport: asyncio.Transport  # the socket, or TLS over it

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if isinstance(transport, TlsLayer):
            return
        self._socket = self._transport
        listener, peer = self._listener, transport.get_extra_info("peername")
        listener._watch(self._socket)
        self._account = listener._memory.open(peer[0] if peer else "")
        self._account.on_end = lambda error, gently: listener._drop(self._socket)
        try:
            listener._memory.check_address(self._account)
        except BusError as error:
            self._refusal = error  # only its protocol can tell it

    def connection_lost(self, exc: Exception | None) -> None:
        self._listener._forget(self._socket)
        self._account.close()
        self._seen = b""  # or it would wait for the cycle collector

    def data_received(self, data: bytes) -> None:
        self._seen += data
        self._account.count(len(data))
        if self._waits or (len(self._seen) < len(_AMQP) and _AMQP.startswith(self._seen)):
            return
        if self._transport is not self._socket:
            self._hand_over()
            return
        self._waits = True
        self._account.enter(TLS_BYTES if self._opens_tls() else PLAIN_BYTES, self._hand_over)
        if self._waits:
            self._socket.pause_reading()

    def _opens_tls(self) -> bool:
        return self._seen[0] == _TLS_HANDSHAKE and self._transport is self._socket

    def _hand_over(self) -> None:
        transport, account = self._transport, self._account
        if account.closed or transport.is_closing():
            return
        is_http = not (self._opens_tls() or self._seen.startswith(_AMQP))
        if (is_http or self._opens_tls()) and self._waits_for_loading(is_http):
            return
        successor: asyncio.Protocol
        if self._opens_tls():
            successor = TlsLayer(self._listener._tls_context(), inner=self)
        else:
            successor = Meter(account, self._protocol())
            if is_http:
                HttpFraming(successor)
        seen, self._seen, self._waits = self._seen, b"", False
        account.count(-len(seen))
        transport.set_protocol(successor)
        transport.resume_reading()
        successor.connection_made(transport)
        if self._refusal and not seen.startswith(_AMQP) and isinstance(successor, Meter):
            account.end(self._refusal, gently=True)
        successor.data_received(seen)

    def _waits_for_loading(self, is_http: bool) -> bool:
        listener = self._listener
        needed = listener._http if is_http else listener._tls_context
        if not isinstance(needed, Late) or needed.is_loaded:
            return False
        self._waits = True
        self._socket.pause_reading()
        needed.load().add_done_callback(
            lambda _: self._hand_over() if needed.is_loaded else listener._drop(self._socket)
        )
        return True

    def _protocol(self) -> asyncio.Protocol:
        listener, socket = self._listener, self._socket
        # HTTP refuses plain text request by request, because it lets health probes through.
        chosen: ProtocolFactory | BusError = listener._http
        if self._seen.startswith(_AMQP):
            chosen = self._refusal or listener._amqp
            if not may_speak(self._transport, listener._plain_text_from):
                chosen = BusError(Fault.UNAUTHORIZED, REFUSAL)
        if isinstance(chosen, BusError):
            return AmqpRefusal(chosen, on_lost=lambda: listener._forget(socket))
        listener._forget(socket)
        return chosen()
