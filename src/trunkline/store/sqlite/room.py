"""Keeping room on the disk for receivers to work, and handing it back once they have."""

import shutil
import sqlite3
import time
from pathlib import Path

# Sends are refused below these. Free pages in the file count as room, but not for the journal.
ROOM_BYTES_MIN = 256 << 20
DISK_BYTES_MIN = 64 << 20

_SPARE_BYTES_MIN = 256 << 10  # less is not worth the writing
_STEP_PAGES = 1024  # each may be moved through the journal, which needs room too
_FREE_BYTES = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"


class Room:
    def __init__(self, folder: Path, db: sqlite3.Connection) -> None:
        self._folder = folder
        self._db = db
        self._free = 0
        self._measured_s = -1.0

    def is_low(self) -> bool:
        if not self._is_short():
            return False
        return self._free < DISK_BYTES_MIN or self._free + self._spare() < ROOM_BYTES_MIN

    def should_give_back(self) -> bool:
        """A file keeps its free pages for the next messages, unless the disk needs them."""
        return self._is_short() and self._spare() >= _SPARE_BYTES_MIN

    def give_back(self) -> None:
        """Outside a transaction. It waits for the disk, but not for a backup that is reading."""
        while self._empty_journal() and self._measure() < 2 * ROOM_BYTES_MIN:
            if not (spare := self._spare()):
                break
            self._db.executescript(f"PRAGMA incremental_vacuum({_STEP_PAGES})")
            if self._spare() == spare:
                break

    def _empty_journal(self) -> bool:
        (patience_ms,) = self._db.execute("PRAGMA busy_timeout").fetchone()
        self._db.execute("PRAGMA busy_timeout = 0")
        is_busy = self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
        self._db.execute(f"PRAGMA busy_timeout = {patience_ms}")
        return not is_busy

    def _is_short(self) -> bool:
        if time.monotonic() - self._measured_s >= 1:
            self._measure()
        return self._free < ROOM_BYTES_MIN

    def _measure(self) -> int:
        self._measured_s = time.monotonic()
        self._free = shutil.disk_usage(self._folder).free
        return self._free

    def _spare(self) -> int:
        return int(self._db.execute(_FREE_BYTES).fetchall()[0][0])
