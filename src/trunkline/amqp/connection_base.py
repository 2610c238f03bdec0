"""What sessions and links use of their connection: its output, limits and running totals."""

from trunkline.amqp.errors import AmqpError
from trunkline.amqp.gatherer import Gatherer
from trunkline.amqp.limits import Limits
from trunkline.amqp.link import Link
from trunkline.amqp.output import Output
from trunkline.amqp.performatives import Open


class ConnectionBase:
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
