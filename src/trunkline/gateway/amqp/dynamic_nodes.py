"""A link with a dynamic terminus, which makes a temporary queue or topic that ends with it."""

from contextlib import ExitStack

from trunkline.amqp.link import Link
from trunkline.amqp.receiver import Receiver
from trunkline.amqp.sender import Sender
from trunkline.amqp.termini import COPY, LINK_DETACH, Source, Target
from trunkline.amqp.types import Described, Symbol, ULong
from trunkline.gateway.amqp.anonymous_link import AnonymousLink
from trunkline.gateway.amqp.filters import filters_in_force, read_filters
from trunkline.gateway.amqp.guard import Need
from trunkline.gateway.amqp.late_attach import attach_later, count_temporary
from trunkline.gateway.amqp.outgoing_link import OutgoingLink
from trunkline.gateway.amqp.peer import Peer
from trunkline.model.catalogue import Entity
from trunkline.servicebus.addresses import TEMPORARY_PREFIX, SubQueue
from trunkline.servicebus.entities import Kind, Right
from trunkline.servicebus.errors import BusError, Fault

# To make one, and then to read it. Either will do: a program that only asks has only Send.
NEED: Need = (TEMPORARY_PREFIX, (Right.LISTEN, Right.SEND))
_CAPABILITIES = {Kind.QUEUE: "temporary-queue", Kind.TOPIC: "temporary-topic"}
_DELETE_ON_CLOSE = {Symbol("lifetime-policy"): Described(ULong(0x2B), [])}


def attach_dynamic(peer: Peer, link: Link, asked: Source | Target) -> None:
    peer.guard.require(NEED[0], *NEED[1])
    modes = asked.dynamic_node_properties.get("supported-dist-modes")
    is_topic = _CAPABILITIES[Kind.TOPIC] in asked.capabilities or modes in (COPY, [COPY])
    kind = Kind.TOPIC if is_topic else Kind.QUEUE
    filters = read_filters(asked if isinstance(asked, Source) else Source())
    temporaries = peer.namespace.temporaries

    async def attach(undo: ExitStack) -> None:
        node = await temporaries.new(kind, count_temporary(peer, NEED, undo))
        undo.callback(temporaries.end, node)
        peer.temporary_ids.add(node.id)
        undo.callback(peer.temporary_ids.discard, node.id)
        read = node
        if is_topic and isinstance(link, Sender):
            read = await temporaries.subscribe(node, filters.rule)
            undo.callback(temporaries.end, read)
            if filters.no_local:
                undo.callback(peer.skip_locally(read))
        if link.ended:
            return
        if isinstance(link, Receiver):
            incoming = AnonymousLink(peer, link, node)
            peer.guard.protect(incoming, NEED)
            incoming.on_end = undo.pop_all().close
            target = Target(expiry_policy=LINK_DETACH)
            _describe(target, node)
            incoming.open(target)
        elif isinstance(link, Sender) and isinstance(asked, Source):
            selector = None if is_topic else filters.selector
            outgoing = OutgoingLink(peer, link, read, int(SubQueue.MAIN), asked, selector)
            peer.guard.protect(outgoing, NEED)
            outgoing.on_end = undo.pop_all().close
            _describe(outgoing.source, node)
            outgoing.follow()
            outgoing.open(filters=filters_in_force(asked, is_topic))

    attach_later(peer, link, attach)


def require_own(peer: Peer, node: Entity) -> None:
    if node.id not in peer.temporary_ids:
        raise BusError(
            Fault.UNAUTHORIZED,
            f"Unauthorized access. Only the connection that made the temporary {node.kind} "
            f"'{node.path}' can receive from it.",
        )


def _describe(terminus: Source | Target, node: Entity) -> None:
    terminus.address, terminus.dynamic = node.path, True
    terminus.dynamic_node_properties = dict(_DELETE_ON_CLOSE)
    terminus.capabilities = [_CAPABILITIES[node.kind]]
