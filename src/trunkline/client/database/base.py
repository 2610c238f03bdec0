"""What the two databases have in common: one connection, transactions and versioned tables.

Statements are written with `?` for parameters. Those that the application's own transaction must
include go through `Database.join`, and all others through `Database.execute`.
"""

import contextlib
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeAlias

from trunkline.client.runtime import Runtime

Location: TypeAlias = str | os.PathLike[str]
Rows: TypeAlias = list[tuple[Any, ...]]
Execute: TypeAlias = Callable[..., Awaitable[Rows]]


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
        self._mutex = threading.RLock()

    def execute(self, statement: str, *parameters: Any) -> Rows:
        with self._mutex:
            try:
                return self._execute(statement, parameters)
            except self._errors as error:
                raise StorageError(f"{self.name}: {error}") from error

    async def execute_here(self, statement: str, *parameters: Any) -> Rows:
        """`execute` in the shape that `join` returns, for statements that serve both."""
        return self.execute(statement, *parameters)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._mutex:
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


def marks(count: int) -> str:
    return ", ".join("?" * count)


def require_transaction(is_open: bool) -> None:
    if not is_open:
        raise ValueError("This connection commits each statement: begin a transaction first.")
