"""One connection between two nodes: greetings, signs of life, and the catalogue.

Before any frame, a node sends the catalogue changes that the other end may lack. So whoever gets a
command or a reply knows every entity that its sender knew, even while the catalogue's database is
away.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from trunkline.cluster import wire
from trunkline.cluster.journal import Journal
from trunkline.cluster.timing import PING_S, SILENCE_S, now_s

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Me:
    """This node, as its links need it."""

    id: str
    address: str
    journal: Journal
    nudged: Callable[[], None]  # another node has joined, or has released a store


class Link(asyncio.Protocol):
    def __init__(self, me: Me) -> None:
        self.peer = ""  # the other node's id
        self.peer_version = 0  # of its catalogue, as it last said
        self.open = False
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[str] = self._loop.create_future()  # with the reason
        self._me = me
        self._catalogue = me.journal.catalogue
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
        me = self._me
        self._put(
            ["hello", wire.fingerprint(), self.peer, me.id, me.address, self._catalogue.version]
        )

    def send(self, frame: list[Any]) -> None:
        if not self.open:
            return
        if self._catalogue.version > self._version_sent:
            self._put(["catalogue", self._me.journal.since(self._version_sent)])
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
            self._me.journal.apply(frame[1])
            self.ping()  # an administration call may be waiting to hear it
        elif kind == "nudge":
            self._me.nudged()
        else:
            self.on_frame(frame)

    def _receive_hello(self, fingerprint: str, *rest: Any) -> None:
        if fingerprint != wire.fingerprint():
            self._put(["hello", wire.fingerprint()])
            self.end("it runs another release of Trunkline", flush=True)
            return
        addressee, peer, address, version = rest
        if addressee != self._me.id:  # an earlier node had this address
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
