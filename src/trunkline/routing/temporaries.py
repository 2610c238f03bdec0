"""Temporary queues and topics, and non-durable subscriptions: made, ended, and cleared away.

They are in the catalogue, so that every node and broker knows them. A program may use one for each
request, so they share the catalogue's commits: queues and topics are made ahead as *spares*, more
at a time while they go quickly, and what has ended is deleted with the next change or soon after.

Each names a hold: this node's own, or that of a shared subscription's consumers. Any node deletes
one whose hold has been missing for a while, which is how they end when a node is killed.
"""

import asyncio
import logging
import random
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

from trunkline.model.admin.administration import Administration
from trunkline.model.admin.draft import Draft
from trunkline.model.audit.records import Actor
from trunkline.model.catalogue import Catalogue, Entity
from trunkline.model.commands import Availability, BrokerPort, Event
from trunkline.routing.holds import Holds, new_id
from trunkline.servicebus.addresses import TEMPORARY_PREFIX, subscription_path
from trunkline.servicebus.entities import LOCK_DURATIONS, MESSAGE_KB_MAX, EntityDescription, Kind
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.rule_descriptions import Rule

SIZE_MB = 128
OF_A_CREDENTIAL_MAX = 5000
SPARES_MAX = 64
RENEWAL_S = 2.0
UNHELD_S = 6.0  # time enough for holders to tell a new broker of themselves
DELETION_INTERVAL_S = 1.0
_DEMAND_S = 10.0  # spares that go within this time are doubled, and those that stay are deleted
_EDITS_PER_CHANGE = 256
_STOP_WAIT_S = 2.0

_log = logging.getLogger(__name__)

Creation = Callable[[Draft], list[Entity]]


class _Spares:
    def __init__(self) -> None:
        self.entities: list[Entity] = []
        self.batch = 1
        self.made_s = float("-inf")
        self.is_refilling = False


