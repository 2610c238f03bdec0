"""A message that was found, as JSON or as a row of CSV."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from trunkline.model.operations import Found
from trunkline.servicebus.message_json import body_of, describe, time_text

CSV_COLUMNS = (
    *("sequence_number", "state", "enqueued_time", "delivery_count", "message_id", "session_id"),
    *("correlation_id", "subject", "content_type", "properties", "body_form", "body"),
)
# A spreadsheet runs a cell that begins with one of these, also after spaces.
_FORMULA_STARTS = "=+-@\uff1d\uff0b\uff0d\uff20"
# A spreadsheet that splits at semicolons or tabs ignores our quotes, so a cell can begin there too.
_INNER_START = re.compile(
    rf"""(?<=[;\t\r\n])(?='|(?:"|[^\S\t\r\n])*+[{re.escape(_FORMULA_STARTS)}])"""
)


def whole_json(found: Found, encoded: bytes) -> dict[str, Any]:
    times = {
        "expires_time": found.expires_ms,
        "locked_until": found.locked_until_ms,
        "retry_time": found.retry_ms,
        "set_aside_time": found.set_aside_ms,
    }
    facts: dict[str, Any] = {
        "sequence_number": found.delivery.sequence,
        "state": found.state,
        "size": found.size,
    }
    if found.set_aside_reason is not None:
        facts["set_aside_reason"] = found.set_aside_reason
    return describe(encoded) | facts | {name: time_text(ms) for name, ms in times.items() if ms}


def preview_json(found: Found, preview: int | None) -> dict[str, Any]:
    """With `preview`, a longer body is cut to so many characters."""
    shown = whole_json(found, found.delivery.data)
    key, body = body_of(shown)
    if found.delivery.payload is not None:
        del shown[key]
        return shown | {"body_omitted": True}
    text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
    if preview is not None and len(text) > preview:
        return shown | {key: text[: preview - preview % 4 or 4], "body_cut": True}
    return shown


def csv_parts(records: Sequence[dict[str, Any]]) -> dict[str, str]:
    """The heading is separate, so that a client can join pages."""
    return {"heading": _lines([CSV_COLUMNS]), "rows": _lines(map(_csv_row, records))}


def _csv_row(shown: dict[str, Any]) -> list[str]:
    key, body = ("body_omitted", None) if "body_omitted" in shown else body_of(shown)
    shown = shown | {"body_form": key, "body": body}
    return [_cell(shown.get(column)) for column in CSV_COLUMNS]


def _cell(value: Any) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # An apostrophe is doubled too, so that taking the first one off always gives the text back.
    is_live = text.lstrip().startswith(tuple(_FORMULA_STARTS))
    is_live |= text.startswith(tuple("'\t\r\n\0"))
    text = _INNER_START.sub("'", text)
    return f"'{text}" if is_live else text


def _lines(rows: Iterable[Sequence[str]]) -> str:
    lines = io.StringIO()
    csv.writer(lines, quoting=csv.QUOTE_ALL).writerows(rows)
    return lines.getvalue()
