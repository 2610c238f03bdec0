"""Large bodies in PostgreSQL, for a cluster that has no other payload store.

Each call is one short statement, so a slow client holds no connection and no transaction. An
upload has a key of its own until it is whole. A deleted object loses its key at once, but keeps
its pieces for as long as some node says that it is reading them; `payload_space` then frees them.
"""

import asyncio
import uuid
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import closing, suppress
from typing import Any

from trunkline.model.leases import Protection
from trunkline.model.store import StoreError
from trunkline.payloads import PayloadMissing, Stored, StoreUnavailable
from trunkline.payloads.store import CHUNK_BYTES, checked_key
from trunkline.servicebus.errors import BusError, Fault
from trunkline.storage.postgres import schema as schemas
from trunkline.storage.postgres.connection import CALL_TIMEOUT_S, Connection, Database

PIECE_BYTES = 8000
CONNECTIONS_MAX = 3
KEPT_S = 30.0  # how long a deleted object waits for a word from a reader

_WRITE_BYTES = 64 * PIECE_BYTES
_LIST_PAGE = 1000
_PLANNING = {"enable_seqscan": "off", "enable_bitmapscan": "off"}

# With the schema's name, since a restore's connection has another search path.
_OBJECTS, _PIECES = (f"{schemas.PAYLOADS_SCHEMA}.{table}" for table in ("objects", "pieces"))
_BEGIN = f"INSERT INTO {_OBJECTS} (id, key) VALUES ($1, $2)"
_APPEND = f"""
    WITH grown AS (
        UPDATE {_OBJECTS} SET size = size + $3, modified_at = clock_timestamp()
        WHERE id = $1 AND size = $2 AND key IS NOT NULL RETURNING id
    ), added AS (
        INSERT INTO {_PIECES} SELECT id, $2 + (number - 1) * {PIECE_BYTES}, data
        FROM grown, unnest($4::bytea[]) WITH ORDINALITY AS piece (data, number)
    )
    SELECT true FROM grown"""
_FINISH = f"SELECT {schemas.PAYLOADS_SCHEMA}.finish($1, $2, $3)"
_FIND = f"SELECT id, size FROM {_OBJECTS} WHERE key = $1"
# A primary that its standby has replaced lacks the newest bodies, and cannot commit.
_FIND_FOR_CERTAIN = f"WITH proof AS (INSERT INTO {_OBJECTS} (id) VALUES ($2)) {_FIND}"
_READ = f"""
    SELECT start, data FROM {_PIECES} WHERE object = $1 AND start >= $2 ORDER BY start
    LIMIT {CHUNK_BYTES // PIECE_BYTES}"""
_LIST = f"""
    SELECT key, size, (extract(epoch FROM modified_at) * 1000)::bigint FROM {_OBJECTS}
    WHERE key > $1 AND starts_with(key, $2) ORDER BY key LIMIT {_LIST_PAGE}"""
_UNTIL = "clock_timestamp() + make_interval(secs => $2)"
_DELETE = f"UPDATE {_OBJECTS} SET key = NULL, wanted_until = {_UNTIL} WHERE key = $1"
_WANT = f"UPDATE {_OBJECTS} SET wanted_until = {_UNTIL} WHERE id = ANY ($1) AND key IS NULL"


