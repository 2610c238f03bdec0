"""Frees the pieces of deleted large bodies, and near the size limit gives their space back.

No store can use the space that is free inside the table of pieces, and vacuum shortens its file
only down to the last piece. So the last pieces are moved to the front, which holds up nobody.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from trunkline.model.store import StoreError
from trunkline.payloads import StoreUnavailable
from trunkline.storage.postgres.connection import Connection
from trunkline.storage.postgres.payloads import PIECE_BYTES, PostgresPayloads
from trunkline.storage.postgres.schema import PAYLOADS_SCHEMA

TEND_EVERY_S = 5.0

_PAUSE_S_MAX = 300.0
_VACUUM_TIMEOUT_S = 3600.0
_PAGES_PER_MOVE = 128

_ALONE = f"SELECT pg_try_advisory_lock({int.from_bytes(b'payloads')})"
_UNWANTED = "SELECT id FROM objects WHERE key IS NULL AND wanted_until <= clock_timestamp() LIMIT 1"
_FREE = f"""
    WITH gone AS (
        DELETE FROM objects WHERE id = ({_UNWANTED}) AND wanted_until <= clock_timestamp()
        RETURNING id
    ), freed AS (DELETE FROM pieces WHERE object = (SELECT id FROM gone))
    SELECT true FROM gone"""
_PAGES = f"""
    SELECT pg_relation_size('pieces') / current_setting('block_size')::integer,
        coalesce(sum(size / {PIECE_BYTES} + 1), 0)::bigint
    FROM objects"""
# Returns the last page that a piece has gone to.
_MOVE = """
    WITH taken AS (DELETE FROM pieces WHERE ctid >= $1 AND ctid < $2 RETURNING *),
        put AS (INSERT INTO pieces SELECT * FROM taken RETURNING ctid)
    SELECT ctid FROM put ORDER BY ctid DESC LIMIT 1"""


@asynccontextmanager
async def tend_payloads(payloads: PostgresPayloads) -> AsyncIterator[None]:
    """It passes over failures: the cluster's `LeaseManager` reports a database that is away."""
    tasks = [asyncio.create_task(job(payloads)) for job in (_keep_for_readers, _keep_tidy)]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _keep_for_readers(payloads: PostgresPayloads) -> None:
    while True:
        await asyncio.sleep(TEND_EVERY_S)
        with suppress(StoreUnavailable):
            await payloads.keep_what_is_read()


async def _keep_tidy(payloads: PostgresPayloads) -> None:
    database, now_s = payloads.database, asyncio.get_running_loop().time
    pause_s = resumes_s = 0.0
    while True:
        await asyncio.sleep(TEND_EVERY_S)
        with suppress(StoreError, StoreUnavailable):
            shrinks = database.room.is_near_limit() and now_s() >= resumes_s
            if not (shrinks or await payloads.rows(_UNWANTED)):
                continue
            with closing(await database.connect(PAYLOADS_SCHEMA)) as db:
                if not await db.value(_ALONE):
                    continue
                while await db.value(_FREE):
                    pass
                if shrinks:
                    # An old snapshot, such as a backup's, may be holding on to the rows.
                    in_vain = not await _shrink(db)
                    pause_s = min(2 * pause_s + TEND_EVERY_S, _PAUSE_S_MAX) if in_vain else 0.0
                    resumes_s = now_s() + pause_s


async def _shrink(db: Connection) -> bool:
    """False if there was space to win, and none was won."""
    ((pages, needed),) = await db.rows(_PAGES)
    # Vacuum does not shorten a file by less than a sixteenth, or a thousand pages.
    if pages - needed <= _PAGES_PER_MOVE + min(pages // 16, 1000):
        return True
    db.timeout_s = _VACUUM_TIMEOUT_S
    await db.script("VACUUM (TRUNCATE false) pieces")
    for end in range(pages, needed + _PAGES_PER_MOVE, -_PAGES_PER_MOVE):
        start = end - _PAGES_PER_MOVE
        last = await db.value(_MOVE, (start, 0), (end, 0))
        if last and last[0] >= start:
            break
    await db.script("VACUUM pieces")
    ((pages_after, _),) = await db.rows(_PAGES)
    return bool(pages_after < pages)
