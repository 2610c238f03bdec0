"""A store's broker that can be switched off and on, and that shows whether it is at work."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, cast

from trunkline.broker.loop import Broker
from trunkline.model.catalogue import Catalogue
from trunkline.model.clock import Clock
from trunkline.model.commands import Command, Event, OnEvents, Reply
from trunkline.model.records import Changes
from trunkline.model.refusals import store_unavailable
from trunkline.model.store import Store


def refused(error: Exception) -> asyncio.Future[Any]:
    future = asyncio.get_running_loop().create_future()
    future.set_exception(error)
    return future


class SwitchableBroker:
    """Each start is a new broker, which knows only what is stored, as after a real failure."""

    def __init__(
        self,
        index: int,
        open_store: Callable[[], Awaitable[Store]],
        catalogue: Catalogue,
        clock: Clock,
    ) -> None:
        self.index = index
        self.writes = 0
        self._open_store = open_store
        self._catalogue = catalogue
        self._clock = clock
        self._broker: Broker | None = None
        self._wanted = False
        self._switching = asyncio.Lock()
        self._listeners: list[OnEvents] = []

    @property
    def available(self) -> bool:
        return self._wanted and self._broker is not None and self._broker.available

    def submit(self, command: Command[Reply]) -> asyncio.Future[Reply]:
        if self._broker is None or not self._wanted:
            return refused(store_unavailable(self.index))
        return self._broker.submit(command)

    def subscribe(self, listener: OnEvents) -> Callable[[], None]:
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def switch(self, on: bool) -> Awaitable[None]:
        """Commands are refused from this call on. Await the result, to carry out the switch."""
        self._wanted = on
        return self._start() if on else self._stop()

    async def _start(self) -> None:
        async with self._switching:
            if self._broker is None:
                self._broker = Broker(self.index, self._open, self._catalogue, self._clock)
                self._broker.subscribe(self._announce)
                await self._broker.start()

    async def _stop(self) -> None:
        async with self._switching:
            if self._broker is not None:
                await self._broker.stop()
                self._broker = None

    async def _open(self) -> Store:
        return cast(Store, _WatchedStore(await self._open_store(), self))

    def _announce(self, events: list[Event]) -> None:
        for listener in list(self._listeners):
            listener(events)


class _WatchedStore:
    def __init__(self, store: Store, broker: SwitchableBroker) -> None:
        self._store = store
        self._broker = broker

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def write(self, changes: Changes) -> None:
        self._broker.writes += not changes.is_empty()
        await self._store.write(changes)

    async def commit(self, changes: Changes) -> None:
        self._broker.writes += not changes.is_empty()
        await self._store.commit(changes)
