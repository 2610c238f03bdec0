"""A migration's requests about one entity, shared out among its partitions."""

import asyncio
from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import TypeVar

from trunkline.model import lanes
from trunkline.model import migration as commands
from trunkline.model.catalogue import Entity
from trunkline.model.commands import Command
from trunkline.model.messages.incoming import Incoming
from trunkline.model.messages.partitioning import index_for, key_of
from trunkline.routing.namespace import Namespace
from trunkline.servicebus.entities import Kind
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.migration import Ending, Facts, Outcome

T = TypeVar("T")


class MigrationTarget:
    def __init__(self, namespace: Namespace, entity: Entity) -> None:
        self._namespace = namespace
        self._entity = entity

    async def describe(self) -> commands.MigrationReport:
        reports = await self._each(commands.DescribeMigration)
        return commands.MigrationReport(
            all(each.has_begun for each in reports),
            sum(each.colliding for each in reports),
            sum(each.session_states for each in reports),
            reports[0].note,
            [held for each in reports for held in each.held],
        )

    async def begin(self, above: int) -> None:
        await self._each(lambda partition: commands.BeginMigration(partition, above))

    async def note(self, note: bytes) -> None:
        await self._submit(0, lambda partition: commands.NoteMigration(partition, note))

    async def store(self, messages: list[Incoming], facts: list[Facts]) -> list[Outcome]:
        """After a refusal, the messages of other partitions may have been stored."""
        shares: dict[int, commands.StoreMigrated] = {}
        indexes = []
        for message, its in zip(messages, facts, strict=True):
            self._check(message, its)
            indexes.append(index := self._index_of(message, its))
            share = shares.setdefault(index, commands.StoreMigrated(self._partition(index), [], []))
            share.messages.append(message)
            share.facts.append(its)
        submit = self._namespace.submit
        replies = await asyncio.gather(*[submit(self._entity, *each) for each in shares.items()])
        outcomes = dict(zip(shares, map(iter, replies), strict=True))
        return [next(outcomes[index]) for index in indexes]

    async def end_held(self, origins: list[str], ending: Ending) -> list[str]:
        replies = await self._each(lambda partition: commands.EndHeld(partition, origins, ending))
        return list(chain(*replies))

    async def store_state(self, session: str, state: bytes) -> bool:
        if not self._entity.description.requires_session:
            raise BusError(Fault.NOT_ALLOWED, f"'{self._entity.path}' has no sessions.")
        index = index_for(session, len(self._entity.stores))
        return await self._submit(
            index, lambda each: commands.StoreMigratedState(each, session, state)
        )

    async def own_numbers(self, sub_queue: int, state: int, numbers: list[int]) -> list[int]:
        """Replaces those that messages in this state had at the source of a migration."""

        def find(partition: int) -> commands.FindMigrated:
            lane = lanes.lane_id(lanes.queue_id(partition, sub_queue), state)
            return commands.FindMigrated(lane, numbers)

        # At first only a partition that the request needs anyway, since another may be down.
        first = lanes.index_in_sequence(numbers[0]) % len(self._entity.stores) if numbers else 0
        if (pairs := await self._submit(first, find)) is None:
            return numbers
        if len(self._entity.stores) > 1:
            pairs = [pair for found in await self._each(find) for pair in found or ()]
        # Two sources may have filled one entity. A number of both then finds nothing.
        times = Counter(former for former, _ in pairs)
        own = {former: number for former, number in pairs if times[former] == 1}
        return [own.get(number, number) for number in numbers]

    def _check(self, message: Incoming, facts: Facts) -> None:
        entity, is_main = self._entity, facts.sub_queue == lanes.MAIN
        if facts.state == lanes.SCHEDULED:
            is_possible = is_main and message.scheduled_ms > 0
        elif entity.kind is Kind.TOPIC:
            is_possible = facts.sub_queue == lanes.TRANSFER_DEAD
        else:
            needs_session = entity.description.requires_session and is_main
            is_possible = message.session is not None or not needs_session
        if not is_possible:
            raise BusError(Fault.ARGUMENT, f"'{entity.path}' cannot hold a message in that state.")

    def _index_of(self, message: Incoming, facts: Facts) -> int:
        """The same each time, so that a repeat meets its original. Neighbours keep their order."""
        count = len(self._entity.stores)
        key = key_of(self._namespace.catalogue.root_of(self._entity), message)
        if key is None:
            return lanes.index_in_sequence(facts.number) % count
        return index_for(key, count)

    def _partition(self, index: int) -> int:
        return lanes.partition_id(self._entity.id, index)

    def _submit(self, index: int, command: Callable[[int], Command[T]]) -> asyncio.Future[T]:
        return self._namespace.submit(self._entity, index, command(self._partition(index)))

    async def _each(self, command: Callable[[int], Command[T]]) -> list[T]:
        indexes = range(len(self._entity.stores))
        return await asyncio.gather(*[self._submit(index, command) for index in indexes])
