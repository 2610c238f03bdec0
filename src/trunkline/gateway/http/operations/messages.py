"""The operations on stored messages: search, count, purge, redrive, replay and export."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from aiohttp import web

from trunkline.gateway.http.operations import large_export, message_forms, sending
from trunkline.gateway.http.operations.calls import HEADERS, Api, Call
from trunkline.gateway.http.operations.composing import amendment
from trunkline.gateway.http.operations.connections import add_holders
from trunkline.gateway.http.operations.fields import LONG_MAX, Fields
from trunkline.gateway.http.web import stream_body
from trunkline.model import operations as commands
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.admin.pacing import paced
from trunkline.model.catalogue import Entity
from trunkline.model.kept import completer_json
from trunkline.model.operations import UNFINISHED, MessageState, ScanResult, Selection
from trunkline.routing import scan
from trunkline.routing.scan import Scan
from trunkline.routing.scan_cursor import CURSOR_CHARS_MAX, ScanCursor
from trunkline.servicebus.addresses import SubQueue
from trunkline.servicebus.entities import Kind, Right
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.field_errors import blaming
from trunkline.servicebus.message_json import bare_body, time_text

PAGE_DEFAULT = 50
PAGE_MAX = 1000
SEQUENCES_MAX = 1000
TEXT_LENGTH_MAX = 1024

_SUB_QUEUES = {MessageState.DEAD: SubQueue.DEAD, MessageState.TRANSFER_DEAD: SubQueue.TRANSFER_DEAD}


def routes(api: Api) -> list[web.RouteDef]:
    return [
        api.route("POST", "search", _search),
        api.route("POST", "count", _count),
        api.route("POST", "purge", _purge),
        api.route("POST", "redrive", _redrive),
        api.route("POST", "replay", _replay),
        api.route("POST", "export", _export),
        *sending.routes(api),
    ]


class _Job:
    """One request's part of a scan through an entity. See `routing.scan`."""

    def __init__(self, call: Call, entity: Entity, selection: Selection) -> None:
        self.call = call
        self.entity = entity
        self.selection = selection
        with blaming("sql"):
            self.scan = Scan(call.namespace, entity, selection)
        self.has_no_others = False  # known only to a scan's first request
        self._cursor = call.fields.text("cursor", CURSOR_CHARS_MAX)

    @staticmethod
    async def read(call: Call, right: Right, default: Sequence[MessageState]) -> "_Job":
        address = call.address()
        implied = [state for state, sub in _SUB_QUEUES.items() if sub is address.sub_queue]
        selection = _selection(call.fields, implied or default)
        if implied and selection.states != implied:
            raise invalid(f"'{address.node}' has only {implied[0]} messages.")
        for state in selection.states:
            call.require(address.path + _SUB_QUEUES.get(state, SubQueue.MAIN).suffix, right)
        if selection.completed_by is not None:
            call.require(address.path, Right.MANAGE)  # as for being told
        entity = await call.find(address.path)
        if selection.states == [MessageState.COMPLETED]:
            entity = await _keeping(call, entity)
        return _Job(call, entity, selection)

    async def cursor(self) -> ScanCursor:
        self.call.fields.finish()
        if self._cursor is None:
            cursor, self.has_no_others = await self.scan.begin()
            return cursor
        return ScanCursor.parse(self._cursor, self.entity)

    async def change(
        self, name: str, make: scan.MakeCommand, pace: scan.ChunkLimit, **asked: Any
    ) -> dict[str, Any]:
        """`name` and `asked` are for the audit trail. A purge may be all that can free a disk."""
        limit = self.call.fields.number("limit", 1) or LONG_MAX
        cursor, trail = await self.cursor(), self.call.namespace.administration.trail
        asked = _selection_json(self.selection) | asked
        async with trail.operation(
            self.call.actor, name, self.entity.path, asked, urgent=name == "purge"
        ) as recorded:
            outcome, cursor = await self.scan.advance(cursor, make, pace, limit)
            recorded |= {"count": outcome.matched, "left": outcome.left}
            if outcome.halt is not None and not outcome.matched:  # or else the next request is told
                raise BusError(Fault.QUOTA, outcome.halt)
        return _progress(outcome, cursor) | {"left": outcome.left}


