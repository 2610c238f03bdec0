"""Listing sessions, and breaking the lock on a message or a session."""

import base64
from typing import Any

from aiohttp import web

from trunkline.gateway.http.operations.calls import Api, Call
from trunkline.gateway.http.operations.connections import add_holders
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.catalogue import Entity
from trunkline.model.operations import SESSION_MESSAGES_COUNTED, SessionFacts
from trunkline.routing.entity_requests import EntityRequests
from trunkline.servicebus.entities import Right
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.message_json import time_text

PAGE_DEFAULT = 50
PAGE_MAX = 500


def routes(api: Api) -> list[web.RouteDef]:
    return [api.route("POST", "sessions", _sessions), api.route("POST", "unlock", _unlock)]


async def _sessions(call: Call) -> dict[str, Any]:
    entity = await call.entity(Right.LISTEN)
    after, only = call.fields.session("cursor"), call.fields.session("session")
    limit = call.fields.number("limit", 1, PAGE_MAX) or PAGE_DEFAULT
    call.fields.finish()
    _require_sessions(entity)
    requests = EntityRequests(call.namespace, entity)
    ids = [only] if only is not None else await requests.find_sessions(after, limit + 1)
    described = await requests.describe_sessions(ids[:limit])
    described.sort(key=lambda each: each.id)
    shown = [_session_json(each) for each in described]
    await add_holders(call, entity, shown, [each.owner for each in described])
    return {
        "sessions": shown,
        "cursor": ids[limit - 1] if len(ids) > limit else None,
    }


def _session_json(facts: SessionFacts) -> dict[str, Any]:
    times = {
        "oldest_time": facts.oldest_ms,
        "locked_until": facts.locked_until_ms,
        "retry_time": facts.retry_ms,
    }
    shown: dict[str, Any] = {
        "session_id": facts.id,
        "active": facts.active,
        "more_active": facts.active >= SESSION_MESSAGES_COUNTED,
        **{name: time_text(time_ms) for name, time_ms in times.items() if time_ms},
    }
    if facts.state is None:
        return shown
    shown |= {"state_size": facts.state_size, "state_cut": facts.state_size > len(facts.state)}
    try:
        return shown | {"state": facts.state.decode()}
    except UnicodeDecodeError:
        return shown | {"state_base64": base64.b64encode(facts.state).decode()}


async def _unlock(call: Call) -> None:
    entity = await call.entity(Right.MANAGE)
    sequence, session = call.fields.number("sequence_number"), call.fields.session("session")
    call.fields.finish()
    requests = EntityRequests(call.namespace, entity)
    if (sequence is None) == (session is None):
        raise invalid("Give either a 'sequence_number' or a 'session'.")
    if session is not None:
        _require_sessions(entity)
    asked = {"sequence_number": sequence} if session is None else {"session": session}
    trail = call.namespace.administration.trail
    # Urgent, since a purge leaves what is locked.
    async with trail.operation(call.actor, "unlock", entity.path, asked, urgent=True):
        if session is not None:
            await requests.break_session_lock(session)
        elif sequence is not None:
            await requests.break_lock(sequence)


def _require_sessions(entity: Entity) -> None:
    if not entity.description.requires_session:
        raise BusError(Fault.NOT_ALLOWED, f"'{entity.path}' does not use sessions.")
