"""Reading the audit trail."""

import time
from collections.abc import Callable
from typing import Any

from aiohttp import web

from trunkline.gateway.http.operations.calls import Api, Call
from trunkline.gateway.http.operations.fields import LONG_MAX, Fields
from trunkline.model.audit.records import Values
from trunkline.routing.scan import ADVANCE_S
from trunkline.servicebus.addresses import parse_address
from trunkline.servicebus.entities import Right

PAGE_DEFAULT = 50
PAGE_MAX = 200


def routes(api: Api) -> list[web.RouteDef]:
    return [api.route("POST", "audit", _read)]


async def _read(call: Call) -> dict[str, Any]:
    call.require("", Right.MANAGE)
    fields, trail = call.fields, call.namespace.administration.trail
    until_ms = fields.number("until_ms")
    times_ms = range(fields.number("since_ms") or 0, LONG_MAX if until_ms is None else until_ms)
    limit = fields.number("limit", 1, PAGE_MAX) or PAGE_DEFAULT
    newest_first, cursor = fields.flag("newest_first"), fields.number("cursor", 1, LONG_MAX - 1)
    is_wanted = _filter(fields)
    fields.finish()

    records: list[Values] = []
    deadline_s = time.monotonic() + ADVANCE_S
    while True:
        numbers = range(cursor or LONG_MAX) if newest_first else range((cursor or 0) + 1, LONG_MAX)
        rows = await trail.read(numbers, times_ms, PAGE_MAX, newest_first)
        for number, record in rows:
            if is_wanted(record):
                if len(records) == limit:
                    return _page(records, cursor)
                records.append(record)
            cursor = number
        if len(rows) < PAGE_MAX:
            return _page(records, None)
        if time.monotonic() >= deadline_s:
            return _page(records, cursor)


def _page(records: list[Values], cursor: int | None) -> dict[str, Any]:
    return {"records": records, "matched": len(records), "cursor": cursor}


def _filter(fields: Fields) -> Callable[[Values], bool]:
    entity = parse_address(fields.text("entity") or "").path.lower()
    who, action = ((fields.text(name) or "").casefold() for name in ("who", "action"))
    with_temporary = fields.flag("temporary")

    def is_wanted(record: Values) -> bool:
        path = record.get("entity", "").lower()
        return (
            (with_temporary or "temporary" not in record)
            and (not entity or path == entity or path.startswith(f"{entity}/subscriptions/"))
            and who in record.get("who", "").casefold()
            and action in record["action"]
        )

    return is_wanted
