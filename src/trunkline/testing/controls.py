"""What a test can do to a whole namespace."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from trunkline.model.admin.draft import Draft
from trunkline.model.audit.records import Actor
from trunkline.model.commands import CatchUp
from trunkline.routing.auto_delete import IdleEntities
from trunkline.routing.namespace import Namespace
from trunkline.servicebus.connection_string import ROOT_KEY_NAME
from trunkline.testing.clock import ResettableClock
from trunkline.testing.faults import Injections
from trunkline.testing.port import FaultyPort

Prepare = Callable[[Namespace], Awaitable[object]]


@dataclass
class Controls:
    """Call one at a time."""

    namespace: Namespace
    clock: ResettableClock
    ports: list[FaultyPort]
    injections: Injections
    prepare: Prepare | None

    def __post_init__(self) -> None:
        self._idle = IdleEntities(self.namespace)

    async def advance(self, duration_ms: int) -> None:
        """Clients' commands wait meanwhile, so that none sees half the effects or prolongs them."""
        ports = self.ports
        await self._idle.look()
        for port in ports:
            port.pause()
        try:
            self.clock.advance(duration_ms)
            for port in ports:
                await port.end_outages_due()
            await self._until_at_rest()
        finally:
            for port in ports:
                port.resume()
        await self._idle.delete()

    async def reset(self, keeping_key: str) -> None:
        """Back to the first start, except that the root key and the caller's key stay."""

        def empty(draft: Draft) -> None:
            for entity in self.namespace.catalogue.entities():
                if entity.topic_id is None:
                    draft.delete(entity.path)
            draft.keys = tuple(k for k in draft.keys if k.name in (ROOT_KEY_NAME, keeping_key))
            draft.inventory = ""

        self.injections.all.clear()
        await self.namespace.administration.by(Actor.server("test-reset")).edit(empty)
        # No broker may see time run backwards.
        await self.take_down(range(len(self.ports)))
        self.clock.reset()
        await self.clear_faults()
        if self.prepare is not None:
            await self.prepare(self.namespace)

    async def take_down(self, stores: Iterable[int]) -> None:
        await asyncio.gather(*[self.ports[store].take_down() for store in set(stores)])

    async def clear_faults(self) -> None:
        self.injections.all.clear()
        await asyncio.gather(*[port.heal() for port in self.ports])

    async def _until_at_rest(self) -> None:
        """A broker does a bounded share of what is due in each step, and may forward the result."""
        ports = self.ports
        before = None
        while True:
            steps = [port.broker.submit(CatchUp()) for port in ports if port.available]
            await asyncio.gather(*steps, return_exceptions=True)
            after = sum(port.broker.writes + port.transfer_steps for port in ports)
            if after == before and not any(port.transfers_open for port in ports):
                return
            before = after
            await asyncio.sleep(0)
