"""Scheduled messages, which cannot be locked: hold a copy back, cancel the original, release.

Azure may activate a message although it accepts its cancellation. So one that is nearly due is left
to be activated there, and is then moved as an active message.

A copy whose cancellation has no known outcome is in *doubt*, and stays held until one of these:

    the source still shows it           it is cancelled again
    it is gone, and not yet due         it cannot have been activated: it is released, and marked
    its activated self is moved         it is dropped
    it is gone, and the source empty    a receiver there may have had it: it is released, and marked
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trunkline.federation.history import iso_time
from trunkline.federation.migration.parcels import Parcel
from trunkline.federation.migration.run import THROTTLED_S, Holding, Run, side_by_side
from trunkline.federation.migration.target import TargetEntity
from trunkline.remote.backoff import Backoff
from trunkline.remote.connection import LazyConnection
from trunkline.remote.errors import OutcomeUnknown
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.migration import CANCELLATION, UNKNOWN, Ending, Held, Outcome

MARGIN_MS = 20_000  # what is due within this time is not cancelled
AT_ONCE = 25  # so many can be in doubt, for each entity, when a run dies
_ATTEMPTS_MAX = 4


@dataclass
class Doubt:
    held: Held
    is_gone: bool = False  # from the source's schedule


class Schedule:
    """Of one entity."""

    def __init__(self, run: Run, path: str, target: TargetEntity) -> None:
        self.doubts: dict[str, Doubt] = {}  # by origin
        self.due_at = 0.0  # when the last of those that were left to the source will be active
        self._run = run
        self._path = path
        self._target = target

    def take_over(self, held: Sequence[Held]) -> None:
        """From a run that died."""
        self.doubts |= {each.origin: Doubt(each) for each in held}

    async def hand_over(
        self, source: LazyConnection, parcels: Sequence[Parcel], refused: Callable[[BusError], None]
    ) -> None:
        for start in range(0, len(parcels), AT_ONCE):
            some = [each for each in parcels[start : start + AT_ONCE] if self._is_far(each)]
            await self._run.pace(len(some))
            if self._run.stopping.is_set():
                return
            stored = []
            for parcel, result in zip(some, await self._target.store(some, False), strict=True):
                if isinstance(result, BusError):
                    refused(result)
                    continue
                stored.append((parcel, result))
                if result is not Outcome.REPEAT:
                    held = Held(parcel.origin, parcel.due_ms, parcel.likeness)
                    self.doubts[parcel.origin] = Doubt(held)
            endings = await side_by_side(self._cancel(source, *each, refused) for each in stored)
            for ending in Ending:
                pairs = zip(stored, endings, strict=True)
                await self._end([each[0].origin for each, its in pairs if its is ending], ending)
            if None in endings:
                return  # the source is in trouble, and the next ones would be in doubt too

    async def note_gone(self, origins: Sequence[str]) -> None:
        for doubt in filter(None, map(self.doubts.get, origins)):
            doubt.is_gone = True
        far = [o for o in origins if o in self.doubts and self._left_ms(o) > MARGIN_MS]
        await self._end(far, Ending.UNKNOWN)

    def awaits_activation(self) -> bool:
        """Whether a message may appear at the source within moments."""
        near = any(abs(self._left_ms(origin)) <= MARGIN_MS for origin in self.doubts)
        return near or time.monotonic() < self.due_at

    async def release_overdue(self) -> None:
        """Once the source is quiet, and holds nothing that could be their activated selves."""
        await self._end([o for o, each in self.doubts.items() if each.is_gone], Ending.UNKNOWN)

    async def drop_activated(self, moved: Sequence[Parcel], through: TargetEntity) -> None:
        """`moved` are at the target, and may have come from this entity's schedule."""
        for parcel in moved:
            for origin, doubt in self.doubts.items():
                if parcel.due_ms == doubt.held.due_ms and parcel.likeness == doubt.held.likeness:
                    await through.end([origin], Ending.ACTIVATED)
                    self.doubts.pop(origin, None)
                    break

    def _left_ms(self, origin: str) -> int:
        return self.doubts[origin].held.due_ms - self._run.source.now_ms()

    def _is_far(self, parcel: Parcel) -> bool:
        left_ms = parcel.due_ms - self._run.source.now_ms()
        if 0 < left_ms <= MARGIN_MS:
            self.due_at = max(self.due_at, time.monotonic() + left_ms / 1000 + 2)
        return left_ms > MARGIN_MS

    async def _cancel(
        self,
        source: LazyConnection,
        parcel: Parcel,
        outcome: Outcome,
        refused: Callable[[BusError], None],
    ) -> Ending | None:
        """Singly, since the refusal of several would not say which. None leaves it in doubt."""
        is_untouched = outcome is Outcome.NEW  # by any cancellation of ours
        backoff, attempts, deadline = Backoff(), 0, time.monotonic() + THROTTLED_S
        while attempts < _ATTEMPTS_MAX and time.monotonic() < deadline:
            if parcel.due_ms - self._run.source.now_ms() < MARGIN_MS // 2:
                break
            try:
                await (await source.open()).operations(self._path).cancel([parcel.number])
            except BusError as error:
                is_untouched = is_untouched and not isinstance(error, OutcomeUnknown)
                if not error.fault.retryable:
                    if error.fault not in (Fault.MESSAGE_NOT_FOUND, Fault.NOT_FOUND):
                        refused(error)
                    break
                self._run.trouble = error.description
                if error.fault is Fault.BUSY:
                    await self._run.after_throttling()
                else:
                    attempts += 1
                    await backoff.pause()
            else:
                is_in_time = parcel.due_ms - self._run.source.now_ms() > MARGIN_MS // 4
                return Ending.CANCELLED if is_in_time else None
        return Ending.WITHDRAWN if is_untouched else None

    async def _end(self, origins: Sequence[str], ending: Ending) -> None:
        origins = [each for each in origins if each in self.doubts]
        staying = await self._target.end(origins, ending)
        ended = [self.doubts.pop(each, None) for each in origins if each not in staying]
        if ending is Ending.WITHDRAWN:
            return
        self._run.note_moved(self._path, Holding.SCHEDULED, len(ended))
        for doubt in filter(None, ended if ending is Ending.UNKNOWN else ()):
            number, due_ms = int(doubt.held.origin.partition("/")[0], 16), doubt.held.due_ms
            self._run.tell(
                f"{self._path}: the source never confirmed the cancellation of message {number}, "
                f"due at {iso_time(due_ms)}. It will be delivered here, with "
                f"{CANCELLATION} = '{UNKNOWN}'."
            )
