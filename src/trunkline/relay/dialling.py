"""Opening a WebSocket as a client."""

import asyncio
import ssl
from collections.abc import Mapping, Sequence
from typing import cast
from urllib.parse import urlsplit

import h11
from wsproto.utilities import generate_accept_token, generate_nonce

from trunkline.relay.errors import NotDelivered
from trunkline.relay.websocket import WebSocket

CONNECT_TIMEOUT_S = 4.0


async def dial(
    url: str,
    tls: ssl.SSLContext | None,
    headers: Mapping[str, str] | None = None,
    subprotocols: Sequence[str] = (),
    *,
    timeout_s: float = CONNECT_TIMEOUT_S,
    ends_on_silence: bool = False,
) -> WebSocket:
    """`tls` decides on encryption, whatever the URL says. Errors never quote the URL's secrets."""
    where = urlsplit(url)
    socket = WebSocket(client=True, ends_on_silence=ends_on_silence)
    handshake = _Handshake(url, headers or {}, subprotocols, socket)
    try:
        async with asyncio.timeout(timeout_s):
            await asyncio.get_running_loop().create_connection(
                lambda: handshake, where.hostname or "", where.port or (443 if tls else 80), ssl=tls
            )
            await handshake.done
    except BaseException as error:
        handshake.abandon()
        if isinstance(error, OSError):
            raise NotDelivered(why_unreachable(error)) from None
        raise
    return socket


def why_unreachable(error: BaseException) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"Its certificate is not trusted ({error.verify_message}). Give its CA file."
    if isinstance(error, TimeoutError):
        return "It does not answer."
    return f"It cannot be reached ({getattr(error, 'strerror', None) or type(error).__name__})."


class _Handshake(asyncio.Protocol):
    def __init__(
        self, url: str, headers: Mapping[str, str], subprotocols: Sequence[str], socket: WebSocket
    ) -> None:
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._socket = socket
        self._transport: asyncio.Transport | None = None
        self._http = h11.Connection(h11.CLIENT)
        self._nonce = generate_nonce()
        where = urlsplit(url)
        fields = {
            **headers,
            "Host": where.netloc,
            "Upgrade": "websocket",
            "Connection": "Upgrade",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": self._nonce.decode(),
        }
        if subprotocols:
            fields["Sec-WebSocket-Protocol"] = ", ".join(subprotocols)
        try:
            target = f"{where.path}?{where.query}"
            request = h11.Request(method="GET", target=target, headers=list(fields.items()))
        except h11.LocalProtocolError:
            raise ValueError("A header has a character that HTTP does not allow.") from None
        self._request = self._http.send(request) + self._http.send(h11.EndOfMessage())

    def abandon(self) -> None:
        self.done.cancel()
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(self._request)

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail("It closed the connection.")

    def data_received(self, data: bytes) -> None:
        if self.done.done() or self._transport is None:
            return
        self._http.receive_data(data)
        try:
            answer = self._http.next_event()
        except h11.RemoteProtocolError:
            self._fail("Its answer is not HTTP.")
            return
        if not isinstance(answer, h11.Response | h11.InformationalResponse):
            return
        headers = dict(answer.headers)
        accepted = headers.get(b"sec-websocket-accept") == generate_accept_token(self._nonce)
        if answer.status_code != 101 or not accepted:
            reason = answer.reason.decode("latin-1")
            self._fail(f"{answer.status_code} {reason}", answer.status_code)
            return
        chosen = headers.get(b"sec-websocket-protocol", b"")
        self._socket.subprotocol = chosen.decode("latin-1") or None
        self._transport.set_protocol(self._socket)
        self._socket.connection_made(self._transport)
        self._socket.data_received(self._http.trailing_data[0])
        self.done.set_result(None)

    def _fail(self, description: str, status: int | None = None) -> None:
        if not self.done.done():
            self.done.set_exception(NotDelivered(description, status))