class Temporaries:
    def __init__(
        self,
        catalogue: Catalogue,
        administration: Administration,
        ports: Sequence[BrokerPort],
        holds: Holds,
    ) -> None:
        self._catalogue = catalogue
        self._editor = administration.by(Actor.server("temporary-entities"))
        self._ports = ports
        self._holds = holds
        self._spares: dict[tuple[Kind, str], _Spares] = {}  # by kind and maker
        self._own: set[str] = set()  # the paths that this node holds, or is about to
        self._claims: Counter[str] = Counter()
        self._wanted: list[tuple[Creation, asyncio.Future[list[Entity]]]] = []
        self._ended: dict[int, None] = {}
        self._unheld_s: dict[tuple[str, int], float] = {}  # by hold and store
        self._has_work = asyncio.Event()
        self._is_wanted = asyncio.Event()
        self._has_new_broker = asyncio.Event()

    def find(self, path: str) -> Entity | None:
        """A temporary queue or topic."""
        entity = self._catalogue.temporary.get(path.lower())
        return entity if entity and entity.topic_id is None and self._is_live(entity) else None

    def claim(self, principal: str) -> Callable[[], None]:
        """Counts one against the credential's limit, until the result is called."""
        if self._claims[principal] >= OF_A_CREDENTIAL_MAX:
            raise BusError(
                Fault.QUOTA,
                f"A credential may have {OF_A_CREDENTIAL_MAX} temporary queues, temporary topics "
                "and non-durable subscribers on one node.",
            )
        self._claims[principal] += 1
        return partial(self._unclaim, principal)

    async def new(self, kind: Kind, maker: str) -> Entity:
        """`maker` is a credential. All of its temporary entities share a quota."""
        spares = self._spares.setdefault((kind, maker), _Spares())
        while spares.entities:
            entity = spares.entities.pop()
            if self._is_live(entity) and self._ports[entity.stores[0]].available:
                return entity
            self.end(entity)
        if spares.is_refilling:
            return (await self._make(kind, maker, 1))[0]
        now_s = asyncio.get_running_loop().time()
        is_in_demand = now_s - spares.made_s < _DEMAND_S
        spares.batch = min(2 * spares.batch, SPARES_MAX) if is_in_demand else 1
        spares.made_s, spares.is_refilling = now_s, True
        try:
            entity, *rest = await self._make(kind, maker, spares.batch)
        finally:
            spares.is_refilling = False
        spares.entities += rest
        return entity

    async def subscribe(self, topic: Entity, rule: Rule, shared_hold: str | None = None) -> Entity:
        """A non-durable subscription: the one of `shared_hold`, or else a new one."""
        path = subscription_path(topic.path, f"{shared_hold or new_id()}$ND")
        description = self._description(Kind.SUBSCRIPTION, shared_hold)

        def create(draft: Draft) -> list[Entity]:
            return [draft.create_temporary(path, description, topic.stores, topic.id, (rule,))]

        if found := self._catalogue.temporary.get(path.lower()):
            return found
        return (await self._create(create, [] if shared_hold else [path]))[0]

    def end(self, entity: Entity) -> None:
        """On this node it is gone at once."""
        self._own.discard(entity.path)
        self._ended[entity.id] = None
        self._has_work.set()

    async def clear(self) -> None:
        """For a node that knows itself to be the only one, as it starts."""
        for entity in self._catalogue.temporary.values():
            self.end(entity)
        if self._ended:
            await self._write(list(self._ended))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        unsubscribes = [port.subscribe(self._on_events) for port in self._ports]
        tasks = [asyncio.create_task(job()) for job in (self._keep_writing, self._keep_renewing)]
        try:
            yield
        finally:
            for unsubscribe in unsubscribes:
                unsubscribe()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            own = [each.id for each in self._catalogue.temporary.values() if each.path in self._own]
            if own or self._ended or self._wanted:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_STOP_WAIT_S):
                        await self._write([*own, *self._ended])

    def _is_live(self, entity: Entity) -> bool:
        return entity.id not in self._ended and self._catalogue.get(entity.id) is not None

    def _unclaim(self, principal: str) -> None:
        self._claims[principal] -= 1
        if not self._claims[principal]:
            del self._claims[principal]

    def _description(self, kind: Kind, hold: str | None = None) -> EntityDescription:
        """With the longest lock, since JMS cannot renew one."""
        return EntityDescription(
            kind,
            lock_duration_ms=LOCK_DURATIONS.most,
            max_size_mb=SIZE_MB,
            max_message_size_kb=MESSAGE_KB_MAX,
            hold=hold or self._holds.own_id,
        )

    async def _make(self, kind: Kind, maker: str, count: int) -> list[Entity]:
        description = replace(self._description(kind), created_by=maker)
        paths = [f"{TEMPORARY_PREFIX}/{new_id()}" for _ in range(count)]
        stores = [store for store, port in enumerate(self._ports) if port.available]
        if not stores:
            raise BusError(Fault.BUSY, "No store is available. Try again.")

        def create(draft: Draft) -> list[Entity]:
            return [
                draft.create_temporary(path, description, (random.choice(stores),))
                for path in paths
            ]

        return await self._create(create, paths)

    async def _create(self, creation: Creation, own: list[str]) -> list[Entity]:
        made: asyncio.Future[list[Entity]] = asyncio.get_running_loop().create_future()
        self._wanted.append((creation, made))
        self._own.update(own)
        self._has_work.set()
        self._is_wanted.set()
        try:
            return await made
        except BaseException:
            self._own.difference_update(own)  # if they were made after all, they go as unheld
            raise

    async def _keep_writing(self) -> None:
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            self._is_wanted.clear()
            await self._write(list(self._ended)[: 4 * _EDITS_PER_CHANGE])
            if self._wanted or self._ended:
                self._has_work.set()
            if not self._wanted:
                with suppress(TimeoutError):
                    async with asyncio.timeout(DELETION_INTERVAL_S):
                        await self._is_wanted.wait()

    async def _write(self, ended: list[int]) -> None:
        wanted = self._wanted[:_EDITS_PER_CHANGE]
        del self._wanted[:_EDITS_PER_CHANGE]

        def edits(draft: Draft) -> list[list[Entity] | BusError]:
            for entity_id in ended:
                draft.delete_temporary(entity_id)
            return [_attempt(creation, draft) for creation, _ in wanted]

        results: list[list[Entity] | BusError]
        try:
            results = await self._editor.edit(edits)
        except BusError as error:
            results = [error] * len(wanted)
        except Exception:
            _log.exception("temporary_entities.failed")
            results = [BusError(Fault.INTERNAL, "The entity could not be made.")] * len(wanted)
        else:
            for entity_id in ended:
                self._ended.pop(entity_id, None)
        for (_, made), result in zip(wanted, results, strict=True):
            if made.done():
                continue
            if isinstance(result, BusError):
                made.set_exception(result)
            else:
                made.set_result(result)

    def _on_events(self, events: list[Event]) -> None:
        if isinstance(events[0], Availability) and events[0].available:
            self._has_new_broker.set()

    async def _keep_renewing(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            began_s = loop.time()
            with suppress(TimeoutError):
                async with asyncio.timeout(RENEWAL_S):
                    await self._has_new_broker.wait()
            self._has_new_broker.clear()
            for key, spares in list(self._spares.items()):
                if loop.time() - spares.made_s > _DEMAND_S and not spares.is_refilling:
                    for entity in self._spares.pop(key).entities:
                        self.end(entity)
            # A process that stood still has given the others no chance to be heard.
            await self._end_unheld(min(loop.time() - began_s, RENEWAL_S))

    async def _end_unheld(self, waited_s: float) -> None:
        own_id = self._holds.own_id
        entities = [each for each in self._catalogue.temporary.values() if self._is_live(each)]
        asked = {each.description.hold or "" for each in entities} - {own_id}
        answers = await self._holds.renew(bool(self._own), list(asked))
        unheld = asked.difference(*answers.values())
        before, self._unheld_s = self._unheld_s, {}
        for entity in entities:
            hold, store = entity.description.hold or "", entity.stores[0]
            if hold == own_id and entity.path not in self._own:
                self.end(entity)
            elif hold in unheld and store in answers:
                # A holder that is cut off from this store has no use for the entity either.
                self._unheld_s[hold, store] = before.get((hold, store), -waited_s) + waited_s
                if self._unheld_s[hold, store] >= UNHELD_S:
                    self.end(entity)


def _attempt(creation: Creation, draft: Draft) -> list[Entity] | BusError:
    try:
        return creation(draft)
    except BusError as error:
        return error