class PostgresPayloads:
    """Implements `AsyncPayloadStore`."""

    put_buffer_bytes = 2 * _WRITE_BYTES  # what has gathered, and its pieces

    def __init__(self, database: Database, within: Connection | None = None) -> None:
        """With `within`, every statement is a part of that connection's transaction."""
        self.database = database
        self._within = within
        self._idle: list[Connection] = []
        self._slots = asyncio.Semaphore(1 if within else CONNECTIONS_MAX)
        self._reading: Counter[uuid.UUID] = Counter()

    async def create(self) -> None:
        with closing(await self.database.connect(schemas.PAYLOADS_SCHEMA)) as db:
            await schemas.lock_schemas(db)
            await schemas.migrate(db, schemas.PAYLOADS_SCHEMA)
            await db.script("COMMIT")

    async def require(self, upgrade: bool) -> None:
        with closing(await self.database.connect(schemas.PAYLOADS_SCHEMA)) as db:
            find = schemas.upgrade if upgrade else schemas.supported_format
            if not await find(db, schemas.PAYLOADS_SCHEMA):
                raise db.error(f"{schemas.PAYLOADS_SCHEMA}, with the large bodies, is missing")

    async def put_async(self, key: str, chunks: AsyncIterable[bytes]) -> None:
        upload, size = uuid.uuid4(), 0
        unfinished = f"{checked_key(key)}.{upload.hex}.partial"
        await self.rows(_BEGIN, upload, unfinished)
        try:
            async for pieces in _in_pieces(chunks):
                self._take_room(length := sum(map(len, pieces)))
                self._require(await self.rows(_APPEND, upload, size, length, pieces))
                size += length
                pieces.clear()  # or they would stay while the next ones gather
            self._require(await self.rows(_FINISH, upload, size, key))
        except StoreUnavailable:
            raise  # without waiting for the database once more. The sweep finds what is left
        except Exception:
            with suppress(StoreUnavailable):
                await self.rows(_DELETE, unfinished, 0.0)
            raise

    async def get_async(self, key: str) -> AsyncIterator[bytes]:
        found = await self.rows(_FIND, checked_key(key))
        found = found or await self.rows(_FIND_FOR_CERTAIN, key, uuid.uuid4())
        if not found:
            raise PayloadMissing(f"{key} is not in PostgreSQL at {self.database.name}")
        ((object_id, size),) = found
        self._reading[object_id] += 1
        try:
            position = 0
            while position < size:
                chunk = _joined(await self.rows(_READ, object_id, position), position)
                if not chunk:
                    raise PayloadMissing(f"{key} has lost a piece at byte {position}")
                position += len(chunk)
                yield chunk
        finally:
            self._reading -= Counter([object_id])

    async def list_async(self, folder: str = "") -> AsyncIterator[Stored]:
        after = prefix = folder and f"{checked_key(folder)}/"
        while page := await self.rows(_LIST, after, prefix):
            for row in page:
                yield Stored(*row)
            after = page[-1][0]

    async def delete_async(self, key: str) -> None:
        await self.rows(_DELETE, checked_key(key), KEPT_S)

    async def keep_what_is_read(self) -> None:
        """To be called several times in KEPT_S."""
        if self._reading:
            await self.rows(_WANT, list(self._reading), KEPT_S)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def rows(self, sql: str, *values: Any) -> list[Any]:
        # Each write that is given up would keep one of the server's connections meanwhile.
        if self.database.condition.protection is Protection.WAITING:
            raise StoreUnavailable(f"PostgreSQL at {self.database.name} waits for its standby.")
        try:
            # Callers must not queue up behind a server that is silent.
            async with asyncio.timeout(CALL_TIMEOUT_S):
                await self._slots.acquire()
        except TimeoutError:
            raise StoreUnavailable(f"PostgreSQL at {self.database.name} does not answer.") from None
        try:
            if self._within:
                return await self._within.rows(sql, *values)
            db = await self._connection()
            rows = await db.rows(sql, *values)  # a failure closes it
            self._idle.append(db)
            return rows
        except StoreError as error:
            raise StoreUnavailable(str(error)) from error
        finally:
            self._slots.release()

    async def _connection(self) -> Connection:
        while self._idle:
            db = self._idle.pop()
            if not (db.closed or db.superseded):
                return db
            db.close()
        return await self.database.connect(schemas.PAYLOADS_SCHEMA, CALL_TIMEOUT_S, **_PLANNING)

    def _take_room(self, size: int) -> None:
        room = self.database.room
        if room.is_near_limit():
            raise BusError(
                Fault.QUOTA,
                "The server's disk is nearly full. Receive or purge messages, or make room.",
            )
        room.unmeasured += size

    def _require(self, outcome: list[Any]) -> None:
        """The sweep takes an upload that has stood still for long. A failover may lose one."""
        if not (outcome and outcome[0][0]):
            raise StoreUnavailable(f"PostgreSQL at {self.database.name} no longer has the upload.")


async def _in_pieces(chunks: AsyncIterable[bytes]) -> AsyncIterator[list[bytes]]:
    """A statement's worth at a time, whatever the sizes of the chunks."""
    gathered = bytearray()
    async for chunk in chunks:
        rest = memoryview(chunk)
        while len(rest) >= (wanted := _WRITE_BYTES - len(gathered)):
            gathered += rest[:wanted]
            rest = rest[wanted:]
            yield _cut(gathered)
            gathered.clear()
        gathered += rest
    if gathered:
        yield _cut(gathered)


def _cut(data: bytearray) -> list[bytes]:
    return [bytes(data[at : at + PIECE_BYTES]) for at in range(0, len(data), PIECE_BYTES)]


def _joined(rows: list[Any], position: int) -> bytes:
    """The pieces from `position` up to the first gap."""
    pieces = []
    for start, data in rows:
        if start != position:
            break
        pieces.append(data)
        position += len(data)
    return b"".join(pieces)
