"""Framing (2.3), and templates for the performatives that carry traffic."""

import struct
from typing import Final

from trunkline.amqp.encoder import FALSE, NULL, TRUE, encode_composite, encode_uint

AMQP_HEADER: Final = b"AMQP\x00\x01\x00\x00"
SASL_HEADER: Final = b"AMQP\x03\x01\x00\x00"
EMPTY_FRAME: Final = b"\x00\x00\x00\x08\x02\x00\x00\x00"
AMQP_FRAME: Final = 0
SASL_FRAME: Final = 1
FRAME_BYTES_MIN: Final = 512
TAG_BYTES_MAX: Final = 32

OPEN: Final = 0x10
BEGIN: Final = 0x11
ATTACH: Final = 0x12
FLOW: Final = 0x13
TRANSFER: Final = 0x14
DISPOSITION: Final = 0x15
DETACH: Final = 0x16
END: Final = 0x17
CLOSE: Final = 0x18

CODES_BY_NAME: Final = {
    f"amqp:{name}:list": OPEN + index
    for index, name in enumerate(
        ["open", "begin", "attach", "flow", "transfer", "disposition", "detach", "end", "close"]
    )
}

UINT_MAX: Final = 0xFFFFFFFF
# Ids and counts are serial numbers (RFC 1982): they wrap, and half the circle lies ahead.
SERIAL_HALF: Final = 0x80000000

# A transfer frame is this head, then the tag, the tail and the payload.
TRANSFER_HEAD_BYTES: Final = 32
_pack_frame_header: Final = struct.Struct(">IBBH").pack
_pack_transfer_head: Final = struct.Struct(">I8sI10sIH").pack
_pack_transfer_route: Final = struct.Struct(">BBH4s").pack
_pack_transfer_handle: Final = struct.Struct(">IBIB").pack
_pack_disposition: Final = struct.Struct(">I2sH4sIIBBIBIB").pack


def serial_distance(earlier: int, later: int) -> int:
    """How far `later` is past `earlier`, or 0 if it is not past it."""
    distance = (later - earlier) & UINT_MAX
    return distance if distance < SERIAL_HALF else 0


def frame(kind: int, channel: int, body: bytes) -> bytes:
    return _pack_frame_header(8 + len(body), 2, kind, channel) + body


class TransferTemplate:
    """Makes the heads of one link's transfer frames."""

    def __init__(self, channel: int, handle: int) -> None:
        self._route = _pack_transfer_route(2, AMQP_FRAME, channel, b"\x00\x53\x14\xd0")
        self._handle = _pack_transfer_handle(11, 0x70, handle, 0x70)

    def head(self, delivery_id: int, tag_bytes: int, tail_bytes: int, payload_bytes: int) -> bytes:
        rest = tag_bytes + tail_bytes
        return _pack_transfer_head(
            TRANSFER_HEAD_BYTES + rest + payload_bytes,
            self._route,
            16 + rest,
            self._handle,
            delivery_id,
            0xA000 + tag_bytes,
        )


def transfer_tail(message_format: int, settled: bool, more: bool, state: bytes) -> bytes:
    """The fields of a transfer that follow its tag. The length depends on neither flag."""
    return b"".join(
        [
            encode_uint(message_format),
            TRUE if settled else FALSE,
            TRUE if more else FALSE,
            NULL,
            state,
            FALSE,
            FALSE,
            FALSE,
        ]
    )


def disposition_frames(
    channel: int, as_receiver: bool, ids: list[int], settled: bool, state: bytes
) -> list[bytes]:
    """One frame for each run of consecutive ids."""
    frames = []
    tail = state + FALSE
    count = len(ids)
    index = 0
    while index < count:
        first = last = ids[index]
        index += 1
        while index < count and ids[index] == last + 1:
            last += 1
            index += 1
        head = _pack_disposition(
            32 + len(tail),
            b"\x02\x00",
            channel,
            b"\x00\x53\x15\xd0",
            16 + len(tail),
            6,
            0x41 if as_receiver else 0x42,
            0x70,
            first,
            0x70,
            last,
            0x41 if settled else 0x42,
        )
        frames.append(head + tail)
    return frames


def flow_body(
    next_incoming_id: int,
    window: int,
    next_outgoing_id: int,
    handle: int,
    delivery_count: int,
    credit: int,
    drain: bool,
    echo: bool,
) -> bytes:
    """A negative `handle` gives a flow of the session alone. Other negative numbers are null."""
    return encode_composite(
        FLOW,
        [
            _uint_or_null(next_incoming_id),
            encode_uint(window),
            encode_uint(next_outgoing_id),
            encode_uint(SERIAL_HALF - 1),
            _uint_or_null(handle),
            _uint_or_null(delivery_count),
            _uint_or_null(credit),
            NULL,
            TRUE if drain else FALSE,
            TRUE if echo else FALSE,
            NULL,
        ],
    )


def _uint_or_null(value: int) -> bytes:
    return NULL if value < 0 else encode_uint(value)
