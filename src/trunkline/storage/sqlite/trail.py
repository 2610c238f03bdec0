"""The audit trail, as a table in the catalogue's file."""

import sqlite3
import zlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from trunkline.model.trail_store import Record
from trunkline.storage import trail_statements as statements

_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS audit (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        time_ms INTEGER NOT NULL,
        share TEXT NOT NULL,
        size INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        text TEXT NOT NULL
    )""",
    "CREATE INDEX IF NOT EXISTS audit_by_share ON audit (share, number, size)",
)
_EXISTS = "SELECT 1 FROM sqlite_master WHERE name = 'audit'"
_APPEND = """INSERT OR IGNORE INTO audit (id, time_ms, share, text, size, checksum)
    VALUES (?, ?, ?, ?, ?, ?)"""
# As bytes, so that one damaged record does not fail its whole page.
_COLUMNS = "CAST(id AS BLOB), time_ms, CAST(share AS BLOB), CAST(text AS BLOB), checksum"

# Runs the work in a transaction of this mode, on the thread that owns the connection.
Transact = Callable[[str, Callable[[sqlite3.Connection], Any]], Awaitable[Any]]


def create_table(db: sqlite3.Connection) -> None:
    for statement in _SCHEMA:
        db.execute(statement)


def append(db: sqlite3.Connection, records: Sequence[Record]) -> None:
    if records:
        db.executemany(_APPEND, [(*each, len(each.text), _checksum(each)) for each in records])


class SqliteTrailStore:
    def __init__(self, transact: Transact) -> None:
        self._transact = transact

    async def append(self, records: Sequence[Record]) -> None:
        await self._transact("IMMEDIATE", lambda db: append(db, records))

    async def read(
        self, numbers: range, times_ms: range, limit: int, newest_first: bool = False
    ) -> list[tuple[int, Record | None]]:
        sql = statements.read(_COLUMNS, newest_first)
        values = _numbered(numbers.start, numbers.stop, times_ms.start, times_ms.stop, limit)

        def rows(db: sqlite3.Connection) -> list[Any]:
            has_table = db.execute(_EXISTS).fetchone()  # format 1 has none
            return db.execute(sql, values).fetchall() if has_table else []

        return [(row[0], _verified(*row[1:])) for row in await self._transact("DEFERRED", rows)]

    async def shares(self) -> dict[str, int]:
        return dict(
            await self._transact("DEFERRED", lambda db: db.execute(statements.SHARES).fetchall())
        )

    async def expire(self, before_ms: int) -> None:
        await self._delete(statements.EXPIRE, before_ms)

    async def shorten(self, share: str, bytes_max: int) -> int:
        return await self._delete(statements.SHORTEN, share, bytes_max)

    async def _delete(self, sql: str, *values: object) -> int:
        count: int = await self._transact(
            "IMMEDIATE", lambda db: db.execute(sql, _numbered(*values)).rowcount
        )
        return count


def _numbered(*values: object) -> dict[str, object]:
    """To SQLite, `$1` is a name."""
    return {str(number): value for number, value in enumerate(values, 1)}


def _checksum(record: Record) -> int:
    return zlib.crc32(ascii(tuple(record)).encode())


def _verified(id: bytes, time_ms: int, share: bytes, text: bytes, checksum: int) -> Record | None:
    record_id, owner, facts = ((each or b"").decode(errors="replace") for each in (id, share, text))
    record = Record(record_id, time_ms, owner, facts)
    return record if _checksum(record) == checksum else None
