"""What the engine calls. These are protocols, so a handler may be compiled or not.

A callback may call any method of the engine. An exception that escapes one closes the connection:
with that error if it is an AmqpError, else as an internal error.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from trunkline.amqp.connection import Connection
    from trunkline.amqp.delivery import Delivery, Transfer
    from trunkline.amqp.errors import AmqpError
    from trunkline.amqp.link import Link
    from trunkline.amqp.receiver import Receiver
    from trunkline.amqp.sender import Sender
    from trunkline.amqp.states import State


class ConnectionHandler(Protocol):
    def on_open(self, connection: Connection, /) -> None:
        """Both sides have sent `open`."""

    def on_attach(self, link: Link, /) -> None:
        """The peer asks for a link: a Sender if we are to send, else a Receiver.

        Set `link.handler` now, to hear if it ends. Then call `accept` or `detach`, now or later.
        Raising an AmqpError refuses it.
        """

    def on_close(self, error: AmqpError | None, /) -> None:
        """Called exactly once, whatever ended the connection, after all its links have ended."""


class ReceiverHandler(Protocol):
    def on_transfers(self, link: Receiver, transfers: list[Transfer], /) -> None:
        """Complete messages, in order. The handler may keep the list."""

    def on_link_end(self, link: Receiver, error: AmqpError | None, /) -> None:
        """Called exactly once, whichever side ended the link, its session or its connection."""


class SenderHandler(Protocol):
    def on_sendable(self, link: Sender, /) -> None:
        """Credit or `drain` changed, or output may flow again. `link.sendable` may still be 0."""

    def on_dispositions(
        self, link: Sender, deliveries: list[Delivery], state: State | None, settled: bool, /
    ) -> None:
        """The peer's outcome. Unless `settled`, the peer waits for `link.settle`."""

    def on_link_end(self, link: Sender, error: AmqpError | None, /) -> None:
        """Called exactly once, whichever side ended the link, its session or its connection."""


class ChunkSink(Protocol):
    """Takes one large incoming message. It gets exactly one of `finish` and `abort`."""

    def write(self, chunk: bytes, /) -> None: ...

    def finish(self) -> None:
        """The message is complete, and takes its place in the link's order now."""

    def abort(self) -> None:
        """The sender gave up, or the link ended."""
