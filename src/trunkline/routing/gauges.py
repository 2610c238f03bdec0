"""The gauges of many entities, gathered from all stores a few partitions at a time."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields

from trunkline.model import lanes
from trunkline.model.catalogue import Entity
from trunkline.model.operations import Levels, Measure
from trunkline.routing.namespace import Namespace

PARTITIONS_PER_ROUND = 128

_SUMMED = [each.name for each in fields(Levels) if not each.name.endswith("_ms")]
_UNUSED = Levels()


@dataclass
class EntityGauges:
    entity: Entity
    partitions: list[Levels | None] = field(default_factory=list)  # None: its store did not answer

    @property
    def complete(self) -> bool:
        return None not in self.partitions

    @property
    def levels(self) -> Levels:
        if len(self.partitions) == 1:
            return self.partitions[0] or _UNUSED
        return total(filter(None, self.partitions))


def total(shares: Iterable[Levels]) -> Levels:
    used = [share for share in shares if share is not _UNUSED]
    summed = Levels(**{name: sum([getattr(share, name) for share in used]) for name in _SUMMED})
    summed.oldest_ms = min((share.oldest_ms for share in used if share.oldest_ms), default=0)
    summed.completed_lost_ms = max((share.completed_lost_ms for share in used), default=0)
    return summed


async def read_gauges(namespace: Namespace, entities: Sequence[Entity]) -> list[EntityGauges]:
    readings: list[EntityGauges] = []
    silent: set[int] = set()  # a store that hangs costs one timeout, not one for each round
    pending: list[EntityGauges] = []
    partitions = 0
    for entity in entities:
        if partitions >= PARTITIONS_PER_ROUND:
            await _round(namespace, pending, silent)
            pending, partitions = [], 0
        readings.append(reading := EntityGauges(entity))
        pending.append(reading)
        partitions += len(entity.stores)
    await _round(namespace, pending, silent)
    return readings


async def _round(namespace: Namespace, readings: list[EntityGauges], silent: set[int]) -> None:
    asked: dict[int, list[int]] = {}
    for reading in readings:
        for index, store in enumerate(reading.entity.stores):
            if store not in silent:
                asked.setdefault(store, []).append(lanes.partition_id(reading.entity.id, index))
    replies = await namespace.ask({store: Measure(ids) for store, ids in asked.items()})
    silent |= asked.keys() - replies.keys()
    for reading in readings:
        for index, store in enumerate(reading.entity.stores):
            partition = lanes.partition_id(reading.entity.id, index)
            share = replies[store].get(partition, _UNUSED) if store in replies else None
            reading.partitions.append(share)
    await asyncio.sleep(0)
