"""This node's dispatchers, and the routing of brokers' announcements to them."""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import Any

from trunkline.model import lanes
from trunkline.model.catalogue import Entity
from trunkline.model.commands import (
    Availability,
    BrokerPort,
    Consume,
    Event,
    LockNextSessions,
    Ready,
    ReleaseSession,
    Restore,
    SessionLock,
    SessionLost,
    Settle,
    Take,
    Verdict,
)
from trunkline.model.messages.rendering import ReceivedMessage
from trunkline.model.records import Copy
from trunkline.routing.browsing import BrowsedPartition
from trunkline.routing.dispatch import Dispatcher, Item, PartitionSource
from trunkline.routing.locality import IsLocal

ReadyKey = tuple[int, str | None]  # a queue, and a session of it or None


class Dispatchers:
    """A dispatcher lasts until its last consumer leaves, so add one at once."""

    def __init__(
        self, ports: Sequence[BrokerPort], random: Random, is_local: IsLocal | None = None
    ) -> None:
        self._is_local = is_local
        self._ports = ports
        self._random = random
        self._term = 0
        self._browsers = 0
        self._hanging = [False for _ in ports]
        self._by_key: dict[tuple[Any, ...], Dispatcher[Any]] = {}
        self._listeners: list[dict[ReadyKey, dict[PartitionSource[Any], Dispatcher[Any]]]] = [
            {} for _ in ports
        ]
        self._sessions: list[dict[int, Callable[[bool], None]]] = [{} for _ in ports]
        self._unsubscribes = [
            port.subscribe(partial(self._on_events, store)) for store, port in enumerate(ports)
        ]

    def close(self) -> None:
        for unsubscribe in self._unsubscribes:
            unsubscribe()

    def locking(
        self,
        entity: Entity,
        sub_queue: int,
        lock: SessionLock | None = None,
        term: int = 0,
        principal: str | None = None,
        stamped: bool = False,
        selector: str | None = None,
    ) -> Dispatcher[ReceivedMessage]:
        def source(port: BrokerPort, queue: int) -> PartitionSource[ReceivedMessage]:
            return PartitionSource(
                port,
                partial(_is_from, queue),
                lambda count: Take(queue, count, lock, term, principal, stamped, selector),
                lambda items: [Settle(queue, [item.token for item in items], Verdict.RELEASE)],
            )

        kind = f"locking {term} {stamped} {selector!r}"
        dispatcher = self._dispatcher(kind, entity, sub_queue, lock, source)
        dispatcher.keeps_order = term > 0  # the next term takes back what this one has locked
        return dispatcher

    def consuming(
        self,
        entity: Entity,
        sub_queue: int,
        lock: SessionLock | None = None,
        selector: str | None = None,
        by: str = "",
    ) -> Dispatcher[Copy]:
        """A broker keeps a message before it is dealt, so then each receiver asks by itself."""

        def source(port: BrokerPort, queue: int) -> PartitionSource[Copy]:
            return PartitionSource(
                port,
                partial(_is_from, queue),
                lambda count: Consume(queue, count, lock, selector, dispatcher.completer),
                lambda items: [Restore(queue, items)],
            )

        name = by if entity.description.keep_completed_ms else ""
        kind = f"consuming {selector!r} {name}"
        dispatcher: Dispatcher[Copy] = self._dispatcher(kind, entity, sub_queue, lock, source)
        dispatcher.completer = name
        return dispatcher

    def browsing(
        self, entity: Entity, sub_queue: int, selector: str | None
    ) -> Dispatcher[ReceivedMessage]:
        """For one browser alone, since each has its own place."""

        def source(port: BrokerPort, queue: int) -> PartitionSource[ReceivedMessage]:
            place = BrowsedPartition(port, queue, selector)
            return PartitionSource(place, partial(_is_from, queue), place.request, place.rewind)

        self._browsers += 1
        return self._dispatcher(f"browsing {self._browsers}", entity, sub_queue, None, source)

    def next_sessions(self, entity: Entity) -> Dispatcher[SessionLock]:
        def source(port: BrokerPort, queue: int) -> PartitionSource[SessionLock]:
            return PartitionSource(
                port,
                lambda lock: lock.queue == queue,
                lambda count: LockNextSessions(queue, count),
                lambda items: [ReleaseSession(lock) for lock in items],
            )

        return self._dispatcher("sessions", entity, lanes.MAIN, None, source)

    def next_term(self, now_ms: int) -> int:
        """Rises on this node, and across nodes as far as their clocks agree."""
        self._term = max(self._term + 1, now_ms * 1024 + self._random.randrange(512))
        return self._term

    def watch_session(
        self, entity: Entity, lock: SessionLock, lost: Callable[[bool], None]
    ) -> Callable[[], object]:
        """Call `lost` with True when the lock runs out, and with False when its broker is gone.

        Returns what stops the watch.
        """
        sessions = self._sessions[entity.stores[_index_of(lock.queue)]]
        sessions[lock.owner] = lost
        return lambda: sessions.pop(lock.owner, None)

    def note_hanging(self, store: int, is_hanging: bool) -> None:
        self._hanging[store] = is_hanging
        for listeners in list(self._listeners[store].values()):
            for source, dispatcher in list(listeners.items()):
                dispatcher.note_hanging(source, is_hanging)

    def entities_in_use(self) -> set[int]:
        """The ids of the entities that have a receiver on this node."""
        return {key[1] for key in self._by_key}

    def _dispatcher(
        self,
        kind: str,
        entity: Entity,
        sub_queue: int,
        lock: SessionLock | None,
        make_source: Callable[[BrokerPort, int], PartitionSource[Item]],
    ) -> Dispatcher[Item]:
        key = (kind, entity.id, sub_queue, lock and lock.owner)
        if key in self._by_key:
            return self._by_key[key]
        entries: list[tuple[int, ReadyKey, PartitionSource[Item]]] = []
        for index in range(len(entity.stores)) if lock is None else [_index_of(lock.queue)]:
            store = entity.stores[index]
            queue = lanes.queue_id(lanes.partition_id(entity.id, index), sub_queue)
            ready_key = (queue, lock.session if lock else None)
            entries.append((store, ready_key, make_source(self._ports[store], queue)))

        def remove() -> None:
            del self._by_key[key]
            for store, ready_key, source in entries:
                del self._listeners[store][ready_key][source]
                if not self._listeners[store][ready_key]:
                    del self._listeners[store][ready_key]

        # Begin somewhere else each time, or short-lived receivers would favour partition 0.
        start = self._random.randrange(len(entries))
        sources = [source for _, _, source in entries[start:] + entries[:start]]
        dispatcher = self._by_key[key] = Dispatcher(sources, remove)
        dispatcher.is_local = self._is_local if len(sources) > 1 else None
        for store, ready_key, source in entries:
            self._listeners[store].setdefault(ready_key, {})[source] = dispatcher
            if self._hanging[store]:
                dispatcher.note_hanging(source, True)
        return dispatcher

    def _on_events(self, store: int, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Ready):
                self._notify_ready(store, (event.queue, event.session))
            elif isinstance(event, SessionLost):
                if lost := self._sessions[store].pop(event.owner, None):
                    lost(True)
            elif isinstance(event, Availability) and event.available:
                for ready_key in list(self._listeners[store]):
                    self._notify_ready(store, ready_key)
            elif isinstance(event, Availability):
                while self._sessions[store]:
                    self._sessions[store].popitem()[1](False)

    def _notify_ready(self, store: int, ready_key: ReadyKey) -> None:
        listeners = self._listeners[store].get(ready_key, {})
        for source, dispatcher in list(listeners.items()):
            dispatcher.notice(source)
        if len(listeners) > 1:  # receivers in both modes take turns at being first
            first = next(iter(listeners))
            listeners[first] = listeners.pop(first)


def _is_from(queue: int, message: ReceivedMessage | Copy) -> bool:
    return lanes.index_in_sequence(message.sequence) == _index_of(queue)


def _index_of(queue: int) -> int:
    return lanes.index_of(lanes.partition_of_queue(queue))