async def _keeping(call: Call, entity: Entity) -> Entity:
    """An empty answer would say that nothing was completed."""
    if entity.description.keep_completed_ms is None:
        await call.namespace.refresh()
        entity = call.namespace.find(entity.path)
    if entity.description.keep_completed_ms is None:
        where = "its subscriptions" if entity.kind is Kind.TOPIC else "it"
        text = f"'{entity.path}' keeps no completed messages. Set keep_completed on {where}."
        raise BusError(Fault.NOT_ALLOWED, text)
    return entity


async def _search(call: Call) -> dict[str, Any]:
    job = await _Job.read(call, Right.LISTEN, UNFINISHED)
    limit = call.fields.number("limit", 1, PAGE_MAX) or PAGE_DEFAULT
    preview, as_csv = call.fields.number("preview", 1), call.fields.flag("csv")
    as_lines = call.fields.flag("lines")
    if as_lines and (as_csv or preview):
        raise invalid("'lines' are whole messages. That does not go with 'csv' or 'preview'.")
    outcome, cursor = await job.scan.advance(
        await job.cursor(), commands.Search, scan.READING, limit
    )
    if as_lines:
        lines = [message_forms.line_or_reference(each) async for each in paced(outcome.found)]
        return _progress(outcome, cursor) | {"lines": lines}
    records = [message_forms.preview_json(found, preview) for found in outcome.found]
    await add_holders(call, job.entity, records, [found.lock_token for found in outcome.found])
    has_completed = MessageState.COMPLETED in job.selection.states
    if has_completed and call.grant.allows(job.entity.path, Right.MANAGE):  # as for a holder
        for record, found in zip(records, outcome.found, strict=True):
            if found.completed_ms:
                record["completed_by"] = completer_json(found.completed_by)
    if as_csv:
        return _progress(outcome, cursor) | {"csv": message_forms.csv_parts(records, has_completed)}
    return _progress(outcome, cursor) | {"messages": records}


async def _count(call: Call) -> dict[str, Any]:
    """`start` lets a change take what this count has found, and nothing else."""
    job = await _Job.read(call, Right.LISTEN, UNFINISHED)
    by_reason, count_only = call.fields.flag("by_reason"), call.fields.flag("count_only")
    cursor = await job.cursor()
    reads_content = by_reason or job.selection.reads_content()
    takes_all = not by_reason and job.selection.takes_all()
    if takes_all and (count_only or job.has_no_others):
        outcome = ScanResult(examined=cursor.total, matched=cursor.total)
        cursor = replace(cursor, after=max(cursor.ends))
    else:
        make = partial(commands.CountMatches, by_reason=by_reason, notes_spans=not count_only)
        pace = scan.READING if reads_content else scan.LISTING
        noted = cursor.pages if cursor.after else None
        outcome, cursor = await job.scan.advance(replace(cursor, pages=None), make, pace, LONG_MAX)
        cursor = cursor if count_only else replace(cursor, pages=noted).noting(outcome.spans)
    counted = _progress(outcome, cursor) | {"reasons": outcome.reasons}
    if MessageState.COMPLETED in job.selection.states:
        counted |= {"left": outcome.left, "now_ms": call.namespace.clock.now_ms()}
    return counted if count_only else counted | {"start": str(replace(cursor, after=0))}


async def _purge(call: Call) -> dict[str, Any]:
    job = await _Job.read(call, Right.MANAGE, [])
    pace = scan.READING if job.selection.reads_content() else scan.PURGING
    return await job.change("purge", commands.Purge, pace)


async def _redrive(call: Call) -> dict[str, Any]:
    job = await _Job.read(call, Right.MANAGE, [MessageState.DEAD])
    call.require(job.entity.path, Right.MANAGE)
    if job.selection.states not in ([MessageState.DEAD], [MessageState.SET_ASIDE]):
        raise invalid(
            "Only dead-lettered messages can be redriven, or else set-aside ones. One in the "
            "transfer dead-letter queue was bound for another entity: export it and send it there."
        )
    given = call.fields.part("edit")
    edit = None if given is None else amendment(given)
    if edit and edit.body is not None and len(job.selection.sequences or ()) != 1:
        raise invalid("A new body is for one message. Name it by its sequence number.")
    make = partial(commands.Redrive, amendment=edit)
    # Only which parts: what is put into a message stays out of the audit trail.
    edits = [part for part, new in vars(edit).items() if new not in (None, {}, [])] if edit else []
    return await job.change("redrive", make, scan.REDRIVING, edits=edits)


