"""The brokers that run on this node, each for as long as the lease on its store."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from trunkline.broker.forwarder import Forwarder
from trunkline.broker.loop import Broker
from trunkline.cluster.lease import LocalLease
from trunkline.cluster.port import StorePort, Submission
from trunkline.model.catalogue import Catalogue
from trunkline.model.clock import Clock
from trunkline.model.commands import Availability, CatchUp, Command, Event, Reply
from trunkline.model.leases import LeasedStore, StoreGroup
from trunkline.model.store import StoreError
from trunkline.routing.dispatch import submit_quietly


class LocalOwner:
    """The `StoreOwner` that is on this node, from the opening of its store to the closing."""

    def __init__(self, broker: Broker, epoch: int) -> None:
        self.index = broker.index
        self.epoch = epoch
        self.draining = False  # the broker is finishing its commands, and takes no more
        self.unrun: list[Submission] = []  # submitted while draining, for the next owner
        self._broker = broker

    def submit(self, command: Command[Reply]) -> asyncio.Future[Reply]:
        if not self.draining:
            return self._broker.submit(command)
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self.unrun.append((command, future))
        return future


class OwnerObserver(Protocol):
    def began(self, owner: LocalOwner) -> None: ...

    def announced(self, owner: LocalOwner, events: list[Event]) -> None: ...

    def ended(self, owner: LocalOwner, handed_over: bool) -> None:
        """If `handed_over`, every command that the broker ran has been answered."""


@dataclass
class LocalBrokers:
    """The brokers that serve on this node. It tells the ports and the other nodes about them."""

    catalogue: Catalogue
    refresh: Callable[[], Awaitable[None]]
    ports: Sequence[StorePort]
    clock: Clock
    owners: dict[int, LocalOwner] = field(default_factory=dict)
    observers: dict[OwnerObserver, None] = field(default_factory=dict)

    def begin(self, owner: LocalOwner) -> None:
        self.owners[owner.index] = owner
        self.ports[owner.index].offer(owner)
        for observer in list(self.observers):
            observer.began(owner)

    def announce(self, owner: LocalOwner, events: list[Event]) -> None:
        for observer in list(self.observers):
            observer.announced(owner, events)
        self.ports[owner.index].announce(owner, events)

    def end(self, owner: LocalOwner, handed_over: bool) -> None:
        del self.owners[owner.index]
        self.ports[owner.index].withdraw(owner, owner.unrun, handed_over=handed_over)
        for observer in list(self.observers):
            observer.ended(owner, handed_over)


class OwnedStore:
    """Runs one store's broker and forwarder until it is handed over, or its lease ends."""

    def __init__(
        self,
        brokers: LocalBrokers,
        group: StoreGroup,
        index: int,
        lease: LocalLease,
        version_seen: int,
    ) -> None:
        """`version_seen` is the newest catalogue that an earlier owner of the store had."""
        self.lease = lease
        self._brokers = brokers
        self._group = group
        self._version_seen = version_seen
        self._store: LeasedStore | None = None
        self._owner: LocalOwner | None = None
        self._opening: asyncio.Timeout | None = None
        self._ending = asyncio.Event()
        self._broker = Broker(index, self._open, brokers.catalogue, brokers.clock)
        self._broker.subscribe(self._on_events)
        self.task = asyncio.create_task(self._run(), name=f"store-{index}")
        lease.watch(self._abandon)

    @property
    def ending(self) -> bool:
        return self._ending.is_set()

    @property
    def error(self) -> str | None:
        return self._broker.last_error

    def hand_over(self) -> None:
        """Finish the commands that were taken. The lease may go once `task` is done."""
        self._ending.set()
        if self._owner is not None:
            self._owner.draining = True
        opening, self._opening = self._opening, None
        if opening is not None and not opening.expired():
            opening.reschedule(0)

    def check_connection(self) -> None:
        """Have an idle broker notice a lost connection now, and not fail its next command."""
        if self._owner is not None and self._store is not None and self._store.disconnected:
            submit_quietly(self._broker, CatchUp())

    def _abandon(self) -> None:
        self.hand_over()
        self._end_owner(handed_over=False)
        if self._store is not None:
            self._store.abort(f"the lease on store {self._broker.index} has run out")

    async def _run(self) -> None:
        await self._broker.start()
        forwarder = Forwarder(self._broker.index, self._brokers.ports)
        await self._ending.wait()
        await forwarder.close()
        await self._broker.stop()
        await asyncio.sleep(0)  # the last replies go out first
        self._end_owner(handed_over=True)

    async def _open(self) -> LeasedStore:
        index, catalogue = self._broker.index, self._brokers.catalogue
        try:
            async with asyncio.timeout(0 if self.ending else None) as self._opening:
                await self._brokers.refresh()
                if catalogue.version < self._version_seen:
                    raise StoreError(f"Store {index} waits for the catalogue's latest changes.")
                self._store = await self._group.open_store(index, self.lease)
        except TimeoutError:
            raise StoreError(f"Store {index} was given up before it had opened.") from None
        finally:
            self._opening = None
        return self._store

    def _on_events(self, events: list[Event]) -> None:
        if not isinstance(events[0], Availability):
            if self._owner is not None:
                self._brokers.announce(self._owner, events)
        elif self.ending:
            return
        elif events[0].available and self._store is not None:
            self._owner = LocalOwner(self._broker, self._store.epoch)
            self._brokers.begin(self._owner)
        else:
            self._end_owner(handed_over=False)

    def _end_owner(self, handed_over: bool) -> None:
        owner, self._owner = self._owner, None
        if owner is not None:
            self._brokers.end(owner, handed_over)
