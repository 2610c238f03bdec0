"""Watches whether a database's commits reach a synchronous standby.

It has a connection of its own, which never writes: those that do all hang while a commit waits.
`pg_stat_replication` would take a privilege, and is not needed. Our commits are synchronous, so
while the server's setting names a standby, none is confirmed before a standby has it.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from trunkline.model.leases import Protection
from trunkline.model.store import StoreError
from trunkline.storage.postgres.connection import Connection, Database
from trunkline.storage.postgres.schema import LEASES_SCHEMA

LOOK_EVERY_S = 0.5
_TIMEOUT_S = 3.0

# Every node commits twice a second, so a standby that has stopped answering soon shows.
_LOOK = """
    SELECT current_setting('synchronous_standby_names') <> '', EXISTS (
        SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND usename = current_user
            AND query_start < clock_timestamp() - interval '2 seconds')"""

_log = logging.getLogger(__name__)


@asynccontextmanager
async def watch_standby(database: Database) -> AsyncIterator[None]:
    """Keeps `database.condition.protection` up to date."""
    watching = asyncio.create_task(_watch(database))
    try:
        yield
    finally:
        watching.cancel()
        await asyncio.gather(watching, return_exceptions=True)


async def _watch(database: Database) -> None:
    logged = Protection.UNPROTECTED  # a database that never had a standby is no news
    while True:
        with suppress(StoreError):  # the cluster's `LeaseManager` reports a database that is away
            with closing(await database.connect(LEASES_SCHEMA, _TIMEOUT_S)) as db:
                while not db.superseded:
                    database.condition.protection = found = await _look(db)
                    if found is not logged:
                        logged = found
                        level = logging.INFO if found is Protection.PROTECTED else logging.WARNING
                        fields = {"database": database.name, "commits": found.value}
                        _log.log(level, "database.protection_changed", extra=fields)
                    await asyncio.sleep(LOOK_EVERY_S)
            continue
        database.condition.protection = None
        await asyncio.sleep(LOOK_EVERY_S)


async def _look(db: Connection) -> Protection:
    ((needs_standby, is_waiting),) = await db.rows(_LOOK)
    if not needs_standby:
        return Protection.UNPROTECTED
    return Protection.WAITING if is_waiting else Protection.PROTECTED
