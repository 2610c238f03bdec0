"""A node's slow background work: deleting idle entities, and bodies that nothing refers to."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from trunkline.broker import lanes
from trunkline.broker.catalogue import Entity
from trunkline.broker.commands import Touch
from trunkline.broker.front.namespace import Namespace
from trunkline.broker.front.sweeper import Sweeper
from trunkline.payloads import StoreUnavailable
from trunkline.servicebus.errors import BusError

INTERVAL_MS = 10_000

_log = logging.getLogger(__name__)


@asynccontextmanager
async def janitor(namespace: Namespace) -> AsyncIterator[None]:
    """Every node of a cluster runs one. They need not agree on anything."""
    idle, sweeper = IdleEntities(namespace), Sweeper(namespace)
    tasks = [asyncio.create_task(_repeat(namespace, job)) for job in (idle.delete, sweeper.sweep)]
    try:
        yield
    finally:
        sweeper.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _repeat(namespace: Namespace, job: Callable[[], Awaitable[None]]) -> None:
    while True:
        await namespace.clock.sleep(INTERVAL_MS)
        try:
            await job()
        except (BusError, StoreUnavailable) as error:
            _log.warning("janitor.postponed", extra={"reason": str(error)})
        except Exception:
            _log.exception("janitor.failed")


class IdleEntities:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        # Nobody could use an entity while the server was down, so that time is not idle time.
        self._started_ms = namespace.clock.now_ms()

    async def delete(self) -> None:
        namespace = self._namespace
        catalogue = namespace.catalogue
        families = [
            [entity, *catalogue.subscriptions(entity.id)]
            for entity in catalogue.entities()
            if entity.description.auto_delete_on_idle_ms and entity.description.forward_to is None
        ]
        members = list({member.id: member for family in families for member in family}.values())
        await self._touch_those_in_use(members)
        last_use = await self._last_uses(members)
        for family in families:
            entity = family[0]
            idle_ms = namespace.clock.now_ms() - max(last_use[member.id] for member in family)
            unchanged = catalogue.get(entity.id) is entity
            if unchanged and idle_ms >= (entity.description.auto_delete_on_idle_ms or 0):
                await namespace.administration.delete(entity.path, entity.id)
                _log.info("entity.deleted_when_idle", extra={"entity": entity.path})

    async def _touch_those_in_use(self, entities: list[Entity]) -> None:
        """A receiver that waits gives its broker no sign, and other nodes cannot see it."""
        in_use = self._namespace.switchboard.entities_in_use()
        partitions: dict[int, list[int]] = {}
        for entity in entities:
            if entity.id in in_use:
                partitions.setdefault(entity.stores[0], []).append(lanes.partition_id(entity.id, 0))
        await self._namespace.ask({store: Touch(ids) for store, ids in partitions.items()})

    async def _last_uses(self, entities: list[Entity]) -> dict[int, int]:
        all_counts = await self._namespace.counts(entities)
        now_ms = self._namespace.clock.now_ms()
        return {
            entity.id: now_ms
            if counts.limited or counts.scheduled
            else max(counts.accessed_ms, entity.updated_ms, self._started_ms)
            for entity, counts in zip(entities, all_counts, strict=True)
        }
