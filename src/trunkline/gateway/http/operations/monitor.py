"""The last hour of each entity's gauges, kept in memory for the charts.

The more entities there are, the less often they are read, so that the cost stays the same.

Every node keeps its own, but all show those of the node that has run longest. So a chart is the
same whichever node a load balancer picks, and outlives any one of them.
"""

import asyncio
import logging
import time
from array import array
from collections.abc import Collection, Sequence
from typing import Any

from trunkline.model.catalogue import Entity
from trunkline.model.operations import Levels
from trunkline.routing.gauges import EntityGauges, read_gauges, total
from trunkline.routing.namespace import Namespace
from trunkline.routing.nodes import GLANCE_S

COLUMNS = ("time_ms", "incoming", "outgoing", "active", "dead_letter", "oldest_ms")
SPAN_MS = 3_600_000
SPACING_MS_MIN = 1500
RATE_SPAN_MS = 30_000
# The seconds between two readings of everything: the least, and how many each partition adds.
UNWATCHED = (10.0, 0.01)
WATCHED = (1.5, 0.001)

_BEGAN, _HISTORY = "console.began", "console.history"  # what nodes ask each other
_WIDTH = len(COLUMNS)
_log = logging.getLogger(__name__)


class Series:
    """Rows of COLUMNS. While nothing changes, only the first and the last row are kept."""

    def __init__(self) -> None:
        self._cells = array("q")

    def add(self, now_ms: int, levels: Levels) -> None:
        cells = self._cells
        if cells and now_ms < cells[-_WIDTH] - SPACING_MS_MIN:  # the clock was set back
            del cells[:]
        if cells and now_ms - cells[-_WIDTH] < SPACING_MS_MIN:
            return
        values = array("q", [getattr(levels, name) for name in COLUMNS[1:]])
        last, before_last = cells[1 - _WIDTH :], cells[1 - 2 * _WIDTH : -_WIDTH]  # without times
        if len(cells) > _WIDTH and values == last == before_last:
            cells[-_WIDTH] = now_ms
        else:
            cells.append(now_ms)
            cells.extend(values)
        while len(cells) > 2 * _WIDTH and cells[_WIDTH] < now_ms - SPAN_MS:
            del cells[:_WIDTH]

    def rows(self) -> list[list[int]]:
        cells = self._cells
        return [cells[start : start + _WIDTH].tolist() for start in range(0, len(cells), _WIDTH)]

    def rates(self) -> tuple[float, float]:
        """Messages a second, in and out, over the last RATE_SPAN_MS."""
        cells = self._cells
        if len(cells) < 2 * _WIDTH:
            return 0, 0
        start_ms = max(cells[-_WIDTH] - RATE_SPAN_MS, cells[0])
        sums = [0.0, 0.0]
        row = len(cells) - _WIDTH
        while cells[row] > start_ms:
            before = row - _WIDTH
            share = (cells[row] - max(cells[before], start_ms)) / (cells[row] - cells[before])
            for column in 1, 2:  # a counter falls when its broker starts again
                sums[column - 1] += share * max(cells[row + column] - cells[before + column], 0)
            row = before
        span_s = (cells[-_WIDTH] - start_ms) / 1000
        return round(sums[0] / span_s, 2), round(sums[1] / span_s, 2)

    def history(self) -> dict[str, Any]:
        came, went = self.rates()
        return {"columns": list(COLUMNS), "rows": self.rows(), "rate_in": came, "rate_out": went}


