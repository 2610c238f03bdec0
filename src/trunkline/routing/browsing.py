"""A browser's place in one partition. To a dispatcher it is a port that gives each message once."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from trunkline.model.commands import BrokerPort, Browse, Browsed, Command, Offer, OnEvents
from trunkline.model.messages.rendering import ReceivedMessage


class BrowsedPartition:
    def __init__(self, port: BrokerPort, queue: int, selector: str | None) -> None:
        self._port = port
        self._queue = queue
        self._selector = selector
        self._after = 0
        self._rewinds = 0
        self._is_asking = False
        self._was_asked_again = False

    @property
    def available(self) -> bool:
        return self._port.available

    def subscribe(self, listener: OnEvents) -> Callable[[], None]:
        return self._port.subscribe(listener)

    def request(self, count: int) -> Command[Any]:
        return Browse(self._queue, self._after, count, self._selector)

    def submit(self, command: Command[Any]) -> asyncio.Future[Any]:
        """One at a time, since each begins where the last one ended."""
        offer: asyncio.Future[Offer[ReceivedMessage]] = asyncio.get_running_loop().create_future()
        self._was_asked_again = self._is_asking
        if self._is_asking:
            offer.set_result(Offer([], False))
        else:
            self._is_asking = True
            answered = partial(self._answered, offer, self._rewinds)
            self._port.submit(command).add_done_callback(answered)
        return offer

    def rewind(self, unsent: list[ReceivedMessage]) -> list[Command[Any]]:
        self._rewinds += 1
        self._after = min(self._after, unsent[0].sequence - 1)
        return []

    def _answered(
        self,
        offer: asyncio.Future[Offer[ReceivedMessage]],
        rewinds: int,
        reply: asyncio.Future[Browsed],
    ) -> None:
        self._is_asking = False
        if error := reply.exception():
            offer.set_exception(error)
        elif rewinds != self._rewinds:
            offer.set_result(Offer([], True))
        else:
            page = reply.result()
            self._after = page.last
            for item in page.items:
                item.token = item.sequence.to_bytes(8, "big")  # the delivery's tag, and no lock
            offer.set_result(Offer(page.items, page.more or self._was_asked_again))
