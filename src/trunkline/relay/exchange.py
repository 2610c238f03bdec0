"""An HTTP request and its response, at the listener."""

import logging
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from multidict import CIMultiDict

from trunkline.relay import protocol
from trunkline.relay.dialling import dial
from trunkline.relay.errors import RelayError
from trunkline.relay.hybrid_connection import HybridConnection
from trunkline.relay.protocol import ControlMessage
from trunkline.relay.websocket import MESSAGE_BYTES_MAX, WebSocket

_SEND_BYTES = 64 * 1024

_log = logging.getLogger(__name__)


class _TooLarge(Exception):
    pass


@dataclass
class Request:
    method: str
    path: str  # what follows the hybrid connection's name, with the query, percent-encoded
    headers: CIMultiDict[str]
    length: int | None  # of the body, if known
    body: AsyncIterator[bytes]

    async def read(self, size_max: int = MESSAGE_BYTES_MAX) -> bytes:
        """The whole body. Past `size_max` the handler ends, and the sender gets 413."""
        whole = bytearray()
        async for chunk in self.body:
            whole += chunk
            if len(whole) > size_max:
                raise _TooLarge(f"The body is larger than {size_max} bytes.")
        return bytes(whole)


@dataclass
class Response:
    status: int = 200
    # An iterable's `aclose` is called, if it has one.
    body: bytes | str | AsyncIterable[bytes] = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    reason: str = ""


RequestHandler = Callable[[Request], Awaitable[Response]]


async def answer(
    place: HybridConnection, control: WebSocket, told: ControlMessage, handler: RequestHandler
) -> None:
    """Deals with one `request` message of a control channel."""
    exchange = _Exchange(place, handler)
    try:
        if told.fields.get("method"):
            await exchange.on_control_channel(control, told)
        else:
            await exchange.by_rendezvous(told)
    except RelayError as error:
        _log.warning("relay.not_answered", extra={"place": place.label, "reason": str(error)})


class _Exchange:
    def __init__(self, place: HybridConnection, handler: RequestHandler) -> None:
        self._place = place
        self._handler = handler

    async def on_control_channel(self, control: WebSocket, told: ControlMessage) -> None:
        response = await self._run(told.fields, len(told.body), _chunks(told.body))
        head = _head(told.fields, response)
        if isinstance(response.body, bytes):
            whole = head._replace(body=response.body)
            if whole.fits_control_channel:
                await protocol.send_message(control, whole)
                return
        try:
            socket = await dial(told.fields["address"], self._place.tls)
        except BaseException:
            await _close(response)
            raise
        async with socket:
            await _send(socket, head, response)
            await self._serve(socket)

    async def by_rendezvous(self, told: ControlMessage) -> None:
        async with await dial(told.fields["address"], self._place.tls) as socket:
            await self._serve(socket)

    async def _serve(self, socket: WebSocket) -> None:
        """Until the relay closes the socket: Azure sends a sender's later requests on it."""
        while True:
            try:
                fields = (await protocol.read_head(socket)).fields
            except ConnectionError:
                return
            body = protocol.read_body(socket) if fields.get("body") else _chunks(b"")
            length = fields.get(protocol.LENGTH_FIELD) if fields.get("body") else 0
            response = await self._run(fields, length, body)
            await _send(socket, _head(fields, response), response)
            try:
                async for _ in body:  # what the handler left unread
                    pass
            except (ConnectionError, RuntimeError):  # or is still reading, in a task of its own
                return

    async def _run(
        self, fields: dict[str, Any], length: int | None, body: AsyncIterator[bytes]
    ) -> Response:
        path = protocol.suffix_of(fields["requestTarget"], self._place.name)
        headers = CIMultiDict[str](fields.get("requestHeaders") or {})
        try:
            response = await self._handler(Request(fields["method"], path, headers, length, body))
            if isinstance(response.body, str):
                return replace(response, body=response.body.encode())
            return response
        except _TooLarge as error:
            return Response(413, str(error).encode())
        except protocol.ProtocolError as error:  # the sender left while it was sending
            return Response(400, str(error).encode())
        except Exception:
            _log.exception("relay.handler_failed", extra={"place": self._place.label})
            return Response(500, b"The service failed.")


def _head(request: dict[str, Any], response: Response) -> ControlMessage:
    fields = {
        "requestId": request["id"],
        "statusCode": response.status,
        "responseHeaders": protocol.header_object(response.headers),
        "body": response.body != b"",
    }
    if response.reason:
        fields["statusDescription"] = response.reason
    return ControlMessage("response", fields)


async def _send(socket: WebSocket, head: ControlMessage, response: Response) -> None:
    body = response.body
    try:
        await socket.send(head.text())
        if head.fields["body"]:
            async for chunk in body if isinstance(body, AsyncIterable) else _chunks(body):
                await socket.send(chunk, last=False)
            await socket.send(b"")
    finally:
        await _close(response)


async def _chunks(whole: bytes | str) -> AsyncIterator[bytes]:
    data = whole.encode() if isinstance(whole, str) else whole
    for start in range(0, len(data), _SEND_BYTES):
        yield data[start : start + _SEND_BYTES]


async def _close(response: Response) -> None:
    if close := getattr(response.body, "aclose", None):
        await close()
