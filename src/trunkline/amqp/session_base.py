"""What a link uses of its session (2.5) and its connection, whose modules import the links."""

from collections.abc import Callable
from typing import Any, Final

from trunkline.amqp import frames
from trunkline.amqp.delivery import Delivery
from trunkline.amqp.errors import AmqpError
from trunkline.amqp.frames import UINT_MAX
from trunkline.amqp.gatherer import Gatherer
from trunkline.amqp.limits import Limits
from trunkline.amqp.link import ENDED, Link
from trunkline.amqp.output import Output
from trunkline.amqp.performatives import Open
from trunkline.amqp.states import State, encode_state

# Frames are consumed as they arrive, and link credit bounds memory, so the window only has to be
# wide enough never to stall. It is renewed when half is used.
INCOMING_WINDOW: Final = 1 << 20


class ConnectionBase:
    """Its output, limits and running totals."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.remote_open: Open | None = None
        self.output = Output(limits.output_bytes_high, limits.queued_bytes_high)
        self.was_costly = False  # the last frame, whatever its length
        self.gatherer = Gatherer()
        self.link_count = 0
        self.link_bytes = 0
        self.partial_bytes = 0
        self.unsettled_count = 0
        self.unsettled_max: int = limits.unsettled_max
        # Hears of unsettled deliveries whose link has ended, when they leave `deliveries`.
        self.on_abandoned: Callable[[list[Delivery]], None] | None = None

    @property
    def closed(self) -> bool:
        raise NotImplementedError

    def send_frame(self, frame: bytes) -> None:
        raise NotImplementedError

    def offer(self, link: Link) -> None:
        """Tells the handler of a link that the peer asks for."""
        raise NotImplementedError

    def end_links(self, links: list[Link], error: AmqpError | None) -> None:
        """For links that are marked as ended, and whose handlers have yet to hear it."""
        raise NotImplementedError


class SessionBase:
    """`context` is for the owner of the connection, to keep what it knows of the session."""

    def __init__(self, connection: ConnectionBase, channel: int) -> None:
        self.connection = connection
        self.output = connection.output
        self.gatherer = connection.gatherer
        self.channel = channel
        self.context: Any = None
        self.ended = False
        self.next_outgoing_id = 0
        self.remote_window = 0
        self.proposed: dict[int, Link] = {}
        self._next_incoming_id = -1
        self._frames_since_flow = 0
        self._next_delivery_id = 0
        self._unsettled: dict[int, Delivery] = {}
        # How many of those belong to links that have ended. They are swept out in bulk.
        self._orphans = 0

    def end(self, error: AmqpError | None = None) -> None:
        raise NotImplementedError

    def send(self, body: bytes) -> None:
        if not self.ended:
            self.connection.send_frame(frames.frame(frames.AMQP_FRAME, self.channel, body))

    def send_flow(self, handle: int, count: int, credit: int, drain: bool, echo: bool) -> None:
        self._frames_since_flow = 0
        incoming, outgoing = self._next_incoming_id, self.next_outgoing_id
        self.send(
            frames.flow_body(
                incoming, INCOMING_WINDOW, outgoing, handle, count, credit, drain, echo
            )
        )

    def send_dispositions(
        self, as_receiver: bool, ids: list[int], settled: bool, state: State | None
    ) -> None:
        if self.ended:
            return
        encoded = encode_state(state)
        for frame in frames.disposition_frames(self.channel, as_receiver, ids, settled, encoded):
            self.connection.send_frame(frame)

    def take_delivery_id(self) -> int:
        delivery_id = self._next_delivery_id
        self._next_delivery_id = (delivery_id + 1) & UINT_MAX
        return delivery_id

    def track(self, delivery: Delivery) -> None:
        self._unsettled[delivery.id] = delivery
        delivery.link.unsettled_count += 1
        self.connection.unsettled_count += 1

    def untrack(self, delivery_id: int) -> Delivery | None:
        delivery = self._unsettled.pop(delivery_id, None)
        if delivery is None:
            return None
        if delivery.link.stage == ENDED:
            self._orphans -= 1
            return None
        delivery.link.unsettled_count -= 1
        self.connection.unsettled_count -= 1
        return delivery

    def forget_deliveries(self, link: Link) -> None:
        """Searching at every detach would make the end of many links quadratic."""
        count, link.unsettled_count = link.unsettled_count, 0
        if self.ended:
            return
        self.connection.unsettled_count -= count
        self._orphans += count
        if self._orphans * 16 > len(self._unsettled):
            self._orphans = 0
            self._abandon([held for held in self._unsettled.values() if held.link.stage == ENDED])
            self._unsettled = {
                key: held for key, held in self._unsettled.items() if held.link.stage != ENDED
            }

    def _abandon(self, deliveries: list[Delivery]) -> None:
        if deliveries and self.connection.on_abandoned is not None:
            self.connection.on_abandoned(deliveries)

    def forget_proposals(self, link: Link) -> None:
        self.proposed = {key: held for key, held in self.proposed.items() if held is not link}
