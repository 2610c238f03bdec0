"""A listener's control channel, on this node or mirrored from another."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from trunkline.gateway.auth import Authority, Grant, token_expired
from trunkline.model.clock import Alarm
from trunkline.relay.protocol import ControlMessage, ProtocolError, read_message, send_message
from trunkline.relay.websocket import UNAUTHORIZED, WebSocket
from trunkline.servicebus.entities import Right
from trunkline.servicebus.errors import BusError

_PROTOCOL_ERROR = 1002
# Microsoft's Node packages renew at the very second of expiry. Meanwhile senders wait.
GRACE_MS = 3000


class Permit:
    """A listener's right to listen, which lasts as long as its token and that token's key."""

    def __init__(self, authority: Authority, grant: Grant, path: str, socket: WebSocket) -> None:
        self._authority = authority
        self._clock = authority.clock
        self._path = path
        self._socket = socket
        self._alarm: Alarm | None = None
        self._changed = asyncio.Event()
        self._set_grant(grant)

    async def wait_valid(self) -> None:
        while self._socket.can_send and not self._valid():
            self._changed.clear()
            await self._changed.wait()

    async def renew(self, token: object) -> None:
        try:
            text = token if isinstance(token, str) else None
            self._set_grant(await self._authority.authorize(text, self._path, Right.LISTEN))
        except BusError as error:
            self._socket.end(UNAUTHORIZED, error.description)

    def review(self) -> None:
        """Ends the control channel if the right is gone."""
        if self._valid():
            return
        expires_ms, now_ms = self._grant.expires_ms, self._clock.now_ms()
        if expires_ms is None or now_ms < expires_ms:
            self._socket.end(UNAUTHORIZED, "The token's key was revoked, or lost the Listen right.")
        elif now_ms >= expires_ms + GRACE_MS:
            self._socket.end(UNAUTHORIZED, token_expired(expires_ms).description)

    def close(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._changed.set()

    def _valid(self) -> bool:
        return self._grant.allows(self._path, Right.LISTEN)

    def _set_grant(self, grant: Grant) -> None:
        self.close()
        self._grant = grant
        if grant.expires_ms is not None:
            self._alarm = self._clock.call_at(grant.expires_ms + GRACE_MS, self.review)


class Joined(NamedTuple):
    """The listener has opened a rendezvous socket."""

    socket: WebSocket
    subprotocol: str | None
    told: dict[str, str]  # the address and the id that it was given


class Rejection(NamedTuple):
    status: int
    description: str


# A ControlMessage is a response on the control channel. None means that the channel has gone.
Answer = Joined | Rejection | ControlMessage | None


class Channel:
    def __init__(
        self, entity_id: int, origin: str, socket: WebSocket, permit: Permit | None
    ) -> None:
        """A mirror has no permit: the listener's own node holds it."""
        self.entity_id = entity_id
        self.origin = origin  # the listener reached us there, so it can again
        self.socket = socket
        self.permit = permit
        self.awaited: dict[str, asyncio.Future[Answer]] = {}  # by the ids that this node made
        self.mirrors: dict[str, WebSocket] = {}  # by node

    async def send(self, message: ControlMessage) -> None:
        await self.socket.drain()
        if self.permit:
            await self.permit.wait_valid()
        await send_message(self.socket, message)

    async def run(self) -> None:
        try:
            while True:
                message = await read_message(self.socket)
                if message.kind == "renewToken" and self.permit:
                    await self.permit.renew(message.fields.get("token"))
                elif message.kind == "response":
                    await self._pass_on(message)
        except ProtocolError as error:
            self.socket.end(_PROTOCOL_ERROR, str(error))
        except ConnectionError:
            self.socket.end()
        finally:
            if self.permit:
                self.permit.close()
            for mirror in self.mirrors.values():
                mirror.end()
            for answer in self.awaited.values():
                if not answer.done():
                    answer.set_result(None)

    async def _pass_on(self, response: ControlMessage) -> None:
        request_id = str(response.fields.get("requestId"))
        if (answer := self.awaited.get(request_id)) and not answer.done():
            answer.set_result(response)
        elif mirror := self.mirrors.get(node_of(request_id)):
            with suppress(ConnectionError):
                await send_message(mirror, response)


def node_of(id_or_ticket: str) -> str:
    return id_or_ticket.rpartition("_")[2]
