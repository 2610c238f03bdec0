"""Listing the connections of all nodes, closing one, and finding who holds a lock."""

from collections.abc import Sequence
from typing import Any

from aiohttp import web

from trunkline.gateway.amqp import roster
from trunkline.gateway.http.operations.calls import Api, Call
from trunkline.model.catalogue import Entity
from trunkline.routing import holders
from trunkline.routing.nodes import GLANCE_S, Nodes
from trunkline.servicebus.entities import Right
from trunkline.servicebus.errors import BusError, Fault

PAGE_DEFAULT = 50
PAGE_MAX = 200
_ID_CHARS_MAX = 64
_RECORDED = ("address", "who", "sdk", "client_id", "opened_time", "unsettled", "sessions")


def routes(api: Api) -> list[web.RouteDef]:
    return [
        api.route("POST", "connections", _list),
        api.route("GET", "connection", _show),
        api.route("POST", "connection/close", _close),
    ]


async def add_holders(
    call: Call, entity: Entity, shown: Sequence[dict[str, Any]], locks: Sequence[bytes | int]
) -> None:
    """`locks` has each one's lock token, or its session lock's owner. Empty or 0 if it has none.

    A holder names another client's key and address, so this needs Manage.
    """
    if not (any(locks) and call.grant.allows(entity.path, Right.MANAGE)):
        return
    asked = {
        "tokens": [lock for lock in locks if lock and isinstance(lock, bytes)],
        "owners": [lock for lock in locks if lock and isinstance(lock, int)],
    }
    replies = (await call.namespace.nodes.ask(holders.CALL, asked)).replies.values()
    found = dict(pair for reply in replies for pairs in reply.values() for pair in pairs)
    for item, lock in zip(shown, locks, strict=True):
        if lock:
            item["holder"] = found.get(lock)


async def count_connections(nodes: Nodes) -> int:
    """Of all nodes, so that it does not depend on which of them is asked."""
    none = {"after": "", "text": "", "limit": 0}
    answers = await nodes.ask(roster.LIST, none, patience_s=GLANCE_S)
    return sum(reply["total"] for reply in answers.replies.values())


async def _list(call: Call) -> dict[str, Any]:
    call.require("", Right.MANAGE)
    limit = call.fields.number("limit", 1, PAGE_MAX) or PAGE_DEFAULT
    after, text = call.fields.text("cursor", _ID_CHARS_MAX), call.fields.text("text")
    call.fields.finish()
    asked = {"after": after or "", "text": text or "", "limit": limit + 1}
    answers = await call.namespace.nodes.ask(roster.LIST, asked)
    found = sorted(_connections(answers.replies), key=lambda each: each["id"])
    return {
        "connections": found[:limit],
        "matched": len(found[:limit]),
        "total": sum(reply["total"] for reply in answers.replies.values()),
        "cursor": found[limit - 1]["id"] if len(found) > limit else None,
        "silent_nodes": answers.missing,
    }


async def _show(call: Call) -> dict[str, Any]:
    call.require("", Right.MANAGE)
    return await _find(call)


async def _close(call: Call) -> None:
    call.require("", Right.MANAGE)
    found = await _find(call)
    asked, trail = {name: found[name] for name in _RECORDED}, call.namespace.administration.trail
    async with trail.operation(
        call.actor, "close", None, asked, urgent=True, connection=found["id"]
    ) as outcome:
        nodes = call.namespace.nodes
        answers = await nodes.ask(roster.CLOSE, found["id"], among=[found["node"] or nodes.id])
        if not answers.replies:
            raise BusError(Fault.TIMEOUT, "Its node did not answer. It may have been closed.")
        outcome["was_open"] = any(answers.replies.values())


async def _find(call: Call) -> dict[str, Any]:
    wanted = call.fields.required("id", _ID_CHARS_MAX).strip().lower()
    call.fields.finish()
    answers = await call.namespace.nodes.ask(roster.LIST, {"id": wanted})
    for found in _connections(answers.replies):
        return found
    if answers.missing:
        silent = ", ".join(answers.missing)
        raise BusError(Fault.BUSY, f"That connection may be on a node that is silent: {silent}.")
    raise BusError(Fault.NOT_FOUND, f"No connection has the id {wanted!r}. It may have ended.")


def _connections(replies: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        each | {"node": node or None}
        for node, reply in replies.items()
        for each in reply["connections"]
    ]
