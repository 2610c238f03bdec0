"""Where senders and listeners meet."""

import asyncio
import random
import secrets
import uuid
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from trunkline.model.catalogue import Catalogue, Entity
from trunkline.model.clock import Clock
from trunkline.relay.protocol import ControlMessage
from trunkline.relay.server.channel import Answer, Channel, Joined, Rejection
from trunkline.relay.server.handshake import Denial
from trunkline.relay.tasks import Tasks
from trunkline.relay.websocket import BROKEN, DELETED, GOING_AWAY, NORMAL, WebSocket

TICKET_PARAMETER = "sb-hc-ticket"
WAITING_MAX = 1024  # senders of one hybrid connection on one node, each with up to 64 KiB


class Summons(NamedTuple):
    """What a listener is to be told, but for the address and the id."""

    message: ControlMessage
    target: str  # the sender's path and own query
    wait_s: int


class Arrival(NamedTuple):
    """What a listener said when it opened a rendezvous address."""

    ticket: str
    subprotocol: str | None
    rejection: tuple[int, str] | None


class Hub:
    def __init__(self, catalogue: Catalogue, clock: Clock, node_id: str) -> None:
        self.node_id = node_id
        self.clock = clock
        self.tasks = Tasks()
        self._channels: dict[int, list[Channel]] = {}
        self._sockets: dict[WebSocket, int | None] = {}  # each with its entity's id
        self._tickets: dict[str, tuple[asyncio.Future[Answer], dict[str, str]]] = {}
        self._waiting: Counter[int] = Counter()
        self._unwatch = catalogue.watch(self._catalogue_changed)

    async def close(self) -> None:
        self._unwatch()
        for socket in self._sockets:
            socket.hang_up(BROKEN, "The relay is stopping.")
        await self.tasks.close()

    def channels(self, entity_id: int) -> list[Channel]:
        return [each for each in self._channels.get(entity_id, ()) if each.socket.can_send]

    def own_channels(self) -> list[Channel]:
        return [each for some in self._channels.values() for each in some if each.permit]

    def add(self, channel: Channel) -> None:
        channels = self._channels.setdefault(channel.entity_id, [])
        channels.append(channel)

        async def run() -> None:
            try:
                await channel.run()
            finally:
                channels.remove(channel)
                if not channels:
                    del self._channels[channel.entity_id]

        self.carry(run(), channel.entity_id, channel.socket)

    def carry(
        self, work: Coroutine[Any, Any, None], entity_id: int | None, *sockets: WebSocket
    ) -> None:
        """Runs `work` in the background. The sockets end with it, the entity or the node."""
        self._sockets |= dict.fromkeys(sockets, entity_id)
        self.tasks.start(work).add_done_callback(lambda _: self.release(*sockets))

    def release(self, *sockets: WebSocket) -> None:
        for socket in sockets:
            socket.end(BROKEN, "The other side was lost.")
            self._sockets.pop(socket, None)

    @contextmanager
    def holding(self, entity: Entity, socket: WebSocket) -> Iterator[None]:
        """`carry`, for work that stays with its request."""
        self._sockets[socket] = entity.id
        try:
            yield
        finally:
            self.release(socket)

    @contextmanager
    def waiting(self, entity: Entity) -> Iterator[None]:
        """Counts a sender for as long as its request is held in memory."""
        if self._waiting[entity.id] >= WAITING_MAX:
            raise Denial(503, f"{WAITING_MAX} senders are already waiting for a listener's answer.")
        self._waiting[entity.id] += 1
        try:
            yield
        finally:
            self._waiting -= Counter([entity.id])

    async def summon(self, entity: Entity, summons: Summons) -> Joined | ControlMessage:
        """Asks a listener at random, and the next if that one leaves with nothing to act on."""
        runnable = "method" in summons.message.fields
        try:
            async with asyncio.timeout(None) as deadline:
                when_ms = self.clock.now_ms() + summons.wait_s * 1000
                alarm = self.clock.call_at(when_ms, lambda: deadline.reschedule(0))
                while channels := self.channels(entity.id):
                    # A channel that is closed takes nothing, and is not chosen again.
                    with suppress(ConnectionError):
                        answer = await self._ask(random.choice(channels), summons)
                        if isinstance(answer, Rejection):
                            raise Denial(*answer)
                        if answer is not None:
                            return answer
                        if runnable:
                            left = "The listener left without answering."
                            raise Denial(502, left, may_have_run=True)
        except TimeoutError:
            late = f"The listener did not answer within {summons.wait_s} seconds."
            raise Denial(504, late, may_have_run=runnable) from None
        finally:
            alarm.cancel()
        raise Denial(404, "There are no listeners connected for the endpoint.")

    def admit(self, arrival: Arrival, open_socket: Callable[[], WebSocket]) -> None:
        """A ticket is the listener's only proof, and works once."""
        answer, told = self._tickets.get(arrival.ticket, (None, {}))
        if answer is None or answer.done():
            raise Denial(403, "This address is not valid, was used already, or has expired.")
        if arrival.rejection:
            answer.set_result(Rejection(*arrival.rejection))
            raise Denial(410, "The sender was turned away.")
        answer.set_result(Joined(open_socket(), arrival.subprotocol, told))

    async def _ask(self, channel: Channel, summons: Summons) -> Answer:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        key, ticket = f"{uuid.uuid4()}_{self.node_id}", f"{secrets.token_hex(20)}_{self.node_id}"
        kind, fields, body = summons.message
        joint = "&" if "?" in summons.target else "?"
        address = (
            f"{channel.origin}/$hc{summons.target}{joint}"
            f"sb-hc-action={kind}&sb-hc-id={key}&{TICKET_PARAMETER}={ticket}"
        )
        told = {"address": address, "id": key}
        self._tickets[ticket], channel.awaited[key] = (answer, told), answer
        try:
            await channel.send(ControlMessage(kind, told | fields, body))
            return await answer
        except asyncio.CancelledError:
            if answer.done() and not answer.cancelled():
                late = answer.result()
                if isinstance(late, Joined):
                    self.release(late.socket)
            raise
        finally:
            del self._tickets[ticket], channel.awaited[key]

    def _catalogue_changed(self, old: Entity | None, new: Entity | None) -> None:
        if old and not new and not old.stores:
            for socket, entity_id in self._sockets.items():
                if entity_id == old.id:
                    socket.end(GOING_AWAY, DELETED)
        elif old or not new:  # an entity's keys, or the namespace's
            for channel in self._channels.get(old.id, ()) if old else self.own_channels():
                if channel.permit:
                    channel.permit.review()


async def splice(one: WebSocket, other: WebSocket, *, normal_close_as: int = NORMAL) -> None:
    """Joins them, so that each runs at the pace of the other's reader.

    `normal_close_as` is the code that `other` is given when `one` closes normally.
    """
    await asyncio.gather(_pump(one, other, normal_close_as), _pump(other, one, NORMAL))


async def _pump(source: WebSocket, target: WebSocket, normal_close_as: int) -> None:
    try:
        while fragment := await source.read_fragment():
            # A target that has gone may have left data, which the other pump is still passing on.
            await target.drain()
            if target.can_send:
                target.write(fragment.data, last=fragment.last)
    except ConnectionError:
        target.end(BROKEN, "The other side was lost.")
        return
    code = source.close_code or NORMAL
    target.finish(normal_close_as if code == NORMAL else code, source.close_reason)
    await source.wait_closed()
    if target.close_code is None:  # nobody is left to hear what it still sends
        target.end()
