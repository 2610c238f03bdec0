"""A node's slow background work: deleting idle entities, unused bodies and old audit records."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from trunkline.payloads import StoreUnavailable
from trunkline.routing.auto_delete import IdleEntities
from trunkline.routing.namespace import Namespace
from trunkline.routing.spanning import Resolver
from trunkline.routing.sweeper import Sweeper
from trunkline.servicebus.errors import BusError

INTERVAL_MS = 10_000

_log = logging.getLogger(__name__)


@asynccontextmanager
async def background_cleanup(namespace: Namespace) -> AsyncIterator[None]:
    """Every node of a cluster runs one. They need not agree on anything."""
    idle, sweeper = IdleEntities(namespace), Sweeper(namespace)
    trail = namespace.administration.trail
    jobs = idle.delete, sweeper.sweep, trail.tend
    tasks = [asyncio.create_task(_repeat(namespace, job)) for job in jobs]
    resolver = Resolver(namespace)
    try:
        async with namespace.temporaries.running():
            yield
    finally:
        resolver.close()
        sweeper.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await trail.close()


async def _repeat(namespace: Namespace, job: Callable[[], Awaitable[None]]) -> None:
    while True:
        # The time-out is for a wall clock that steps back.
        with suppress(TimeoutError):
            async with asyncio.timeout(INTERVAL_MS / 1000):
                await namespace.clock.sleep(INTERVAL_MS)
        try:
            await job()
        except (BusError, StoreUnavailable) as error:
            _log.warning("janitor.postponed", extra={"reason": str(error)})
        except Exception:
            _log.exception("janitor.failed")
