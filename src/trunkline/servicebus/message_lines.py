"""A message as a *line* of JSON that gives back all that its sender set, with every type.

A line is what `message_json.describe` gives, and the rarer fields. Each is read back as it is
written. If that does not give the same message, as with a map for a body, the line also has the
whole encoding in `amqp_base64`. So a line can be read and edited wherever it can be exact.
"""

import base64
import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from trunkline.amqp import message as sections
from trunkline.amqp.decoder import decode
from trunkline.amqp.encoder import encode
from trunkline.amqp.errors import DecodeError, EncodeError
from trunkline.amqp.message import Header, Message, Properties
from trunkline.amqp.types import Described, Timestamp
from trunkline.servicebus import annotations
from trunkline.servicebus.message_json import BODY_KEYS, describe, jsonable
from trunkline.servicebus.typed_values import read_value, type_of, types_of

Line = dict[str, Any]

WHOLE = "amqp_base64"
# What a broker knew of the message where it was. Another gives it its own.
FACTS = frozenset(
    {
        *("sequence_number", "state", "size", "enqueued_time", "delivery_count", "expires_time"),
        *("locked_until", "holder", "retry_time", "dead_letter_source"),
        *("set_aside_time", "set_aside_reason"),
        *("completed_time", "completed_by", "replayed_time"),
    }
)

# By a line's name: the name in its section, and its type. None: NAME_type may give one.
_HEADER = {
    "durable": ("durable", "boolean"),
    "priority": ("priority", "ubyte"),
    "ttl_ms": ("ttl", "uint"),
    "first_acquirer": ("first_acquirer", "boolean"),
}
_PROPERTIES: dict[str, tuple[str, str | None]] = {
    "message_id": ("message_id", None),
    "correlation_id": ("correlation_id", None),
    "session_id": ("group_id", "string"),
    "reply_to_session_id": ("reply_to_group_id", "string"),
    **{name: (name, "string") for name in ("subject", "to", "reply_to")},
    **{name: (name, "symbol") for name in ("content_type", "content_encoding")},
    **{name: (name, "timestamp") for name in ("creation_time", "absolute_expiry_time")},
    "user_id": ("user_id", "binary"),
    "group_sequence": ("group_sequence", "uint"),
}
_ANNOTATIONS = {
    "partition_key": (annotations.PARTITION_KEY, "string"),
    "scheduled_enqueue_time": (annotations.SCHEDULED_ENQUEUE_TIME, "timestamp"),
}
_MAPS = {
    "properties": "property_types",
    "annotations": "annotation_types",
    "footer": "footer_types",
}
_ID_TYPES = ("message_id_type", "correlation_id_type")
_KNOWN = {*_HEADER, *_PROPERTIES, *_ANNOTATIONS, *_MAPS, *_MAPS.values(), *_ID_TYPES, *BODY_KEYS}


def line_of(encoded: bytes) -> Line:
    line = describe(encoded)
    if WHOLE in line:
        return line
    message = _as_sent(Message.decode(encoded))
    body = {key: line.pop(key) for key in BODY_KEYS if key in line}
    if annotations.is_assigned_key(line.get("partition_key")):
        del line["partition_key"]
    line |= _rarer_fields(message) | body
    with suppress(ValueError, EncodeError, DecodeError, RecursionError):
        # By way of its text, since the values in `line` still know their AMQP types.
        if _meaning(_compose(json.loads(json.dumps(line)))) == _meaning(message):
            return line
    return line | {WHOLE: base64.b64encode(encoded).decode()}


def read_line(text: str | bytes) -> Message:
    """Raises ValueError, which names the field that is wrong."""
    try:
        line = json.loads(text, object_pairs_hook=_once_each)
        if not isinstance(line, dict):
            raise ValueError("It must be a JSON object.")
        if "body_omitted" in line or "body_cut" in line:
            raise ValueError("It lacks its whole body. Export with `trunkline search --export`.")
        line = {key: value for key, value in line.items() if key not in FACTS}
        for name in sorted(line.keys() - _KNOWN):
            raise ValueError(f"A message has no field {name[:80]!r}.")
        message = _compose(line) if line.get(WHOLE) is None else _decode(line)
        replace(message, body=b"").encode()
    except json.JSONDecodeError as error:
        raise ValueError(f"It is not JSON: {error.msg}, at column {error.colno}.") from None
    except RecursionError:
        raise ValueError("It is nested too deeply.") from None
    except (EncodeError, UnicodeEncodeError):
        raise ValueError("It has a value that AMQP cannot carry.") from None
    return message


