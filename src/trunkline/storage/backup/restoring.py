"""Making a new namespace from a source.

It gets an incarnation of its own. It will hand out sequence numbers and entity ids that its
predecessor used after the backup, and a federation target that met the same origins again would
drop new messages as repeats. The large bodies move to the new incarnation's folder, where its
sweep looks and its predecessor's does not.
"""

import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from trunkline.model.audit.records import Actor, new_record
from trunkline.model.catalogue import Change, Identity
from trunkline.model.records import Changes
from trunkline.model.trail_store import Record
from trunkline.payloads import AsyncPayloadStore, StoreUnavailable
from trunkline.servicebus.message_json import time_text
from trunkline.storage.backup.parts import BackupStream, LargeBody, Totals, TrailPortion
from trunkline.storage.postgres import load as postgres_load
from trunkline.storage.postgres.connection import Database
from trunkline.storage.sqlite import files as sqlite_files
from trunkline.storage.sqlite.catalogue import SqliteCatalogueStore
from trunkline.storage.sqlite.store import SqliteStore

AddChanges = Callable[[int, Changes], Awaitable[None]]
AddRecords = Callable[[Sequence[Record]], Awaitable[None]]


async def restore_files(
    source: BackupStream, catalogue_path: Path, payloads: AsyncPayloadStore
) -> Totals:
    """The stores go beside the catalogue. After a failure, the caller removes the files."""
    identity = _reborn(source.identity)
    async with AsyncExitStack() as exits:
        async with _new_files(catalogue_path.parent, identity) as add:
            store = await SqliteCatalogueStore.open(catalogue_path)
            exits.push_async_callback(store.close)
            totals = await _pour(source, identity.incarnation, add, store.trail.append, payloads)
        await store.create(identity, _restored(source))  # which makes the rest a namespace
    return totals


async def restore_databases(
    source: BackupStream,
    databases: Sequence[Database],
    shared: Mapping[str, bytes],
    payloads: AsyncPayloadStore | None,
) -> Totals:
    identity = _reborn(source.identity)
    loading = postgres_load.new_namespace(databases, identity, _restored(source), shared, payloads)
    async with loading as (add, add_records, payload_store):
        return await _pour(source, identity.incarnation, add, add_records, payload_store)


def _restored(source: BackupStream) -> Change:
    """The trail must show that it went back in time, with the keys and all the rest."""
    now_ms, outcome = time.time_ns() // 1_000_000, {"as_it_was": time_text(source.taken_ms)}
    record = new_record(now_ms, Actor.server("restore"), "namespace.restored", {}, outcome=outcome)
    return replace(source.catalogue, records=(record,))


def _reborn(identity: Identity) -> Identity:
    return replace(identity, incarnation=uuid.uuid4().hex)


@asynccontextmanager
async def _new_files(folder: Path, identity: Identity) -> AsyncIterator[AddChanges]:
    async with AsyncExitStack() as exits:
        stores = []
        for index in range(identity.store_count):
            path = sqlite_files.store_path(folder, index)
            sqlite_files.create(path, identity.incarnation, index)
            stores.append(await SqliteStore.open(path, identity.incarnation, index))
            exits.push_async_callback(stores[-1].close)
        yield lambda index, changes: stores[index].commit(changes)


async def _pour(
    source: BackupStream,
    incarnation: str,
    add: AddChanges,
    add_records: AddRecords,
    payloads: AsyncPayloadStore,
) -> Totals:
    def moved(key: str) -> str:
        return f"{incarnation}/{key.rpartition('/')[2]}"

    totals = Totals(len(source.catalogue.entities))
    written: list[str] = []
    try:
        async for part in source.parts:
            totals.count(part)
            if isinstance(part, TrailPortion):
                await add_records(part.records)
                continue
            if isinstance(part, LargeBody):
                written.append(moved(part.key))
                await payloads.put_async(written[-1], part.chunks)
                continue
            for copy in part.changes.added:
                if copy.payload is not None:
                    copy.payload = moved(copy.payload)
            await add(part.store, part.changes)
    except BaseException:
        with suppress(StoreUnavailable):
            for key in written:
                await payloads.delete_async(key)
        raise
    return totals
