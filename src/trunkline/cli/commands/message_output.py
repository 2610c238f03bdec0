"""How `receive`, `peek` and `search` write messages out."""

import sys
from collections.abc import Sequence
from typing import Any

from trunkline.cli.display import Table, json_lines, printable_lines
from trunkline.remote.links import Received
from trunkline.server.errors import UserError
from trunkline.servicebus.annotations import DEAD_LETTER_REASON
from trunkline.servicebus.message_json import bare_body, body_of, describe


class MessageView:
    def __init__(self, as_json: bool, body_only: bool) -> None:
        if as_json and body_only:
            raise UserError("Choose either --json or --body.")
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
            return json_lines(records).encode()
        return self._table.lines([_row(record) for record in records]).encode()


def _row(record: dict[str, Any]) -> list[Any]:
    key, body = body_of(record)
    names = "sequence_number", "enqueued_time", "message_id", "session_id", "subject", "properties"
    return [*map(record.get, names), f"{key}:{body}" if key.endswith("base64") else body]


def _bare_body(message: Received, separator: bytes) -> bytes:
    data = bare_body(message.payload)
    if not sys.stdout.isatty():
        return data + separator
    return printable_lines(data.decode(errors="backslashreplace")).encode() + b"\n"


class SearchView:
    def __init__(
        self, as_json: bool, as_csv: bool, locked: bool = False, completed: bool = False
    ) -> None:
        self._as_json = as_json
        self._needs_heading = as_csv
        self._locked = locked
        why: tuple[str, ...] = ("LOCKED_UNTIL", "HOLDER") if locked else ("REASON",)
        self._completed = completed and not locked
        if self._completed:
            why = ("COMPLETED", "BY")
        self._table = Table("SEQUENCE", "STATE", "ENQUEUED", "ID", "SESSION", *why, "BODY")

    def render(self, reply: dict[str, Any]) -> str:
        if "csv" in reply:
            text: str = reply["csv"]["heading"] * self._needs_heading + reply["csv"]["rows"]
            self._needs_heading = False
            return printable_lines(text.replace("\r\n", "\n")) if sys.stdout.isatty() else text
        if self._as_json:
            return json_lines(reply["messages"])
        rows = [_search_row(record, self._locked, self._completed) for record in reply["messages"]]
        return self._table.lines(rows) if rows else ""


def holder_text(record: dict[str, Any]) -> str | None:
    """Of a locked message or session. None if it is free, or the key may not be told."""
    if not (holder := record.get("holder")):
        return "unknown" if "holder" in record else None
    text = f"{holder['who']} at {holder['address']}"
    if "connection" not in holder:
        return f"{text} over HTTP"
    ended = "" if holder["connected"] else ", which has ended"
    return f"{text}, client {holder['client_id']}, connection {holder['connection']}{ended}"


def _completer_text(record: dict[str, Any]) -> str | None:
    """None if the key may not be told."""
    if not (by := record.get("completed_by")):
        return "unknown" if "completed_by" in record else None
    how = f", client {by['client_id']}" if by["connection"] else " over HTTP"
    return f"{by['who']} at {by['address']}{how}"


def _search_row(record: dict[str, Any], locked: bool, completed: bool) -> list[object]:
    body = f"({record['size']:,} bytes)"
    if "body_omitted" not in record:
        key, body = body_of(record)
        body = f"base64:{body}" if key.endswith("base64") else body
        body = f"{body}..." if "body_cut" in record else body
    reason = record.get("set_aside_reason") or record.get("properties", {}).get(DEAD_LETTER_REASON)
    holder = holder_text(record)
    held = "locked" if "locked_until" in record else "retrying" if "retry_time" in record else ""
    held = "replayed" if "replayed_time" in record else held
    why = [reason or (holder and f"held by {holder}")]
    if locked:
        why = [record.get("locked_until"), holder]
    elif completed:
        why = [record.get("completed_time"), _completer_text(record)]
    return [
        record["sequence_number"],
        f"{record['state']},{held}".removesuffix(","),
        *map(record.get, ("enqueued_time", "message_id", "session_id")),
        *why,
        body,
    ]
