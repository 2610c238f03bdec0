"""A message as bytes in an outbox: a CRC-32, one line of JSON, then its data sections.

The SDK's own decoder turns text into bytes and timestamps into integers, so a message would come
out of AMQP's encoding other than it went in. Here each value keeps its Python type: JSON's own
stand for themselves, and any other is an object whose one key names the type.
"""

import base64
import json
import uuid
import zlib
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any

from azure.servicebus import ServiceBusMessage
from azure.servicebus.amqp import AmqpAnnotatedMessage, AmqpMessageBodyType

from trunkline.client.sdk import as_message

_MAPS = ("application_properties", "annotations", "delivery_annotations", "footer")
_READERS: dict[str, Callable[[Any], Any]] = {
    "bytes": base64.b64decode,
    "bytearray": lambda text: bytearray(base64.b64decode(text)),
    "uuid": uuid.UUID,
    "time": datetime.fromisoformat,
    "decimal": Decimal,
    "tuple": tuple,
    "map": dict,
}


def encode(message: ServiceBusMessage) -> bytes:
    raw = message.raw_amqp_message
    parts: dict[str, Any] = {name: value for name in _MAPS if (value := getattr(raw, name))}
    for name, fields in (("header", raw.header), ("properties", raw.properties)):
        if fields:
            parts[name] = {field: value for field, value in fields.items() if value is not None}
    sections: list[bytes] = []
    if raw.body_type == AmqpMessageBodyType.DATA:
        sections = list(raw.body)
        parts["data_sizes"] = [len(section) for section in sections]
    elif raw.body_type == AmqpMessageBodyType.SEQUENCE:
        parts["sequence_body"] = list(raw.body)
    else:
        parts["value_body"] = raw.body
    content = b"".join([json.dumps(_tag(parts), separators=(",", ":")).encode(), b"\n", *sections])
    return _checksum(content) + content


def decode(stored: bytes) -> ServiceBusMessage | None:
    """None if the bytes are not what was written."""
    checksum, stored = stored[:4], stored[4:]
    if checksum != _checksum(stored):
        return None
    offset = stored.index(b"\n") + 1
    parts = json.loads(stored[:offset], object_hook=_untag)
    if "data_sizes" in parts:
        sections = parts["data_body"] = []
        for size in parts.pop("data_sizes"):
            sections.append(stored[offset : offset + size])
            offset += size
    return as_message(AmqpAnnotatedMessage(**parts))


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _tag(value: Any) -> Any:
    match value:
        case None | str() | int() | float():
            return value
        case dict():
            return {"map": [[_tag(key), _tag(item)] for key, item in value.items()]}
        case list():
            return [_tag(item) for item in value]
        case tuple():
            return {"tuple": [_tag(item) for item in value]}
        case bytes():
            return {"bytes": base64.b64encode(value).decode()}
        case bytearray():
            return {"bytearray": base64.b64encode(value).decode()}
        case uuid.UUID():
            return {"uuid": str(value)}
        case datetime():
            return {"time": value.isoformat()}
        case Decimal():
            return {"decimal": str(value)}
    raise TypeError(f"A message cannot carry a value of type {type(value).__name__}.")


def _untag(tagged: dict[str, Any]) -> Any:
    ((kind, value),) = tagged.items()
    return _READERS[kind](value)
