"""The leases on the stores of one database, and the nodes that reach it.

All ends are judged by the server's clock, so the nodes' clocks need not agree.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Self

from trunkline.model.leases import Member, Membership, WrongDatabaseError
from trunkline.storage.postgres import schema as schemas
from trunkline.storage.postgres.connection import Connection, Database

_END = "clock_timestamp() + make_interval(secs => $1)"
_RENEW = f"""
    WITH beat AS (
        INSERT INTO nodes (id, address, catalogue_version, reaches, leaving, expires_at)
        VALUES ($2, $3, $4, $5, $6, {_END})
        ON CONFLICT (id) DO UPDATE SET catalogue_version = $4, reaches = $5, leaving = $6,
            expires_at = excluded.expires_at, renewals = nodes.renewals + 1
        RETURNING renewals
    ), kept AS (
        UPDATE leases SET expires_at = {_END}, catalogue_version = greatest(catalogue_version, $4)
        WHERE tenure = ANY ($7) RETURNING tenure
    )
    SELECT renewals, ARRAY(SELECT tenure FROM kept) FROM beat"""
_NODES = """
    SELECT id, address, catalogue_version, reaches, leaving FROM nodes
    WHERE expires_at > clock_timestamp() ORDER BY seniority"""
_OWNERS = """
    SELECT store, CASE WHEN expires_at > clock_timestamp() THEN owner END, epoch FROM leases
    ORDER BY store"""
_CLAIM = f"""
    UPDATE leases SET owner = $3, tenure = $4, expires_at = {_END}
    WHERE store = $2 AND (expires_at <= clock_timestamp() OR owner = $3)
    RETURNING catalogue_version"""
_RELEASE = """
    UPDATE leases SET owner = NULL, tenure = NULL, expires_at = '-infinity' WHERE tenure = $1"""
_LEAVE = "DELETE FROM nodes WHERE id = $1"
_FORGET_NODES = "DELETE FROM nodes WHERE expires_at < clock_timestamp() - interval '1 hour'"
_SURELY_KEPT_S = 3000  # a node's row, after its last renewal

_log = logging.getLogger(__name__)


async def has_owners(database: Database) -> bool:
    """Whether a node holds one of its stores. Unlike opening the leases, this upgrades nothing."""
    with closing(await database.connect(schemas.LEASES_SCHEMA)) as db:
        return any(row[1] for row in await db.rows(_OWNERS))


@dataclass(frozen=True)
class Renewal:
    number: int
    at_s: float  # by the wall clock, which goes on while the machine is suspended


class PostgresLeases:
    """Implements `Leases`. The column `tenure` holds a lease's id."""

    def __init__(self, db: Connection, database: Database, confirmed: dict[str, Renewal]) -> None:
        self._db = db
        self._database = database
        self._confirmed = confirmed

    @classmethod
    async def open(
        cls,
        database: Database,
        incarnation: str,
        stores: Sequence[int],
        timeout_s: float,
        confirmed: dict[str, Renewal] | None = None,
    ) -> Self:
        """`confirmed` has each member's last renewal, and is kept from one opening to the next."""
        db = await database.connect(schemas.LEASES_SCHEMA, timeout_s)
        try:
            held = []
            if await schemas.upgrade(db, schemas.LEASES_SCHEMA):
                held = await db.rows("SELECT incarnation, store FROM leases ORDER BY store")
            if [tuple(row) for row in held] != [(incarnation, store) for store in stores]:
                raise WrongDatabaseError(
                    f"PostgreSQL at {database.name} does not hold this namespace's stores "
                    f"{', '.join(map(str, stores))}. Give every node the same --store values "
                    "in the same order. If they are right, its data was lost: restore it."
                )
            await db.rows(_FORGET_NODES)
            if await db.value("SHOW fsync") != "on":  # the one weakness that no session can undo
                _log.warning("database.fsync_off", extra={"database": database.name})
        except BaseException:
            db.close()
            raise
        return cls(db, database, {} if confirmed is None else confirmed)

    async def renew(self, member: Member, lease_ids: Sequence[str], duration_s: float) -> set[str]:
        node = (member.id, member.address, member.catalogue_version, member.reaches, member.leaving)
        last, began_s = self._confirmed.get(member.id), time.perf_counter()
        ((number, kept),) = await self._db.rows(_RENEW, duration_s, *node, lease_ids)
        self._database.syncs.add(time.perf_counter() - began_s)
        self._confirmed[member.id] = Renewal(number, time.time())
        if last and number <= last.number and time.time() - last.at_s < _SURELY_KEPT_S:
            self._database.condition.went_back += 1
            fields = {"database": self._database.name, "lost_renewals": last.number - number + 1}
            _log.error("database.went_back", extra=fields)
        return set(kept)

    async def membership(self) -> Membership:
        members = [Member(*row) for row in await self._db.rows(_NODES)]
        rows = await self._db.rows(_OWNERS)
        return Membership(
            members, {row[0]: row[1] for row in rows}, {row[0]: row[2] for row in rows}
        )

    async def claim(self, store: int, node: str, lease_id: str, duration_s: float) -> int | None:
        version: int | None = await self._db.value(_CLAIM, duration_s, store, node, lease_id)
        return version

    async def release(self, lease_id: str) -> None:
        await self._db.rows(_RELEASE, lease_id)

    async def leave(self, node: str) -> None:
        self._confirmed.pop(node, None)
        await self._db.rows(_LEAVE, node)

    def close(self) -> None:
        self._db.close()
