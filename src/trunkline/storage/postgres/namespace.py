"""A whole namespace in one or more databases. The first has the catalogue; stores go round all."""

from collections.abc import Sequence

from trunkline.model.catalogue import Catalogue, Identity
from trunkline.model.leases import Lease
from trunkline.model.store import StoreError
from trunkline.storage.postgres.catalogue import PostgresCatalogueStore
from trunkline.storage.postgres.connection import Database
from trunkline.storage.postgres.leases import PostgresLeases, Renewal
from trunkline.storage.postgres.store import PostgresStore, create_stores

_DATABASE_COUNT = "database-count"  # recorded once all stores exist


class PostgresStoreGroup:
    """Implements `StoreGroup`."""

    def __init__(self, database: Database, incarnation: str, stores: Sequence[int]) -> None:
        self.database = database
        self.name = database.name
        self.stores = stores
        self.condition = database.condition
        self._incarnation = incarnation
        self._renewals: dict[str, Renewal] = {}

    async def open_leases(self, timeout_s: float) -> PostgresLeases:
        return await PostgresLeases.open(
            self.database, self._incarnation, self.stores, timeout_s, self._renewals
        )

    async def open_store(self, index: int, lease: Lease) -> PostgresStore:
        return await PostgresStore.open(self.database, self._incarnation, index, lease)


def store_groups(databases: Sequence[Database], identity: Identity) -> list[PostgresStoreGroup]:
    return [
        PostgresStoreGroup(
            database, identity.incarnation, range(position, identity.store_count, len(databases))
        )
        for position, database in enumerate(databases)
    ]


async def ensure_stores(
    databases: Sequence[Database], catalogue: Catalogue, catalogue_store: PostgresCatalogueStore
) -> None:
    """Make a new namespace's stores. Never later: a store that is missing then was lost."""
    count = len(databases)
    recorded = await catalogue_store.shared(_DATABASE_COUNT)
    if recorded is None:
        if count > catalogue.store_count:
            raise StoreError(
                f"{count} databases are too many for {catalogue.store_count} stores. See --stores."
            )
        # The catalogue's own database last: it would refuse a corrected list of the others.
        for group in reversed(store_groups(databases, catalogue.identity)):
            await create_stores(group.database, catalogue.incarnation, group.stores)
        recorded = await catalogue_store.share(_DATABASE_COUNT, b"%d" % count)
    if int(recorded) != count:
        raise StoreError(
            f"This namespace was created with {int(recorded)} --store values, not {count}. "
            "Give every node the same ones, in the same order."
        )
