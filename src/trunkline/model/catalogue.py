"""The namespace's entities and keys, held in memory and moved forward one version at a time.

The durable copy is behind `CatalogueStore`, which several nodes may share. A node commits a change
only on top of the version that it validated against, and learns of other nodes' changes by
refreshing. Entity ids are never reused, so a name made again is a different entity to the stores.

Temporary entities belong to their connections, so nothing finds or lists them by accident. They are
seen only through `get`, `watch`, `temporary` and `subscribers`.
"""

import uuid
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Protocol, Self

from trunkline.model.trail_store import Record, TrailStore
from trunkline.servicebus.entities import AuthorizationRule, EntityDescription, Kind
from trunkline.servicebus.mirroring import Mirror
from trunkline.servicebus.rule_descriptions import Rule


@dataclass(frozen=True)
class Entity:
    id: int
    path: str  # a subscription's is "topic/Subscriptions/name"
    description: EntityDescription
    stores: tuple[int, ...]  # the store of each partition; a subscription has its topic's
    topic_id: int | None = None
    rules: tuple[Rule, ...] = ()
    created_ms: int = 0
    updated_ms: int = 0
    mirror: Mirror | None = None  # of a queue or topic that is paired, or has been
    histories: str = ""  # JSON: see `admin/histories.py`

    @property
    def kind(self) -> Kind:
        return self.description.kind

    @property
    def name(self) -> str:
        """The path, or for a subscription its last segment."""
        return self.path if self.topic_id is None else self.path.rpartition("/")[2]

    @property
    def is_temporary(self) -> bool:
        """A temporary queue or topic, or a non-durable subscription."""
        return self.description.hold is not None

    @property
    def root_id(self) -> int:
        """The queue or topic that it is, or belongs to."""
        return self.topic_id or self.id

    @property
    def message_bytes_max(self) -> int:
        return self.description.max_message_size_kb * 1024

    def same_as(self, other: "Entity") -> bool:
        # Equality alone takes a rule's value 1 for True, or for 1.0.
        pairs = zip(self.rules, other.rules, strict=False)
        return self == other and all(a is b or repr(a) == repr(b) for a, b in pairs)


@dataclass(frozen=True)
class Identity:
    """What is fixed when a namespace is created."""

    name: str = "trunkline"
    store_count: int = 4
    partition_count: int | None = None  # if set, every queue and topic has this many
    created_ms: int = 0
    incarnation: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True)
class Change:
    """What takes a catalogue to `version`."""

    version: int
    next_entity_id: int
    entities: tuple[Entity, ...] = ()  # new or replaced, in order of id
    deleted: tuple[int, ...] = ()
    keys: tuple[AuthorizationRule, ...] | None = None  # None: as they were
    whole: bool = False  # `entities` are all there are, so any other was deleted
    records: tuple[Record, ...] = ()  # for the audit trail, in the same commit. Never read back
    inventory: str | None = None  # None: as it was


class CatalogueStore(Protocol):
    """The durable catalogue. A store that cannot be reached raises a retryable BusError."""

    @property
    def trail(self) -> TrailStore: ...

    async def identity(self) -> Identity | None:
        """None until a namespace is created here."""

    async def create(self, identity: Identity, first: Change) -> Identity:
        """Create the namespace unless there is one, and return the identity that holds."""

    async def changes_since(self, version: int) -> Change | None:
        """All later changes as one; None, cheaply, if there are none. Since 0 it is `whole`."""

    async def commit(self, change: Change) -> bool:
        """Sync the change if the stored version is the one before it. False if it is not."""

    async def close(self) -> None: ...


Watcher = Callable[[Entity | None, Entity | None], object]


