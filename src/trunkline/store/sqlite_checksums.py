"""SQLite does not notice a flipped bit, so our rows end with a CRC-32 of their other columns.

Duplicate history has none: damage to it can only let a duplicate in.
"""

import struct
from collections.abc import Sequence
from typing import Any, Final

from zlib_ng.zlib_ng import crc32

from trunkline.broker.storage import StoreDamaged

_PLAIN: Final = struct.Struct("<5q").pack
_DEFAULTS: Final = (0, 0, 0, 0, 0, 0, None, None, None, None)


def plain_checksum(lane: int, sequence: int, body: int, size: int, enqueued_ms: int) -> int:
    """What `checksum` gives for a copy whose other columns have their defaults."""
    return crc32(_PLAIN(lane, sequence, body, size, enqueued_ms))


def checksum(columns: Sequence[Any]) -> int:
    if columns[5:] == _DEFAULTS:
        return crc32(_PLAIN(*columns[:5]))
    return crc32(b",".join([_bytes_of(column) for column in columns]))


def sealed(*columns: Any) -> tuple[Any, ...]:
    return (*columns, checksum(columns))


def is_whole(row: Any) -> bool:
    try:
        return bool(checksum(row[:-1]) == row[-1])
    except (struct.error, OverflowError):  # a column's type has changed
        return False


def verified(rows: list[Any], what: str) -> list[Any]:
    for row in rows:
        if not is_whole(row):
            raise StoreDamaged(f"The record of {what} is damaged.")
    return rows


def _bytes_of(column: Any) -> bytes:
    if column is None:
        return b""
    if isinstance(column, str):
        return b"t" + column.encode()
    return b"b" + column if isinstance(column, bytes) else b"%d" % column
