"""An operation on a whole entity, as a walk through its partitions in short stretches.

A walk begins by noting where each partition ends, and never goes past that. All that it knows is
in its `Cursor`, which the client keeps, so any node can go on with it and none has to clean up.

A *stretch* is one command to one broker. A *leg* is the stretches that one request gets through.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from trunkline.broker import lanes
from trunkline.broker.catalogue import Entity
from trunkline.broker.commands import REPLY_BYTES_MAX, Command
from trunkline.broker.front.namespace import Namespace
from trunkline.broker.operations.commands import Outcome, Selection, Stretch, Survey
from trunkline.broker.operations.matching import Matcher, Needle
from trunkline.servicebus.errors import BusError, Fault

LEG_S = 0.5  # after which the client hears how far the walk has come
REASONS_MAX = 1000
_SECTION_HEAD_BYTES = 8  # of a large body: a descriptor, a type and a length

MakeCommand = Callable[[Stretch], Command[Outcome]]


@dataclass(frozen=True)
class Pace:
    """A stretch runs on the event loop, so its length is what other clients may have to wait."""

    messages: int
    rest_s: float = 0


READING = Pace(50, rest_s=0.001)
REDRIVING = Pace(200)
PURGING = Pace(1000)


@dataclass(frozen=True)
class Cursor:
    entity_id: int
    total: int  # the messages in the selected states when the walk began
    ends: tuple[int, ...]  # each partition's last sequence number then
    after: int = 0

    def __str__(self) -> str:
        return ".".join(f"{n:x}" for n in (self.entity_id, self.total, self.after, *self.ends))

    @classmethod
    def parse(cls, text: str, entity: Entity) -> Self:
        try:
            entity_id, total, after, *ends = (int(part, 16) for part in text.split("."))
            indexes = [lanes.index_in_sequence(end) for end in ends]
            if entity_id == entity.id and indexes == list(range(len(entity.stores))) and after >= 0:
                return cls(entity_id, total, tuple(ends), after)
        except ValueError:
            pass
        raise BusError(Fault.ARGUMENT, f"The cursor is not one of '{entity.path}'. Start again.")

    def next_index(self) -> int | None:
        """The partition to go on in, or None at the end."""
        for index in range(lanes.index_in_sequence(self.after), len(self.ends)):
            if self.ends[index] > max(self.after, index << lanes.SEQUENCE_BITS):
                return index
        return None


class Walk:
    def __init__(self, namespace: Namespace, entity: Entity, selection: Selection) -> None:
        Matcher(selection)  # a wrong filter is refused even if there are no messages
        self._namespace = namespace
        self._entity = entity
        self._selection = selection

    async def begin(self) -> Cursor:
        """Partitions that cannot hold a match are left out, so their stores may be down."""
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
        return Cursor(entity.id, total, tuple(ends))

    async def leg(
        self, cursor: Cursor, make: MakeCommand, pace: Pace, limit: int
    ) -> tuple[Outcome, Cursor]:
        """Go on until `limit` messages have matched, the reply is full, or the time is up."""
        summed = Outcome()
        size = 0
        deadline_s = time.monotonic() + LEG_S
        while (index := cursor.next_index()) is not None and summed.matched < limit:
            stretch = Stretch(
                lanes.partition_id(self._entity.id, index),
                self._selection,
                cursor.after,
                cursor.ends[index],
                pace.messages,
                limit - summed.matched,
            )
            outcome = await self._run(index, stretch, make)
            cursor = replace(cursor, after=outcome.last)
            _add(summed, outcome)
            size += sum([len(found.delivery.data) for found in outcome.found])
            is_full = size >= REPLY_BYTES_MAX or len(summed.reasons) >= REASONS_MAX
            if is_full or time.monotonic() >= deadline_s:
                break
            if outcome.examined:
                await asyncio.sleep(pace.rest_s)
        return summed, cursor

    async def _run(self, index: int, stretch: Stretch, make: MakeCommand) -> Outcome:
        outcome = await self._namespace.submit(self._entity, index, make(stretch))
        if outcome.undecided is not None and await self._holds_text(outcome.undecided):
            only = replace(self._selection, text=None, sequences=[outcome.last])
            command = make(replace(stretch, selection=only))
            _add(
                outcome,
                replace(await self._namespace.submit(self._entity, index, command), examined=0),
            )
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


def _add(summed: Outcome, outcome: Outcome) -> None:
    summed.examined += outcome.examined
    summed.matched += outcome.matched
    summed.found += outcome.found
    for counts, more in (summed.reasons, outcome.reasons), (summed.left, outcome.left):
        for key, count in more.items():
            counts[key] = counts.get(key, 0) + count
