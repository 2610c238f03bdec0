"""Room on the disk that a server holds back, for a start on a disk that something else has filled.

SQLite cannot open a file, or delete a message, without writing to the file's journal. So with no
room at all, nobody could receive the very messages whose deletion would make some.
"""

import asyncio
import logging
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from trunkline.cli.folder import RESERVE_FILE
from trunkline.store.sqlite.room import DISK_BYTES_MIN, ROOM_BYTES_MIN

# Within these, it grows with the stores: their journals need no more room than that.
_BYTES_MIN, _BYTES_MAX = 1 << 20, DISK_BYTES_MIN
_GROW_EVERY_S = 10

_log = logging.getLogger(__name__)


@asynccontextmanager
async def disk_reserve(folder: Path) -> AsyncIterator[None]:
    """Gives it up only on entering. Later, whatever is filling the disk would take it too."""
    reserve = folder / RESERVE_FILE
    if reserve.exists() and shutil.disk_usage(folder).free < DISK_BYTES_MIN:
        reserve.unlink()
        _log.warning("disk.reserve_released", extra={"data": str(folder)})

    async def keep_up() -> None:
        while True:
            await asyncio.sleep(_GROW_EVERY_S)
            await asyncio.to_thread(_grow, reserve)

    _grow(reserve)
    growing = asyncio.create_task(keep_up())
    try:
        yield
    finally:
        growing.cancel()


def _grow(reserve: Path) -> None:
    if not hasattr(os, "posix_fallocate"):  # macOS
        return
    with suppress(OSError):  # a server can do without
        stored = sum(file.stat().st_size for file in reserve.parent.glob("*.db*"))
        wanted = min(_BYTES_MIN + stored, _BYTES_MAX)
        held = reserve.stat().st_size if reserve.exists() else 0
        # It must never be the reason that sends are refused.
        spare = shutil.disk_usage(reserve.parent).free - ROOM_BYTES_MIN - DISK_BYTES_MIN
        if held < wanted <= held + spare:
            reserve.touch(mode=0o600)
            with reserve.open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, wanted)
