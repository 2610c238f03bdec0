"""An operation on a whole entity, as a scan through its partitions in short chunks.

A scan begins by noting where each partition ends, and never goes past that.

A `ScanChunk` is one command to one broker. Each call of `advance` runs as many chunks as one
request of the client has time for, and returns the `ScanCursor` from which the next goes on.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from trunkline.model import lanes
from trunkline.model.catalogue import Entity
from trunkline.model.commands import REPLY_BYTES_MAX, Command
from trunkline.model.large_bodies import DamagedBody
from trunkline.model.matching import Needle, check_selection
from trunkline.model.operations import (
    UNREADABLE,
    ScanChunk,
    ScanResult,
    Selection,
    Survey,
    add_span,
)
from trunkline.routing.namespace import Namespace
from trunkline.routing.scan_cursor import ScanCursor

ADVANCE_S = 0.5  # after which the client hears how far the scan has come
REASONS_MAX = 1000
SPAN_NUMBERS_MAX = 30_000  # packing them takes a few milliseconds
# Rounds of the event loop between two chunks. In these a request that came during the first reaches
# its broker, and so does not share a step with the second. A timer would take as long as a chunk.
_RESTING_ROUNDS = 8
_SECTION_HEAD_BYTES = 8  # of a large body: a descriptor, a type and a length

MakeCommand = Callable[[ScanChunk], Command[ScanResult]]


@dataclass(frozen=True)
class ChunkLimit:
    """How many messages a chunk may read. It ends sooner if they prove to be much work."""

    messages: int


READING = ChunkLimit(250)
REDRIVING = ChunkLimit(200)
PURGING = ChunkLimit(500)
LISTING = ChunkLimit(1000)


class Scan:
    def __init__(self, namespace: Namespace, entity: Entity, selection: Selection) -> None:
        check_selection(selection)  # a wrong filter is refused even if there are no messages
        self._namespace = namespace
        self._entity = entity
        self._selection = selection

    async def begin(self) -> tuple[ScanCursor, bool]:
        """The first cursor, and whether the entity has no message outside the selected states.

        Partitions that cannot hold a match are left out, so their stores may be down.
        """
        entity, sequences = self._entity, self._selection.sequences
        ends = [index << lanes.SEQUENCE_BITS for index in range(len(entity.stores))]
        indexes = set(range(len(ends)))
        if sequences is not None:
            indexes &= set(map(lanes.index_in_sequence, sequences))
        surveys = {
            index: self._namespace.submit(
                entity, index, Survey(lanes.partition_id(entity.id, index), self._selection.states)
            )
            for index in indexes
        }
        extents = await asyncio.gather(*surveys.values())
        for index, extent in zip(surveys, extents, strict=True):
            ends[index] = extent.last_sequence
        total = sum(extent.messages for extent in extents) if sequences is None else len(sequences)
        return ScanCursor(entity.id, total, tuple(ends)), not any(each.others for each in extents)

    async def advance(
        self, cursor: ScanCursor, make: MakeCommand, pace: ChunkLimit, limit: int
    ) -> tuple[ScanResult, ScanCursor]:
        """Go on until `limit` messages have matched, the reply is full, or the time is up."""
        summed = ScanResult()
        size = 0
        deadline_s = time.monotonic() + ADVANCE_S
        while summed.matched < limit:
            cursor, spans = cursor.next_spans()
            if (index := cursor.next_index()) is None:
                break
            chunk = ScanChunk(
                lanes.partition_id(self._entity.id, index),
                self._selection,
                cursor.after,
                min(cursor.ends[index], spans[-1]) if spans else cursor.ends[index],
                pace.messages,
                limit - summed.matched,
                spans,
            )
            outcome = await self._run(index, chunk, make)
            cursor = replace(cursor, after=outcome.last)
            _add(summed, outcome)
            size += sum([len(found.delivery.data) for found in outcome.found])
            is_full = (
                size >= REPLY_BYTES_MAX
                or len(summed.reasons) >= REASONS_MAX
                or len(summed.spans) >= SPAN_NUMBERS_MAX
            )
            if is_full or summed.halt is not None or time.monotonic() >= deadline_s:
                break
            for _ in range(_RESTING_ROUNDS if outcome.examined else 0):
                await asyncio.sleep(0)
        return summed, cursor.next_spans()[0]

    async def _run(self, index: int, chunk: ScanChunk, make: MakeCommand) -> ScanResult:
        outcome = await self._namespace.submit(self._entity, index, make(chunk))
        try:
            holds_text = outcome.undecided is not None and await self._holds_text(outcome.undecided)
        except DamagedBody:
            holds_text = False
            outcome.note_failure(outcome.last, UNREADABLE)
            await self._namespace.report_damage(self._entity, outcome.last)
        if holds_text:
            only = replace(self._selection, text=None, sequences=[outcome.last])
            command = make(replace(chunk, selection=only))
            again = await self._namespace.submit(self._entity, index, command)
            _add(outcome, replace(again, examined=0))
            outcome.last -= again.halt is not None
        return outcome

    async def _holds_text(self, payload: str) -> bool:
        """A large body is read here, piece by piece, and not in the broker's turn."""
        needle = Needle(self._selection.text or "")
        found = False
        tail, skip = b"", _SECTION_HEAD_BYTES
        # To its end even after a match, because only then is it known to be undamaged.
        async for chunk in self._namespace.large_bodies.read(payload):
            piece, skip = tail + chunk[skip:], max(skip - len(chunk), 0)
            found = found or needle.is_in(piece)
            tail = piece[-needle.bytes_max :]
        return found


def _add(summed: ScanResult, outcome: ScanResult) -> None:
    summed.examined += outcome.examined
    summed.matched += outcome.matched
    summed.found += outcome.found
    summed.failed += outcome.failed
    summed.failure = summed.failure or outcome.failure
    summed.halt = outcome.halt
    if outcome.spans:
        add_span(summed.spans, *outcome.spans[:2])
        summed.spans += outcome.spans[2:]
    for counts, more in (summed.reasons, outcome.reasons), (summed.left, outcome.left):
        for key, count in more.items():
            counts[key] = counts.get(key, 0) + count
