"""A data folder or a cluster's databases, as the source of a backup or the home of a restore."""

import shutil
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from pathlib import Path

from trunkline.cluster.payloads import (
    IN_DATABASE,
    UnsharedPayloads,
    recorded_payloads,
    shared_payloads,
)
from trunkline.gateway.certificates import CertificateAuthority
from trunkline.model.catalogue import Catalogue, CatalogueStore
from trunkline.payloads import AsyncPayloadStore, open_store
from trunkline.platforms import sync_folder
from trunkline.server.certificates import load_authority, save_authority
from trunkline.server.cluster_authority import SHARED_NAME as SHARED_AUTHORITY
from trunkline.server.cluster_opening import GIVEN_KEY_PREFIX, databases_at
from trunkline.server.config.settings import Settings
from trunkline.server.errors import UserError
from trunkline.server.folder import (
    CATALOGUE_FILE,
    CLUSTER_MARK,
    EMULATOR_MARK,
    GIVEN_KEY_FILE,
    PAYLOAD_FOLDER,
    DataFolder,
    data_folder,
    remember_payload_store,
    write_file,
)
from trunkline.server.modes import Mode
from trunkline.server.opening import named_payload_store
from trunkline.storage.backup import restoring
from trunkline.storage.backup.parts import BackupStream, Credentials, Progress, Totals
from trunkline.storage.backup.reading import read_namespace
from trunkline.storage.dump import Report
from trunkline.storage.postgres import dump as postgres_dump
from trunkline.storage.postgres.catalogue import PostgresCatalogueStore
from trunkline.storage.postgres.connection import Database
from trunkline.storage.postgres.leases import has_owners
from trunkline.storage.postgres.namespace import ensure_stores
from trunkline.storage.postgres.payloads import PostgresPayloads
from trunkline.storage.sqlite.catalogue import SqliteCatalogueStore


@asynccontextmanager
async def open_source(
    place: Settings,
    progress: Progress,
    report: Report | None = None,
    report_catalogue: Callable[[str], None] | None = None,
) -> AsyncIterator[BackupStream]:
    """Damage to a store, or to the catalogue, is an error unless there is a way to report it."""
    given = named_payload_store(place)
    payloads: AsyncPayloadStore | None = given
    catalogue_store: CatalogueStore
    stores: Path | list[Database]
    async with AsyncExitStack() as exits:
        if place.store:
            stores = databases_at(place.store)
            credentials = await _shared_credentials(stores[0])
            catalogue_store = values = await PostgresCatalogueStore.open(stores[0])
            exits.push_async_callback(catalogue_store.close)
            in_database = exits.enter_context(closing(PostgresPayloads(stores[0])))
            payloads = await recorded_payloads(given, in_database, values)
        else:
            stores = require_namespace(data_folder(place.data))
            credentials = _folder_credentials(stores)
            if given is None and (stores / PAYLOAD_FOLDER).is_dir():
                payloads = open_store(stores / PAYLOAD_FOLDER)
            path = stores / CATALOGUE_FILE
            catalogue_store = await SqliteCatalogueStore.open(path, report_catalogue)
            exits.push_async_callback(catalogue_store.close)
        yield await exits.enter_async_context(
            read_namespace(
                catalogue_store, stores, payloads, credentials, progress, report, report_catalogue
            )
        )


def require_namespace(folder: Path) -> Path:
    if (folder / CLUSTER_MARK).exists():
        raise UserError(
            f"{folder} belongs to a node of a cluster, whose namespace is in its --store."
        )
    if not (folder / CATALOGUE_FILE).is_file():
        raise UserError(f"{folder} holds no namespace. Name the server's folder with --data.")
    return folder


async def require_no_nodes(place: Settings) -> None:
    """Does for a cluster what its lock does for a data folder."""
    for database in databases_at(place.store):
        if await has_owners(database):
            raise UserError(f"A node is serving from {database.name}. Stop all nodes first.")


async def restore_folder(source: BackupStream, place: Settings) -> Totals:
    credentials = source.credentials
    with _new_folder(data_folder(place.data)) as folder:
        if credentials.is_emulator:
            Mode.emulator().claim(folder)
        save_authority(folder.path, CertificateAuthority.load(credentials.authority))
        if credentials.given_keys:
            write_file(folder.path / GIVEN_KEY_FILE, "\n".join(credentials.given_keys).encode())
        payloads = named_payload_store(place) or open_store(folder.path / PAYLOAD_FOLDER)
        remember_payload_store(folder.path, source.identity.incarnation, payloads)
        return await restoring.restore_files(source, folder.path / CATALOGUE_FILE, payloads)


async def restore_databases(source: BackupStream, place: Settings) -> Totals:
    credentials = source.credentials
    if credentials.is_emulator:
        raise UserError("This is the emulator's backup. Its key is public, so no --store.")
    databases, payloads = databases_at(place.store), named_payload_store(place)
    shared = {GIVEN_KEY_PREFIX + digest: b"" for digest in credentials.given_keys}
    shared[SHARED_AUTHORITY] = credentials.authority
    if payloads is None:
        shared[IN_DATABASE] = b""
    totals = await restoring.restore_databases(source, databases, shared, payloads)
    # Record the databases and the payload store, so that no node can start with different ones.
    store = await PostgresCatalogueStore.open(databases[0])
    try:
        if catalogue := await Catalogue.load(store):
            await ensure_stores(databases, catalogue, store)
        await shared_payloads(payloads, PostgresPayloads(databases[0]), store)
    except UnsharedPayloads as error:
        raise UserError(f"The namespace is restored, but: {error}") from None
    finally:
        await store.close()
    return totals


@contextmanager
def _new_folder(path: Path) -> Iterator[DataFolder]:
    """Locked against a server. After a failure it is as it was found."""
    folder, existed = DataFolder(path), path.exists()
    occupied = UserError(f"{path} is not empty. Name a new folder, so that nothing is replaced.")
    if existed and not folder.is_new():
        raise occupied
    with folder:
        if not folder.is_new():
            raise occupied
        found = set(path.iterdir())
        try:
            yield folder
            sync_folder(path)
        except BaseException:
            # The catalogue first: without it, no server takes the rest for a namespace.
            for made in sorted(set(path.iterdir()) - found, key=lambda p: p.name != CATALOGUE_FILE):
                shutil.rmtree(made) if made.is_dir() else made.unlink()
            if not existed:
                folder.remove()
            raise


def _folder_credentials(folder: Path) -> Credentials:
    given = folder / GIVEN_KEY_FILE
    return Credentials(
        load_authority(folder).private_pem,
        tuple(given.read_text("utf-8").split()) if given.exists() else (),
        (folder / EMULATOR_MARK).exists(),
    )


async def _shared_credentials(database: Database) -> Credentials:
    shared = await postgres_dump.shared_values(database)
    if SHARED_AUTHORITY not in shared:
        raise UserError(
            f"PostgreSQL at {database.name} holds no namespace's catalogue. "
            "Give the nodes' --store values, in the same order."
        )
    given = [name for name in shared if name.startswith(GIVEN_KEY_PREFIX)]
    digests = tuple(name.removeprefix(GIVEN_KEY_PREFIX) for name in given)
    return Credentials(shared[SHARED_AUTHORITY], digests)
