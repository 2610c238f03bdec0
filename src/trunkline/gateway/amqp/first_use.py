"""Queues and topics that are made when they are first used, as Microsoft's JMS library asks."""

from dataclasses import replace

from trunkline.gateway.amqp.peer import Peer
from trunkline.servicebus.addresses import TEMPORARY_PREFIX, Address, covers
from trunkline.servicebus.entities import EntityDescription, Kind, Right, new_description
from trunkline.servicebus.errors import BusError, Fault, ignoring

# Properties of the client's open frame.
_ASKS_FOR_IT = "com.microsoft:is-client-provider"
_IDLE_SECONDS = "com.microsoft:{}-auto-delete-on-idle-duration-in-seconds"
_IDLE_NAMES = {Kind.QUEUE: "queue", Kind.TOPIC: "topic", Kind.SUBSCRIPTION: "subscriber"}


def is_premium_client(peer: Peer) -> bool:
    """On Azure, only such a client gets JMS 2.0's entities made for it."""
    return peer.stated(_ASKS_FOR_IT) is True


def is_to_be_made(peer: Peer, address: Address) -> bool:
    path = address.path
    return (
        is_premium_client(peer)
        and address == Address(path)
        and peer.namespace.catalogue.find(path) is None
        and not covers(TEMPORARY_PREFIX, path)
        and "/subscriptions/" not in path.lower()
        and peer.guard.find(path, Right.MANAGE) is not None
    )


async def make(peer: Peer, path: str, kind: Kind) -> None:
    actor = peer.guard.actor(path, Right.MANAGE)
    with ignoring(Fault.ALREADY_EXISTS):
        editor = peer.namespace.administration.by(actor)
        await editor.create(path, description_for(peer, kind, actor.who))


def description_for(peer: Peer, kind: Kind, principal: str) -> EntityDescription:
    name = _IDLE_SECONDS.format(_IDLE_NAMES[kind])
    idle_s = peer.stated(name)
    if idle_s is not None and not isinstance(idle_s, int):
        raise BusError(Fault.ARGUMENT, f"'{name}' must be a whole number.")
    stated = {"auto_delete_on_idle_ms": int(idle_s) * 1000 if idle_s else None}
    description = new_description(kind, stated, peer.namespace.administration.premium)
    return replace(description, created_by=principal)
