"""Gathers the transfers or dispositions of one read, so that a handler gets them in one call.

Only a run of like frames is gathered: transfers, or dispositions that share one state. Any frame
whose order could matter to the handler flushes first.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trunkline.amqp.delivery import Delivery, Transfer
    from trunkline.amqp.receiver import Receiver
    from trunkline.amqp.sender import Sender


class Batches:
    def __init__(self) -> None:
        self._receivers: list[Receiver] = []
        self._senders: list[Sender] = []
        self._state: Any = None
        self._settled = False

    def add_transfer(self, link: Receiver, transfer: Transfer) -> None:
        if self._senders:
            self.flush()
        if not link.batch:
            self._receivers.append(link)
        link.batch.append(transfer)

    def start_dispositions(self, state: Any, settled: bool) -> None:
        if self._receivers or state is not self._state or settled != self._settled:
            self.flush()
            self._state = state
            self._settled = settled

    def add_disposition(self, delivery: Delivery) -> None:
        link = delivery.link
        if not link.batch:
            self._senders.append(link)
        link.batch.append(delivery)

    def flush(self) -> None:
        if self._receivers:
            receivers = self._receivers
            self._receivers = []
            for receiver in receivers:
                receiver.deliver_batch()
        if self._senders:
            senders = self._senders
            self._senders = []
            for sender in senders:
                sender.deliver_batch(self._state, self._settled)
