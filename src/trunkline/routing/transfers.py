"""Waiting for the messages that a client's transactions have left on their way between stores."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from trunkline.model.commands import BrokerPort, Event, TransfersDone
from trunkline.model.spanning import AwaitTransfers
from trunkline.servicebus.errors import BusError

_ALL = 1 << 61
_RETRY_DELAY_S = 0.25  # for a home that has failed, and so announces nothing


@dataclass(eq=False)
class _Batch:
    home: int
    store: int
    through: int = _ALL  # a position, once the home has named one


class Transfers:
    """Of one client, whose next transaction may have another home, and must not overtake them."""

    def __init__(self, ports: Sequence[BrokerPort]) -> None:
        self._ports = ports
        self._batches: dict[_Batch, None] = {}

    def add(self, home: int, stores: Collection[int]) -> None:
        self._batches |= {_Batch(home, store): None for store in stores}

    async def have_arrived(self, stores: Collection[int], timeout_s: float) -> bool:
        try:
            async with asyncio.timeout(timeout_s):
                for batch in [each for each in self._batches if each.store in stores]:
                    await self._await(batch)
                    self._batches.pop(batch, None)
        except TimeoutError:
            return False
        return True

    async def _await(self, batch: _Batch) -> None:
        port, news = self._ports[batch.home], asyncio.Event()
        done = 0

        def on_events(events: list[Event]) -> None:
            nonlocal done
            for event in events:
                if isinstance(event, TransfersDone) and event.target_store == batch.store:
                    done = event.position
                    news.set()

        unsubscribe = port.subscribe(on_events)
        try:
            while batch.through > done:
                news.clear()
                with suppress(BusError):
                    batch.through = await port.submit(AwaitTransfers(batch.store, batch.through))
                if batch.through > done:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_RETRY_DELAY_S):
                            await news.wait()
        finally:
            unsubscribe()
