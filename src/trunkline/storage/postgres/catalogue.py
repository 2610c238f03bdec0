"""The catalogue in PostgreSQL, and the few other values that all nodes must have alike."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

from trunkline.model.admin.pacing import paced
from trunkline.model.catalogue import Change, Identity
from trunkline.model.store import NewerFormatError, StoreError
from trunkline.servicebus.errors import BusError, Fault
from trunkline.storage import catalogue_encoding as encoding
from trunkline.storage.postgres import schema as schemas
from trunkline.storage.postgres import trail
from trunkline.storage.postgres.connection import Connection, Database

TIMEOUT_S = 5.0
_ROWS_PER_STATEMENT = 1000  # the driver encodes or decodes them without a pause

_READ_IDENTITY = "SELECT identity FROM namespace"
_READ_VERSION = "SELECT version FROM namespace"
_READ_HEAD = "SELECT version, next_entity_id, keys FROM namespace"
_READ_ENTITIES = f"""SELECT {encoding.ENTITY_COLUMNS} FROM entities
    WHERE version > $1 AND id > $2 ORDER BY id LIMIT {_ROWS_PER_STATEMENT}"""
_READ_DELETIONS = "SELECT id FROM deletions WHERE version > $1"
_CREATE_NAMESPACE = """
    INSERT INTO namespace VALUES (true, $1, $2, 1, '[]') ON CONFLICT DO NOTHING RETURNING true"""
_ADVANCE = """UPDATE namespace SET version = $1, next_entity_id = $2, keys = coalesce($3, keys)
    WHERE version = $1::bigint - 1 RETURNING true"""
_DELETE_ENTITIES = "DELETE FROM entities WHERE id = ANY ($1)"
_ADD_ENTITIES = "INSERT INTO entities SELECT * FROM unnest($1::entities[])"
_NOTE_DELETIONS = "INSERT INTO deletions SELECT $1, unnest($2::bigint[])"
_FORGET_DELETIONS = "DELETE FROM deletions WHERE version <= $1"
_HAS_INVENTORY = "SELECT to_regclass('inventory') IS NOT NULL"  # format 1 has none
_READ_INVENTORY = "SELECT text FROM inventory WHERE version > $1"
_WRITE_INVENTORY = """INSERT INTO inventory VALUES (true, $1, $2)
    ON CONFLICT (only_row) DO UPDATE SET version = excluded.version, text = excluded.text"""
_READ_SHARED = "SELECT value FROM shared WHERE name = $1"
_SHARE = """
    INSERT INTO shared VALUES ($1, $2) ON CONFLICT (name)
    DO UPDATE SET value = CASE WHEN $3 THEN excluded.value ELSE shared.value END RETURNING value"""


class PostgresCatalogueStore:
    """A CatalogueStore. It connects again by itself after a failure."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._db: Connection | None = None
        self._mutex = asyncio.Lock()
        self.trail = trail.PostgresTrailStore(self._connected)

    @classmethod
    async def open(cls, database: Database) -> Self:
        """Changes nothing: `create` and `upgrade` do."""
        store = cls(database)
        await store.identity()
        return store

    async def identity(self) -> Identity | None:
        async with self._connected() as db:
            exists = await schemas.supported_format(db, schemas.CATALOGUE_SCHEMA)
            text = await db.value(_READ_IDENTITY) if exists else None
        return encoding.decode_identity(text) if text else None

    async def upgrade(self) -> None:
        """Before a server writes to it. Earlier releases refuse it from then on."""
        async with self._connected() as db:
            await schemas.upgrade(db, schemas.CATALOGUE_SCHEMA)

    async def create(self, identity: Identity, first: Change) -> Identity:
        async with self._connected() as db:
            await schemas.lock_schemas(db)
            is_new = await create_catalogue(db, identity, first)
            if is_new and await schemas.format_of(db, schemas.LEASES_SCHEMA):
                db.close()
                raise BusError(
                    Fault.NOT_ALLOWED,
                    f"PostgreSQL at {db.name} holds a namespace's stores, but no catalogue. "
                    "The first --store must be the one that the namespace was created with.",
                )
            text = await db.value(_READ_IDENTITY)
            await db.script("COMMIT")
        return encoding.decode_identity(text)

    async def changes_since(self, version: int) -> Change | None:
        async with self._connected() as db:
            if (await db.value(_READ_VERSION) or 0) <= version:
                return None
            await db.script("BEGIN ISOLATION LEVEL REPEATABLE READ")
            (head,) = await db.rows(_READ_HEAD)
            whole = encoding.needs_whole(version, head)
            since = 0 if whole else version
            rows = page = await db.rows(_READ_ENTITIES, since, 0)
            while len(page) == _ROWS_PER_STATEMENT:
                page = await db.rows(_READ_ENTITIES, since, page[-1][0])
                rows = [*rows, *page]
            deletions = [] if whole else await db.rows(_READ_DELETIONS, version)
            has_inventory = await db.value(_HAS_INVENTORY)
            inventory = await db.value(_READ_INVENTORY, version) if has_inventory else None
            await db.script("COMMIT")
        entities = [encoding.decode_entity(row) async for row in paced(rows)]
        return encoding.change_of(head, entities, deletions, whole, inventory)

    async def commit(self, change: Change) -> bool:
        async with self._connected() as db:
            await db.script("BEGIN")
            written = await _write(db, change)
            await db.script("COMMIT")
        return written

    async def shared(self, name: str) -> bytes | None:
        async with self._connected() as db:
            value: bytes | None = await db.value(_READ_SHARED, name)
        return value

    async def share(self, name: str, value: bytes, *, replace: bool = False) -> bytes:
        """Returns the value that holds: the first that any node gave, unless it is replaced."""
        async with self._connected() as db:
            held: bytes = await db.value(_SHARE, name, value, replace)
        return held

    async def close(self) -> None:
        if self._db is not None:
            self._db.close()

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Connection]:
        try:
            # Callers must not queue up behind a server that is silent.
            async with asyncio.timeout(TIMEOUT_S):
                await self._mutex.acquire()
        except TimeoutError:
            raise _unavailable(f"PostgreSQL at {self._database.name} does not answer.") from None
        try:
            if self._db is None or self._db.closed or self._db.superseded:
                await self.close()
                self._db = await self._database.connect(schemas.CATALOGUE_SCHEMA, TIMEOUT_S)
            yield self._db
        except BaseException as error:
            await self.close()  # it may be in a transaction
            if isinstance(error, NewerFormatError):
                raise BusError(Fault.NOT_IMPLEMENTED, str(error)) from None
            if isinstance(error, StoreError):
                raise _unavailable(str(error)) from error
            raise
        finally:
            self._mutex.release()


