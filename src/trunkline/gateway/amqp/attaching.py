"""Deciding what a client's attach means, whether it is allowed, and what serves it."""

from dataclasses import dataclass
from functools import partial
from typing import cast

from trunkline.amqp.link import Link
from trunkline.amqp.receiver import Receiver
from trunkline.amqp.sender import Sender
from trunkline.amqp.termini import COPY, Coordinator, Source
from trunkline.gateway.amqp import cbs, dynamic_nodes, first_use, management, mirroring
from trunkline.gateway.amqp.anonymous_link import AnonymousLink
from trunkline.gateway.amqp.attach_checks import check_attach, read_address
from trunkline.gateway.amqp.filters import filters_in_force, read_filters
from trunkline.gateway.amqp.guard import Need
from trunkline.gateway.amqp.incoming_link import IncomingLink
from trunkline.gateway.amqp.late_attach import attach_later
from trunkline.gateway.amqp.nodes import ReplyLink, ReplyLinks, RequestLink, Serve
from trunkline.gateway.amqp.outgoing_link import OutgoingLink
from trunkline.gateway.amqp.peer import Peer
from trunkline.gateway.amqp.session_request import SessionRequest
from trunkline.gateway.amqp.subscribers import Subscriber, look_up_durable, subscribes
from trunkline.gateway.amqp.transactions import LOCAL_TRANSACTIONS, CoordinatorLink
from trunkline.model.catalogue import Entity
from trunkline.model.refusals import (
    check_receiver,
    not_from_a_topic,
    sessions_not_required,
    sessions_required,
)
from trunkline.routing.sending import EntitySender, not_a_target
from trunkline.routing.transaction import spans_entities
from trunkline.servicebus.addresses import TEMPORARY_PREFIX, Address, covers
from trunkline.servicebus.entities import Kind, Right
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.management import CBS_NODE, SESSION_FILTER, TRANSFER_DESTINATION
from trunkline.servicebus.mirroring import NODE as MIRROR_NODE

LINKS_WITHOUT_TOKEN_MAX = 16
_REQUEST_OVERHEAD_BYTES = 1 << 20
_PEEKING_PRODUCTS = ("azsdk-python-servicebus", "MSGolangClient")


@dataclass
class _Scope:
    """What an AMQP session's transactions may span. SDKs ask for cross-entity ones by attaching
    the coordinator first. They then all go through the first entity that the session attaches."""

    cross_entity: bool
    via_id: int | None = None


