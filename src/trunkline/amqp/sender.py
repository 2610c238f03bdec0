"""The sending end of a link: credit, drain, splitting into frames, and waiting for room.

Credit is spent when a message is handed over. Its delivery id is taken only when its first frame
is written, so a link that ends with messages still queued leaves no gap in the session's ids.
"""

from __future__ import annotations

from collections import deque
from typing import Any, Protocol

from trunkline.amqp.delivery import Delivery
from trunkline.amqp.encoder import NULL
from trunkline.amqp.errors import FRAME_SIZE_TOO_SMALL, RESOURCE_LIMIT_EXCEEDED, AmqpError
from trunkline.amqp.frames import (
    TAG_BYTES_MAX,
    TRANSFER_HEAD_BYTES,
    UINT_MAX,
    TransferTemplate,
    serial_distance,
    transfer_tail,
)
from trunkline.amqp.link import ATTACHED, ENDED, Link
from trunkline.amqp.performatives import SEND_SETTLED, Attach
from trunkline.amqp.session_base import SessionBase
from trunkline.amqp.sizes import PIECE_BYTES
from trunkline.amqp.states import State, encode_state


class SenderHandler(Protocol):
    def on_sendable(self, link: Sender, /) -> None:
        """Credit or `drain` changed, or output may flow again. `link.sendable` may still be 0."""

    def on_dispositions(
        self, link: Sender, deliveries: list[Delivery], state: State | None, settled: bool, /
    ) -> None:
        """The peer's outcome. Unless `settled`, the peer waits for `link.settle`."""

    def on_link_end(self, link: Sender, error: AmqpError | None, /) -> None:
        """Called exactly once, whichever side ended the link, its session or its connection."""


class _Piece:
    """A message, or a chunk of a streamed one, that could not be written as one frame at once."""

    def __init__(
        self, delivery: Delivery, settled: bool, format: int, state: bytes, payload: bytes
    ) -> None:
        self.delivery = delivery
        self.settled = settled
        self.format = format
        self.state = state
        self.payload = payload
        self.offset = 0
        self.last = True


