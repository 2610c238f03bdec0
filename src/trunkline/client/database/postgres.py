"""The library's tables in PostgreSQL. The driver is imported when one is opened."""

import inspect
import itertools
import re
from typing import Any

from trunkline.client.database.base import (
    Database,
    Execute,
    Rows,
    StorageError,
    require_transaction,
)
from trunkline.client.runtime import THREADS, Runtime


class PostgresDatabase(Database):
    one_writer = False

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError as error:
            raise ImportError(
                "PostgreSQL needs: pip install 'trunkline[client-postgres]'"
            ) from error
        super().__init__(psycopg.Error)
        self.dialect = {
            "begin": "BEGIN ISOLATION LEVEL READ COMMITTED",
            "lock_schema": "SELECT pg_advisory_xact_lock(hashtext('trunkline schema'))",
            "find_table": "SELECT 1 WHERE to_regclass(?) IS NOT NULL",
            "now_ms": "(extract(epoch FROM clock_timestamp()) * 1000)::bigint",
            "bytes": "BYTEA",
            "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
            "unlogged": "UNLOGGED",
        }
        try:
            given = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:
            raise ValueError("The PostgreSQL URL is malformed.") from None  # It quotes the URL.
        self.name = f"PostgreSQL {given.get('host', '')}/{given.get('dbname', '')}"
        # Without these, a server that vanishes would hold a call for many minutes.
        limits = {"connect_timeout": 10, "tcp_user_timeout": 20_000, "keepalives_idle": 10}
        self._settings: dict[str, Any] = {**limits, **given}
        self._psycopg = psycopg
        self._connection: psycopg.Connection[tuple[Any, ...]] | None = None
        self._roles: set[str] = set()
        self._closed = False

    def lead(self, role: str) -> bool:
        with self._mutex:
            if self._connection is None or self._connection.closed or role not in self._roles:
                lock = "SELECT pg_try_advisory_lock(hashtextextended(current_schema() || ?, 0))"
                if self.execute(lock, role) == [(True,)]:
                    self._roles.add(role)
            return role in self._roles

    def join(self, runtime: Runtime, connection: Any) -> Execute:
        psycopg = self._psycopg
        is_async = inspect.iscoroutinefunction(getattr(connection, "execute", None))
        if is_async and runtime is THREADS:
            raise TypeError("An async connection needs trunkline.client.aio.")

        async def with_psycopg(statement: str, *parameters: Any) -> Rows:
            cursor = connection.cursor(row_factory=psycopg.rows.tuple_row)
            if not is_async:
                return await runtime.blocking(_fetch, cursor, statement, parameters)
            await cursor.execute(statement.replace("?", "%s"), parameters)
            return await cursor.fetchall() if cursor.description else []

        async def with_asyncpg(statement: str, *parameters: Any) -> Rows:
            numbers = itertools.count(1)
            numbered = re.sub(r"\?", lambda _: f"${next(numbers)}", statement)
            return [tuple(row) for row in await connection.fetch(numbered, *parameters)]

        if isinstance(connection, psycopg.Connection | psycopg.AsyncConnection):
            idle = connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
            require_transaction(not (idle and connection.autocommit))
            return with_psycopg
        if hasattr(connection, "is_in_transaction"):
            require_transaction(connection.is_in_transaction())
            return with_asyncpg
        raise TypeError(f"Give a psycopg or asyncpg connection to {self.name}.")

    def close(self) -> None:
        with self._mutex:
            self._closed = True
            if self._connection:
                self._connection.close()

    def _execute(self, statement: str, parameters: tuple[Any, ...]) -> Rows:
        if self._closed:
            raise StorageError(f"{self.name} is closed.")
        if self._connection and not self._connection.closed:
            try:
                return _fetch(self._connection.cursor(), statement, parameters)
            except self._errors:
                # A connection that died while idle shows it here, before anything is at stake.
                if not (self._connection.closed and statement == self.dialect["begin"]):
                    raise
        self._roles.clear()
        self._connection = self._psycopg.connect(autocommit=True, **self._settings)
        # Lets the server free our roles soon after this machine vanishes.
        self._connection.execute("SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 3")
        return _fetch(self._connection.cursor(), statement, parameters)


def _fetch(cursor: Any, statement: str, parameters: tuple[Any, ...]) -> Rows:
    cursor.execute(statement.replace("?", "%s"), parameters)
    return cursor.fetchall() if cursor.description else []