async def create_catalogue(db: Connection, identity: Identity, first: Change) -> bool:
    """False if there is one. The caller has called `lock_schemas`, and commits."""
    await schemas.migrate(db, schemas.CATALOGUE_SCHEMA)
    values = (encoding.encode_identity(identity), first.version - 1)
    return bool(await db.value(_CREATE_NAMESPACE, *values)) and await _write(db, first)


async def _write(db: Connection, change: Change) -> bool:
    version = change.version
    keys = None if change.keys is None else encoding.encode_keys(change.keys)
    rows = [(*encoding.encode_entity(entity), version) async for entity in paced(change.entities)]
    if not await db.value(_ADVANCE, version, change.next_entity_id, keys):
        return False
    await db.rows(_DELETE_ENTITIES, [*change.deleted, *(row[0] for row in rows)])
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        await db.rows(_ADD_ENTITIES, rows[start : start + _ROWS_PER_STATEMENT])
    if change.deleted:
        await db.rows(_NOTE_DELETIONS, version, change.deleted)
        await db.rows(_FORGET_DELETIONS, version - encoding.DELETIONS_KEPT)
    if change.inventory is not None:
        await db.rows(_WRITE_INVENTORY, version, change.inventory)
    await trail.append(db, change.records)
    return True


def _unavailable(reason: str) -> BusError:
    return BusError(Fault.BUSY, f"The catalogue is unavailable. {reason}")
