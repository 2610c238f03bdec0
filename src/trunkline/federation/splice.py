"""Passes an encoded message on without decoding what its sender wrote.

The result is what decoding, `record_hop` and encoding would give, several times faster.
"""

import struct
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
    section_at,
)
from trunkline.amqp.types import Symbol
from trunkline.federation.history import ENQUEUE_TIME, SEQUENCE, iso_time
from trunkline.servicebus.annotations import (
    BROKER_OWNED,
    ENQUEUED_TIME,
    PARTITION_KEY,
    SEQUENCE_NUMBER,
)
from trunkline.servicebus.extensions import ORIGIN, SKIP_SUBSCRIPTIONS

_MAP_HEAD: Final = struct.Struct(">HBBII").pack
_SEQUENCE_KEY: Final = encode(SEQUENCE)
_ORIGIN_KEY: Final = encode(Symbol(ORIGIN))
_SKIP_KEY: Final = encode(Symbol(SKIP_SUBSCRIPTIONS))
_GROUP_ID_FIELD: Final = 10


class Spliced:
    """`facts` are the source's annotations. `rest` is every section that follows them."""

    def __init__(
        self, header: bytes, facts: dict[Any, Any], session_id: str | None, rest: bytes
    ) -> None:
        self.header = header
        self.facts = facts
        self.session_id = session_id
        self.rest = rest

    def decode(self) -> Message:
        message = Message.decode(self.header + self.rest)
        message.annotations = self.facts
        return message

    def encode(self, origin: str | None, skip_subscriptions: list[str] | None) -> bytes:
        if origin is None:
            return self.header + self.rest
        entries = _ORIGIN_KEY + encode(origin)
        if skip_subscriptions:
            entries += _SKIP_KEY + encode(skip_subscriptions)
        head = _map_head(ANNOTATIONS, 4 if skip_subscriptions else 2, len(entries))
        return b"".join([self.header, head, entries, self.rest])


def splice(data: bytes) -> Spliced | None:
    """For what a Trunkline broker delivers, which it has checked and put in order.

    None for a message that needs more than this: one with a history, or annotations of its own.
    """
    header = b""
    facts: dict[Any, Any] = {}
    properties = b""
    session_id = None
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
            facts = decode(data, start)[0]
        elif code == PROPERTIES:
            properties = data[offset:end]
            session_id = _group_id(data, start)
        elif code == APPLICATION_PROPERTIES:
            count, first = _elements(data, start)
            entries = data[first:end]
        offset = end
    if b"repl-" in entries or ENQUEUED_TIME not in facts or SEQUENCE_NUMBER not in facts:
        return None
    for name in facts:
        # A broker derives the partition key of a session's message by itself.
        if name not in BROKER_OWNED and not (name == PARTITION_KEY and facts[name] == session_id):
            return None
    entries += _time_entry(facts[ENQUEUED_TIME]) + _SEQUENCE_KEY
    entries += encode(str(facts[SEQUENCE_NUMBER]))
    head = _map_head(APPLICATION_PROPERTIES, count + 4, len(entries))
    rest = b"".join([properties, head, entries, data[offset:]])
    return Spliced(_fresh_header(header), facts, session_id, rest)


def renewed(header: Header | None) -> Header:
    """A copy is durable, and has never been delivered."""
    return Header(True, header.priority, header.ttl) if header else Header(True)


def _elements(data: bytes, start: int) -> tuple[int, int]:
    """How many elements a list or map has, and where they begin."""
    code = data[start]
    if code == 0xC0 or code == 0xC1:
        return data[start + 2], start + 3
    if code == 0xD0 or code == 0xD1:
        return uint32_at(data, start + 5), start + 9
    return 0, start + 1


def _group_id(data: bytes, start: int) -> str | None:
    count, offset = _elements(data, start)
    if count <= _GROUP_ID_FIELD:
        return None
    for _ in range(_GROUP_ID_FIELD):
        offset = skip(data, offset)
    value = decode(data, offset)[0]
    return value if isinstance(value, str) else None


def _map_head(code: int, count: int, size: int) -> bytes:
    return _MAP_HEAD(0x53, code, 0xD1, size + 4, count)


@lru_cache(maxsize=64)
def _fresh_header(fields: bytes) -> bytes:
    return renewed(Header.from_list(decode(fields, 0)[0]) if fields else None).encode()


@lru_cache(maxsize=64)
def _time_entry(enqueued_ms: int) -> bytes:
    return encode(ENQUEUE_TIME) + encode(iso_time(enqueued_ms))