class Attacher:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._catalogue = peer.namespace.catalogue
        self._replies = ReplyLinks()

    def attach(self, link: Link) -> None:
        """Raises BusError to refuse. Rights come first, so that names cannot be probed."""
        check_attach(link)
        peer = self._peer
        asked = link.remote.target if link.is_receiver else link.remote.source
        if isinstance(asked, Coordinator):
            self._attach_coordinator(cast(Receiver, link), asked)
        elif asked is None and isinstance(link, Sender):
            look_up_durable(peer, link)
        elif asked is not None and asked.dynamic:
            dynamic_nodes.attach_dynamic(peer, link, asked)
        elif asked is not None and not asked.address and isinstance(link, Receiver):
            self._limit_strangers()
            AnonymousLink(peer, link).open()
        else:
            address = read_address(link.address)
            kinds = [
                kind for kind in (Kind.QUEUE, Kind.TOPIC) if asked and kind in asked.capabilities
            ]
            if kinds and first_use.is_to_be_made(peer, address):
                attach_later(peer, link, partial(self._make_and_attach, link, address, kinds[0]))
            else:
                self._attach_to(link, address)

    def _attach_coordinator(self, link: Receiver, asked: Coordinator) -> None:
        # Java declares before it puts a token. Each send or settlement is checked on its link.
        self._limit_strangers()
        spans = LOCAL_TRANSACTIONS in asked.capabilities
        link.session.context = link.session.context or _Scope(cross_entity=not spans)
        CoordinatorLink(link, self._peer.transactions, self._peer.spawn, spans)

    async def _make_and_attach(self, link: Link, address: Address, kind: Kind, _: object) -> None:
        await first_use.make(self._peer, address.path, kind)
        if not link.ended:
            self._attach_to(link, address)

    def _attach_to(self, link: Link, address: Address) -> None:
        if address.path == CBS_NODE:
            self._attach_cbs(link)
        elif (scope := mirroring.scope_at(str(address))) is not None:
            self._attach_mirror(link, scope)
        elif address.management:
            self._attach_management(link, address)
        elif isinstance(link, Receiver):
            self._attach_incoming(link, address)
        elif isinstance(link, Sender):
            self._attach_outgoing(link, address)

    def _limit_strangers(self) -> None:
        peer = self._peer
        if not peer.guard.has_token() and peer.connection.link_count > LINKS_WITHOUT_TOKEN_MAX:
            raise BusError(Fault.QUOTA, "Put a token before attaching more links.")

    def _attach_cbs(self, link: Link) -> None:
        self._limit_strangers()
        if isinstance(link, Sender):
            ReplyLink(self._peer, self._replies, CBS_NODE, link).open()
        elif isinstance(link, Receiver):
            serve = partial(cbs.serve, self._peer)
            RequestLink(self._peer, self._replies, CBS_NODE, link, serve).open(
                cbs.REQUEST_BYTES_MAX, cbs.CREDIT
            )

    def _attach_management(self, link: Link, address: Address) -> None:
        need: Need = (address.node, (Right.LISTEN, Right.SEND))
        entity = self._find(address, need)
        if link.remote.properties.get(TRANSFER_DESTINATION) is not None:
            raise BusError(Fault.NOT_IMPLEMENTED, "A request cannot go via another entity.")
        serve = partial(management.serve, self._peer, address)
        bytes_max = entity.message_bytes_max + _REQUEST_OVERHEAD_BYTES
        self._attach_guarded_node(link, address.node.lower(), need, serve, bytes_max)

    def _attach_mirror(self, link: Link, scope: str) -> None:
        node = f"{scope.lower()}/{MIRROR_NODE}"
        need: Need = (mirroring.guarded_path(scope), (Right.MANAGE,))
        self._find(Address(scope), need)
        serve = partial(mirroring.serve, self._peer, scope)
        self._attach_guarded_node(link, node, need, serve, mirroring.REQUEST_BYTES_MAX)

    def _attach_guarded_node(
        self, link: Link, node: str, need: Need, serve: Serve, request_bytes_max: int
    ) -> None:
        peer = self._peer
        if isinstance(link, Sender):
            replies = ReplyLink(peer, self._replies, node, link)
            peer.guard.protect(replies, need)
            replies.open()
        elif isinstance(link, Receiver):
            requests = RequestLink(peer, self._replies, node, link, serve)
            peer.guard.protect(requests, need)
            requests.open(request_bytes_max, management.CREDIT)

    def _attach_incoming(self, link: Receiver, address: Address) -> None:
        needs: list[Need] = [(address.node, (Right.SEND,))]
        entity = self._find_target(address, needs[0])
        destination = link.remote.properties.get(TRANSFER_DESTINATION)
        if destination is None:
            via = self._via(link, entity)
        else:
            via, address = self._catalogue.root_of(entity), read_address(destination)
            needs.append((address.node, (Right.SEND,)))
            entity = self._find_target(address, needs[1])
        if entity.kind is Kind.SUBSCRIPTION:  # for federation, whose messages have an origin
            needs.append((address.node, (Right.MANAGE,)))
        if address.sub_queue or (entity.kind is Kind.SUBSCRIPTION and via is not None):
            raise not_a_target(entity)
        via = None if via is None or via.id == entity.id else via
        sender = EntitySender(self._peer.namespace, entity, via, destination is not None)
        incoming = IncomingLink(self._peer, link, sender)
        self._peer.guard.protect(incoming, *needs)
        incoming.open()

    def _attach_outgoing(self, link: Sender, address: Address) -> None:
        peer, source = self._peer, link.remote.source or Source()
        need: Need = (address.node, (Right.LISTEN,))
        if covers(TEMPORARY_PREFIX, address.path):
            need = dynamic_nodes.NEED
            dynamic_nodes.require_own(peer, self._find_target(address, need))
        entity = self._catalogue.find(address.path) or self._find_target(address, need)
        is_subscriber = entity.is_temporary or subscribes(source)
        if entity.kind is Kind.TOPIC and not address.sub_queue and is_subscriber:
            Subscriber(peer, link, entity, source).start()  # which checks its own rights
            return
        entity = self._find_target(address, need)
        check_receiver(entity, address.sub_queue)
        if entity.kind is Kind.TOPIC and not address.sub_queue and not self._attaches_to_peek():
            raise not_from_a_topic(entity)
        # A durable subscriber asks for copies too, and may give its subscription's own path.
        browses = source.distribution_mode == COPY and not subscribes(source)
        asks_for_session = SESSION_FILTER in source.filter
        has_sessions = entity.description.requires_session and not (address.sub_queue or browses)
        if has_sessions and not asks_for_session:
            raise sessions_required(entity.path)
        if asks_for_session and not has_sessions:
            raise sessions_not_required(address.node)
        via = self._via(link, entity)
        if via is not None and via.id != entity.root_id:
            raise spans_entities()
        selector = read_filters(source).selector if source.filter else None
        outgoing = OutgoingLink(
            peer, link, entity, int(address.sub_queue), source, selector, browses
        )
        self._peer.guard.protect(outgoing, need)
        outgoing.follow()
        if asks_for_session:
            SessionRequest(self._peer, link, outgoing, source).start()
        else:
            outgoing.open(filters=filters_in_force(source, on_topic=False))

    def _attaches_to_peek(self) -> bool:
        """These two SDKs attach a receiver before they peek at a topic's scheduled messages, and
        do report the detach that follows any credit. .NET takes a detach for an empty queue."""
        return self._peer.stated("product") in _PEEKING_PRODUCTS

    def _find(self, address: Address, need: Need) -> Entity:
        self._peer.guard.require(need[0], *need[1])
        return self._peer.find(address.path)

    def _find_target(self, address: Address, need: Need) -> Entity:
        self._peer.guard.require(need[0], *need[1])
        return self._peer.find_target(address.path)

    def _via(self, link: Receiver | Sender, entity: Entity) -> Entity | None:
        scope: _Scope = link.session.context or _Scope(cross_entity=False)
        link.session.context = scope
        if not scope.cross_entity:
            return None
        via = self._catalogue.get(scope.via_id or 0) or self._catalogue.root_of(entity)
        scope.via_id = via.id
        return via
