"""Room on the disk that a server holds back, for when something else fills the disk.

SQLite cannot open a file, or delete a message, without writing to the file's journal. So with no
room at all, nobody could receive the very messages whose deletion would make some. A journal can be
written over once it has been moved into its file, so the reserve stays larger than the journals.
"""

import logging
import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from trunkline.platforms import allocate
from trunkline.storage.sqlite.files import is_full
from trunkline.storage.sqlite.room import DISK_BYTES_MIN, ROOM_BYTES_MIN

T = TypeVar("T")

PIECE_BYTES = 1 << 20
_SPENT_BYTES = 256 << 10  # little at a time, since what fills the disk takes what is left of it
_BYTES_MIN = 4 * PIECE_BYTES
_BYTES_MAX = DISK_BYTES_MIN + _BYTES_MIN

_log = logging.getLogger(__name__)


class DiskReserve:
    """A file beside the stores. Any thread may use it, and may then wait for the disk."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def spend(self) -> bool:
        """Free a little for a write that has just failed. Freed sooner, others would take it."""
        with suppress(OSError):
            if held := self._path.stat().st_size:
                left = max(held - _SPENT_BYTES, 0)
                os.truncate(self._path, left)
                fields = {"data": str(self._path.parent), "left": left}
                _log.warning("disk.reserve_released", extra=fields)
                return True
        return False

    def fit(self) -> None:
        with suppress(OSError):  # a server can do without
            journals = sum(file.stat().st_size for file in self._path.parent.glob("*.db-wal"))
            # Twice `journals`, since whatever fills the disk takes some of what is freed.
            wanted = min(_BYTES_MIN + 2 * journals // PIECE_BYTES * PIECE_BYTES, _BYTES_MAX)
            held = self._path.stat().st_size if self._path.exists() else 0
            # The reserve must never be the reason that sends are refused.
            spare = shutil.disk_usage(self._path.parent).free - ROOM_BYTES_MIN - DISK_BYTES_MIN
            if spare > 0 and wanted > held:
                self._path.touch(mode=0o600)
                with self._path.open("r+b") as file:
                    allocate(file.fileno(), min(wanted, held + spare))
            elif spare > 0 and wanted < held:
                os.truncate(self._path, wanted)


def with_reserve(reserve: DiskReserve | None, work: Callable[[], T]) -> T:
    """While `work` meets a full disk, spend a piece of the reserve and run it again."""
    while True:
        try:
            return work()
        except sqlite3.Error as error:
            if not (is_full(error) and reserve and reserve.spend()):
                raise
