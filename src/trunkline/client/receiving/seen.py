"""The record of which messages were processed, and of which are being processed now.

A key is reserved while one copy is in a consumer's hands, so that no other copy is handed out
meanwhile. A reservation lapses unless it is renewed, and then the next copy gets its turn. Only a
key in `trunkline_seen` makes copies disappear.

The two are separate tables so that no row is locked both by us and by an application's
transaction. Times come from the database, which gives competing consumers one clock.
"""

import uuid
from collections.abc import Iterator
from typing import Any

from trunkline.client.database import open_prepared
from trunkline.client.database.base import Execute, Location, marks
from trunkline.client.runtime import Runtime, run

VERSION = 1
KEYS_PER_STATEMENT = 500
PURGE_ROWS_MAX = 5000

SCHEMA = [
    "CREATE TABLE trunkline_seen (key {bytes} PRIMARY KEY, expires_ms BIGINT NOT NULL)",
    "CREATE INDEX trunkline_seen_expiry ON trunkline_seen (expires_ms)",
    """CREATE {unlogged} TABLE trunkline_reserved (
        key {bytes} PRIMARY KEY, owner TEXT NOT NULL, expires_ms BIGINT NOT NULL
    )""",
]


class SeenRecord:
    """All methods but `record` block."""

    def __init__(self, location: Location, retention_s: float, lease_s: float) -> None:
        self._database = open_prepared(location, "seen", VERSION, SCHEMA)
        self._now = self._database.dialect["now_ms"]
        self._retention_ms = round(retention_s * 1000)
        self._lease_ms = round(lease_s * 1000)
        self._owner = uuid.uuid4().hex

    def reserve(self, keys: set[bytes]) -> tuple[set[bytes], set[bytes]]:
        """Returns the keys that were seen and those now ours. The rest are another consumer's.

        Reserving a key again renews its lease.
        """
        if not keys:
            return set(), set()
        ours: set[bytes] = set()
        with self._database.transaction():
            seen = self.seen(keys)
            for chunk in _chunks(keys - seen):
                ours |= self._keys(
                    f"""INSERT INTO trunkline_reserved AS held
                    SELECT column1, ?, {self._now} + ?
                    FROM (VALUES {", ".join(["(?)"] * len(chunk))}) AS wanted WHERE true
                    ON CONFLICT (key) DO UPDATE
                    SET owner = excluded.owner, expires_ms = excluded.expires_ms
                    WHERE held.owner = excluded.owner OR held.expires_ms < {self._now}
                    RETURNING key""",
                    self._owner,
                    self._lease_ms,
                    *chunk,
                )
            if not self._database.one_writer:
                seen |= self.seen(ours)  # Its last holder may have completed it since we looked.
            self._release(seen & ours)
        return seen, ours - seen

    def seen(self, keys: set[bytes]) -> set[bytes]:
        found: set[bytes] = set()
        for chunk in _chunks(keys):
            found |= self._keys(
                f"""SELECT key FROM trunkline_seen
                WHERE expires_ms > {self._now} AND key IN ({marks(len(chunk))})""",
                *chunk,
            )
        return found

    def release(self, keys: set[bytes]) -> None:
        with self._database.transaction():
            self._release(keys)

    def complete(self, key: bytes, maybe_recorded: bool) -> None:
        if maybe_recorded and self.seen({key}):
            return  # That saves a sync. The reservation no longer matters, and will be purged.
        with self._database.transaction():
            run(self._insert(self._database.execute_here, key))
            self._release({key})

    async def record(self, runtime: Runtime, connection: Any, key: bytes) -> bool:
        """Marks the key in the application's transaction. False if it was marked already."""
        return await self._insert(self._database.join(runtime, connection), key)

    def purge(self) -> None:
        """Removes what has expired."""
        for table in ("trunkline_seen", "trunkline_reserved"):
            expired = f"expires_ms < (SELECT {self._now})"
            find = f"SELECT key FROM {table} WHERE {expired} LIMIT {PURGE_ROWS_MAX}"
            while self._database.execute(f"SELECT 1 FROM {table} WHERE {expired} LIMIT 1"):
                self._database.execute(f"DELETE FROM {table} WHERE key IN ({find}) AND {expired}")

    def close(self) -> None:
        self._database.close()

    async def _insert(self, execute: Execute, key: bytes) -> bool:
        statement = f"""INSERT INTO trunkline_seen AS known VALUES (?, {self._now} + ?)
            ON CONFLICT (key) DO UPDATE SET expires_ms = excluded.expires_ms
            WHERE known.expires_ms <= {self._now} RETURNING 1"""
        return bool(await execute(statement, key, self._retention_ms))

    def _release(self, keys: set[bytes]) -> None:
        for chunk in _chunks(keys):
            self._database.execute(
                f"DELETE FROM trunkline_reserved WHERE owner = ? AND key IN ({marks(len(chunk))})",
                self._owner,
                *chunk,
            )

    def _keys(self, statement: str, *parameters: Any) -> set[bytes]:
        return {bytes(key) for (key,) in self._database.execute(statement, *parameters)}


def _chunks(keys: set[bytes]) -> Iterator[list[bytes]]:
    ordered = sorted(keys)  # Consumers that lock rows in one order cannot deadlock.
    for start in range(0, len(ordered), KEYS_PER_STATEMENT):
        yield ordered[start : start + KEYS_PER_STATEMENT]
