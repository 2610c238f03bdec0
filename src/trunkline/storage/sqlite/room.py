"""Keeping room on the disk for receivers to work, and handing it back once they have.

All but `is_low` may wait for the disk.
"""

import shutil
import sqlite3
import time
from pathlib import Path

from trunkline.storage.sqlite.files import is_busy, is_full

# Sends are refused below these. Free pages in the file count as room, but not for the journal.
ROOM_BYTES_MIN = 256 << 20
DISK_BYTES_MIN = 64 << 20
LOOK_EVERY_S = 1.0
# Kept messages go below this, which leaves the time to give their space to the other stores.
KEEPING_BYTES_MIN = 2 * ROOM_BYTES_MIN

_SPARE_BYTES_MIN = 256 << 10  # less is not worth the writing
_SURPLUS_BYTES_MIN = 4 << 20  # a busy queue uses this much again at once
_SURPLUS_LOOKS = 3
_SHRINK_S = 0.02  # the length of one round, which commands wait for. Rounds get 1/4 of the time
_SHRINK_PAGES_MIN = 16
_SHRINK_PAGES_MAX = 1024  # each may be moved through the journal, which needs room too
_SOON_S = 0.005
_SIZES = """
    SELECT page_count * page_size, freelist_count * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""


class Room:
    def __init__(self, folder: Path, db: sqlite3.Connection) -> None:
        self.is_low = False
        self.free = 0  # on the disk
        self.capacity = 0
        self._folder = folder
        self._db = db
        self._size = 0
        self._spare = 0  # in the file
        self._keeps_messages = False
        self._surplus_looks = 0
        self._is_giving_back = False
        self._round_pages = 8 * _SHRINK_PAGES_MIN

    def measure(self) -> None:
        disk = shutil.disk_usage(self._folder)
        self.free, self.capacity = disk.free, disk.used + disk.free  # less what only root may use
        sizes = self._db.execute(_SIZES).fetchall()[0]
        self._size, self._spare = sizes[0], sizes[1]
        self.is_low = self.free < DISK_BYTES_MIN or self.free + self._spare < ROOM_BYTES_MIN

    def wanted(self) -> int:
        """Only a store with kept messages asks."""
        self._keeps_messages = True
        self.measure()
        return max(KEEPING_BYTES_MIN - self.free - self._spare, 0)

    def make(self) -> None:
        """For a transaction that met a full disk."""
        self._empty_journal("PASSIVE")
        self.measure()

    def tend(self) -> float:
        """Measures, and gives a little space back. Returns the seconds until the next time."""
        if self._db.in_transaction:
            return _SOON_S
        spare_before = self._spare
        self.measure()
        self._is_giving_back = self._is_giving_back or self._should_give_back(spare_before)
        if not self._is_giving_back:
            return LOOK_EVERY_S
        if self._spare < _SPARE_BYTES_MIN:
            # On a full disk the journal keeps its space, or whatever filled the disk would take it.
            mode = "TRUNCATE" if self.free >= DISK_BYTES_MIN else "PASSIVE"
            self._is_giving_back = not self._empty_journal(mode)
            self.measure()
            return LOOK_EVERY_S
        # While a backup reads, the file cannot shrink, and trying would only lengthen the journal.
        return self._step() if self._empty_journal("PASSIVE") else LOOK_EVERY_S

    def _should_give_back(self, spare_before: int) -> bool:
        """Not while a backlog is being drained: that would move pages which are about to go."""
        if self.free < ROOM_BYTES_MIN:
            return self._spare >= _SPARE_BYTES_MIN
        if self._keeps_messages and self.free < KEEPING_BYTES_MIN:
            return self._spare >= _SURPLUS_BYTES_MIN
        is_surplus = self._spare >= max(_SURPLUS_BYTES_MIN, self._size // 4)
        is_settled = abs(self._spare - spare_before) < _SURPLUS_BYTES_MIN
        self._surplus_looks = self._surplus_looks + 1 if is_surplus and is_settled else 0
        return self._surplus_looks >= _SURPLUS_LOOKS

    def _step(self) -> float:
        began_s, size = time.monotonic(), self._size
        try:
            self._db.executescript(f"PRAGMA incremental_vacuum({self._round_pages})")
        except sqlite3.Error as error:
            if not (is_full(error) or is_busy(error)):
                raise
        took_s = time.monotonic() - began_s
        self.measure()
        has_shrunk = self._size < size
        pages = (
            2 * self._round_pages if has_shrunk and took_s < _SHRINK_S else self._round_pages // 2
        )
        self._round_pages = min(max(pages, _SHRINK_PAGES_MIN), _SHRINK_PAGES_MAX)
        return min(3 * took_s, LOOK_EVERY_S) if has_shrunk else LOOK_EVERY_S

    def _empty_journal(self, mode: str) -> bool:
        """Into the file, so that it is written over from its start. False if it is being read."""
        (patience_ms,) = self._db.execute("PRAGMA busy_timeout").fetchone()
        self._db.execute("PRAGMA busy_timeout = 0")
        try:
            outcome = self._db.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()[0]
        except sqlite3.Error as error:
            if not is_full(error):
                raise
            return True  # the file cannot grow, and giving pages back is the cure
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {patience_ms}")
        return bool(not outcome[0] and outcome[1] == outcome[2])
