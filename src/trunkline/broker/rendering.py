"""A stored copy as a receiver sees it: the broker's header and annotations, then the message."""

import struct
import uuid
from functools import lru_cache
from typing import Final

from trunkline.amqp.decoder import decode, skip
from trunkline.amqp.encoder import encode
from trunkline.amqp.message import ANNOTATIONS, HEADER, Header, Message, Properties
from trunkline.amqp.types import Int, Symbol, Timestamp
from trunkline.broker import lanes
from trunkline.broker.edits import Edits
from trunkline.broker.incoming import HEADER_TTL_MS_MAX
from trunkline.broker.records import Copy
from trunkline.servicebus import annotations as names

_SEQUENCE_KEY: Final = encode(Symbol(names.SEQUENCE_NUMBER)) + b"\x81"
_FIRST_SEQUENCE_KEY: Final = encode(Symbol(names.ENQUEUE_SEQUENCE_NUMBER)) + b"\x81"
_ENQUEUED_KEY: Final = encode(Symbol(names.ENQUEUED_TIME)) + b"\x83"
_LOCKED_KEY: Final = encode(Symbol(names.LOCKED_UNTIL)) + b"\x83"
_PARTITION_KEY: Final = encode(Symbol(names.PARTITION_KEY))
_LONG: Final = struct.Struct(">q").pack
_MAP_HEAD: Final = struct.Struct(">4sII").pack
_NUMBERS: Final = struct.Struct(f">{len(_SEQUENCE_KEY)}sq{len(_FIRST_SEQUENCE_KEY)}sq").pack


class Delivery:
    """A message for a receiver. With a `payload`, `data` lacks the body, which is there."""

    def __init__(self, sequence: int, token: bytes, data: bytes, payload: str | None) -> None:
        self.sequence = sequence
        self.token = token
        self.data = data
        self.payload = payload


def deliver(copy: Copy, locked_until_ms: int) -> Delivery:
    """The copy for a receiving link. A time of 0 means that it is not locked."""
    if copy.edits is None and not copy.expires_ms:
        data = _spliced(copy, locked_until_ms)
    else:
        data = _rebuilt(copy, locked_until_ms).encode()
    return Delivery(copy.sequence, copy.token, data, copy.payload)


def deliver_deferred(copy: Copy, locked_until_ms: int) -> Delivery:
    """There is no delivery tag in a $management reply, so the message carries its token."""
    message = _rebuilt(copy, locked_until_ms)
    if locked_until_ms:
        message.delivery_annotations[names.LOCK_TOKEN] = uuid.UUID(bytes_le=copy.token)
    return Delivery(copy.sequence, copy.token, message.encode(), copy.payload)


def show(copy: Copy) -> Delivery:
    """The copy for a peek, which on Azure has the time to live that was sent."""
    return Delivery(copy.sequence, b"", annotated(copy).encode(), copy.payload)


def edited(copy: Copy) -> Message:
    """The message with the copy's edits, and with nothing else of the broker's."""
    message = Message.decode(body_of(copy))
    Edits.decode(copy.edits).apply(message)
    return message


def annotated(copy: Copy) -> Message:
    message = Message.decode(body_of(copy))
    edits = Edits.decode(copy.edits)
    edits.apply(message)
    header = message.header = message.header or Header()
    header.delivery_count = copy.deliveries
    annotations = message.annotations
    annotations[names.SEQUENCE_NUMBER] = copy.sequence
    annotations[names.ENQUEUE_SEQUENCE_NUMBER] = copy.first_sequence or copy.sequence
    annotations[names.ENQUEUED_TIME] = Timestamp(copy.enqueued_ms)
    state = lanes.state_of(copy.lane)
    annotations[names.MESSAGE_STATE] = Int(lanes.ACTIVE if state == lanes.WAITING else state)
    if copy.session is not None:
        annotations.setdefault(names.PARTITION_KEY, copy.session)
    if edits.dead_letter_source is not None:
        annotations[names.DEAD_LETTER_SOURCE] = edits.dead_letter_source
    return message


def body_of(copy: Copy) -> bytes:
    if copy.body is None:
        raise RuntimeError(f"The body of message {copy.sequence} was not loaded.")
    return copy.body


def _rebuilt(copy: Copy, locked_until_ms: int) -> Message:
    message = annotated(copy)
    if locked_until_ms:
        message.annotations[names.LOCKED_UNTIL] = Timestamp(locked_until_ms)
    if copy.expires_ms and message.header is not None:
        message.header.ttl = min(copy.expires_ms - copy.enqueued_ms, HEADER_TTL_MS_MAX)
        properties = message.properties = message.properties or Properties()
        properties.creation_time = copy.enqueued_ms
        properties.absolute_expiry_time = copy.expires_ms
    return message


def _spliced(copy: Copy, locked_until_ms: int) -> bytes:
    """What `_rebuilt` gives for a copy without edits or expiry, without decoding the message."""
    body = body_of(copy)
    offset = skip(body, 3) if body[2] == HEADER else 0
    header = _header(body[:offset], copy.deliveries)

    own = b""
    count = 0
    if body[offset + 2] == ANNOTATIONS:
        start = offset + 3
        offset = skip(body, start)
        wide = body[start] == 0xD1
        count = int.from_bytes(body[start + 5 : start + 9], "big") if wide else body[start + 2]
        own = body[start + (9 if wide else 3) : offset]
        if copy.session is not None:
            return _rebuilt(copy, locked_until_ms).encode()
    elif copy.session is not None:
        own = _PARTITION_KEY + encode(copy.session)
        count = 2

    sequence = copy.sequence
    numbers = _NUMBERS(
        _SEQUENCE_KEY, sequence, _FIRST_SEQUENCE_KEY, copy.first_sequence or sequence
    )
    times = _times(copy.enqueued_ms, locked_until_ms)
    count += 8 if locked_until_ms else 6
    head = _MAP_HEAD(b"\x00\x53\x72\xd1", 4 + len(numbers) + len(times) + len(own), count)
    return b"".join([header, head, numbers, times, own, body[offset:]])


# Neighbouring messages mostly have the same header and the same times.


@lru_cache(maxsize=64)
def _header(sent: bytes, deliveries: int) -> bytes:
    header = Header.from_list(decode(sent, 3)[0]) if sent else Header()
    header.delivery_count = deliveries
    return header.encode()


@lru_cache(maxsize=64)
def _times(enqueued_ms: int, locked_until_ms: int) -> bytes:
    enqueued = _ENQUEUED_KEY + _LONG(enqueued_ms)
    return enqueued + _LOCKED_KEY + _LONG(locked_until_ms) if locked_until_ms else enqueued
