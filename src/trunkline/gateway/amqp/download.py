"""Messages, some with large bodies, streamed to a link as fast as its peer reads."""

import asyncio
import logging

from trunkline.amqp.sender import Sender
from trunkline.broker.front.large_bodies import DamagedBody
from trunkline.broker.messages.rendering import Delivery
from trunkline.gateway.amqp.peer import Peer

_log = logging.getLogger(__name__)


class Download:
    def __init__(self, peer: Peer, link: Sender, deliveries: list[Delivery]) -> None:
        self.sent = 0
        self.damaged = False  # the message after those that were sent
        self._bodies = peer.namespace.large_bodies
        self._link = link
        self._deliveries = deliveries
        self._changed = asyncio.Event()

    def resume(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        """Stops early if the link ends or its credit is taken back."""
        for delivery in self._deliveries:
            if not (await self._writable() and self._link.credit):
                return
            if delivery.payload is None:
                self._link.send([(delivery.token, delivery.data)])
            elif not await self._stream(delivery, delivery.payload):
                return
            self.sent += 1

    async def _stream(self, delivery: Delivery, key: str) -> bool:
        link = self._link
        link.begin_stream(delivery.token)
        # One chunk is held back, so that the last goes only once the body is known to be whole.
        held = delivery.data
        try:
            async for chunk in self._bodies.read(key):
                if not await self._writable():
                    return False
                if chunk:
                    link.write_stream(held)
                    held = chunk
        except DamagedBody as error:
            self.damaged = True
            _log.error("payload.damaged", extra={"reason": error.description})
            raise
        link.write_stream(held, last=True)
        return link.attached

    async def _writable(self) -> bool:
        while self._link.attached and not self._link.writable:
            self._changed.clear()
            await self._changed.wait()
        return self._link.attached
