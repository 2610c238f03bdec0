"""A namespace whose stores are SQLite files in the data folder, with all its brokers here."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from trunkline.broker.broker import Broker
from trunkline.broker.catalogue import Catalogue, CatalogueStore
from trunkline.broker.clock import Clock
from trunkline.broker.commands import BrokerPort
from trunkline.broker.courier import Courier
from trunkline.broker.janitor import janitor
from trunkline.broker.namespace import Namespace
from trunkline.broker.storage import Store, StoreError
from trunkline.cli.errors import CommandError
from trunkline.payloads import FolderStore, PayloadStore, StoreUnavailable, open_store
from trunkline.store import sqlite_files
from trunkline.store.sqlite import SqliteStore

PAYLOAD_FOLDER = "payloads"


class LocalBroker(BrokerPort, Protocol):
    index: int

    async def start(self) -> None: ...

    async def stop(self) -> None: ...


MakeBroker = Callable[[int, Callable[[], Awaitable[Store]], Catalogue, Clock], LocalBroker]


@asynccontextmanager
async def local_namespace(
    folder: Path,
    catalogue: Catalogue,
    catalogue_store: CatalogueStore,
    clock: Clock,
    payload_store: PayloadStore | None = None,
    make_broker: MakeBroker = Broker,
) -> AsyncIterator[Namespace]:
    if payload_store is None:
        (folder / PAYLOAD_FOLDER).mkdir(mode=0o700, exist_ok=True)
        payload_store = open_store(folder / PAYLOAD_FOLDER)
    # Only at first: later, an empty folder is a disk that is not mounted, or a loss.
    if isinstance(payload_store, FolderStore) and catalogue.next_entity_id == 1:
        try:
            payload_store.create()
        except StoreUnavailable as error:
            raise CommandError(str(error)) from None
    async with AsyncExitStack() as exits:
        brokers = []
        for index in range(catalogue.store_count):
            path = sqlite_files.store_path(folder, index)
            await asyncio.to_thread(_prepare, path, catalogue, index)
            opener = partial(SqliteStore.open, path, catalogue.incarnation, index)
            brokers.append(broker := make_broker(index, opener, catalogue, clock))
            await broker.start()
            exits.push_async_callback(broker.stop)
        for broker in brokers:
            exits.push_async_callback(Courier(broker.index, brokers).close)
        namespace = Namespace(catalogue, catalogue_store, brokers, payload_store, clock)
        await exits.enter_async_context(janitor(namespace))
        yield namespace


def _prepare(path: Path, catalogue: Catalogue, index: int) -> None:
    """Only a namespace that never had an entity gets new stores: in any other one was lost."""
    try:
        if catalogue.next_entity_id == 1:
            sqlite_files.create(path, catalogue.incarnation, index)
    except (OSError, sqlite3.Error) as error:
        raise CommandError(f"Cannot create {path}: {error}.") from None
    # Any other failure is the broker's to report, and the other stores serve meanwhile.
    with suppress(StoreError, sqlite3.Error, UnicodeDecodeError):
        try:
            sqlite_files.connect(path, catalogue.incarnation, index).close()
        except sqlite_files.NewerFormatError as error:
            raise CommandError(str(error)) from None
