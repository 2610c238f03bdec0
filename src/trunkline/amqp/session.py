"""A session (2.5): it makes links, and hands each frame that arrives to the link that it is for."""

from functools import partial
from typing import Any, Final

from trunkline.amqp import frames
from trunkline.amqp.cursor import Cursor
from trunkline.amqp.delivery import Delivery
from trunkline.amqp.errors import (
    HANDLE_IN_USE,
    NOT_IMPLEMENTED,
    RESOURCE_LIMIT_EXCEEDED,
    UNATTACHED_HANDLE,
    AmqpError,
    DecodeError,
)
from trunkline.amqp.frames import SERIAL_HALF, UINT_MAX, serial_distance
from trunkline.amqp.link import ENDED, Link
from trunkline.amqp.performatives import Attach, Begin, encode_detach, encode_ending
from trunkline.amqp.receiver import Receiver
from trunkline.amqp.sender import Sender
from trunkline.amqp.session_base import INCOMING_WINDOW, ConnectionBase, SessionBase
from trunkline.amqp.sizes import LINK_BYTES, REFUSED_LINK_BYTES
from trunkline.amqp.states import ACCEPTED, Received, Rejected, Transactional

_ATTACH_BYTES_USUAL: Final = 4096


class Session(SessionBase):
    def __init__(self, connection: ConnectionBase, channel: int) -> None:
        super().__init__(connection, channel)
        self.begun = False
        self._link_bytes: dict[int, int] = {}  # by handle, for links that the peer asked for
        self._handle_max: int = UINT_MAX
        # A link keeps its handles, even after it has ended, until the peer has detached too.
        self._by_handle: dict[int, Link] = {}
        self._by_remote_handle: dict[int, Link] = {}
        self._unanswered: dict[tuple[str, bool], Link] = {}

    def attach_sender(self, attach: Attach) -> Sender:
        """Asks for a link. Set its `handler`, and `on_attached` to hear that it was accepted."""
        link = Sender(self, self._free_handle(0), attach)
        self._ask(link)
        return link

    def attach_receiver(self, attach: Attach) -> Receiver:
        link = Receiver(self, self._free_handle(0), attach)
        self._ask(link)
        return link

    def end(self, error: AmqpError | None = None) -> None:
        self.send(encode_ending(frames.END, error))
        self.end_links(error)

    # The connection calls the rest.

    def links(self) -> list[Link]:
        return [link for link in self._by_handle.values() if link.stage != ENDED]

    def deliveries(self) -> list[Delivery]:
        found = list(self._unsettled.values())
        for link in self._by_handle.values():
            if isinstance(link, Sender):
                found += link.unwritten()
        return found

    def send_begin(self, remote_channel: int | None) -> None:
        handle_max = self.connection.limits.links_max
        self.send(Begin(remote_channel, 0, INCOMING_WINDOW, SERIAL_HALF - 1, handle_max).encode())

    def end_links(self, error: AmqpError | None) -> None:
        self.connection.end_links(self.mark_ended(), error)

    def mark_ended(self) -> list[Link]:
        """Returns the links that are now owed their `end`."""
        self.ended = True
        links = list(self._by_handle.values())
        self.connection.link_count -= len(links)
        self.connection.unsettled_count -= len(self._unsettled) - self._orphans
        self.connection.link_bytes -= sum(self._link_bytes.values())
        self._link_bytes = {}
        self._orphans = 0
        self._abandon(list(self._unsettled.values()))
        self._unsettled = {}
        self.proposed = {}
        self._by_handle = {}
        self._by_remote_handle = {}
        self._unanswered = {}
        live = [link for link in links if link.stage != ENDED]
        for link in live:
            link.mark_ended()
        return live

    def receive_begin(self, begin: Begin) -> None:
        self.begun = True
        self._next_incoming_id = begin.next_outgoing_id
        self.remote_window = begin.incoming_window
        self._handle_max = begin.handle_max

    def receive_attach(self, attach: Attach, attach_bytes: int) -> None:
        if attach.handle in self._by_remote_handle:
            raise AmqpError(HANDLE_IN_USE, f"Handle {attach.handle} is already attached.")
        link = self._unanswered.pop((attach.name, not attach.is_receiver), None)
        if link is not None:
            self._by_remote_handle[attach.handle] = link
            link.receive_answer(attach)
            return

        connection = self.connection
        links_max = connection.limits.links_max
        # A refused link still has to be remembered, so refusing cannot go on without end.
        if connection.link_count >= 2 * links_max:
            raise _too_many_links(links_max)
        handle = self._free_handle(attach.handle)
        link = (
            Sender(self, handle, attach) if attach.is_receiver else Receiver(self, handle, attach)
        )
        self._by_handle[handle] = self._by_remote_handle[attach.handle] = link
        connection.link_count += 1
        self._count_link(handle, LINK_BYTES + attach_bytes)
        try:
            if connection.link_count > links_max:
                raise _too_many_links(links_max)
            connection.offer(link)
        except AmqpError as error:
            link.detach(error)
        if link.stage == ENDED and not self.ended:
            _forget_large_attach(link, attach_bytes)
            self._count_link(handle, REFUSED_LINK_BYTES + min(attach_bytes, _ATTACH_BYTES_USUAL))

    def receive_detach(self, handle: int, closed: bool, error: AmqpError | None) -> None:
        link = self._by_remote_handle.pop(handle, None)
        if link is None:
            return
        on_closing = link.on_closing
        if closed and error is None and link.attached and on_closing is not None:
            link.end(None)
            on_closing(partial(self._answer_closing, link))
            return
        del self._by_handle[link.handle]
        self.connection.link_count -= 1
        link.receive_detach(closed, error)
        self._uncount_link(link)

    def receive_transfer(self, cursor: Cursor, frame_end: int) -> None:
        self._next_incoming_id = (self._next_incoming_id + 1) & UINT_MAX
        self._frames_since_flow += 1
        if self._frames_since_flow * 2 >= INCOMING_WINDOW:
            self.send_flow(-1, -1, -1, False, False)
        handle = cursor.uint(-1)
        link = self._by_remote_handle.get(handle)
        if not isinstance(link, Receiver):
            self.gatherer.flush()
            self.end(AmqpError(UNATTACHED_HANDLE, f"No link receives on handle {handle}."))
        elif link.stage != ENDED:
            link.receive_transfer(cursor, frame_end)

    def receive_flow(self, cursor: Cursor) -> None:
        next_incoming_id = cursor.uint(0)
        window = cursor.uint(-1)
        next_outgoing_id = cursor.uint(-1)
        cursor.ignore()
        handle = cursor.uint(-1)
        delivery_count = cursor.uint(-1)
        credit = cursor.uint(-1)
        cursor.ignore()
        drain = cursor.flag()
        echo = cursor.flag()
        in_transaction = cursor.has_key("txn-id")
        if window < 0 or next_outgoing_id < 0:
            raise DecodeError("A flow lacks its session's window.")
        self._next_incoming_id = next_outgoing_id
        was_shut = self.remote_window <= 0
        self.remote_window = window - serial_distance(next_incoming_id, self.next_outgoing_id)
        if was_shut and self.remote_window > 0:
            self.output.room_grew()
        link = self._by_remote_handle.get(handle)
        if link is not None and in_transaction:
            self.gatherer.flush()
            link.detach(AmqpError(NOT_IMPLEMENTED, "Receiving cannot be part of a transaction."))
        elif link is not None and link.stage != ENDED:
            link.receive_flow(delivery_count, credit, drain, echo)
        elif handle < 0 and echo:
            self.send_flow(-1, -1, -1, False, False)

    def receive_disposition(self, cursor: Cursor) -> None:
        from_receiver = cursor.flag()
        first = cursor.uint(-1)
        last = cursor.uint(first)
        settled = cursor.flag()
        state = cursor.state()
        if first < 0:
            raise DecodeError("A disposition names no delivery.")
        if not from_receiver:
            # In a transaction, a delivery is answered at once and settled only by the commit.
            refused = isinstance(state, Rejected) and state.error is not None
            if self.proposed and (settled or refused or isinstance(state, Transactional)):
                self._confirm(first, last, state)
            return
        if not settled and state is not ACCEPTED and (state is None or isinstance(state, Received)):
            return
        gatherer = self.gatherer
        gatherer.start_dispositions(state, settled)
        if first == last:
            self._dispose(first)
        else:
            self.connection.was_costly = True
            for delivery_id in _ids_in_range(self._unsettled, first, last):
                self._dispose(delivery_id)

    def _answer_closing(self, link: Link, error: AmqpError | None) -> None:
        if not self.ended:
            del self._by_handle[link.handle]
            self.connection.link_count -= 1
            self._uncount_link(link)
            self.send(encode_detach(link.handle, True, error))

    def _uncount_link(self, link: Link) -> None:
        # Its orphaned deliveries may keep it for a while yet.
        _forget_large_attach(link, self._link_bytes.get(link.handle, 0) - LINK_BYTES)
        self._count_link(link.handle, 0)

    def _count_link(self, handle: int, size: int) -> None:
        self.connection.link_bytes += size - self._link_bytes.pop(handle, 0)
        if size:
            self._link_bytes[handle] = size

    def _dispose(self, delivery_id: int) -> None:
        delivery = self.untrack(delivery_id)
        if delivery is not None:
            self.gatherer.add_disposition(delivery)

    def _confirm(self, first: int, last: int, state: Any) -> None:
        self.gatherer.flush()
        confirmed: dict[Receiver, list[int]] = {}
        for delivery_id in _ids_in_range(self.proposed, first, last):
            link = self.proposed.pop(delivery_id, None)
            if isinstance(link, Receiver):
                link.unsettled_count -= 1
                confirmed.setdefault(link, []).append(delivery_id)
        for receiver, ids in confirmed.items():
            if receiver.on_confirmed is not None:
                receiver.on_confirmed(ids, state)

    def _ask(self, link: Link) -> None:
        if self.ended:
            link.end(None)
            return
        self._by_handle[link.handle] = self._unanswered[(link.name, link.is_receiver)] = link
        self.connection.link_count += 1
        link.ask()

    def _free_handle(self, preferred: int) -> int:
        return free_number(self._by_handle, preferred, self._handle_max, "links in one session")


