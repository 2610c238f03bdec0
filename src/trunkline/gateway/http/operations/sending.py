"""Sending one message, and saying truly what became of it."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine
from typing import Any

from aiohttp import web

from trunkline.amqp.message import Message
from trunkline.gateway.http.operations.calls import Api, Call
from trunkline.gateway.http.operations.composing import compose
from trunkline.gateway.http.operations.expiring import Expiring
from trunkline.gateway.http.operations.fields import Fields
from trunkline.model.catalogue import Entity
from trunkline.model.messages.incoming import ID_LENGTH_MAX, Incoming
from trunkline.routing.entity_requests import EntityRequests
from trunkline.routing.nodes import Nodes
from trunkline.servicebus import annotations
from trunkline.servicebus.entities import Right
from trunkline.servicebus.errors import Fault
from trunkline.servicebus.field_errors import FieldError

RECEIPT_LIFE_S = 3600
RECEIPTS_MAX = 10_000
IDS_MAX = 1000

_SENT = "console.sent"

Reply = dict[str, Any]


class Receipts:
    """The replies to recent sends, so that a request that comes again sends nothing.

    People repeat a request whose reply was lost, and so does a browser, without telling them.
    """

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._replies: Expiring[Reply] = Expiring(RECEIPT_LIFE_S, RECEIPTS_MAX)
        self._under_way: dict[str, asyncio.Task[Reply]] = {}
        nodes.answer(_SENT, lambda receipt: self._replies.put(*receipt))

    async def once(self, key: str, send: Callable[[], Coroutine[Any, Any, Reply]]) -> Reply:
        """The send goes on if its caller leaves, or it could be stored and not remembered."""
        if reply := self._replies.get(key):
            return reply
        if key not in self._under_way:
            task = self._under_way[key] = asyncio.create_task(send())
            task.add_done_callback(lambda _: self._note(key))
        return await asyncio.shield(self._under_way[key])

    def _note(self, key: str) -> None:
        task = self._under_way.pop(key)
        if not (task.cancelled() or task.exception() or task.result()["duplicate"]):
            self._replies.put(key, task.result())
            self._nodes.tell(_SENT, [key, task.result()])


def routes(api: Api) -> list[web.RouteDef]:
    receipts = Receipts(api.namespace.nodes)

    async def send(call: Call) -> Reply:
        entity = await _target(call)
        given, request_id = call.fields.part("message"), call.fields.text("request_id")
        message = compose(given or Fields({}), call.namespace.clock.now_ms())
        call.fields.finish()
        if request_id is None:
            return await _send(call, entity, message)
        key = hashlib.sha256(ascii((call.grant.principal, entity.id, request_id)).encode())
        return await receipts.once(key.hexdigest(), lambda: _send(call, entity, message))

    return [api.route("POST", "send", send), api.route("POST", "duplicates", _duplicates)]


async def _target(call: Call) -> Entity:
    entity = await call.entity(Right.SEND)
    return entity


async def _send(call: Call, entity: Entity, message: Message) -> Reply:
    data, requests = message.encode(), EntityRequests(call.namespace, entity)
    _check_fields(entity, message, len(data))
    call.rates.admit(call.grant.if_allowed, entity.path, 1)
    incoming = await call.namespace.large_bodies.inspect(data)
    is_duplicate = bool(await requests.count_duplicates([incoming]))
    if not is_duplicate:
        await requests.send([incoming])
    is_scheduled = incoming.scheduled_ms > call.namespace.clock.now_ms()
    return {"message_id": incoming.message_id, "duplicate": is_duplicate, "scheduled": is_scheduled}


def _check_fields(entity: Entity, message: Message, size: int) -> None:
    """What routing would refuse in Azure's words, which name no field."""
    if entity.topic_id is not None:
        return
    session = message.properties.group_id if message.properties else None
    if session is None and entity.description.requires_session:
        problem = f"needs a value, since '{entity.path}' uses sessions."
        raise FieldError("message.session_id", problem, fault=Fault.NOT_ALLOWED)
    key = message.annotations.get(annotations.PARTITION_KEY, session)
    if session and key != session and len(entity.stores) > 1:
        problem = "must be empty, or the same as the session id."
        raise FieldError("message.partition_key", problem, fault=Fault.NOT_ALLOWED)
    if size > entity.message_bytes_max:
        problem = (
            f"makes the message {size:,} bytes, and the limit is {entity.message_bytes_max:,}."
        )
        raise FieldError("message.body", problem, fault=Fault.TOO_LARGE)


async def _duplicates(call: Call) -> Reply:
    """For a sender over AMQP, to which a dropped duplicate is accepted like any other message."""
    entity = await _target(call)
    messages = [_identity(each) for each in call.fields.objects("messages", IDS_MAX)]
    call.fields.finish()
    return {
        "detects": entity.description.requires_duplicate_detection,
        "duplicates": await EntityRequests(call.namespace, entity).count_duplicates(messages),
    }


def _identity(given: Fields) -> Incoming:
    message = Incoming(b"")
    message.message_id = given.text("message_id", ID_LENGTH_MAX) or ""
    message.session = given.session("session_id")
    message.partition_key = given.session("partition_key")
    given.finish()
    return message
