"""A message that was found, as JSON, as an exact line of JSON, or as a row of CSV."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from trunkline.amqp.message import data_body
from trunkline.model.operations import Found
from trunkline.servicebus.message_json import body_of, describe, time_text
from trunkline.servicebus.message_lines import line_of

CSV_COLUMNS = (
    *("sequence_number", "state", "enqueued_time", "delivery_count", "message_id", "session_id"),
    *("correlation_id", "subject", "content_type", "properties", "body_form", "body"),
)
_COMPLETION_COLUMNS = ("completed_time", "completed_by", "replayed_time")
# A spreadsheet runs a cell that begins with one of these, also after spaces.
_FORMULA_STARTS = "=+-@\uff1d\uff0b\uff0d\uff20"
# A spreadsheet that splits at semicolons or tabs ignores our quotes, so a cell can begin there too.
_INNER_START = re.compile(
    rf"""(?<=[;\t\r\n])(?='|(?:"|[^\S\t\r\n])*+(?P<sign>[{re.escape(_FORMULA_STARTS)}]))"""
)


def _facts(found: Found) -> dict[str, Any]:
    times = {
        "expires_time": found.expires_ms,
        "locked_until": found.locked_until_ms,
        "retry_time": found.retry_ms,
        "set_aside_time": found.set_aside_ms,
        "completed_time": found.completed_ms,
        "replayed_time": found.replayed_ms,
    }
    facts: dict[str, Any] = {
        "sequence_number": found.delivery.sequence,
        "state": found.state,
        "size": found.size,
    }
    if found.set_aside_reason is not None:
        facts["set_aside_reason"] = found.set_aside_reason
    return facts | {name: time_text(ms) for name, ms in times.items() if ms}


def line_text(found: Found) -> str:
    return json.dumps(line_of(found.delivery.data) | _facts(found)) + "\n"


def line_or_reference(found: Found) -> str | dict[str, Any]:
    """For a large message, the fields with which `export` gives its line."""
    if found.delivery.payload is None:
        return line_text(found)
    return {"sequence_number": found.delivery.sequence, "states": [found.state]}


def line_without_body(found: Found) -> dict[str, Any]:
    """Of a large message. It has `amqp_base64`, in name only, if the rest needs that."""
    line = line_of(found.delivery.data + data_body(b"")) | _facts(found)
    line.pop("body", None)
    return line


def preview_json(found: Found, preview: int | None) -> dict[str, Any]:
    """With `preview`, a longer body is cut to so many characters."""
    shown = describe(found.delivery.data) | _facts(found)
    key, body = body_of(shown)
    if found.delivery.payload is not None:
        del shown[key]
        return shown | {"body_omitted": True}
    text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
    if preview is not None and len(text) > preview:
        return shown | {key: text[: preview - preview % 4 or 4], "body_cut": True}
    return shown


def csv_parts(records: Sequence[dict[str, Any]], has_completed: bool) -> dict[str, str]:
    """The heading is separate, so that a client can join pages."""
    more = _COMPLETION_COLUMNS if has_completed else ()
    columns = (*CSV_COLUMNS[:-2], *more)
    rows = ([*(_cell(each.get(name)) for name in columns), *_body_cell(each)] for each in records)
    return {"heading": _lines([(*columns, *CSV_COLUMNS[-2:])]), "rows": _lines(rows)}


def _body_cell(shown: dict[str, Any]) -> tuple[str, str]:
    """Nothing is put inside a body. One in which a formula could begin is written as JSON."""
    if "body_omitted" in shown:
        return "body_omitted", f"({shown['size']:,} bytes. An export as JSON lines has it.)"
    key, body = body_of(shown)
    if not isinstance(body, str):
        return key, _cell(body)
    # A list's "- " or a sum calls no function, and reaches no other program, without one of these.
    signs = {found["sign"] for found in _INNER_START.finditer(body)} - {None}
    if signs - set("+-") or (signs and not set(body).isdisjoint("(|![")):
        return f"{key}_json", _json_cell(body)
    return key, _guarded(body)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    return _guarded(_INNER_START.sub("'", value) if isinstance(value, str) else _json_cell(value))


def _json_cell(value: Any) -> str:
    """With nothing in it at which a spreadsheet would begin another cell."""
    return json.dumps(value, ensure_ascii=False).replace(";", "\\u003b")


def _guarded(text: str) -> str:
    """An apostrophe is doubled too, so that taking the first one off always gives the text back."""
    is_live = text.lstrip().startswith(tuple(_FORMULA_STARTS))
    return f"'{text}" if is_live or text.startswith(tuple("'\t\r\n\0")) else text


def _lines(rows: Iterable[Sequence[str]]) -> str:
    lines = io.StringIO()
    csv.writer(lines, quoting=csv.QUOTE_ALL).writerows(rows)
    return lines.getvalue()
