"""A stored copy as a receiver sees it: the broker's header and annotations, then the message."""

import struct
import uuid
from functools import lru_cache
from typing import Final

from trunkline.amqp.decoder import decode, skip
from trunkline.amqp.encoder import encode
from trunkline.amqp.message import (
    ANNOTATIONS,
    DELIVERY_ANNOTATIONS,
    HEADER,
    Header,
    Message,
    Properties,
)
from trunkline.amqp.types import Int, Symbol, Timestamp
from trunkline.broker import lanes
from trunkline.broker.edits import Edits
from trunkline.broker.incoming import HEADER_TTL_MS_MAX
from trunkline.broker.records import Copy
from trunkline.servicebus import annotations as names

# Each key is followed by the constructor of its value.
_SEQUENCE_KEY: Final = encode(Symbol(names.SEQUENCE_NUMBER)) + b"\x81"
_FIRST_SEQUENCE_KEY: Final = encode(Symbol(names.ENQUEUE_SEQUENCE_NUMBER)) + b"\x81"
_ENQUEUED_KEY: Final = encode(Symbol(names.ENQUEUED_TIME)) + b"\x83"
_LOCKED_KEY: Final = encode(Symbol(names.LOCKED_UNTIL)) + b"\x83"
_PARTITION_KEY: Final = encode(Symbol(names.PARTITION_KEY))
# Azure sends the section even when it is empty, and the Python SDK shows the difference.
_NO_DELIVERY_ANNOTATIONS: Final = b"\x00\x53\x71" + encode({})
_LONG: Final = struct.Struct(">q").pack
_ANNOTATIONS_HEAD: Final = struct.Struct(f">4sII{len(_SEQUENCE_KEY)}sq").pack


class Delivery:
    """A message for a receiver. With a `payload`, `data` lacks the body, which is there."""

    def __init__(self, sequence: int, token: bytes, data: bytes, payload: str | None) -> None:
        self.sequence = sequence
        self.token = token  # empty unless it is locked
        self.data = data
        self.payload = payload


def deliver(copy: Copy, locked_until_ms: int) -> Delivery:
    """A time of 0 means that the copy is not locked."""
    data = splice(copy, locked_until_ms) or _encode(rebuild(copy, locked_until_ms))
    return Delivery(copy.sequence, copy.token if locked_until_ms else b"", data, copy.payload)


def show(copy: Copy) -> Delivery:
    """The copy for a peek, which on Azure has its state, and the time to live that was sent."""
    message = annotated(copy)
    message.annotations.setdefault(names.MESSAGE_STATE, Int(lanes.ACTIVE))
    return Delivery(copy.sequence, b"", message.encode(), copy.payload)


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
    annotations[names.ENQUEUED_TIME] = Timestamp(copy.enqueued_ms)
    if copy.first_sequence:
        annotations[names.ENQUEUE_SEQUENCE_NUMBER] = copy.first_sequence
    state = lanes.state_of(copy.lane)
    if state in (lanes.DEFERRED, lanes.SCHEDULED):
        annotations[names.MESSAGE_STATE] = Int(state)
    if copy.session is not None:
        annotations.setdefault(names.PARTITION_KEY, copy.session)
    if edits.dead_letter_source is not None:
        annotations[names.DEAD_LETTER_SOURCE] = edits.dead_letter_source
    return message


def body_of(copy: Copy) -> bytes:
    if copy.body is None:
        raise RuntimeError(f"The body of message {copy.sequence} was not loaded.")
    return copy.body


def rebuild(copy: Copy, locked_until_ms: int) -> Message:
    message = annotated(copy)
    if locked_until_ms:
        message.annotations[names.LOCKED_UNTIL] = Timestamp(locked_until_ms)
        message.delivery_annotations[names.LOCK_TOKEN] = uuid.UUID(bytes_le=copy.token)
    if copy.expires_ms and message.header is not None:
        message.header.ttl = min(copy.expires_ms - copy.enqueued_ms, HEADER_TTL_MS_MAX)
        properties = message.properties = message.properties or Properties()
        properties.creation_time = copy.enqueued_ms
        properties.absolute_expiry_time = copy.expires_ms
    return message


def _encode(message: Message) -> bytes:
    data = message.encode()
    if message.delivery_annotations:
        return data
    header_end = skip(data, 3)
    return b"".join([data[:header_end], _NO_DELIVERY_ANNOTATIONS, data[header_end:]])


def splice(copy: Copy, locked_until_ms: int) -> bytes | None:
    """What `rebuild` gives, without decoding the message. None if it is not as simple as that."""
    if copy.edits is not None or copy.expires_ms or lanes.state_of(copy.lane) != lanes.ACTIVE:
        return None
    body = body_of(copy)
    offset = skip(body, 3) if body[2] == HEADER else 0
    header = _header(body[:offset], copy.deliveries)
    section = body[offset + 2]
    if section == DELIVERY_ANNOTATIONS or (section == ANNOTATIONS and copy.session is not None):
        return None

    entries = _times(copy.enqueued_ms, locked_until_ms)
    count = 6 if locked_until_ms else 4
    if section == ANNOTATIONS:
        start = offset + 3
        offset = skip(body, start)
        wide = body[start] == 0xD1
        count += int.from_bytes(body[start + 5 : start + 9], "big") if wide else body[start + 2]
        entries += body[start + (9 if wide else 3) : offset]
    elif copy.session is not None:
        count += 2
        entries += _PARTITION_KEY + encode(copy.session)
    if copy.first_sequence:
        count += 2
        entries += _FIRST_SEQUENCE_KEY + _LONG(copy.first_sequence)
    size = 4 + len(_SEQUENCE_KEY) + 8 + len(entries)
    head = _ANNOTATIONS_HEAD(b"\x00\x53\x72\xd1", size, count, _SEQUENCE_KEY, copy.sequence)
    if not locked_until_ms:
        return b"".join([header, _NO_DELIVERY_ANNOTATIONS, head, entries, body[offset:]])
    token = _token_section(copy.token[:8])
    return b"".join([header, token, copy.token[8:], head, entries, body[offset:]])


# Neighbouring messages mostly have the same header, the same times and the same start of a token.


@lru_cache(maxsize=64)
def _header(sent: bytes, deliveries: int) -> bytes:
    header = Header.from_list(decode(sent, 3)[0]) if sent else Header()
    header.delivery_count = deliveries
    return header.encode()


@lru_cache(maxsize=64)
def _times(enqueued_ms: int, locked_until_ms: int) -> bytes:
    enqueued = _ENQUEUED_KEY + _LONG(enqueued_ms)
    return enqueued + _LOCKED_KEY + _LONG(locked_until_ms) if locked_until_ms else enqueued


@lru_cache(maxsize=64)
def _token_section(nonce: bytes) -> bytes:
    """A token is a uuid in .NET's byte order, which leaves the last eight bytes as they are."""
    token = uuid.UUID(bytes_le=nonce + bytes(8))
    return b"\x00\x53\x71" + encode({Symbol(names.LOCK_TOKEN): token})[:-8]
