"""The catalogue in one SQLite file. Each row carries the version that last wrote it."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

from trunkline.broker.catalogue import Change, Identity
from trunkline.servicebus.errors import BusError, Fault
from trunkline.store import catalogue_encoding as encoding
from trunkline.store.sqlite_files import settle_journal

T = TypeVar("T")

_SCHEMA = (
    """CREATE TABLE namespace (
        only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
        identity TEXT NOT NULL,
        version INTEGER NOT NULL,
        next_entity_id INTEGER NOT NULL,
        keys TEXT NOT NULL
    )""",
    """CREATE TABLE entities (
        id INTEGER PRIMARY KEY,
        path TEXT NOT NULL,
        description TEXT NOT NULL,
        stores TEXT NOT NULL,
        topic_id INTEGER,
        rules TEXT NOT NULL,
        created_ms INTEGER NOT NULL,
        updated_ms INTEGER NOT NULL,
        version INTEGER NOT NULL
    )""",
    "CREATE INDEX entities_by_version ON entities (version)",
    """CREATE TABLE deletions (
        version INTEGER NOT NULL,
        id INTEGER NOT NULL,
        PRIMARY KEY (version, id)
    ) WITHOUT ROWID""",
    f"PRAGMA user_version = {encoding.FORMAT_VERSION}",
)
_READ_IDENTITY = "SELECT identity FROM namespace"
_READ_IF_NEWER = "SELECT version, next_entity_id, keys FROM namespace WHERE version > ?"
_READ_ENTITIES = """SELECT id, path, description, stores, topic_id, rules, created_ms, updated_ms
    FROM entities WHERE version > ?"""
_READ_DELETIONS = "SELECT id FROM deletions WHERE version > ?"
_CREATE_NAMESPACE = "INSERT OR IGNORE INTO namespace VALUES (1, ?, ?, 1, '[]')"
_ADVANCE = """UPDATE namespace
    SET version = :version, next_entity_id = :next_entity_id, keys = coalesce(:keys, keys)
    WHERE version = :version - 1"""
_WRITE_ENTITY = "INSERT OR REPLACE INTO entities VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
_DELETE_ENTITY = "DELETE FROM entities WHERE id = ?"
_NOTE_DELETION = "INSERT INTO deletions VALUES (?, ?)"
_FORGET_DELETIONS = "DELETE FROM deletions WHERE version <= ?"


class SqliteCatalogueStore:
    """A CatalogueStore. A thread owns the connection, so the event loop never waits for a sync."""

    _db: sqlite3.Connection

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "catalogue")

    @classmethod
    async def open(cls, path: Path) -> Self:
        store = cls(path)
        try:
            await store._run(store._connect)
        except BaseException:
            store._thread.shutdown(wait=False)
            raise
        return store

    async def identity(self) -> Identity | None:
        row = await self._run(lambda: self._db.execute(_READ_IDENTITY).fetchone())
        return encoding.decode_identity(row[0]) if row else None

    async def create(self, identity: Identity, first: Change) -> Identity:
        def create() -> Identity:
            values = (encoding.encode_identity(identity), first.version - 1)
            if self._db.execute(_CREATE_NAMESPACE, values).rowcount:
                self._write(first)
            return encoding.decode_identity(self._db.execute(_READ_IDENTITY).fetchone()[0])

        return await self._run(lambda: self._transact("IMMEDIATE", create))

    async def changes_since(self, version: int) -> Change | None:
        return await self._run(lambda: self._transact("DEFERRED", lambda: self._read(version)))

    async def commit(self, change: Change) -> bool:
        return await self._run(lambda: self._transact("IMMEDIATE", lambda: self._write(change)))

    async def close(self) -> None:
        await self._run(self._db.close)
        self._thread.shutdown(wait=False)

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except sqlite3.Error as error:
            raise BusError(
                Fault.BUSY, f"The catalogue {self._path.name} failed: {error}."
            ) from error

    def _connect(self) -> None:
        # It holds the keys. SQLite gives its journal files the same mode.
        with suppress(FileExistsError):
            self._path.touch(mode=0o600, exist_ok=False)
        self._db = sqlite3.connect(self._path, isolation_level=None)
        try:
            encoding.check_format(self._format_version(), self._path)
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA fullfsync = ON")  # macOS's plain fsync does not reach the disk
            settle_journal(self._db)
            self._transact("IMMEDIATE", self._create_schema)
        except BaseException:
            self._db.close()
            raise

    def _format_version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def _create_schema(self) -> None:
        if self._format_version() == 0:
            for statement in _SCHEMA:
                self._db.execute(statement)

    def _transact(self, mode: str, work: Callable[[], T]) -> T:
        with self._db:
            self._db.execute(f"BEGIN {mode}")
            return work()

    def _read(self, since: int) -> Change | None:
        head = self._db.execute(_READ_IF_NEWER, (since,)).fetchone()
        if head is None:
            return None
        version, next_entity_id, keys = head
        whole = since == 0 or since < version - encoding.DELETIONS_KEPT
        rows = sorted(self._db.execute(_READ_ENTITIES, (0 if whole else since,)))
        deletions = [] if whole else self._db.execute(_READ_DELETIONS, (since,)).fetchall()
        return Change(
            version,
            next_entity_id,
            entities=tuple(map(encoding.decode_entity, rows)),
            deleted=tuple(entity_id for (entity_id,) in deletions),
            keys=encoding.decode_keys(keys),
            whole=whole,
        )

    def _write(self, change: Change) -> bool:
        version = change.version
        head = {
            "version": version,
            "next_entity_id": change.next_entity_id,
            "keys": None if change.keys is None else encoding.encode_keys(change.keys),
        }
        if not self._db.execute(_ADVANCE, head).rowcount:
            return False
        rows = [(*encoding.encode_entity(entity), version) for entity in change.entities]
        self._db.executemany(_WRITE_ENTITY, rows)
        self._db.executemany(_DELETE_ENTITY, [(entity_id,) for entity_id in change.deleted])
        self._db.executemany(_NOTE_DELETION, [(version, entity_id) for entity_id in change.deleted])
        self._db.execute(_FORGET_DELETIONS, (version - encoding.DELETIONS_KEPT,))
        return True
