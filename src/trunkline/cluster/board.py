"""The memory that a server's workers and their parent share. It stands in for a cluster's tables.

It has no lock, which a killed worker could take with it. Each cell has one writer: a worker writes
its own, the parent those of a worker that has ended, and a store's are written under its file lock.
"""

import ctypes
import json
import struct
import zlib
from enum import IntEnum
from multiprocessing.sharedctypes import RawArray, RawValue
from typing import Any

_NOTE_BYTES = 4096
_NOTE_HEAD = struct.Struct("=IH")  # its checksum and its length
_TALLY_CELLS = 1 << 16


class Stage(IntEnum):
    VACANT = 0  # and not expected soon
    STARTING = 1
    SET_UP = 2  # the namespace exists
    JOINED = 3  # it could serve
    SERVING = 4
    DRAINED = 5  # it has no more clients


class Notes:
    """A small JSON value for each worker."""

    def __init__(self, count: int) -> None:
        self._cells = RawArray(ctypes.c_char, count * _NOTE_BYTES)
        self._last_read: dict[int, Any] = {}

    def put(self, index: int, value: Any) -> None:
        text = json.dumps(value).encode()
        note = _NOTE_HEAD.pack(zlib.crc32(text), len(text)) + text
        if len(note) > _NOTE_BYTES:
            raise ValueError("The note is too long.")
        self._place(index)[: len(note)] = note

    def get(self, index: int) -> Any:
        """None if there is none. While one is being written, the one that was read before."""
        note = bytes(self._place(index))
        checksum, length = _NOTE_HEAD.unpack_from(note)
        text = note[_NOTE_HEAD.size :][:length]
        if length and zlib.crc32(text) == checksum:
            self._last_read[index] = json.loads(text)
        return self._last_read.get(index)

    def _place(self, index: int) -> memoryview:
        return memoryview(self._cells).cast("B")[index * _NOTE_BYTES :][:_NOTE_BYTES]


class Tally:
    """A count for each worker and key, in a fixed size.

    A key is counted in the two cells that its hash names, and the lower is taken. So a count is too
    high only if both cells are shared with other keys, and never too low.
    """

    def __init__(self, count: int) -> None:
        self._cells = RawArray(ctypes.c_int32, count * _TALLY_CELLS)

    def add(self, index: int, key_hash: int, change: int) -> None:
        for cell in _cells_of(index, key_hash):
            self._cells[cell] += change

    def get(self, index: int, key_hash: int) -> int:
        return int(min(self._cells[cell] for cell in _cells_of(index, key_hash)))

    def clear(self, index: int) -> None:
        row_bytes = _TALLY_CELLS * ctypes.sizeof(ctypes.c_int32)
        ctypes.memset(ctypes.byref(self._cells, index * row_bytes), 0, row_bytes)


class Board:
    """Give it to a worker as an argument of its process."""

    def __init__(self, workers: int, stores_max: int) -> None:
        self.workers = range(workers)
        self.is_stopping = RawValue(ctypes.c_bool)
        # By worker.
        self.stages = RawArray(ctypes.c_int64, workers)
        self.heartbeats = RawArray(ctypes.c_int64, workers)
        self.members = Notes(workers)
        self.connections = RawArray(ctypes.c_int64, workers)
        self.connections_by_address = Tally(workers)
        self.failures_by_address = Tally(workers)
        self.failures_minute = RawArray(ctypes.c_int64, workers)
        # By store.
        self.epochs = RawArray(ctypes.c_int64, stores_max)
        self.catalogue_versions = RawArray(ctypes.c_int64, stores_max)

    def vacate(self, index: int, stage: Stage) -> None:
        """Forgets a worker that has ended."""
        self.stages[index] = stage  # first, so that nobody takes stores that are to be kept for it
        self.members.put(index, None)
        self.heartbeats[index] = self.connections[index] = 0
        self.connections_by_address.clear(index)


def _cells_of(index: int, key_hash: int) -> list[int]:
    return [index * _TALLY_CELLS + half % _TALLY_CELLS for half in (key_hash, key_hash >> 16)]
