"""A message as JSON, as the command line and the operations API give it."""

import base64
import json
import math
from typing import Any

from trunkline.amqp import message as sections
from trunkline.amqp import types as amqp
from trunkline.amqp.errors import DecodeError
from trunkline.amqp.message import Header, Message, Properties
from trunkline.servicebus import annotations
from trunkline.servicebus.atom_xml import to_datetime, write_datetime
from trunkline.servicebus.dotnet_values import decode_decimal
from trunkline.servicebus.typed_values import types_of

BODY_KEYS = ("body", "body_base64", "body_value", "body_sequence", "amqp_base64")

_STATES = {0: "active", 1: "deferred", 2: "scheduled"}
_ANNOTATIONS = {
    "sequence_number": annotations.SEQUENCE_NUMBER,
    "enqueued_time": annotations.ENQUEUED_TIME,
    "scheduled_enqueue_time": annotations.SCHEDULED_ENQUEUE_TIME,
    "partition_key": annotations.PARTITION_KEY,
    "dead_letter_source": annotations.DEAD_LETTER_SOURCE,
}
_NOT_SHOWN = {*_ANNOTATIONS.values(), *annotations.BROKER_OWNED}


def describe(encoded: bytes) -> dict[str, Any]:
    """A message as JSON. One that cannot be decoded is given whole, so that nothing is lost."""
    try:
        message = Message.decode(encoded)
        body = _body(message.body)
    except DecodeError:
        return {"amqp_base64": base64.b64encode(encoded).decode()}
    header, properties = message.header or Header(), message.properties or Properties()
    state = message.annotations.get(annotations.MESSAGE_STATE)
    expires_ms = properties.absolute_expiry_time if header.ttl else None  # alone it ends nothing
    others = {k: v for k, v in message.annotations.items() if k not in _NOT_SHOWN}
    record = {name: message.annotations.get(key) for name, key in _ANNOTATIONS.items()} | {
        "state": _STATES.get(state) if isinstance(state, int) else None,
        "delivery_count": header.delivery_count,
        "ttl_ms": header.ttl,
        "expires_time": None if expires_ms is None else time_text(expires_ms),
        "message_id": properties.message_id,
        "correlation_id": properties.correlation_id,
        "session_id": properties.group_id,
        "subject": properties.subject,
        "content_type": properties.content_type,
        "content_encoding": properties.content_encoding,
        "to": properties.to,
        "reply_to": properties.reply_to,
        "reply_to_session_id": properties.reply_to_group_id,
        "annotations": others or None,
        "annotation_types": types_of(others) or None,
        "footer": message.footer or None,
        "properties": message.application_properties,
        "property_types": types_of(message.application_properties) or None,
    }
    return {key: jsonable(value) for key, value in record.items() if value is not None} | body


def body_of(record: dict[str, Any]) -> tuple[str, Any]:
    return next((key, record[key]) for key in BODY_KEYS if key in record)


def bare_body(encoded: bytes) -> bytes:
    key, body = body_of(describe(encoded))
    if key.endswith("base64"):
        return base64.b64decode(body)
    return (body if isinstance(body, str) else json.dumps(body)).encode()


def jsonable(value: Any) -> Any:
    """An AMQP value in the types that JSON has."""
    if isinstance(value, amqp.Timestamp):
        return time_text(value)
    if isinstance(value, amqp.Decimal32 | amqp.Decimal64 | amqp.Decimal128):
        return str(decode_decimal(value))
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, amqp.Described):
        return {"descriptor": jsonable(value.descriptor), "value": jsonable(value.value)}
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, str | int) else str(value)


def time_text(time_ms: int) -> str:
    return write_datetime(to_datetime(time_ms)).replace("000Z", "Z")


def _body(body: bytes) -> dict[str, Any]:
    kind = sections.body_kind(body)
    if kind == sections.VALUE:
        return {"body_value": jsonable(sections.read_value(body))}
    if kind == sections.SEQUENCE:
        return {"body_sequence": jsonable(sections.read_sequence(body))}
    data = sections.read_data(body)
    try:
        return {"body": data.decode()}
    except UnicodeDecodeError:
        return {"body_base64": base64.b64encode(data).decode()}
