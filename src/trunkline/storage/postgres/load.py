"""Making a whole namespace in empty databases, in one transaction on each.

Whatever stops it before the commits, a lost connection included, leaves nothing behind.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager

from trunkline.model.catalogue import Change, Identity
from trunkline.model.records import Changes
from trunkline.model.store import StoreError
from trunkline.model.trail_store import Record
from trunkline.payloads import AsyncPayloadStore
from trunkline.storage.postgres import schema as schemas
from trunkline.storage.postgres import trail
from trunkline.storage.postgres.catalogue import create_catalogue
from trunkline.storage.postgres.connection import Connection, Database
from trunkline.storage.postgres.dump import CALL_TIMEOUT_S
from trunkline.storage.postgres.payloads import PostgresPayloads
from trunkline.storage.postgres.rows import arguments_for

_OCCUPIED = "SELECT count(*) FROM pg_catalog.pg_namespace WHERE nspname = ANY ($1)"
_ADD_SHARED = "INSERT INTO shared SELECT * FROM unnest($1::shared[])"


@asynccontextmanager
async def new_namespace(
    databases: Sequence[Database],
    identity: Identity,
    catalogue: Change,
    shared: Mapping[str, bytes],
    payloads: AsyncPayloadStore | None,
) -> AsyncIterator[
    tuple[
        Callable[[int, Changes], Awaitable[None]],
        Callable[[Sequence[Record]], Awaitable[None]],
        AsyncPayloadStore,
    ]
]:
    """Gives what adds to a store and to the audit trail, and `payloads` or the database's own."""
    if len(databases) > identity.store_count:
        raise StoreError(
            f"{len(databases)} databases are too many for {identity.store_count} stores."
        )
    with ExitStack() as exits:
        dbs = []
        for database in databases:
            dbs.append(db := await _begin(database))
            exits.callback(db.close)
        for index in range(identity.store_count):
            await schemas.create_store(dbs[index % len(dbs)], identity.incarnation, index)
        if payloads is None:
            await schemas.migrate(dbs[0], schemas.PAYLOADS_SCHEMA)
            payloads = PostgresPayloads(databases[0], within=dbs[0])

        async def add(index: int, changes: Changes) -> None:
            await _apply(dbs[index % len(dbs)], index, changes)

        async def add_records(records: Sequence[Record]) -> None:
            await dbs[0].script(f"SET LOCAL search_path = {schemas.CATALOGUE_SCHEMA}")
            await trail.append(dbs[0], records)

        await schemas.migrate(dbs[0], schemas.CATALOGUE_SCHEMA)
        yield add, add_records, payloads
        await dbs[0].script(f"SET LOCAL search_path = {schemas.CATALOGUE_SCHEMA}")
        await create_catalogue(dbs[0], identity, catalogue)
        await dbs[0].rows(_ADD_SHARED, list(shared.items()))
        for db in reversed(dbs):  # the catalogue's last, since it makes the rest a namespace
            await db.script("COMMIT")


async def _begin(database: Database) -> Connection:
    db = await database.connect(
        schemas.LEASES_SCHEMA,
        CALL_TIMEOUT_S,
        idle_in_transaction_session_timeout="0",
        lock_timeout="10s",  # another restore may be at work here
    )
    await schemas.lock_schemas(db)
    ours = [schemas.CATALOGUE_SCHEMA, schemas.LEASES_SCHEMA, schemas.PAYLOADS_SCHEMA]
    if await db.value(_OCCUPIED, ours):
        db.close()
        raise StoreError(
            f"PostgreSQL at {db.name} already holds a namespace, or a part of one. "
            "Restore into an empty database."
        )
    await schemas.migrate(db, schemas.LEASES_SCHEMA)
    return db


async def _apply(db: Connection, index: int, changes: Changes) -> None:
    schema = schemas.store_schema(index)
    values = [index, 0, None, *arguments_for(changes)]  # epoch 0, and no lease
    places = ", ".join(f"${number}" for number in range(1, len(values) + 1))
    await db.script(f"SET LOCAL search_path = {schema}")
    await db.rows(f"SELECT {schema}.apply({places})", *values)
