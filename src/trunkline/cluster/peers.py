"""The connections between nodes, and the frames on them. `wire` encodes a frame's values.

Each node dials every other. It sends commands on its `OutboundConnection`, and they reach the other
node's brokers through an `InboundConnection`. A frame is a list that begins with its kind:

    either way  hello, ping, catalogue, nudge
    outbound    command
    inbound     began, events, ended (of a store's broker); reply, refusal (of a command)

Before any frame, a node sends the catalogue changes that the other end may lack. So whoever gets a
command or a reply knows every entity that its sender knew, even while the catalogue's database is
away.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, cast

from trunkline.cluster import wire
from trunkline.cluster.journal import Journal
from trunkline.cluster.ownership import LocalBrokers, LocalOwner
from trunkline.cluster.port import StorePort, Submission
from trunkline.cluster.timing import PING_S, SILENCE_S, now_s
from trunkline.model.commands import Command, Event, Reply
from trunkline.servicebus.errors import BusError, Fault

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalNode:
    """This node, as its connections need it."""

    id: str
    address: str
    journal: Journal
    nudged: Callable[[], None]  # another node has joined, or has released a store


class PeerConnection(asyncio.Protocol):
    def __init__(self, local: LocalNode) -> None:
        self.peer = ""  # the other node's id
        self.peer_version = 0  # of its catalogue, as it last said
        self.open = False
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[str] = self._loop.create_future()  # with the reason
        self._local = local
        self._catalogue = local.journal.catalogue
        self._version_sent = 0
        self._pack = wire.packer()
        self._frames = wire.unpacker()
        self._unsent: list[bytes] = []
        self._transport: asyncio.Transport | None = None
        self._heard_s = now_s()

    def on_hello(self, peer: str, address: str) -> None:
        raise NotImplementedError

    def on_frame(self, frame: list[Any]) -> None:
        raise NotImplementedError

    def on_end(self) -> None:
        raise NotImplementedError

    def greet(self) -> None:
        local, version = self._local, self._catalogue.version
        self._put(["hello", wire.fingerprint(), self.peer, local.id, local.address, version])

    def send(self, frame: list[Any]) -> None:
        if not self.open:
            return
        if self._catalogue.version > self._version_sent:
            self._put(["catalogue", self._local.journal.since(self._version_sent)])
            self._version_sent = self._catalogue.version
        self._put(frame)

    def ping(self) -> None:
        self.send(["ping", self._catalogue.version])

    def end(self, reason: str, *, flush: bool = False) -> None:
        if self.closed.done():
            return
        self.open = False
        self.closed.set_result(reason)
        if self._transport is not None and flush:
            self._flush()
            self._transport.close()
        elif self._transport is not None:
            self._transport.abort()
        self.on_end()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._heard_s = now_s()
        self._tick()

    def connection_lost(self, exc: Exception | None) -> None:
        self.end(str(exc or "it closed the connection"))

    def data_received(self, data: bytes) -> None:
        # If this process was frozen, the sender has long since given up on what is waiting here.
        if self._fell_silent():
            return
        self._heard_s = now_s()
        try:
            self._frames.feed(data)
            for frame in self._frames:
                if self.closed.done():
                    return
                self._receive(frame)
        except Exception as error:
            _log.exception("peer.misunderstood", extra={"peer": self.peer})
            self.end(f"a frame was not understood ({type(error).__name__})")

    def _receive(self, frame: list[Any]) -> None:
        kind = frame[0]
        if not self.open:
            self._receive_hello(*frame[1:])
        elif kind == "ping":
            self.peer_version = frame[1]
            self._version_sent = max(self._version_sent, frame[1])
        elif kind == "catalogue":
            self._version_sent = max(self._version_sent, frame[1][0])
            self._local.journal.apply(frame[1])
            self.ping()  # the sender's `spread_catalogue` may be waiting for our version
        elif kind == "nudge":
            self._local.nudged()
        else:
            self.on_frame(frame)

    def _receive_hello(self, fingerprint: str, *rest: Any) -> None:
        if fingerprint != wire.fingerprint():
            self._put(["hello", wire.fingerprint()])
            self.end("it runs another release of Trunkline", flush=True)
            return
        addressee, peer, address, version = rest
        if addressee != self._local.id:  # an earlier node had this address
            self.end("it was meant for another node")
            return
        self.peer_version = self._version_sent = version
        self.peer, self.open = peer, True
        self.on_hello(peer, address)

    def _put(self, frame: list[Any]) -> None:
        self._unsent.append(self._pack(frame))
        if len(self._unsent) == 1:
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if unsent and self._transport is not None and not self._transport.is_closing():
            self._transport.write(b"".join(unsent))

    def _tick(self) -> None:
        if not self.closed.done() and not self._fell_silent():
            self.ping()
            self._loop.call_later(PING_S, self._tick)

    def _fell_silent(self) -> bool:
        silent = now_s() - self._heard_s > SILENCE_S
        if silent:
            self.end("it fell silent")
        return silent


class RemoteOwner:
    def __init__(self, connection: "OutboundConnection", store: int, epoch: int) -> None:
        self.epoch = epoch
        self.unanswered: dict[int, Submission] = {}  # in the order in which they were sent
        self._connection = connection
        self._store = store

    def submit(self, command: Command[Reply]) -> asyncio.Future[Reply]:
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        number = next(self._connection.numbers)
        self._connection.send(["command", self._store, self.epoch, number, command])
        self.unanswered[number] = (command, future)
        return future


class OutboundConnection(PeerConnection):
    def __init__(self, local: LocalNode, peer: str, ports: Sequence[StorePort]) -> None:
        super().__init__(local)
        self.peer = peer
        self.numbers = count()
        self.greeted = asyncio.Event()
        self._ports = ports
        self._owners: dict[int, RemoteOwner] = {}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.greet()

    def on_hello(self, peer: str, address: str) -> None:
        self.greeted.set()
        self._local.nudged()

    def on_frame(self, frame: list[Any]) -> None:
        match frame:
            case ["reply", store, number, reply]:
                if future := self._waiting(store, number):
                    future.set_result(reply)
            case ["refusal", store, number, fault, description]:
                if future := self._waiting(store, number):
                    future.set_exception(BusError(Fault[fault], description))
            case ["events", store, events]:
                self._ports[store].announce(self._owners[store], events)
            case ["began", store, epoch]:
                self._owners[store] = RemoteOwner(self, store, epoch)
                self._ports[store].offer(self._owners[store])
            case ["ended", store, handed_over]:
                self._withdraw(store, handed_over)

    def on_end(self) -> None:
        for store in list(self._owners):
            self._withdraw(store, handed_over=False)

    def _waiting(self, store: int, number: int) -> asyncio.Future[Any] | None:
        """None if the command has failed with its broker, or its caller has gone."""
        owner = self._owners.get(store)
        pending = owner.unanswered.pop(number, None) if owner else None
        return pending[1] if pending and not pending[1].done() else None

    def _withdraw(self, store: int, handed_over: bool) -> None:
        owner = self._owners.pop(store)
        self._ports[store].withdraw(owner, list(owner.unanswered.values()), handed_over=handed_over)


class InboundConnection(PeerConnection):
    def __init__(
        self,
        local: LocalNode,
        brokers: LocalBrokers,
        greeted: Callable[["InboundConnection", str], None],
    ) -> None:
        super().__init__(local)
        self._brokers = brokers
        self._greeted = greeted

    def on_hello(self, peer: str, address: str) -> None:
        self.greet()
        self._brokers.observers[self] = None
        for owner in self._brokers.owners.values():
            self.began(owner)
        self._greeted(self, address)

    def on_frame(self, frame: list[Any]) -> None:
        _, store, epoch, number, command = frame
        owner = self._brokers.owners.get(store)
        # Any other command needs no answer: "ended" has been sent for its epoch, or soon will be.
        if owner is not None and owner.epoch == epoch and not owner.draining:
            owner.submit(command).add_done_callback(partial(self._answer, store, number))

    def on_end(self) -> None:
        self._brokers.observers.pop(self, None)

    def began(self, owner: LocalOwner) -> None:
        self.send(["began", owner.index, owner.epoch])

    def announced(self, owner: LocalOwner, events: list[Event]) -> None:
        self.send(["events", owner.index, events])

    def ended(self, owner: LocalOwner, handed_over: bool) -> None:
        self.send(["ended", owner.index, handed_over])

    def _answer(self, store: int, number: int, future: asyncio.Future[Any]) -> None:
        try:
            self.send(["reply", store, number, future.result()])
        except BusError as error:
            self.send(["refusal", store, number, error.fault.name, error.description])
        except Exception:
            self.end("a reply could not be encoded")  # or the sender would wait for ever
            raise
