"""Passes an encoded message on without decoding what its sender wrote.

The result is what decoding, `record_hop` and encoding would give, several times faster.
"""

import struct
import time
from functools import lru_cache
from typing import Any, Final

from trunkline.amqp.decoder import decode, skip, uint32_at
from trunkline.amqp.encoder import encode
from trunkline.amqp.message import (
    ANNOTATIONS,
    APPLICATION_PROPERTIES,
    DATA,
    HEADER,
    PROPERTIES,
    Header,
    Message,
    Properties,
    section_at,
)
from trunkline.amqp.types import Symbol
from trunkline.federation.history import ENQUEUE_TIME, SEQUENCE, iso_time
from trunkline.servicebus.annotations import (
    BROKER_OWNED,
    DEAD_LETTER_SOURCE,
    ENQUEUED_TIME,
    PARTITION_KEY,
    SEQUENCE_NUMBER,
    drop_assigned_key,
    is_assigned_key,
)
from trunkline.servicebus.extensions import SENT_ANNOTATIONS

HEADER_TTL_MS_MAX: Final = 2**32 - 1  # 49 days. It also stands for any longer time to live

_MAP_HEAD: Final = struct.Struct(">HBBII").pack
_SEQUENCE_KEY: Final = encode(SEQUENCE)
_KEYS: Final = {name: encode(Symbol(name)) for name in SENT_ANNOTATIONS}
_NAMES: Final = {encode(Symbol(name)): name for name in [*BROKER_OWNED, PARTITION_KEY]}
_LAST_MS: Final = 253_402_300_799_999  # of the year 9999, where the SDKs' dates end
_EXPIRY_FIELD: Final = 8
_GROUP_ID_FIELD: Final = 10


class Spliced:
    """`rest` is every section after the annotations. A number that the source left out is -1."""

    def __init__(self) -> None:
        self.header = b""
        self.annotations = b""  # the source's own, which no copy keeps
        self.rest = b""
        self.session_id: str | None = None
        self.sequence = -1
        self.enqueued_ms = -1
        self.is_forwarded_dead_letter = False

    def decode(self) -> Message:
        message = Message.decode(self.header + self.annotations + self.rest)
        drop_assigned_key(message.annotations)
        return message

    def encode(self, annotations: dict[str, Any]) -> bytes:
        """With these of Trunkline's annotations."""
        if not annotations:
            return self.header + self.rest
        entries = b"".join([_KEYS[name] + encode(value) for name, value in annotations.items()])
        head = _map_head(ANNOTATIONS, 2 * len(annotations), len(entries))
        return b"".join([self.header, head, entries, self.rest])


def splice(data: bytes) -> Spliced | None:
    """For what a Trunkline broker delivers, which it has checked and put in order.

    None for a message that needs more than this: one with a history, or annotations of its own.
    """
    spliced = Spliced()
    header = b""
    properties = b""
    entries = b""
    count = 0
    offset = 0
    while offset < len(data):
        code, start, end = section_at(data, offset)
        if code >= DATA:
            break
        if code == HEADER:
            header = data[start:end]
        elif code == ANNOTATIONS:
            spliced.annotations = data[offset:end]
        elif code == PROPERTIES:
            properties = data[offset:end]
            expires, spliced.session_id = _expiry_and_group(data, start)
            if expires and header:
                fields = Properties.from_list(decode(data, start)[0])
                restart_life(Header.from_list(decode(header, 0)[0]), fields)
                properties = fields.encode()
        elif code == APPLICATION_PROPERTIES:
            count, first = _elements(data, start)
            entries = data[first:end]
        offset = end
    if b"repl-" in entries or not spliced.annotations or not _read_annotations(spliced):
        return None
    history = _time_entry(spliced.enqueued_ms) + _SEQUENCE_KEY + encode(str(spliced.sequence))
    head = _map_head(APPLICATION_PROPERTIES, count + 4, len(entries) + len(history))
    spliced.header = _fresh_header(header)
    spliced.rest = b"".join([properties, head, entries, history, data[offset:]])
    return spliced


def _read_annotations(spliced: Spliced) -> bool:
    """Whether they are the broker's alone."""
    data = spliced.annotations
    count, offset = _elements(data, section_at(data, 0)[1])
    for _ in range(count // 2):
        start = skip(data, offset)
        name = _NAMES.get(data[offset:start])
        offset = skip(data, start)
        if name is None:
            return False
        if name == SEQUENCE_NUMBER:
            spliced.sequence = _number(data, start)
        elif name == ENQUEUED_TIME:
            spliced.enqueued_ms = _number(data, start)
        elif name == DEAD_LETTER_SOURCE:
            spliced.is_forwarded_dead_letter = True
        elif name == PARTITION_KEY:
            # A broker derives the key of a session's message by itself, as it does an assigned one.
            key = decode(data, start)[0]
            if key != spliced.session_id and not is_assigned_key(key):
                return False
    return spliced.sequence >= 0 and spliced.enqueued_ms >= 0


def _number(data: bytes, start: int) -> int:
    if data[start] == 0x81 or data[start] == 0x83:  # a long or a timestamp, here never negative
        return uint32_at(data, start + 1) << 32 | uint32_at(data, start + 5)
    return int(decode(data, start)[0])


def renewed(header: Header | None) -> Header:
    """A copy is durable, and has never been delivered."""
    return Header(True, header.priority, header.ttl) if header else Header(True)


def restart_life(header: Header, properties: Properties | None) -> None:
    """The two times that repeat the time to live start again with it. Some brokers go by them."""
    if not header.ttl or properties is None or properties.absolute_expiry_time is None:
        return
    life_ms = header.ttl
    if life_ms == HEADER_TTL_MS_MAX and properties.creation_time is not None:
        life_ms = max(life_ms, properties.absolute_expiry_time - properties.creation_time)
    properties.creation_time = now_ms = int(time.time() * 1000)
    properties.absolute_expiry_time = min(now_ms + life_ms, _LAST_MS)


def _elements(data: bytes, start: int) -> tuple[int, int]:
    """How many elements a list or map has, and where they begin."""
    code = data[start]
    if code == 0xC0 or code == 0xC1:
        return data[start + 2], start + 3
    if code == 0xD0 or code == 0xD1:
        return uint32_at(data, start + 5), start + 9
    return 0, start + 1


def _expiry_and_group(data: bytes, start: int) -> tuple[bool, str | None]:
    """Whether the properties have an expiry time, and their group id."""
    count, offset = _elements(data, start)
    if count <= _EXPIRY_FIELD:
        return False, None
    for _ in range(_EXPIRY_FIELD):
        offset = skip(data, offset)
    expires = data[offset] != 0x40
    if count <= _GROUP_ID_FIELD:
        return expires, None
    value = decode(data, skip(data, skip(data, offset)))[0]
    return expires, value if isinstance(value, str) else None


def _map_head(code: int, count: int, size: int) -> bytes:
    return _MAP_HEAD(0x53, code, 0xD1, size + 4, count)


@lru_cache(maxsize=64)
def _fresh_header(fields: bytes) -> bytes:
    return renewed(Header.from_list(decode(fields, 0)[0]) if fields else None).encode()


@lru_cache(maxsize=64)
def _time_entry(enqueued_ms: int) -> bytes:
    return encode(ENQUEUE_TIME) + encode(iso_time(enqueued_ms))
