"""Changes to the catalogue: each is validated, synced with its records, and then applied.

The only way in is `by`, so every change has an actor.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from trunkline.model.admin.draft import Draft
from trunkline.model.admin.editor import Editor, Edits, T
from trunkline.model.admin.pacing import paced
from trunkline.model.audit.changes import differences
from trunkline.model.audit.records import Actor
from trunkline.model.audit.trail import Trail, log
from trunkline.model.catalogue import Catalogue, CatalogueStore, Change
from trunkline.model.clock import Clock
from trunkline.model.trail_store import Record
from trunkline.servicebus.errors import BusError, Fault

# Each lost race means that another node's change went through, so this many is overload.
ATTEMPTS_MAX = 100


class Administration:
    def __init__(
        self,
        catalogue: Catalogue,
        catalogue_store: CatalogueStore,
        clock: Clock,
        applied: Callable[[], Awaitable[object]],
    ) -> None:
        """`applied` returns once the live brokers have the catalogue's present version."""
        self.premium = False  # which of Azure's tiers the administration API answers as
        self.trail = Trail(catalogue_store, clock)
        self._catalogue = catalogue
        self._store = catalogue_store
        self._clock = clock
        self._applied = applied
        self._mutex = asyncio.Lock()
        self._edits: set[asyncio.Task[object]] = set()

    def by(self, actor: Actor) -> Editor:
        return Editor(partial(self._edit_to_the_end, actor))

    async def refresh(self) -> None:
        """Catch up with other nodes' changes."""
        if await self._catalogue.refresh(self._store):
            await self._applied()

    async def _edit_to_the_end(self, actor: Actor, edits: Edits[T]) -> T:
        """Even if the caller is cancelled, or a change could reach the disk and not the brokers."""
        task = asyncio.create_task(self._edit(actor, edits))
        self._edits.add(task)
        task.add_done_callback(self._edits.discard)
        return await asyncio.shield(task)

    async def _edit(self, actor: Actor, edits: Edits[T]) -> T:
        async with self._mutex:
            result, records = await self._commit(actor, edits)
        async for record in paced(records):
            log(record)
        await self._applied()
        return result

    async def _commit(self, actor: Actor, edits: Edits[T]) -> tuple[T, tuple[Record, ...]]:
        for _ in range(ATTEMPTS_MAX):
            # Also before the first attempt: a refusal must not rest on a stale catalogue.
            await self._catalogue.refresh(self._store)
            if actor.require_right is not None:  # so nothing commits after its revocation
                actor.require_right()
            now_ms = self._clock.now_ms()
            draft = Draft(self._catalogue, now_ms)
            try:
                result = await edits(draft)
                change = draft.finish()
            except Exception:
                if not draft.is_stale:
                    raise
            if draft.is_stale:
                continue
            if change is None:
                return result, ()
            # If the catalogue moves on meanwhile, the store refuses the change and these with it.
            found = [each async for each in paced(differences(self._catalogue, change))]
            records = tuple([each.record(now_ms, actor) async for each in paced(found)])
            is_urgent = bool(found) and all(each.is_urgent for each in found)
            if await self._write(replace(change, records=records), is_urgent):
                self._catalogue.apply(change)
                return result, records
        raise BusError(Fault.BUSY, "Too many other changes to the namespace are under way.")

    async def _write(self, change: Change, is_urgent: bool) -> bool:
        try:
            written = await self._store.commit(change)
        except BusError:
            # The records may be what did not fit. If the change has landed after all, its version
            # is taken, so it is not made twice.
            if not (is_urgent and await self._store.commit(replace(change, records=()))):
                raise
            self.trail.postpone(change.records)
            return True
        if written:
            self.trail.note_stored(change.records)
        return written
