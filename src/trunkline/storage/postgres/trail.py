"""The audit trail, as a table in the catalogue's schema."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager

from trunkline.model.trail_store import Record
from trunkline.storage import trail_statements as statements
from trunkline.storage.postgres.connection import Connection

_ROWS_PER_STATEMENT = 1000  # the driver encodes them without a pause
_EXISTS = "SELECT to_regclass('audit') IS NOT NULL"
_APPEND = """INSERT INTO audit (id, time_ms, share, size, text)
    SELECT id, time_ms, share, length(text), text
    FROM unnest($1::text[], $2::bigint[], $3::text[], $4::text[])
        WITH ORDINALITY AS given (id, time_ms, share, text, place)
    ORDER BY place ON CONFLICT (id) DO NOTHING"""
_SHORTEN = f"WITH gone AS ({statements.SHORTEN} RETURNING 1) SELECT count(*) FROM gone"


async def append(db: Connection, records: Sequence[Record]) -> None:
    for start in range(0, len(records), _ROWS_PER_STATEMENT):
        await db.rows(_APPEND, *zip(*records[start : start + _ROWS_PER_STATEMENT], strict=True))


class PostgresTrailStore:
    def __init__(self, connected: Callable[[], AbstractAsyncContextManager[Connection]]) -> None:
        self._connected = connected

    async def append(self, records: Sequence[Record]) -> None:
        async with self._connected() as db:
            await append(db, records)

    async def read(
        self, numbers: range, times_ms: range, limit: int, newest_first: bool = False
    ) -> list[tuple[int, Record | None]]:
        sql = statements.read("id, time_ms, share, text", newest_first)
        bounds = numbers.start, numbers.stop, times_ms.start, times_ms.stop
        async with self._connected() as db:
            has_table = await db.value(_EXISTS)  # format 1 has none
            rows = await db.rows(sql, *bounds, limit) if has_table else []
        return [(number, Record(*columns)) for number, *columns in rows]

    async def shares(self) -> dict[str, int]:
        async with self._connected() as db:
            return {share: size for share, size in await db.rows(statements.SHARES)}  # noqa: C416

    async def expire(self, before_ms: int) -> None:
        async with self._connected() as db:
            await db.rows(statements.EXPIRE, before_ms)

    async def shorten(self, share: str, bytes_max: int) -> int:
        async with self._connected() as db:
            return int(await db.value(_SHORTEN, share, bytes_max))
