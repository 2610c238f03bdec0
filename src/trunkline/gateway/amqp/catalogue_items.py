"""The `$management` operations by which a runner mirrors a catalogue.

They are sent to the mirror's scope. A request and its reply are each one JSON document, whose
structures are in `servicebus/catalogue_items.py`.
"""

import msgspec

from trunkline.gateway.amqp.peer import Peer
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.admin.mirrored_items import MirroredItems
from trunkline.model.admin.pacing import paced
from trunkline.model.catalogue import Entity
from trunkline.routing.mirrored_catalogue import CatalogueWriter
from trunkline.servicebus import catalogue_items as wire
from trunkline.servicebus.entities import Right
from trunkline.servicebus.mirroring import WHOLE

HEADS_MAX = 2000  # in one reply

_decode = msgspec.json.Decoder(wire.Request).decode


async def serve(peer: Peer, scope: Entity, document: bytes) -> bytes:
    path = "" if scope.path.lower() == WHOLE else scope.path
    actor = peer.guard.actor(path, Right.MANAGE)
    try:
        request = _decode(document)
    except (msgspec.DecodeError, RecursionError) as error:
        raise invalid(f"The request is malformed. {error}") from None
    namespace = peer.namespace
    await namespace.refresh()
    scope = peer.find(scope.path)
    items = MirroredItems(namespace.catalogue, scope)
    if isinstance(request, wire.ListHeads):
        version = f"{namespace.catalogue.incarnation}/{namespace.catalogue.version}"
        return msgspec.json.encode(await _heads(items, version, request))
    if isinstance(request, wire.ReadItems):
        return await _items(items, request.names)

    def require_target(target: str) -> None:
        peer.guard.require(target, Right.MANAGE)

    editor = namespace.administration.by(actor)
    writer = CatalogueWriter(namespace, scope, request.link, editor, require_target)
    failures = await writer.write(request.writes)
    return msgspec.json.encode(
        [wire.Failure(name, e.description, e.fault.retryable) for name, e in failures.items()]
    )


async def _heads(items: MirroredItems, version: str, request: wire.ListHeads) -> wire.Heads:
    reply = wire.Heads(version, {}, [], {})
    if request.unless == version:
        return reply
    async for name in paced(sorted({name for name in items.names() if name > request.after})):
        if len(reply.heads) == HEADS_MAX:
            reply.more = True
            break
        if items.covers(name) and (head := items.head(name)) is not None:
            reply.heads[name] = head
            if (history := items.history(name)) and history.deleted_ms:
                reply.deleted.append(name)
            elif history and history.kept:
                reply.kept[name] = history.kept
    return reply


async def _items(items: MirroredItems, names: list[str]) -> bytes:
    """As many of the first as fit."""
    encoded: list[bytes] = []
    size = 0
    async for name in paced(names):
        encoded.append(
            msgspec.json.encode(items.item(name) if items.covers(name) else wire.Item(name))
        )
        size += len(encoded[-1])
        if size > wire.DOCUMENT_BYTES:
            break
    return b"[%b]" % b",".join(encoded)
