"""How `receive` and `peek` write messages out."""

import base64
import json
import sys
from collections.abc import Sequence
from typing import Any

from trunkline.amqp import message as sections
from trunkline.amqp.errors import DecodeError
from trunkline.amqp.message import Header, Properties
from trunkline.cli.display import Table, jsonable, printable, time_text
from trunkline.cli.errors import CommandError
from trunkline.remote.received import Received
from trunkline.servicebus import annotations

_STATES = {0: "active", 1: "deferred", 2: "scheduled"}
_ANNOTATIONS = {
    "sequence_number": annotations.SEQUENCE_NUMBER,
    "enqueued_time": annotations.ENQUEUED_TIME,
    "scheduled_enqueue_time": annotations.SCHEDULED_ENQUEUE_TIME,
    "partition_key": annotations.PARTITION_KEY,
    "dead_letter_source": annotations.DEAD_LETTER_SOURCE,
}
_NOT_SHOWN = {*_ANNOTATIONS.values(), *annotations.BROKER_OWNED}
_BODY_KEYS = ("body", "body_base64", "body_value", "body_sequence", "amqp_base64")


class MessageView:
    def __init__(self, as_json: bool, body_only: bool) -> None:
        if as_json and body_only:
            raise CommandError("Choose either --json or --body.")
        self._as_json = as_json
        self._body_only = body_only
        self._table = Table(
            "SEQUENCE", "ENQUEUED", "ID", "SESSION", "SUBJECT", "PROPERTIES", "BODY"
        )

    def render(self, messages: Sequence[Received], separator: bytes = b"\n") -> bytes:
        """`separator` follows each body that is written by itself to a file or pipe."""
        if self._body_only:
            return b"".join(_bare_body(message, separator) for message in messages)
        records = [describe(message) for message in messages]
        if self._as_json:
            return "".join(json.dumps(record) + "\n" for record in records).encode()
        return self._table.lines([_row(record) for record in records]).encode()


def describe(received: Received) -> dict[str, Any]:
    """A message as JSON. One that cannot be decoded is given whole, so that nothing is lost."""
    try:
        message = received.message
        body = _body(message.body)
    except DecodeError:
        return {"amqp_base64": base64.b64encode(received.payload).decode()}
    header, properties = message.header or Header(), message.properties or Properties()
    state = message.annotations.get(annotations.MESSAGE_STATE)
    expires_ms = properties.absolute_expiry_time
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
        "annotations": {k: v for k, v in message.annotations.items() if k not in _NOT_SHOWN}
        or None,
        "footer": message.footer or None,
        "properties": message.application_properties,
    }
    return {key: jsonable(value) for key, value in record.items() if value is not None} | body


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


def _body_of(record: dict[str, Any]) -> tuple[str, Any]:
    return next((key, record[key]) for key in _BODY_KEYS if key in record)


def _row(record: dict[str, Any]) -> list[Any]:
    key, body = _body_of(record)
    names = "sequence_number", "enqueued_time", "message_id", "session_id", "subject", "properties"
    return [*map(record.get, names), f"{key}:{body}" if key.endswith("base64") else body]


def _bare_body(message: Received, separator: bytes) -> bytes:
    key, body = _body_of(describe(message))
    if key.endswith("base64"):
        data = base64.b64decode(body)
    else:
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
    if not sys.stdout.isatty():
        return data + separator
    lines = data.decode(errors="backslashreplace").split("\n")
    return "".join(printable(line) + "\n" for line in lines).encode()
