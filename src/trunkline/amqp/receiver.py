"""The receiving end of a link: credit, reassembly and settlement."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final, Protocol

from trunkline.amqp.cursor import Cursor
from trunkline.amqp.delivery import Transfer
from trunkline.amqp.errors import (
    INVALID_FIELD,
    MESSAGE_SIZE_EXCEEDED,
    NOT_IMPLEMENTED,
    RESOURCE_LIMIT_EXCEEDED,
    TRANSFER_LIMIT_EXCEEDED,
    AmqpError,
)
from trunkline.amqp.frames import TAG_BYTES_MAX, UINT_MAX, serial_distance
from trunkline.amqp.link import ATTACHED, ENDED, Link
from trunkline.amqp.performatives import Attach
from trunkline.amqp.session_base import SessionBase
from trunkline.amqp.states import State, encode_state
from trunkline.amqp.termini import Coordinator

# A transfer's tag and state are kept with it, and nothing counts them.
_LABEL_BYTES_MAX: Final = 128


class ReceiverHandler(Protocol):
    def on_transfers(self, link: Receiver, transfers: list[Transfer], /) -> None:
        """Complete messages, in order. The handler may keep the list."""

    def on_link_end(self, link: Receiver, error: AmqpError | None, /) -> None:
        """Called exactly once, whichever side ended the link, its session or its connection."""


class ChunkSink(Protocol):
    """Takes one large incoming message. It gets exactly one of `finish` and `abort`."""

    def write(self, chunk: bytes, /) -> None: ...

    def finish(self) -> None:
        """The message is complete, and takes its place in the link's order now."""

    def abort(self) -> None:
        """The sender gave up, or the link ended."""


