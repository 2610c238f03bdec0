"""Positions, as they travel between Trunkline namespaces through a federation runner."""

import struct
from typing import Final

from trunkline.amqp.decoder import skip, uint32_at
from trunkline.amqp.encoder import encode
from trunkline.amqp.types import Symbol
from trunkline.servicebus.extensions import STAMP

# A source without eras is given one for each span of its enqueue times. It has no watermark, so
# its ranges can only expire, and they do so era by era.
SPAN_MS: Final = 10_000

_POSITION: Final = struct.Struct(">8s4q")
_STAMP: Final = struct.Struct(">2q")
_STAMP_BYTES: Final = 16
_STAMP_KEY: Final = encode(Symbol(STAMP)) + bytes([0xA0, _STAMP_BYTES])
_MAP32: Final = struct.Struct(">BII")


class Position:
    """Where a message stands among those of its source."""

    def __init__(
        self, source: bytes, era: int, number: int, watermark: int, enqueued_ms: int
    ) -> None:
        self.source = source  # eight bytes that name one partition of a queue
        self.era = era
        self.number = number
        # Every lower number of the era is finished at the source. 0 if it cannot say.
        self.watermark = watermark
        self.enqueued_ms = enqueued_ms


class Stamp:
    """What a source adds to a delivery, whose sequence number and time make it a position."""

    def __init__(self, era: int, watermark: int) -> None:
        self.era = era  # 0 if the number has none that can be relied on
        self.watermark = watermark


def with_stamp(data: bytes, stamp: Stamp) -> bytes:
    """For a delivery, which begins with a header and delivery annotations. The stamp goes last."""
    start = skip(data, 3) + 3
    end = skip(data, start)
    is_wide = data[start] == 0xD1
    count = uint32_at(data, start + 5) if is_wide else data[start + 2]
    entries = data[start + (9 if is_wide else 3) : end]
    head = _MAP32.pack(0xD1, len(entries) + len(_STAMP_KEY) + _STAMP_BYTES + 4, count + 2)
    packed = _STAMP.pack(stamp.era, stamp.watermark)
    return b"".join([data[:start], head, entries, _STAMP_KEY, packed, data[end:]])


def stamp_of(data: bytes) -> Stamp:
    """Of a delivery on a link whose source has agreed to stamp."""
    end = skip(data, skip(data, 3) + 3)
    era, watermark = _STAMP.unpack_from(data, end - _STAMP_BYTES)
    return Stamp(era, watermark)


def pack_position(position: Position) -> bytes:
    return _POSITION.pack(
        position.source, position.era, position.number, position.watermark, position.enqueued_ms
    )


def unpack_position(data: bytes) -> Position | None:
    if len(data) != _POSITION.size:
        return None
    source, era, number, watermark, enqueued_ms = _POSITION.unpack(data)
    return Position(source, era, number, watermark, enqueued_ms)