def free_number(used: dict[int, Any], preferred: int, most: int, what: str) -> int:
    """A channel or handle up to `most` that is not in use."""
    if preferred <= most and preferred not in used:
        return preferred
    # Numbers are mostly taken in order, so the search starts where the next one would be.
    for step in range(min(len(used), most) + 1):
        number = (len(used) + step) % (most + 1)
        if number not in used:
            return number
    raise AmqpError(RESOURCE_LIMIT_EXCEEDED, f"The peer allows only {most + 1} {what}.")


def _forget_large_attach(link: Link, attach_bytes: int) -> None:
    if attach_bytes > _ATTACH_BYTES_USUAL:
        link.name = link.name[:80]
        link.remote = Attach(link.name)


def _too_many_links(links_max: int) -> AmqpError:
    return AmqpError(RESOURCE_LIMIT_EXCEEDED, f"A connection may have {links_max} links.")


def _ids_in_range(known: dict[int, Any], first: int, last: int) -> list[int]:
    """Includes every known id in the range, with no more work than there are known ids."""
    span = (last - first) & UINT_MAX
    if last < first and span >= SERIAL_HALF:
        raise DecodeError("A disposition's range ends before it starts.")
    if span < len(known):
        return [(first + step) & UINT_MAX for step in range(span + 1)]
    return [key for key in known if (key - first) & UINT_MAX <= span]