class Receiver(Link):
    def __init__(self, session: SessionBase, handle: int, remote: Attach) -> None:
        super().__init__(handle, remote, True)
        self.session = session
        limits = session.connection.limits
        self.handler: ReceiverHandler | None = None
        self.on_confirmed: Callable[[list[int], State | None], None] | None = None
        self.on_drained: Callable[[], None] | None = None
        self.message_bytes_max: int = limits.message_bytes_max
        self._overdraft_max: int = limits.credit_overdraft_max
        # Credit that is taken back may already have been used, so this never falls with it.
        self._tolerated = 0
        self._draining = False
        self._is_coordinator = isinstance(remote.target, Coordinator)
        self._partial: Transfer | None = None
        self._partial_size = 0
        self._buffer = bytearray()
        self._sink: ChunkSink | None = None
        self._stream_above = 0
        self._open_sink: Callable[[Transfer], ChunkSink] | None = None

    def grant(self, credit: int, drain: bool = False, echo: bool = False) -> None:
        """Sets how many more messages the peer may send. `on_drained` follows a drain."""
        if self.stage != ATTACHED:
            return
        self.credit = credit
        self._tolerated = max(self._tolerated, credit + self._overdraft_max)
        self._draining = drain
        self.session.send_flow(self.handle, self.delivery_count, credit, drain, echo)

    def settle(self, ids: list[int], state: State | None) -> None:
        """Settles transfers that came unsettled. A run of consecutive ids takes one frame."""
        if self.stage == ATTACHED:
            self.session.send_dispositions(True, ids, True, state)

    def propose(self, ids: list[int], state: State) -> None:
        """Gives an outcome and leaves settling to the peer, whose answer goes to `on_confirmed`."""
        if self.stage != ATTACHED:
            return
        proposed = self.session.proposed
        for delivery_id in ids:
            proposed[delivery_id] = self
        self.unsettled_count += len(ids)
        self.session.send_dispositions(True, ids, False, state)

    def stream_above(self, size: int, open_sink: Callable[[Transfer], ChunkSink]) -> None:
        """Sends each multi-frame message of more than `size` bytes to a sink, not `on_transfers`.

        The Transfer given to `open_sink` has no payload. Its `settled` and `state` are final once
        the sink is finished. A slow sink holds the peer back with `Connection.pause_reading`.
        """
        self._stream_above = size
        self._open_sink = open_sink

    # The session calls the rest.

    def receive_transfer(self, cursor: Cursor, frame_end: int) -> None:
        delivery_id = cursor.uint(-1)
        tag = cursor.binary()
        message_format = cursor.uint(0)
        settled = cursor.flag()
        more = cursor.flag()
        cursor.ignore()
        state = cursor.state()
        if cursor.flag():
            self._fail(NOT_IMPLEMENTED, "A delivery of an earlier link cannot be resumed.")
            return
        aborted = cursor.flag()
        payload = cursor.data[cursor.end : frame_end]
        is_unusual = state is not None or len(tag) > TAG_BYTES_MAX
        if is_unusual and len(tag) + len(encode_state(state)) > _LABEL_BYTES_MAX:
            description = f"A transfer's tag and state may have {_LABEL_BYTES_MAX} bytes together."
            self._fail(RESOURCE_LIMIT_EXCEEDED, description)
            return

        transfer = self._partial
        if transfer is None:
            if delivery_id < 0:
                self._fail(INVALID_FIELD, "The first frame of a delivery has no delivery id.")
                return
            if self._tolerated <= 0:
                self._fail(TRANSFER_LIMIT_EXCEEDED, "A message was sent without link credit.")
                return
            self._tolerated -= 1
            if self.credit > 0:
                self.credit -= 1
            self.delivery_count = (self.delivery_count + 1) & UINT_MAX
            if not more and not aborted and len(payload) <= self.message_bytes_max:
                self._complete(Transfer(delivery_id, tag, settled, message_format, state, payload))
                return
            transfer = Transfer(delivery_id, tag, settled, message_format, state, b"")
            self._partial = transfer
        elif delivery_id >= 0 and delivery_id != transfer.id:
            self._fail(INVALID_FIELD, "A delivery began before the last one was complete.")
            return
        transfer.settled = transfer.settled or settled
        if state is not None:
            transfer.state = state
        if aborted:
            self._discard_partial()
            self._replace_credit()
        else:
            self._continue(transfer, payload, more)

    def receive_flow(self, delivery_count: int, credit: int, drain: bool, echo: bool) -> None:
        if self.stage != ATTACHED:
            return
        # Only a drain moves the count without a transfer. Microsoft's Python SDK also sends flows
        # from its senders, with credit that it made up.
        if self._draining and delivery_count >= 0:
            self.credit = max(0, self.credit - serial_distance(self.delivery_count, delivery_count))
            self.delivery_count = delivery_count
            if self.credit == 0:
                self._draining = False
                self.session.gatherer.flush()
                if self.on_drained is not None:
                    self.on_drained()
        if echo:
            self.grant(self.credit, self._draining)

    def deliver_transfers(self) -> None:
        transfers = self.gathered
        self.gathered = []
        if transfers and self.handler is not None:
            self.handler.on_transfers(self, transfers)

    def _complete(self, transfer: Transfer) -> None:
        gatherer = self.session.gatherer
        if self._is_coordinator:
            # A discharge must not overtake the work that it covers, nor be overtaken.
            gatherer.flush()
            gatherer.add_transfer(self, transfer)
            gatherer.flush()
        else:
            gatherer.add_transfer(self, transfer)

    def _continue(self, transfer: Transfer, chunk: bytes, more: bool) -> None:
        connection = self.session.connection
        self._partial_size += len(chunk)
        if self._partial_size > self.message_bytes_max:
            self._fail(
                MESSAGE_SIZE_EXCEEDED,
                f"The message is larger than this link's limit of {self.message_bytes_max} bytes.",
            )
            return
        open_sink = self._open_sink
        if self._sink is None and open_sink is not None and self._partial_size > self._stream_above:
            self.session.gatherer.flush()
            if self.stage == ENDED:
                return
            chunk = self._take_buffer() + chunk
            self._sink = open_sink(transfer)
            if self.stage == ENDED:
                self._discard_partial()
                return
        sink = self._sink
        if sink is not None:
            sink.write(chunk)
            if not more and self._sink is not None:
                self._sink = None
                self._discard_partial()
                sink.finish()
            return

        self._buffer.extend(chunk)
        connection.partial_bytes += len(chunk)
        if not more:
            transfer.payload = self._take_buffer()
            self._discard_partial()
            self._complete(transfer)
        elif connection.partial_bytes > connection.limits.partial_bytes_max:
            self._fail(
                RESOURCE_LIMIT_EXCEEDED,
                "Unfinished messages on this connection hold more than "
                f"{connection.limits.partial_bytes_max} bytes.",
            )

    def _take_buffer(self) -> bytes:
        data = bytes(self._buffer)
        self.session.connection.partial_bytes -= len(data)
        self._buffer = bytearray()
        return data

    def _discard_partial(self) -> None:
        self.session.connection.partial_bytes -= len(self._buffer)
        self._buffer = bytearray()
        self._partial = None
        self._partial_size = 0
        sink = self._sink
        self._sink = None
        if sink is not None:
            sink.abort()

    def _replace_credit(self) -> None:
        # The handler never sees an aborted delivery, so it would never give that credit back.
        if not self._draining:
            self.grant(self.credit + 1)

    def _fail(self, condition: str, description: str) -> None:
        self.session.gatherer.flush()
        self.detach(AmqpError(condition, description))

    def _send_attach(self, attach: Attach) -> None:
        self.message_bytes_max = attach.max_message_size or self.message_bytes_max
        super()._send_attach(replace(attach, max_message_size=self.message_bytes_max))

    def _send(self, body: bytes) -> None:
        self.session.send(body)

    def _start(self) -> None:
        self.delivery_count = self.remote.initial_delivery_count
        self._tolerated = self._overdraft_max

    def _stop(self, error: AmqpError | None) -> None:
        handler: Any = self.handler
        self.handler = self.on_confirmed = self.on_drained = self._open_sink = None
        self.gathered = []
        if self.unsettled_count:
            self.session.forget_proposals(self)
        try:
            self._discard_partial()
        finally:
            if handler is not None:
                handler.on_link_end(self, error)