class Monitor:
    def __init__(self, namespace: Namespace) -> None:
        self.whole = Series()
        self._namespace = namespace
        self._latest: dict[int, Levels] = {}
        self._series: dict[int, Series] = {}
        self._read_s = float("-inf")
        self._reading: asyncio.Task[None] | None = None
        self._watching = asyncio.create_task(self._watch())
        self._flows: dict[int, tuple[int, int]] = {}  # of each entity, at the last reading of all
        self._came = self._went = 0  # their rises, summed. Deleting an entity lowers neither
        self._began_ms = namespace.clock.now_ms()
        self._others_began_ms: dict[str, int] = {}
        namespace.nodes.answer(_BEGAN, lambda _: self._began_ms)
        namespace.nodes.answer(_HISTORY, self._fresh_history)

    def close(self) -> None:
        self._watching.cancel()
        if self._reading is not None:
            self._reading.cancel()

    def latest(self, entity: Entity) -> Levels:
        return self._latest.get(entity.id) or Levels()

    def series(self, entity: Entity) -> Series:
        return self._series.get(entity.id) or Series()

    async def read(self, entities: Sequence[Entity]) -> list[EntityGauges]:
        readings = await read_gauges(self._namespace, entities)
        now_ms = self._namespace.clock.now_ms()
        for count, reading in enumerate(readings, 1):
            levels = self._latest[reading.entity.id] = reading.levels
            if reading.complete:
                self._kept_series(reading.entity).add(now_ms, levels)
            if count % 200 == 0:
                await asyncio.sleep(0)
        return readings

    def _kept_series(self, entity: Entity) -> Series:
        if entity.id not in self._series:
            self._series[entity.id] = Series()
            if entity.created_ms > self._began_ms:  # or what came before this reading is lost
                self._series[entity.id].add(entity.created_ms, Levels())
        return self._series[entity.id]

    async def history(self, entity: Entity | None) -> dict[str, Any]:
        """None is the whole namespace. It is this node's own if the oldest does not answer."""
        nodes = self._namespace.nodes
        others = set(nodes.ids()) - {nodes.id}
        known = {node: ms for node, ms in self._others_began_ms.items() if node in others}
        self._others_began_ms = known = known | await self._ask(_BEGAN, None, others - set(known))
        _, oldest = min([(self._began_ms, nodes.id), *((ms, node) for node, ms in known.items())])
        theirs = await self._ask(_HISTORY, entity and entity.id, {oldest} - {nodes.id})
        return theirs.get(oldest) or (self.series(entity) if entity else self.whole).history()

    async def _ask(self, subject: str, argument: Any, among: Collection[str]) -> dict[str, Any]:
        return (await self._namespace.nodes.ask(subject, argument, among, GLANCE_S)).replies

    async def _fresh_history(self, entity_id: int | None) -> dict[str, Any] | None:
        if entity_id is None:
            await self.freshen()
            return self.whole.history()
        if (entity := self._namespace.catalogue.get(entity_id)) is None:
            return None
        await self.read([entity])
        return self.series(entity).history()

    async def freshen(self) -> None:
        """For a page that is open: read everything again if that is due, but do not wait long."""
        if reading := self._read_if_due(*WATCHED):
            await asyncio.wait([reading], timeout=0.25)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._read_if_due(*UNWATCHED)

    def _read_if_due(self, least_s: float, each_s: float) -> asyncio.Task[None] | None:
        catalogue = self._namespace.catalogue
        size = max(len(catalogue.entities()), sum(catalogue.partitions_per_store))
        if self._reading is None and time.monotonic() - self._read_s >= max(least_s, size * each_s):
            self._reading = asyncio.create_task(self._read_all())
        return self._reading

    async def _read_all(self) -> None:
        catalogue = self._namespace.catalogue
        try:
            readings = await self.read([each for each in catalogue.entities() if each.stores])
            for kept in self._latest, self._series:
                for gone in [each for each in kept if catalogue.get(each) is None]:
                    del kept[gone]
            if all(reading.complete for reading in readings):
                self._add_to_whole([reading.entity for reading in readings])
        except Exception:
            _log.exception("console.reading_failed")
        finally:
            self._read_s = time.monotonic()
            self._reading = None

    def _add_to_whole(self, entities: Sequence[Entity]) -> None:
        flows = {each.id: _flow(each, self.latest(each)) for each in entities}
        for entity_id, (came, went) in flows.items():
            came_before, went_before = self._flows.get(entity_id, (0, 0))
            self._came += max(came - came_before, 0)
            self._went += max(went - went_before, 0)
        self._flows = flows
        summed = total(map(self.latest, entities))
        summed.incoming, summed.outgoing = self._came, self._went
        self.whole.add(self._namespace.clock.now_ms(), summed)

    def sum_of(self, entities: Sequence[Entity]) -> Levels:
        summed = total(map(self.latest, entities))
        flows = [_flow(each, self.latest(each)) for each in entities]
        summed.incoming, summed.outgoing = (sum(flow[side] for flow in flows) for side in (0, 1))
        return summed


def _flow(entity: Entity, levels: Levels) -> tuple[int, int]:
    """What came from clients and went to them: no fan-out to subscriptions, and no forwarding."""
    came = 0 if entity.topic_id else levels.incoming - levels.forwarded_in
    return came, levels.outgoing - levels.forwarded_out
