"""The requests of `trunkline migrate`, as `servicebus.migration` lists them."""

from typing import Any

from trunkline.gateway.amqp.arguments import Arguments
from trunkline.gateway.amqp.peer import Peer
from trunkline.model.catalogue import Entity
from trunkline.model.commands import REPLY_BYTES_MAX
from trunkline.model.messages.incoming import TIME_MS_MAX, Incoming, check_key, inspect
from trunkline.routing.migration import MigrationTarget
from trunkline.servicebus.addresses import SubQueue, subscription_path
from trunkline.servicebus.entities import Right
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.migration import (
    MESSAGES_MAX,
    NOTE_BYTES_MAX,
    Ending,
    Facts,
    ShownState,
)

_BYTES_PER_TURN = 16 * 1024
_PATH_LENGTH_MAX = 400
_LONG_MAX = (1 << 63) - 1
_DELIVERIES_MAX = (1 << 31) - 2


async def serve(peer: Peer, entity: Entity, arguments: Arguments) -> dict[str, Any]:
    """The caller has Manage on `entity`, which covers its subscriptions."""
    actor = peer.guard.actor(entity.path, Right.MANAGE)
    if (name := arguments.optional("subscription", str)) is not None:
        entity = peer.find(subscription_path(entity.path, name))
    target = MigrationTarget(peer.namespace, entity)
    match arguments.required("step", str):
        case "describe":
            report = await target.describe()
            return {
                "begun": report.has_begun,
                "colliding": report.colliding,
                "session-states": report.session_states,
                "note": report.note,
                "held": [vars(each) for each in report.held],
            }
        case "begin":
            above = _number(arguments, "above", _LONG_MAX)
            trail = peer.namespace.administration.trail
            async with trail.operation(actor, "migration.start", entity.path, {}):
                await target.begin(above)
        case "note":
            await target.note(_binary(arguments, "note", NOTE_BYTES_MAX))
        case "store":
            outcomes = await target.store(*await _messages(peer, entity, arguments))
            return {"outcomes": [each.value for each in outcomes]}
        case "end":
            ending = arguments.required("ending", str)
            if ending not in tuple(Ending):
                raise BusError(Fault.ARGUMENT, f"'ending' must be one of {', '.join(Ending)}.")
            origins = [str(each) for each in _items(arguments, "origins", str)]
            return {"stay": await target.end_held(origins, Ending(ending))}
        case "state":
            session = str(arguments.required("session", str))
            check_key("session id", session)
            state = _binary(arguments, "state", REPLY_BYTES_MAX)
            return {"new": await target.store_state(session, state)}
        case _:
            raise BusError(Fault.NOT_IMPLEMENTED, "That step of a migration is unknown.")
    return {}


async def _messages(
    peer: Peer, entity: Entity, arguments: Arguments
) -> tuple[list[Incoming], list[Facts]]:
    messages, facts = [], []
    unbroken_bytes = 0
    for item in map(Arguments, _items(arguments, "messages", dict)):
        message = item.values.get("message")
        if not isinstance(message, Incoming):  # a large one is stored already
            message = inspect(item.required("message", bytes))
        message.provenance = message.skip = None  # they were for the source, or are forged
        messages.append(message)
        facts.append(_facts(item))
        unbroken_bytes += len(message.data)
        if unbroken_bytes > _BYTES_PER_TURN:
            unbroken_bytes = 0
            await peer.next_turn()
    peer.authority.rates.admit(peer.guard.find, entity.path, len(messages))
    return messages, facts


def _facts(item: Arguments) -> Facts:
    def text(name: str, length_max: int) -> str | None:
        value = item.optional(name, str)
        check_key(name, value, length_max)
        return None if value is None else str(value)

    item.required("origin", str)
    return Facts(
        origin=text("origin", 128) or "",
        number=_number(item, "number", _LONG_MAX),
        sub_queue=_number(item, "sub_queue", max(SubQueue)),
        state=_number(item, "state", max(ShownState)),
        enqueued_ms=_number(item, "enqueued_ms", TIME_MS_MAX),
        expires_ms=_number(item, "expires_ms", TIME_MS_MAX),
        deliveries=_number(item, "deliveries", _DELIVERIES_MAX),
        was_scheduled=item.required("was_scheduled", bool),
        dead_letter_source=text("dead_letter_source", _PATH_LENGTH_MAX),
        likeness=text("likeness", 128),
    )


def _number(arguments: Arguments, name: str, most: int) -> int:
    number = int(arguments.required(name, int))
    if not 0 <= number <= most:
        raise BusError(Fault.OUT_OF_RANGE, f"'{name}' must be from 0 to {most:d}.")
    return number


def _binary(arguments: Arguments, name: str, size_max: int) -> bytes:
    data = arguments.required(name, bytes)
    if len(data) > size_max:
        raise BusError(Fault.TOO_LARGE, f"'{name}' may have {size_max} bytes.")
    return data


def _items(arguments: Arguments, name: str, kind: type[Any]) -> list[Any]:
    items = arguments.items(name, kind)
    if len(items) > MESSAGES_MAX:
        raise BusError(Fault.OUT_OF_RANGE, f"'{name}' may have {MESSAGES_MAX} items.")
    return items
