"""Gathers the transfers or dispositions of one read, so that a handler gets them in one call.

Only a run of like frames is gathered: transfers, or dispositions that share one state. Any frame
whose order could matter to the handler flushes first.
"""

from typing import Any

from trunkline.amqp.delivery import Delivery, Transfer
from trunkline.amqp.link import Link


class Gatherer:
    def __init__(self) -> None:
        self._receivers: list[Link] = []
        self._senders: list[Link] = []
        self._state: Any = None
        self._settled = False

    def add_transfer(self, link: Link, transfer: Transfer) -> None:
        if self._senders:
            self.flush()
        if not link.gathered:
            self._receivers.append(link)
        link.gathered.append(transfer)

    def start_dispositions(self, state: Any, settled: bool) -> None:
        if self._receivers or state is not self._state or settled != self._settled:
            self.flush()
            self._state = state
            self._settled = settled

    def add_disposition(self, delivery: Delivery) -> None:
        link = delivery.link
        if not link.gathered:
            self._senders.append(link)
        link.gathered.append(delivery)

    def flush(self) -> None:
        if self._receivers:
            receivers = self._receivers
            self._receivers = []
            for receiver in receivers:
                receiver.deliver_transfers()
        if self._senders:
            senders = self._senders
            self._senders = []
            for sender in senders:
                sender.deliver_dispositions(self._state, self._settled)