def _as_sent(message: Message) -> Message:
    message.header = message.header or Header()
    message.header.delivery_count = 0
    message.properties = message.properties or Properties()
    annotations.drop_assigned_key(message.annotations)
    for name in annotations.BROKER_OWNED:
        message.annotations.pop(name, None)
        message.delivery_annotations.pop(name, None)
    return message


def _rarer_fields(message: Message) -> Line:
    fields: Line = {"footer_types": types_of(message.footer) or None}
    for section, table in (message.header, _HEADER), (message.properties, _PROPERTIES):
        for name, (attribute, kind) in table.items():
            value = getattr(section, attribute)
            if kind is None:
                fields[f"{name}_type"] = type_of(value)
            elif value is not None:
                fields[name] = jsonable(Timestamp(value) if kind == "timestamp" else value)
    return {name: value for name, value in fields.items() if value is not None}


def _meaning(message: Message) -> list[object]:
    """The same whatever the order of annotations, and however wide a length is written."""
    maps = message.delivery_annotations, message.annotations, message.footer
    bare = Message(message.header, {}, {}, message.properties, message.application_properties)
    body, parts = message.body, []
    offset = 0
    while offset < len(body):
        code, start, offset = sections.section_at(body, offset)
        parts.append((code, encode(decode(body, start)[0])))
    return [bare.encode(), parts, *({k: encode(v) for k, v in each.items()} for each in maps)]


def _compose(line: Line) -> Message:
    message = Message(
        header=Header(**_fields(line, _HEADER)),
        annotations=_map(line, "annotations") | _fields(line, _ANNOTATIONS),
        properties=Properties(**_fields(line, _PROPERTIES)),
        application_properties=_map(line, "properties"),
        body=_body(line),
        footer=_map(line, "footer"),
    )
    for name in "message_id", "correlation_id":
        value = getattr(message.properties, name)
        is_id = type_of(value) in (None, "ulong", "uuid", "binary") and type(value) is not bool
        if not is_id or (type(value) is int and value < 0):
            raise ValueError(f"'{name}' must be text, or else a ulong, uuid or binary.")
    return message


def _fields(line: Line, table: dict[str, Any]) -> dict[str, Any]:
    return {
        attribute: _value(name, kind or line.get(f"{name}_type"), line[name])
        for name, (attribute, kind) in table.items()
        if line.get(name) is not None
    }


def _map(line: Line, name: str) -> dict[str, Any]:
    values, types = (line.get(each) for each in (name, _MAPS[name]))
    if not (isinstance(values, dict | None) and isinstance(types, dict | None)):
        raise ValueError(f"'{name}' and '{_MAPS[name]}' must be objects.")
    return {
        key: _value(f"{name}.{key[:80]}", (types or {}).get(key), value)
        for key, value in (values or {}).items()
    }


def _value(name: str, kind: object, given: object) -> Any:
    try:
        return read_value(kind, given)
    except ValueError as error:
        raise ValueError(f"'{name}' {error}") from None


def _body(line: Line) -> bytes:
    given = [key for key in BODY_KEYS if key in line and key != WHOLE]
    if len(given) != 1:
        raise ValueError("It must have one of body, body_base64, body_value and body_sequence.")
    key, body = given[0], line[given[0]]
    if key == "body":
        return sections.data_body(_value(key, "string", body).encode())
    if key == "body_base64":
        return sections.data_body(_value(key, "binary", body))
    if key == "body_value":
        is_binary = isinstance(body, dict) and list(body) == ["base64"]
        return sections.value_body(_value(key, "binary", body) if is_binary else body)
    if not (body and isinstance(body, list) and all(isinstance(each, list) for each in body)):
        raise ValueError(f"'{key}' must be a list of lists.")
    return b"".join(encode(Described(sections.SEQUENCE, each)) for each in body)


def _decode(line: Line) -> Message:
    """The other fields are only there to be read, so an edit of one is refused, not ignored."""
    encoded = _value(WHOLE, "binary", line.pop(WHOLE))
    try:
        message = Message.decode(encoded)
    except DecodeError as error:
        raise ValueError(f"'{WHOLE}' is no AMQP message. {error.description}") from None
    if line:
        has_body = not line.keys().isdisjoint(BODY_KEYS)  # a large one is written only once
        written = line_of(encoded if has_body else replace(message, body=b"").encode())
        for name in sorted(_KNOWN - {WHOLE} - set(() if has_body else BODY_KEYS)):
            if line.get(name) != written.get(name):
                raise ValueError(
                    f"'{name}' differs from '{WHOLE}', which is the whole message. To edit this "
                    f"line, remove '{WHOLE}', and with it the types that JSON cannot hold."
                )
    return _as_sent(message)


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values:
            raise ValueError(f"{name[:80]!r} is given twice.")
        values[name] = value
    return values
