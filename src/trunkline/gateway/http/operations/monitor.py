"""The last hour of each entity's gauges, kept in memory for the charts.

The more entities there are, the less often they are read, so that the cost stays the same.
"""

import asyncio
import logging
import time
from array import array
from collections.abc import Sequence

from trunkline.model.catalogue import Entity
from trunkline.model.operations import Levels
from trunkline.routing.gauges import EntityGauges, read_gauges, total
from trunkline.routing.namespace import Namespace

COLUMNS = ("time_ms", "incoming", "outgoing", "active", "dead_letter", "oldest_ms")
SPAN_MS = 3_600_000
SPACING_MS_MIN = 1500
# The seconds between two readings of everything: the least, and how many each partition adds.
UNWATCHED = (10.0, 0.01)
WATCHED = (1.5, 0.001)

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
        """Messages a second, in and out. A counter falls when its broker starts again."""
        if len(self._cells) < 2 * _WIDTH:
            return 0, 0
        span_ms, came, went = (
            self._cells[column - _WIDTH] - self._cells[column - 2 * _WIDTH] for column in range(3)
        )
        return round(max(came, 0) * 1000 / span_ms, 2), round(max(went, 0) * 1000 / span_ms, 2)


class Monitor:
    def __init__(self, namespace: Namespace) -> None:
        self.whole = Series()
        self._namespace = namespace
        self._latest: dict[int, Levels] = {}
        self._series: dict[int, Series] = {}
        self._read_s = float("-inf")
        self._reading: asyncio.Task[None] | None = None
        self._watching = asyncio.create_task(self._watch())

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
                self._series.setdefault(reading.entity.id, Series()).add(now_ms, levels)
            if count % 200 == 0:
                await asyncio.sleep(0)
        return readings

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
                entities = [reading.entity for reading in readings]
                self.whole.add(self._namespace.clock.now_ms(), self.sum_of(entities))
        except Exception:
            _log.exception("console.reading_failed")
        finally:
            self._read_s = time.monotonic()
            self._reading = None

    def sum_of(self, entities: Sequence[Entity]) -> Levels:
        """A topic's message counts as incoming once, not again for each subscription."""
        known = [(each, levels) for each in entities if (levels := self._latest.get(each.id))]
        summed = total(levels for _, levels in known)
        summed.incoming -= sum(levels.incoming for each, levels in known if each.topic_id)
        return summed
