"""A listener's control channel, on this node or mirrored from another."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from trunkline.relay.protocol import Message, ProtocolError, read_message, send_message
from trunkline.relay.server.permit import Permit
from trunkline.relay.websocket import WebSocket

_PROTOCOL_ERROR = 1002


class Joined(NamedTuple):
    """The listener has opened a rendezvous socket."""

    socket: WebSocket
    subprotocol: str | None
    told: dict[str, str]  # the address and the id that it was given


class Rejected(NamedTuple):
    status: int
    description: str


# A Message is a response on the control channel. None means that the channel has gone.
Answer = Joined | Rejected | Message | None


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

    async def send(self, message: Message) -> None:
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

    async def _pass_on(self, response: Message) -> None:
        request_id = str(response.fields.get("requestId"))
        if (answer := self.awaited.get(request_id)) and not answer.done():
            answer.set_result(response)
        elif mirror := self.mirrors.get(node_of(request_id)):
            with suppress(ConnectionError):
                await send_message(mirror, response)


def node_of(id_or_ticket: str) -> str:
    return id_or_ticket.rpartition("_")[2]