class Sender(Link):
    def __init__(self, session: SessionBase, handle: int, remote: Attach) -> None:
        super().__init__(handle, remote, False)
        self.session = session
        self.handler: SenderHandler | None = None
        self.drain = False
        self._template = TransferTemplate(session.channel, handle)
        self._queue: deque[_Piece] = deque()
        self._stream: _Piece | None = None
        self._presettles: bool = remote.snd_settle_mode == SEND_SETTLED
        self._flow_due = False
        self._drain_due = False

    @property
    def writable(self) -> bool:
        """Whether output flows. If not, `on_sendable` is called when it does again."""
        if self.stage != ATTACHED:
            return False
        session = self.session
        output = session.output
        flows = not self._queue and session.remote_window > 0 and output.has_room()
        if flows and output.queued_bytes < output.queued_bytes_high:
            return True
        output.wait(self)
        return False

    @property
    def sendable(self) -> int:
        """How many messages to hand over now. Heeding it bounds what a slow peer costs."""
        return self.credit if self.credit and self._stream is None and self.writable else 0

    def send(
        self,
        messages: list[tuple[bytes, bytes]],
        settled: bool = False,
        message_format: int = 0,
        state: State | None = None,
    ) -> None:
        """Sends each (tag, payload). What finds no room is queued, so only credit is required.

        A link whose settle mode is `settled` sends every message settled.
        """
        if not self._spend_credit(len(messages)):
            return
        session = self.session
        output = session.output
        settled = settled or self._presettles
        encoded_state = NULL if state is None else encode_state(state)
        tail = transfer_tail(message_format, settled, False, encoded_state)
        for tag, payload in messages:
            if len(tag) > TAG_BYTES_MAX:
                raise ValueError(f"A delivery tag takes at most {TAG_BYTES_MAX} bytes.")
            size = TRANSFER_HEAD_BYTES + len(tag) + len(tail) + len(payload)
            if (
                size <= output.frame_bytes_max
                and session.remote_window > 0
                and output.has_room()
                and not self._queue
            ):
                delivery_id = session.take_delivery_id()
                if not settled:
                    session.track(Delivery(self, delivery_id, tag))
                self._write_frame(delivery_id, tag, tail, payload)
            else:
                delivery = Delivery(self, -1, tag)
                self._enqueue(_Piece(delivery, settled, message_format, encoded_state, payload))
        output.announce()
        self._check_unsettled()

    def begin_stream(self, tag: bytes, settled: bool = False) -> None:
        """Starts a message whose bytes follow by `write_stream`. Nothing else is sent meanwhile."""
        if len(tag) > TAG_BYTES_MAX:
            raise ValueError(f"A delivery tag takes at most {TAG_BYTES_MAX} bytes.")
        if self._spend_credit(1):
            settled = settled or self._presettles
            delivery = Delivery(self, -1, tag)
            self._stream = _Piece(delivery, settled, 0, NULL, b"")

    def write_stream(self, chunk: bytes, last: bool = False) -> None:
        """Call it while `writable` is true, and go on at the next `on_sendable`."""
        if self.stage == ENDED:
            return
        stream = self._stream
        if stream is None:
            raise RuntimeError(f"Link '{self.name}' is not streaming a message.")
        piece = _Piece(stream.delivery, stream.settled, stream.format, stream.state, chunk)
        piece.last = last
        if last:
            self._stream = None
            self.session.output.changed(self)
        self._enqueue(piece)

    def drained(self) -> None:
        """Answers a drain: gives up the unused credit. Does nothing unless `drain` is set."""
        if self.stage == ATTACHED and self.drain:
            self.delivery_count = (self.delivery_count + self.credit) & UINT_MAX
            self.credit = 0
            self.drain = False
            self._drain_due = self._flow_due = True
            self._send_due_flow()

    def settle(self, deliveries: list[Delivery], state: State | None) -> None:
        """Answers dispositions that came unsettled. Consecutive deliveries take one frame."""
        if self.stage == ATTACHED:
            self.session.send_dispositions(False, [each.id for each in deliveries], True, state)

    def reopen(self, deliveries: list[Delivery]) -> None:
        """Lets the peer give these another outcome. Otherwise only its first is heard."""
        if self.stage == ATTACHED:
            for delivery in deliveries:
                self.session.track(delivery)

    def report(self, deliveries: list[Delivery], state: State | None) -> None:
        """Answers for reopened deliveries, and leaves them unsettled."""
        if self.stage == ATTACHED:
            self.session.send_dispositions(False, [each.id for each in deliveries], False, state)

    def settle_reopened(self, deliveries: list[Delivery], state: State | None) -> None:
        if self.stage == ATTACHED:
            for delivery in deliveries:
                self.session.untrack(delivery.id)
            self.settle(deliveries, state)

    # The session and the output call the rest.

    def receive_flow(self, delivery_count: int, credit: int, drain: bool, echo: bool) -> None:
        if credit >= 0:
            in_flight = serial_distance(max(delivery_count, 0), self.delivery_count)
            self.credit = max(0, credit - in_flight)
            self.drain = drain
            self._drain_due = False
        if self.stage == ATTACHED:
            self.session.output.changed(self)
        # The answer to a drain is its echo. An earlier flow would look like the end of the drain.
        if echo and not self.drain:
            self._flow_due = True
            self._send_due_flow()

    def notify(self) -> None:
        if self.stage == ATTACHED and self.handler is not None:
            self.handler.on_sendable(self)

    def deliver_dispositions(self, state: Any, settled: bool) -> None:
        deliveries = self.gathered
        self.gathered = []
        if deliveries and self.handler is not None:
            self.handler.on_dispositions(self, deliveries, state, settled)

    def unwritten(self) -> list[Delivery]:
        """The unsettled deliveries that wait for room, and so have no id yet."""
        return [each.delivery for each in self._queue if each.delivery.id < 0 and not each.settled]

    def write_queued(self) -> bool:
        """Writes what there is room for, and says whether there is room for more."""
        session = self.session
        while session.remote_window > 0 and session.output.has_room() and self._queue:
            piece = self._queue[0]
            if self._write_piece(piece):
                self._queue.popleft()
                session.output.dequeued(PIECE_BYTES + len(piece.payload))
        self._send_due_flow()
        self._check_unsettled()
        return not self._queue and session.remote_window > 0 and session.output.has_room()

    def _spend_credit(self, count: int) -> bool:
        if self.stage == ENDED:
            return False
        if self.stage != ATTACHED or self._stream is not None or count > self.credit:
            raise RuntimeError(f"Link '{self.name}' cannot take {count} more messages now.")
        self.credit -= count
        self.delivery_count = (self.delivery_count + count) & UINT_MAX
        return True

    def _enqueue(self, piece: _Piece) -> None:
        if self.stage == ENDED:
            return
        self._queue.append(piece)
        self.session.output.queued_bytes += PIECE_BYTES + len(piece.payload)
        if not self.write_queued() and self.stage != ENDED:
            self.session.output.wait(self)

    def _write_piece(self, piece: _Piece) -> bool:
        """Writes one frame, and says whether that finished the piece."""
        session = self.session
        delivery = piece.delivery
        tail = transfer_tail(piece.format, piece.settled, True, piece.state)
        room = session.output.frame_bytes_max - TRANSFER_HEAD_BYTES - len(delivery.tag) - len(tail)
        if room <= 0:
            self.detach(AmqpError(FRAME_SIZE_TOO_SMALL, "A transfer's state overfills a frame."))
            return False
        if delivery.id < 0:
            delivery.id = session.take_delivery_id()
            if not piece.settled:
                session.track(delivery)
        chunk = piece.payload[piece.offset : piece.offset + room]
        piece.offset += len(chunk)
        finished = piece.offset == len(piece.payload)
        if finished and piece.last:
            tail = transfer_tail(piece.format, piece.settled, False, piece.state)
        self._write_frame(delivery.id, delivery.tag, tail, chunk)
        session.output.announce()
        return finished

    def _write_frame(self, delivery_id: int, tag: bytes, tail: bytes, payload: bytes) -> None:
        session = self.session
        parts = session.output.parts
        parts.append(self._template.head(delivery_id, len(tag), len(tail), len(payload)))
        parts.append(tag)
        parts.append(tail)
        parts.append(payload)
        session.output.size += TRANSFER_HEAD_BYTES + len(tag) + len(tail) + len(payload)
        session.next_outgoing_id = (session.next_outgoing_id + 1) & UINT_MAX
        session.remote_window -= 1

    def _send_due_flow(self) -> None:
        # A flow counts the messages handed over, so it must follow all their frames.
        if self._flow_due and self.stage == ATTACHED and not self._queue and self._stream is None:
            drain = self._drain_due
            self._flow_due = self._drain_due = False
            self.session.send_flow(self.handle, self.delivery_count, self.credit, drain, False)

    def _check_unsettled(self) -> None:
        connection = self.session.connection
        if connection.unsettled_count > connection.unsettled_max:
            description = f"More than {connection.unsettled_max} deliveries were never settled."
            self.detach(AmqpError(RESOURCE_LIMIT_EXCEEDED, description))

    def _send(self, body: bytes) -> None:
        self.session.send(body)

    def _start(self) -> None:
        self._send_due_flow()
        if self.credit or self.drain:
            self.session.output.changed(self)

    def _stop(self, error: AmqpError | None) -> None:
        handler = self.handler
        self.handler = None
        self.drain = False
        self.gathered = []
        self.session.output.dequeued(sum([PIECE_BYTES + len(p.payload) for p in self._queue]))
        self._queue.clear()
        self._stream = None
        self.session.output.forget(self)
        if self.unsettled_count:
            self.session.forget_deliveries(self)
        if handler is not None:
            handler.on_link_end(self, error)
