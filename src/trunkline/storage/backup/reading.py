"""A namespace's stores as a source, whether its server runs or not.

A message that moves between stores is deleted at the first only after the second has it. Snapshots
taken one after another could therefore both miss it, so all begin while no store can commit. The
catalogue is read in that same pause.
"""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from trunkline.model.catalogue import Catalogue, CatalogueStore, Change
from trunkline.payloads import AsyncPayloadStore
from trunkline.storage.backup.contents import Contents
from trunkline.storage.backup.held_bodies import HeldBodies
from trunkline.storage.backup.parts import (
    BackupError,
    BackupStream,
    Credentials,
    Part,
    Portion,
    Progress,
    TrailPortion,
)
from trunkline.storage.backup.trail import read_trail
from trunkline.storage.dump import Report, Snapshot
from trunkline.storage.postgres import dump as postgres_dump
from trunkline.storage.postgres.connection import Database
from trunkline.storage.sqlite import dump as sqlite_dump


@asynccontextmanager
async def read_namespace(
    catalogue_store: CatalogueStore,
    stores: Path | Sequence[Database],
    payloads: AsyncPayloadStore | None,
    credentials: Credentials,
    progress: Progress,
    report: Report | None = None,
    report_catalogue: Callable[[str], None] | None = None,
) -> AsyncIterator[BackupStream]:
    """With `report` it looks harder for damage, and leaves it out. Without, damage is an error."""
    catalogue = await _load(catalogue_store)
    cut = (
        catalogue.incarnation,
        catalogue.store_count,
        partial(catalogue.refresh, catalogue_store),
    )
    async with AsyncExitStack() as exits:
        snapshots: Sequence[Snapshot]
        files: Sequence[sqlite_dump.SqliteSnapshot] = []
        if isinstance(stores, Path):
            taking = sqlite_dump.snapshots(stores, *cut, report or _refuse)
            snapshots = files = await exits.enter_async_context(taking)
        else:
            snapshots = await exits.enter_async_context(postgres_dump.snapshots(stores, *cut))
        taken_ms = time.time_ns() // 1_000_000
        large = HeldBodies(payloads, catalogue.incarnation, verify_first=report is not None)
        exits.push_async_callback(large.release)
        if any([await snapshot.has_large_bodies() for snapshot in snapshots]):
            await large.hold()
        for file in files if report else ():
            file.check_structure()
            await large.renew()
        trail = read_trail(catalogue_store.trail, taken_ms, report_catalogue)
        parts = _parts(catalogue, trail, snapshots, large, progress, report or _refuse)
        yield BackupStream(catalogue.identity, _whole(catalogue), credentials, taken_ms, parts)


async def _load(store: CatalogueStore) -> Catalogue:
    try:
        catalogue = await Catalogue.load(store)
    except (ValueError, TypeError, LookupError) as error:
        raise BackupError("The catalogue is damaged. Restore a backup.") from error
    if catalogue is None:
        raise BackupError("There is no namespace there, or its catalogue is lost.")
    return catalogue


def _whole(catalogue: Catalogue) -> Change:
    entities = tuple(catalogue.entities())
    return Change(
        catalogue.version,
        catalogue.next_entity_id,
        entities,
        keys=catalogue.keys,
        whole=True,
        inventory=catalogue.inventory or None,
    )


def _refuse(store: int, damage: str) -> None:
    raise BackupError(f"Store {store} is damaged, so see `trunkline check`. {damage}")


async def _parts(
    catalogue: Catalogue,
    trail: AsyncIterator[TrailPortion],
    snapshots: Sequence[Snapshot],
    large: HeldBodies,
    progress: Progress,
    report: Report,
) -> AsyncIterator[Part]:
    async for portion in trail:
        yield portion
        await large.renew()
    stores = [
        Contents(snapshot, catalogue, partial(report, index), large.include)
        for index, snapshot in enumerate(snapshots)
    ]
    expected = sum([await store.read_summary() for store in stores])
    done = 0
    for index, store in enumerate(stores):
        async for changes in store.changes():
            yield Portion(index, changes)
            done += len(changes.added)
            progress("messages", done, expected)
            await large.renew()
    for body in large.included(partial(progress, "large bodies")):
        yield body