async def _replay(call: Call) -> dict[str, Any]:
    job = await _Job.read(call, Right.MANAGE, [MessageState.COMPLETED])
    if job.selection.states != [MessageState.COMPLETED]:
        raise invalid("Only completed messages can be replayed. Dead letters are redriven.")
    if target := job.entity.description.forward_to:
        text = f"'{job.entity.path}' forwards to '{target}', so a replay would not stay in it."
        raise BusError(Fault.NOT_ALLOWED, f"{text} Clear forward_to first.")
    job.selection.unreplayed_since_ms = job.selection.unreplayed_since_ms or 0
    return await job.change("replay", commands.Replay, scan.REDRIVING)


async def _export(call: Call) -> web.StreamResponse:
    sequence, form = call.fields.number("sequence_number"), call.fields.text("format") or "json"
    if sequence is None or form not in ("json", "body", "amqp"):
        raise invalid("Give a 'sequence_number', and as 'format' json, body or amqp.")
    job = await _Job.read(call, Right.LISTEN, list(MessageState))
    job.selection.sequences = [sequence]
    outcome, _ = await job.scan.advance(await job.cursor(), commands.Search, scan.READING, 1)
    if not outcome.found:
        text = f"'{job.entity.path}' has no message with the sequence number {sequence}."
        raise BusError(Fault.MESSAGE_NOT_FOUND, text)
    found = outcome.found[0]
    data, key = found.delivery.data, found.delivery.payload
    headers = {**HEADERS, "Content-Type": "application/octet-stream"}  # no browser renders it
    if key is not None:
        record = message_forms.line_without_body(found)
        streamed = web.StreamResponse(headers=headers)
        export = (
            large_export.remains if found.state is MessageState.SET_ASIDE else large_export.export
        )
        pieces = export(call.namespace.large_bodies, data, key, record, form)
        await stream_body(call.request, streamed, pieces)
        return streamed
    if form == "json":
        data = message_forms.line_text(found).encode()
    elif form == "body":
        data = bare_body(data)
    return web.Response(body=data, headers=headers)


def _selection(fields: Fields, default: Sequence[MessageState]) -> Selection:
    names = fields.texts("states", len(MessageState))
    if not set(names or ()) <= set(MessageState) or not (default if names is None else names):
        raise invalid(f"'states' must list some of {', '.join(MessageState)}.")
    selection = Selection(
        list(default) if names is None else [MessageState(name) for name in dict.fromkeys(names)],
        sql=fields.text("sql"),
        text=fields.text("text", TEXT_LENGTH_MAX),
        session=fields.session("session"),
        reason=fields.text("reason"),
        sequences=fields.numbers("sequence_numbers", SEQUENCES_MAX),
        locked=fields.flag("locked"),
        since_ms=fields.number("since_ms"),
        until_ms=fields.number("until_ms"),
        completed_by=fields.text("completed_by", TEXT_LENGTH_MAX),
        unreplayed_since_ms=fields.number("unreplayed_since_ms"),
    )
    if fields.flag("again") and selection.unreplayed_since_ms is None:
        selection.unreplayed_since_ms = LONG_MAX
    for name in "completed_by", "unreplayed_since_ms":
        if getattr(selection, name) is not None and selection.states != [MessageState.COMPLETED]:
            raise fields.refusal(name, "goes only with the state completed.")
    # It may come from a shell variable that was not set, and must not select every message.
    if selection.text == "" or selection.sql == "":
        raise invalid("The text or filter to look for is empty.")
    if selection.completed_by == "":
        raise fields.refusal("completed_by", "is empty.")
    return selection


def _selection_json(selection: Selection) -> dict[str, Any]:
    """For the audit trail. The text to look for is a piece of a body, so only its length."""
    times = {"since": selection.since_ms, "until": selection.until_ms}
    shown = {
        **{name: getattr(selection, name) for name in ("states", "sql", "session", "reason")},
        **{name: time_text(ms) for name, ms in times.items() if ms is not None},
        "sequence_numbers": selection.sequences,
        "text_length": selection.text and len(selection.text),
        "locked": selection.locked or None,
        "completed_by": selection.completed_by,
        "again": bool(selection.unreplayed_since_ms) or None,
    }
    return {name: value for name, value in shown.items() if value is not None}


def _progress(outcome: ScanResult, cursor: ScanCursor) -> dict[str, Any]:
    return {
        "matched": outcome.matched,
        "examined": outcome.examined,
        "failed": outcome.failed,
        "failure": outcome.failure,
        "total": cursor.total,
        "cursor": None if cursor.next_index() is None else str(cursor),
    }
