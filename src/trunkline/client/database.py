"""The library's tables, in a SQLite file or a PostgreSQL database that may be the application's.

Statements are written with `?` for parameters. Those that the application's own transaction must
include go through `join`, and all others through a `Database`.
"""

import contextlib
import hashlib
import inspect
import itertools
import os
import re
import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from trunkline.client.runtime import THREADS, Runtime
from trunkline.payloads.folder import sync_folder

Location: TypeAlias = str | os.PathLike[str]
Rows: TypeAlias = list[tuple[Any, ...]]
Execute: TypeAlias = Callable[..., Awaitable[Rows]]

BUSY_TIMEOUT_S = 30


class StorageError(OSError):
    """The library's database could not be read or written."""


class Database(ABC):
    """One connection, shared between threads. Every method blocks."""

    #: Fills the gaps in a statement where the two dialects differ.
    dialect: dict[str, str]
    #: Says where the database is, without a password.
    name: str
    #: Whether a transaction that writes shuts out all other writers.
    one_writer: bool

    def __init__(self, errors: type[Exception]) -> None:
        self._errors = errors
        self._turn = threading.RLock()

    def execute(self, statement: str, *parameters: Any) -> Rows:
        with self._turn:
            try:
                return self._execute(statement, parameters)
            except self._errors as error:
                raise StorageError(f"{self.name}: {error}") from error

    async def execute_here(self, statement: str, *parameters: Any) -> Rows:
        """`execute` in the shape that `join` returns, for statements that serve both."""
        return self.execute(statement, *parameters)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._turn:
            self.execute(self.dialect["begin"])
            try:
                yield
                self.execute("COMMIT")
            except BaseException:
                with contextlib.suppress(StorageError):
                    self.execute("ROLLBACK")
                raise

    def prepare(self, part: str, version: int, schema: list[str]) -> None:
        """Creates the tables of one part of the library, unless they exist."""
        if (found := self.version(part)) is None:
            with self.transaction():
                self.execute(self.dialect["lock_schema"])
                self.execute(
                    "CREATE TABLE IF NOT EXISTS trunkline_versions"
                    " (part TEXT PRIMARY KEY, version INTEGER NOT NULL)"
                )
                if (found := self.version(part)) is None:
                    for statement in schema:
                        self.execute(statement.format_map(self.dialect))
                    self.execute("INSERT INTO trunkline_versions VALUES (?, ?)", part, version)
        if found is not None and found > version:
            raise StorageError(f"{self.name} was written by a newer Trunkline: upgrade to open it.")

    def version(self, part: str) -> int | None:
        if not self.execute(self.dialect["find_table"], "trunkline_versions"):
            return None
        rows = self.execute("SELECT version FROM trunkline_versions WHERE part = ?", part)
        return rows[0][0] if rows else None

    @abstractmethod
    def lead(self, role: str) -> bool:
        """Takes or keeps a role that has one holder, until it closes or its process ends."""

    @abstractmethod
    def join(self, runtime: Runtime, connection: Any) -> Execute:
        """Runs statements in the transaction of the application's connection."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _execute(self, statement: str, parameters: tuple[Any, ...]) -> Rows: ...


def open_database(location: Location) -> Database:
    return _Postgres(str(location)) if is_postgres(location) else _Sqlite(location)


def open_prepared(location: Location, part: str, version: int, schema: list[str]) -> Database:
    database = open_database(location)
    try:
        database.prepare(part, version, schema)
    except BaseException:
        database.close()
        raise
    return database


def is_postgres(location: Location) -> bool:
    return str(location).lower().startswith(("postgresql://", "postgres://"))


def marks(count: int) -> str:
    return ", ".join("?" * count)


def _require_transaction(is_open: bool) -> None:
    if not is_open:
        raise ValueError("This connection commits each statement: begin a transaction first.")


class _Sqlite(Database):
    one_writer = True

    def __init__(self, location: Location) -> None:
        super().__init__(sqlite3.Error)
        if str(location) in ("", ":memory:") or "://" in str(location):
            raise ValueError("Give the path of a SQLite file, or a postgresql:// URL.")
        self.dialect = {
            "begin": "BEGIN IMMEDIATE",
            "lock_schema": "SELECT 1",
            "find_table": "SELECT 1 FROM sqlite_master WHERE name = ?",
            "now_ms": "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
            "bytes": "BLOB",
            "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
            "unlogged": "",
        }
        self._path = Path(location).resolve()
        self.name = str(self._path)
        self._roles: dict[str, sqlite3.Connection] = {}
        missing = [folder for folder in self._path.parents if not folder.exists()]
        self._path.parent.mkdir(parents=True, exist_ok=True)
        for folder in missing:
            sync_folder(folder.parent)
        with contextlib.suppress(FileExistsError):
            self._path.touch(mode=0o600, exist_ok=False)
        try:
            self._connection = self._connect(self._path, BUSY_TIMEOUT_S)
        except sqlite3.Error as error:
            raise StorageError(f"{self.name}: {error}") from error
        try:
            self._configure()
        except StorageError:
            self.close()
            raise

    def lead(self, role: str) -> bool:
        with self._turn:
            if role not in self._roles:
                # SQLite's lock on an empty file serves as a portable file lock.
                suffix = hashlib.sha256(role.encode()).hexdigest()[:8]
                try:
                    lock = self._connect(Path(f"{self._path}-lock-{suffix}"), 0)
                    try:
                        lock.execute("PRAGMA journal_mode = OFF")
                        lock.execute("BEGIN EXCLUSIVE")
                    except sqlite3.Error:
                        lock.close()
                        raise
                except sqlite3.Error as error:
                    if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                        return False
                    raise StorageError(f"{self.name}: {error}") from error
                self._roles[role] = lock
            return True

    def join(self, runtime: Runtime, connection: Any) -> Execute:
        if not isinstance(connection, sqlite3.Connection):
            raise TypeError(f"Give a sqlite3.Connection to {self.name}.")

        def rows(statement: str, *parameters: Any) -> Rows:
            with contextlib.closing(connection.cursor()) as cursor:
                cursor.row_factory = None
                return cursor.execute(statement, parameters).fetchall()

        async def execute(statement: str, *parameters: Any) -> Rows:
            return rows(statement, *parameters)  # Only its own thread may use the connection.

        file = os.fsdecode(rows("PRAGMA database_list")[0][2])
        if not file or not self._path.samefile(file):
            raise ValueError(f"The connection is to {file or 'memory'}, not to {self.name}.")
        commits_each = connection.isolation_level is None
        commits_each |= getattr(connection, "autocommit", False) is True
        _require_transaction(connection.in_transaction or not commits_each)
        return execute

    def close(self) -> None:
        with self._turn:
            for connection in (self._connection, *self._roles.values()):
                connection.close()

    def _execute(self, statement: str, parameters: tuple[Any, ...]) -> Rows:
        return self._connection.execute(statement, parameters).fetchall()

    def _configure(self) -> None:
        # The journal mode of a database that is already in use is the application's to choose.
        if self.execute("PRAGMA page_count") == [(0,)]:
            # This is refused at once if another process is doing the same.
            with contextlib.suppress(StorageError):
                self.execute("PRAGMA journal_mode = WAL")
        self.execute("PRAGMA synchronous = EXTRA")
        self.execute("PRAGMA fullfsync = ON")
        # After a failed sync, Linux still shows journal pages that never reached the disk.
        self.execute("PRAGMA wal_checkpoint")

    @staticmethod
    def _connect(path: Path, timeout_s: float) -> sqlite3.Connection:
        return sqlite3.connect(path, timeout_s, isolation_level=None, check_same_thread=False)


class _Postgres(Database):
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
        with self._turn:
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
            _require_transaction(not (idle and connection.autocommit))
            return with_psycopg
        if hasattr(connection, "is_in_transaction"):
            _require_transaction(connection.is_in_transaction())
            return with_asyncpg
        raise TypeError(f"Give a psycopg or asyncpg connection to {self.name}.")

    def close(self) -> None:
        with self._turn:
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
