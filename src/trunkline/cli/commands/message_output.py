"""How `receive` and `peek` write messages out."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from trunkline.cli.display import Table, printable
from trunkline.cli.errors import CommandError
from trunkline.remote.received import Received
from trunkline.servicebus.message_json import bare_body, body_of, describe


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
        records = [describe(message.payload) for message in messages]
        if self._as_json:
            return "".join(json.dumps(record) + "\n" for record in records).encode()
        return self._table.lines([_row(record) for record in records]).encode()


def _row(record: dict[str, Any]) -> list[Any]:
    key, body = body_of(record)
    names = "sequence_number", "enqueued_time", "message_id", "session_id", "subject", "properties"
    return [*map(record.get, names), f"{key}:{body}" if key.endswith("base64") else body]


def _bare_body(message: Received, separator: bytes) -> bytes:
    data = bare_body(message.payload)
    if not sys.stdout.isatty():
        return data + separator
    lines = data.decode(errors="backslashreplace").split("\n")
    return "".join(printable(line) + "\n" for line in lines).encode()
