"""The tables of an outbox.

A message's row is deleted once a namespace has accepted it. No cursor moves past rows, so one
whose transaction commits late is forwarded late, never skipped.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusQuotaExceededError

from trunkline.client.database import open_prepared
from trunkline.client.database.base import Database, Execute, Location, marks
from trunkline.client.outbox import stored_message
from trunkline.client.runtime import run

VERSION = 1
PAGE_COUNT_MAX = 500
# Under the smallest batch limit of any tier, with room for AMQP's framing.
PAGE_BYTES_MAX = 192 * 1024
ERROR_LENGTH_MAX = 1000

SCHEMA = [
    """CREATE TABLE trunkline_outbox (
        position {serial},
        outbox TEXT NOT NULL,
        set_aside INTEGER NOT NULL DEFAULT 0,
        size BIGINT NOT NULL,
        stored_ms BIGINT NOT NULL,
        unfinished INTEGER NOT NULL,
        error TEXT,
        message {bytes} NOT NULL
    )""",
    "CREATE INDEX trunkline_outbox_order ON trunkline_outbox (outbox, set_aside, position)",
    # An outbox's size is the sum of its rows here. See `_account`.
    "CREATE TABLE trunkline_outbox_usage (outbox TEXT NOT NULL, size BIGINT NOT NULL)",
]


class OutboxFullError(ServiceBusQuotaExceededError):
    """Nothing of this send was stored."""


@dataclass(frozen=True)
class HeldMessage:
    position: int
    message: ServiceBusMessage
    stored_at: datetime
    #: Why the last attempt to forward it failed.
    error: str | None
    #: If so, `message` only has the stored bytes as its body, and is never forwarded.
    damaged: bool = False


@dataclass(frozen=True)
class OutboxStatus:
    waiting: int
    set_aside: int
    size_bytes: int
    #: When the oldest waiting message was stored, and why forwarding it last failed.
    oldest: datetime | None
    last_error: str | None


def open_outboxes(location: Location) -> Database:
    return open_prepared(location, "outbox", VERSION, SCHEMA)


def outbox_names(database: Database) -> list[str]:
    rows = database.execute("SELECT DISTINCT outbox FROM trunkline_outbox_usage ORDER BY outbox")
    return [name for (name,) in rows]


class OutboxStore:
    """One named outbox in a database. All methods but `add_with` block."""

    def __init__(self, database: Database, name: str) -> None:
        self.database = database
        self.name = name

    def add(self, encoded: list[bytes], bytes_max: int, unfinished: bool) -> None:
        with self.database.transaction():
            run(self.add_with(self.database.execute_here, encoded, bytes_max, unfinished))

    async def add_with(
        self, execute: Execute, encoded: list[bytes], bytes_max: int, unfinished: bool
    ) -> None:
        """`unfinished`: the application's stack has more to do to these messages than send them."""
        await self._take_room(execute, sum(map(len, encoded)), bytes_max)
        now_ms = time.time_ns() // 1_000_000
        for message in encoded:
            await execute(
                "INSERT INTO trunkline_outbox (outbox, size, stored_ms, unfinished, message)"
                " VALUES (?, ?, ?, ?, ?)",
                self.name,
                len(message),
                now_ms,
                int(unfinished),
                message,
            )

    def page(
        self, *, set_aside: bool = False, after: int = 0, count_max: int = PAGE_COUNT_MAX
    ) -> list[HeldMessage]:
        """The next messages in order: as many as fit in a batch, or one that is larger."""
        sizes = self.database.execute(
            "SELECT position, size FROM trunkline_outbox"
            " WHERE outbox = ? AND set_aside = ? AND position > ? ORDER BY position LIMIT ?",
            self.name,
            int(set_aside),
            after,
            count_max,
        )
        positions: list[int] = []
        total = 0
        for position, size in sizes:
            total += size
            if positions and total > PAGE_BYTES_MAX:
                break
            positions.append(position)
        if not positions:
            return []
        rows = self.database.execute(
            "SELECT position, message, stored_ms, error FROM trunkline_outbox"
            f" WHERE position IN ({marks(len(positions))}) ORDER BY position",
            *positions,
        )
        return [_held(*row) for row in rows]

    def pages(
        self, *, set_aside: bool, count_max: int = PAGE_COUNT_MAX
    ) -> Iterator[list[HeldMessage]]:
        after = 0
        while page := self.page(set_aside=set_aside, after=after, count_max=count_max):
            after = page[-1].position
            yield page

    def remove(self, positions: Sequence[int], *, set_aside: bool = False) -> int:
        with self.database.transaction():
            sizes = self.database.execute(
                "DELETE FROM trunkline_outbox"
                f" WHERE position IN ({marks(len(positions))}) AND outbox = ? AND set_aside >= ?"
                " RETURNING size",
                *positions,
                self.name,
                int(set_aside),
            )
            run(self._account(self.database.execute_here, -sum(size for (size,) in sizes)))
        return len(sizes)

    def note_failure(self, position: int, error: str, *, set_aside: bool) -> None:
        self.database.execute(
            "UPDATE trunkline_outbox SET error = ?, set_aside = ? WHERE position = ?",
            error[:ERROR_LENGTH_MAX].replace("\0", "").encode(errors="replace").decode(),
            int(set_aside),
            position,
        )

    def retry(self, positions: Sequence[int] | None) -> int:
        """Puts messages that were set aside back in their old place. None: all of them."""
        only = "" if positions is None else f"AND position IN ({marks(len(positions)) or 'NULL'})"
        statement = f"""UPDATE trunkline_outbox SET set_aside = 0, error = NULL
            WHERE outbox = ? AND set_aside = 1 {only} RETURNING 1"""
        return len(self.database.execute(statement, self.name, *(positions or ())))

    def last_waiting(self) -> int:
        """The position of the newest waiting message, or 0."""
        return self._waiting("position", "ORDER BY position DESC") or 0

    def waits_up_to(self, position: int) -> bool:
        return 0 < (self._waiting("position", "ORDER BY position") or 0) <= position

    def has_unfinished(self) -> bool:
        return bool(self._waiting("unfinished", "AND unfinished = 1"))

    def status(self) -> OutboxStatus:
        count = "SELECT set_aside, count(*) FROM trunkline_outbox WHERE outbox = ? GROUP BY 1"
        counts: dict[int, int] = dict(self.database.execute(count, self.name))
        oldest_ms = self._waiting("stored_ms", "ORDER BY position")
        return OutboxStatus(
            waiting=counts.get(0, 0),
            set_aside=counts.get(1, 0),
            size_bytes=run(self._used(self.database.execute_here)),
            oldest=None if oldest_ms is None else _time(oldest_ms),
            last_error=self._waiting("error", "ORDER BY position"),
        )

    def compact(self) -> None:
        """Folds the rows that `_account` appended into one."""
        rows = "FROM trunkline_outbox_usage WHERE outbox = ?"
        if len(self.database.execute(f"SELECT 1 {rows} LIMIT 2", self.name)) > 1:
            with self.database.transaction():
                sizes = self.database.execute(f"DELETE {rows} RETURNING size", self.name)
                run(self._account(self.database.execute_here, sum(size for (size,) in sizes)))

    async def _take_room(self, execute: Execute, size: int, bytes_max: int) -> None:
        # SQLite lets a transaction wait for the write lock only if it has not read yet.
        if self.database.one_writer and await execute(
            "UPDATE trunkline_outbox_usage SET size = size + ?"
            " WHERE outbox = ? AND size <= ? RETURNING 1",
            size,
            self.name,
            bytes_max - size,
        ):
            return
        used = await self._used(execute)
        if used + size > bytes_max:
            raise OutboxFullError(
                message=f"The outbox {self.name!r} holds {used:,} of at most {bytes_max:,} bytes,"
                f" and has no room for {size:,} more. `trunkline outbox show` tells why."
            )
        await self._account(execute, size)

    async def _account(self, execute: Execute, size: int) -> None:
        # With concurrent writers, one shared row would make applications' transactions queue.
        if self.database.one_writer and await execute(
            "UPDATE trunkline_outbox_usage SET size = size + ? WHERE outbox = ? RETURNING 1",
            size,
            self.name,
        ):
            return
        await execute("INSERT INTO trunkline_outbox_usage VALUES (?, ?)", self.name, size)

    async def _used(self, execute: Execute) -> int:
        total = "SELECT coalesce(sum(size), 0) FROM trunkline_outbox_usage WHERE outbox = ?"
        return int((await execute(total, self.name))[0][0])

    def _waiting(self, column: str, rest: str) -> Any:
        rows = self.database.execute(
            f"SELECT {column} FROM trunkline_outbox WHERE outbox = ? AND set_aside = 0 {rest}"
            " LIMIT 1",
            self.name,
        )
        return rows[0][0] if rows else None


def _held(position: int, stored: bytes, stored_ms: int, error: str | None) -> HeldMessage:
    if message := stored_message.decode(stored):
        return HeldMessage(position, message, _time(stored_ms), error)
    remains = ServiceBusMessage(stored, message_id="unknown")
    return HeldMessage(position, remains, _time(stored_ms), error, damaged=True)


def _time(time_ms: int) -> datetime:
    return datetime.fromtimestamp(time_ms / 1000, UTC)
