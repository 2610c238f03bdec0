"""The connections between nodes, and what is said on them. `wire` packs the items into frames.

Each node dials every other. It sends commands on its `OutboundConnection`, and they reach the other
node's brokers through an `InboundConnection`. An item is a list that begins with its kind:

    either way  hello, ping, catalogue, nudge
    outbound    command, question
    inbound     began, events, ended (of a store's broker); reply, refusal (of a command);
                answer (to a question)

The hellos settle on the newest frame version that both ends have. The items themselves never
change, and one of an unknown kind is ignored, so a later release may add kinds.

Before any item, a node sends the catalogue changes that the other end may lack. So whoever gets a
command or a reply knows every entity that its sender knew, even while the catalogue's database is
away.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, cast

from trunkline.cluster import shapes, wire
from trunkline.cluster.journal import Journal
from trunkline.cluster.ownership import LocalBrokers, LocalOwner
from trunkline.cluster.port import StorePort, Submission
from trunkline.cluster.timing import PING_S, SILENCE_S, now_s
from trunkline.model.commands import Command, Event, Reply
from trunkline.routing.nodes import Nodes
from trunkline.servicebus.errors import BusError, Fault

_OTHER_RELEASE = "it runs a release of Trunkline that is not next to this one"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalNode:
    """This node, as its connections need it."""

    id: str
    address: str
    journal: Journal
    nudged: Callable[[], None]  # another node has joined, or has released a store
    nodes: Nodes
    versions: Mapping[int, shapes.Version] = field(default_factory=shapes.versions)


class PeerConnection(asyncio.Protocol):
    def __init__(self, local: LocalNode) -> None:
        self.peer = ""  # the other node's id
        self.server = ""  # as in `Nodes`
        self.peer_version = 0  # of its catalogue, as it last said
        self.open = False
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[str] = self._loop.create_future()  # with the reason
        self._local = local
        self._catalogue = local.journal.catalogue
        self._version_sent = 0
        self._writer = wire.FrameWriter(wire.PLAIN)
        self._reader = wire.FrameReader(local.versions)
        self._transport: asyncio.Transport | None = None
        self._heard_s = now_s()

    def on_hello(self, peer: str, address: str) -> None:
        raise NotImplementedError

    def on_item(self, item: list[Any]) -> None:
        raise NotImplementedError

    def on_end(self) -> None:
        raise NotImplementedError

    def greet(self) -> None:
        """In a frame of its own, which any release can read."""
        local, writer = self._local, wire.FrameWriter(wire.PLAIN)
        hello = {
            "versions": {number: each.digest for number, each in local.versions.items()},
            "to": self.peer,
            "node": local.id,
            "server": local.nodes.server,
            "address": local.address,
            "catalogue": self._catalogue.version,
        }
        writer.add(["hello", hello])
        self._write(writer.take())

    def send(self, item: list[Any], *, exact: bool = False) -> None:
        """Raises Unsayable as `FrameWriter.add` does."""
        if not self.open:
            return
        if self._writer.is_empty:
            self._loop.call_soon(self._flush)
        if self._catalogue.version > self._version_sent:
            self._writer.add(["catalogue", self._local.journal.since(self._version_sent)])
            self._version_sent = self._catalogue.version
        self._writer.add(item, exact=exact)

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
            for item in self._reader.read(data):
                if self.closed.done():
                    return
                self._receive(item)
        except wire.UnknownVersion:
            self.end(_OTHER_RELEASE)
        except Exception as error:
            _log.exception("peer.misunderstood", extra={"peer": self.peer})
            self.end(f"a frame was not understood ({type(error).__name__})")

    def _receive(self, item: list[Any]) -> None:
        kind = item[0]
        if not self.open:
            self._receive_hello(item[1])
        elif kind == "ping":
            self.peer_version = item[1]
            self._version_sent = max(self._version_sent, item[1])
        elif kind == "catalogue":
            self._version_sent = max(self._version_sent, item[1][0])
            self._local.journal.apply(item[1])
            self.ping()  # the sender's `spread_catalogue` may be waiting for our version
        elif kind == "nudge":
            self._local.nudged()
        else:
            self.on_item(item)

    def _receive_hello(self, hello: dict[str, Any]) -> None:
        own = self._local.versions
        common = [
            n for n, digest in hello["versions"].items() if n in own and own[n].digest == digest
        ]
        if not common:
            if not self.peer:  # so that the node which dialled can say why
                self.greet()
            self.end(_OTHER_RELEASE, flush=True)
        elif hello["to"] != self._local.id:  # an earlier node had this address
            self.end("it was meant for another node")
        else:
            self._writer = wire.FrameWriter(own[max(common)])
            self.peer_version = self._version_sent = hello["catalogue"]
            self.peer, self.server, self.open = hello["node"], hello["server"], True
            self.on_hello(self.peer, hello["address"])

    def _flush(self) -> None:
        if not self._writer.is_empty:
            self._write(self._writer.take())

    def _write(self, frame: bytes) -> None:
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(frame)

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
        try:
            self._connection.send(["command", self._store, self.epoch, number, command], exact=True)
        except shapes.Unsayable as lacking:
            future.set_exception(_not_upgraded(lacking))
        else:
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
        self._questions: dict[int, asyncio.Future[Any]] = {}

    def ask(self, subject: str, argument: Any) -> asyncio.Future[Any]:
        number = next(self.numbers)
        self.send(["question", number, subject, argument])
        future = self._questions[number] = self._loop.create_future()
        future.add_done_callback(lambda _: self._questions.pop(number))
        return future

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.greet()

    def on_hello(self, peer: str, address: str) -> None:
        self.greeted.set()
        self._local.nudged()

    def on_item(self, item: list[Any]) -> None:
        match item:
            case ["reply", store, number, reply]:
                if future := self._waiting(store, number):
                    future.set_result(reply)
            case ["refusal", store, number, fault, description]:
                if future := self._waiting(store, number):
                    future.set_exception(_error(fault, description))
            case ["answer", number, reply, refusal]:
                if (future := self._questions.get(number)) and not future.done():
                    if refusal is None:
                        future.set_result(reply)
                    else:
                        future.set_exception(_error(*refusal))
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
        for future in self._questions.values():
            if not future.done():
                future.set_exception(BusError(Fault.BUSY, f"Node {self.peer} has gone."))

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
        self._answering: set[asyncio.Task[None]] = set()

    def on_hello(self, peer: str, address: str) -> None:
        self.greet()
        self._brokers.observers[self] = None
        for owner in self._brokers.owners.values():
            self.began(owner)
        self._greeted(self, address)

    def on_item(self, item: list[Any]) -> None:
        match item:
            case ["command", store, epoch, number, command]:
                owner = self._brokers.owners.get(store)
                # Any other needs no answer: "ended" has been sent for its epoch, or soon will be.
                if owner is not None and owner.epoch == epoch and not owner.draining:
                    owner.submit(command).add_done_callback(partial(self._reply, store, number))
            case ["question", number, subject, argument]:
                task = self._loop.create_task(self._answer(number, subject, argument))
                self._answering.add(task)
                task.add_done_callback(self._answering.discard)

    def on_end(self) -> None:
        self._brokers.observers.pop(self, None)

    def began(self, owner: LocalOwner) -> None:
        self.send(["began", owner.index, owner.epoch])

    def announced(self, owner: LocalOwner, events: list[Event]) -> None:
        try:
            self.send(["events", owner.index, events])
        except shapes.Unsayable:  # an older node has no use for a newer event
            for event in events:
                with suppress(shapes.Unsayable):
                    self.send(["events", owner.index, [event]])

    def ended(self, owner: LocalOwner, handed_over: bool) -> None:
        self.send(["ended", owner.index, handed_over])

    def _reply(self, store: int, number: int, future: asyncio.Future[Any]) -> None:
        try:
            self.send(["reply", store, number, future.result()])
        except (BusError, shapes.Unsayable) as error:
            refusal = error if isinstance(error, BusError) else _not_upgraded(error)
            self.send(["refusal", store, number, refusal.fault.name, refusal.description])
        except Exception:
            self.end("a reply could not be encoded")  # or the sender would wait for ever
            raise

    async def _answer(self, number: int | None, subject: str, argument: Any) -> None:
        """Without a number, the other node wants no answer."""
        reply, refusal = None, None
        try:
            reply = await self._local.nodes.reply(subject, argument)
        except BusError as error:
            refusal = [error.fault.name, error.description]
        if number is not None:
            self.send(["answer", number, reply, refusal])


def _error(fault: str, description: str) -> BusError:
    """A later release may have more faults."""
    return BusError(Fault.__members__.get(fault, Fault.INTERNAL), description)


def _not_upgraded(lacking: shapes.Unsayable) -> BusError:
    return BusError(
        Fault.BUSY,
        f"A node runs the previous release of Trunkline, which lacks {lacking}. "
        "This will work once all nodes are upgraded.",
    )