class Catalogue:
    def __init__(self, identity: Identity) -> None:
        self.identity = identity
        self.name = identity.name
        self.incarnation = identity.incarnation
        self.store_count = identity.store_count
        self.partition_count = identity.partition_count
        self.version = 0
        self.next_entity_id = 1
        self.keys: tuple[AuthorizationRule, ...] = ()
        self.inventory = ""  # JSON: see `gateway/resource_manager/inventory.py`
        self.inventory_version = 0  # it has not changed since
        self.partitions_per_store = [0] * identity.store_count
        self.temporary: dict[str, Entity] = {}  # by lower-case path
        self._by_id: dict[int, Entity] = {}
        self._lasting: dict[int, Entity] = {}
        self._non_durable: dict[int, dict[int, Entity]] = {}  # by topic
        self._by_path: dict[str, Entity] = {}
        self._by_topic: dict[int, dict[int, Entity]] = {}
        self._watchers: dict[object, Watcher] = {}

    @classmethod
    async def load(cls, store: CatalogueStore) -> Self | None:
        """The store's catalogue, or None if no namespace was created there."""
        identity = await store.identity()
        if identity is None:
            return None
        catalogue = cls(identity)
        await catalogue.refresh(store)
        return catalogue

    @classmethod
    async def open(
        cls,
        store: CatalogueStore,
        identity: Identity,
        keys: Iterable[AuthorizationRule] = (),
        records: Iterable[Record] = (),
    ) -> Self:
        """The store's catalogue. The other arguments count only if there is none yet."""
        first = Change(version=1, next_entity_id=1, keys=tuple(keys), records=tuple(records))
        catalogue = cls(await store.create(identity, first))
        await catalogue.refresh(store)
        return catalogue

    def find(self, path: str) -> Entity | None:
        return self._by_path.get(path.lower())

    def get(self, entity_id: int) -> Entity | None:
        return self._by_id.get(entity_id)

    def root_of(self, entity: Entity) -> Entity:
        """The queue or topic as it is now, or the entity itself if that has been deleted."""
        return self._by_id.get(entity.root_id, entity)

    def entities(self) -> Collection[Entity]:
        """A live view, in order of id, so a topic precedes its subscriptions. Copy it to await."""
        return self._lasting.values()

    def subscriptions(self, topic_id: int) -> Collection[Entity]:
        """A live view, in order of id."""
        return self._by_topic.get(topic_id, {}).values()

    def subscribers(self, topic_id: int) -> list[Entity]:
        """The topic's subscriptions, with those that are not durable."""
        return [*self.subscriptions(topic_id), *self._non_durable.get(topic_id, {}).values()]

    def watch(self, callback: Watcher) -> Callable[[], None]:
        """Hear of each entity that changes, as (old, new); (None, None) means the keys changed.

        Callbacks run once the whole change is in place: deletions first, subscriptions before
        their topic, and then the rest in order of id. Returns the function that stops them.
        """
        ticket = object()
        self._watchers[ticket] = callback

        def unwatch() -> None:
            self._watchers.pop(ticket, None)

        return unwatch

    async def refresh(self, store: CatalogueStore) -> bool:
        """Catch up with what other nodes committed. True if there was anything."""
        change = await store.changes_since(self.version)
        if change is not None:
            self.apply(change)
        return change is not None

    def apply(self, change: Change) -> None:
        """Take on a committed change. Refreshes may overlap, so any of it may be here already."""
        if change.version <= self.version:
            return
        deleted = set(change.deleted)
        if change.whole:
            deleted = self._by_id.keys() - {entity.id for entity in change.entities}
        events: list[tuple[Entity | None, Entity | None]] = [
            (self._remove(entity_id), None)
            for entity_id in sorted(deleted, reverse=True)
            if entity_id in self._by_id
        ]
        for entity in change.entities:
            old = self._by_id.get(entity.id)
            if old is None or not old.same_as(entity):
                self._put(entity)
                events.append((old, entity))
        if change.keys is not None and change.keys != self.keys:
            self.keys = change.keys
            events.append((None, None))
        if change.inventory is not None:
            self.inventory, self.inventory_version = change.inventory, change.version
        self.version = change.version
        self.next_entity_id = change.next_entity_id
        for event in events:
            for callback in list(self._watchers.values()):
                callback(*event)

    def _put(self, entity: Entity) -> None:
        if entity.is_temporary:
            self._by_id[entity.id] = self.temporary[entity.path.lower()] = entity
            if entity.topic_id is not None:
                self._non_durable.setdefault(entity.topic_id, {})[entity.id] = entity
            return
        self._lasting[entity.id] = entity
        if entity.topic_id is not None:
            self._by_topic.setdefault(entity.topic_id, {})[entity.id] = entity
        elif entity.id not in self._by_id:
            for store in entity.stores:
                self.partitions_per_store[store] += 1
        self._by_id[entity.id] = self._by_path[entity.path.lower()] = entity

    def _remove(self, entity_id: int) -> Entity:
        entity = self._by_id.pop(entity_id)
        self._non_durable.pop(entity_id, None)
        if entity.is_temporary:
            del self.temporary[entity.path.lower()]
            self._non_durable.get(entity.topic_id or 0, {}).pop(entity_id, None)
            return entity
        del self._lasting[entity_id]
        del self._by_path[entity.path.lower()]
        if entity.topic_id is not None:
            del self._by_topic[entity.topic_id][entity_id]
        else:
            self._by_topic.pop(entity_id, None)
            for store in entity.stores:
                self.partitions_per_store[store] -= 1
        return entity
