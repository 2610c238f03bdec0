"""A receiver on a topic, as the AMQP JMS mapping has it: the attach finds or makes a subscription.

unshared, non-durable  a temporary subscription that ends with the link
shared, non-durable    one that ends with the last of its links, on whichever node
durable                an ordinary one, `NAME$CLIENT_ID$D`. Closing its link, as opposed to
                       detaching it, unsubscribes. An attach without a source looks it up

A link takes a hold on its subscription's name, which is how an unshared one stays so.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from trunkline.amqp.errors import AmqpError
from trunkline.amqp.sender import Sender
from trunkline.amqp.termini import COPY, NEVER, Source
from trunkline.gateway.amqp import dynamic_nodes, first_use
from trunkline.gateway.amqp.errors import amqp_error
from trunkline.gateway.amqp.filters import Filters, filters_in_force, read_filters
from trunkline.gateway.amqp.guard import Need
from trunkline.gateway.amqp.late_attach import attach_later, count_temporary
from trunkline.gateway.amqp.outgoing_link import OutgoingLink
from trunkline.gateway.amqp.peer import Peer
from trunkline.model.admin.draft import Draft
from trunkline.model.admin.pacing import paced
from trunkline.model.catalogue import Entity
from trunkline.model.holds import Hold
from trunkline.model.refusals import check_receiver, sessions_required
from trunkline.routing.holds import new_id
from trunkline.servicebus.addresses import SubQueue, subscription_path
from trunkline.servicebus.entities import Kind, Right
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.management import SESSION_FILTER
from trunkline.servicebus.rule_descriptions import DEFAULT_RULE, selector_in

DURABLE_MAX = 1000  # that a credential without Manage may make on one topic
_SHARED = "shared"
_GLOBAL = "global"  # shared by all clients, whatever their ids
_TOPICS = ("topic", "temporary-topic")
_NAME_LENGTH_MAX = 1024
_NOT_IN_A_NAME = re.compile(r"[^\w.-]", re.ASCII)


def subscribes(source: Source) -> bool:
    """Whether the client takes the address for a topic. The SDKs never say."""
    return any(name in source.capabilities for name in (*_TOPICS, _SHARED))


@dataclass(frozen=True)
class _Name:
    own: str  # the application's
    client_id: str  # empty for one that is shared by all clients

    @classmethod
    def of(cls, peer: Peer, link: Sender, capabilities: list[str]) -> "_Name":
        """What follows a | only keeps the names of one connection's links apart."""
        hello = peer.connection.remote_open
        client_id = "" if hello is None or _GLOBAL in capabilities else hello.container_id
        return cls(link.name.partition("|")[0], client_id)

    @property
    def fits(self) -> bool:
        return len(self.own) + len(self.client_id) <= _NAME_LENGTH_MAX

    def path_in(self, topic: Entity, is_durable: bool = True) -> str:
        own, client_id = (_NOT_IN_A_NAME.sub(_escaped, part) for part in (self.own, self.client_id))
        return subscription_path(topic.path, f"{own}${client_id}${'D' if is_durable else 'ND'}")


class Subscriber:
    def __init__(self, peer: Peer, link: Sender, topic: Entity, asked: Source) -> None:
        self._peer = peer
        self._link = link
        self._topic = topic
        self._asked = asked
        self._is_shared = _SHARED in asked.capabilities
        self._is_durable = bool(asked.durable) or asked.expiry_policy == NEVER
        self._need: Need = (
            dynamic_nodes.NEED if topic.is_temporary else (topic.path, (Right.LISTEN,))
        )
        self._filters = Filters(None, False)

    def start(self) -> None:
        peer, topic = self._peer, self._topic
        name = _Name.of(peer, self._link, self._asked.capabilities)
        known = self._known(name) if self._is_durable and name.fits else None
        if known is not None and peer.guard.find(known.path, Right.LISTEN):
            self._need = (known.path, (Right.LISTEN,))
        peer.guard.require(self._need[0], *self._need[1])
        if not name.fits:
            raise BusError(Fault.OUT_OF_RANGE, "The subscription's name or client id is too long.")
        if SESSION_FILTER in self._asked.filter:
            raise BusError(Fault.NOT_ALLOWED, "A topic's subscriber cannot ask for a session.")
        if self._is_durable and topic.is_temporary:
            raise BusError(Fault.NOT_ALLOWED, "A temporary topic has no durable subscriptions.")
        self._filters = read_filters(self._asked)
        if known is not None and known.path.lower() != name.path_in(topic).lower():
            self._open(known, ExitStack())
        else:
            attach = self._attach_durable if self._is_durable else self._attach_non_durable
            attach_later(peer, self._link, partial(attach, name))

    async def look_up(self, subscription: Entity, undo: ExitStack) -> None:
        self._need = (subscription.path, (Right.LISTEN,))
        self._require_removable(subscription)
        await self._hold(subscription.path, undo)
        self._link.on_closing = partial(self._on_closing, subscription, True)
        self._open(subscription, undo)

    def _known(self, name: _Name) -> Entity | None:
        """As on Azure's Standard tier, a plain client may name an administrator's subscription."""
        find = self._peer.namespace.catalogue.find
        found = find(name.path_in(self._topic))
        if found is None and not first_use.is_premium_client(self._peer):
            found = find(subscription_path(self._topic.path, name.own))
        return found

    async def _attach_non_durable(self, name: _Name, undo: ExitStack) -> None:
        namespace, rule = self._peer.namespace, self._filters.rule
        count_temporary(self._peer, self._need, undo)
        if self._is_shared:
            hold = await self._hold(name.path_in(self._topic, is_durable=False), undo, new_id())
            subscription = await namespace.temporaries.subscribe(self._topic, rule, hold.id)
            end = partial(namespace.temporaries.end, subscription)
            undo.callback(namespace.holds.release, hold, end)
        else:
            subscription = await namespace.temporaries.subscribe(self._topic, rule)
            undo.callback(namespace.temporaries.end, subscription)
        self._open(subscription, undo)

    async def _attach_durable(self, name: _Name, undo: ExitStack) -> None:
        namespace, path = self._peer.namespace, name.path_in(self._topic)
        await self._hold(path, undo)
        subscription = namespace.catalogue.find(path)
        if subscription is None or self._is_outdated(subscription):
            actor = self._peer.guard.actor(self._topic.path, Right.LISTEN)
            edits = partial(self._subscribe, path, actor.who)
            subscription = await namespace.administration.by(actor).edit(edits)
        if subscription.description.created_by is not None:
            self._link.on_closing = partial(self._on_closing, subscription, False)
        self._open(subscription, undo)

    def _subscribe(self, path: str, principal: str, draft: Draft) -> Entity:
        """JMS makes a subscription anew when its selector changes, and drops what it held."""
        old = draft.find(path)
        if old is not None and not self._is_outdated(old):
            return old
        if old is not None:
            description = draft.delete(path).description
        else:
            self._check_room(principal)
            description = first_use.description_for(self._peer, Kind.SUBSCRIPTION, principal)
        return draft.create(path, description, [self._filters.rule])

    def _check_room(self, principal: str) -> None:
        subscriptions = self._peer.namespace.catalogue.subscriptions(self._topic.id)
        count = sum(each.description.created_by == principal for each in subscriptions)
        if count >= DURABLE_MAX and not self._peer.guard.find(self._topic.path, Right.MANAGE):
            raise BusError(
                Fault.QUOTA,
                f"A credential without Manage may make {DURABLE_MAX} durable subscriptions of one "
                "topic. Unsubscribe some.",
            )

    def _is_outdated(self, subscription: Entity) -> bool:
        """One that an administrator has made, or given other rules, is never replaced."""
        if len(subscription.rules) != 1 or subscription.rules[0].action is not None:
            return False
        wanted = subscription.rules[0].filter
        is_jms = selector_in(wanted) is not None or (
            wanted == DEFAULT_RULE.filter and subscription.description.created_by is not None
        )
        return is_jms and wanted != self._filters.rule.filter

    async def _hold(self, path: str, undo: ExitStack, hold_id: str | None = None) -> Hold:
        holds = self._peer.namespace.holds
        terms = hashlib.sha256(repr(self._filters).encode()).hexdigest()
        stolen = BusError(Fault.LINK_STOLEN, f"Another consumer has taken over '{path}'.")
        hold = await holds.take(
            self._topic.stores[0],
            path,
            hold_id or path.lower(),
            terms if self._is_shared else None,
            lambda: self._link.detach(amqp_error(stolen)),
        )
        undo.callback(holds.release, hold)
        return hold

    def _open(self, subscription: Entity, undo: ExitStack) -> None:
        peer, asked, filters = self._peer, self._asked, self._filters
        if self._link.ended:
            return
        check_receiver(subscription, SubQueue.MAIN)
        if subscription.description.requires_session:
            raise sessions_required(subscription.path)
        is_by_rule = [rule.filter for rule in subscription.rules] == [filters.rule.filter]
        selector = None if is_by_rule else filters.selector
        outgoing = OutgoingLink(peer, self._link, subscription, int(SubQueue.MAIN), asked, selector)
        peer.guard.protect(outgoing, self._need)
        if filters.no_local:
            stop_skipping = peer.skip_locally(subscription)
            if not self._is_durable:
                undo.callback(stop_skipping)
        outgoing.on_end = undo.pop_all().close
        outgoing.source = replace(
            outgoing.source,
            distribution_mode=COPY,
            durable=min(asked.durable or 0, 1) or None,  # unsettled deliveries end with the link
            expiry_policy=NEVER if self._is_durable else outgoing.source.expiry_policy,
            capabilities=[
                each for each in asked.capabilities if each in (*_TOPICS, _SHARED, _GLOBAL)
            ],
        )
        outgoing.follow()
        outgoing.open(filters=filters_in_force(asked, on_topic=True))

    def _require_removable(self, subscription: Entity) -> Right:
        right = Right.LISTEN if subscription.description.created_by else Right.MANAGE
        self._peer.guard.require(self._topic.path, right)
        return right

    def _on_closing(
        self, subscription: Entity, insists: bool, answer: Callable[[AmqpError | None], None]
    ) -> None:
        """A consumer that merely closes leaves a shared subscription to the others."""

        async def unsubscribe() -> None:
            self._is_shared = False
            try:
                with ExitStack() as undo:
                    right = self._require_removable(subscription)
                    actor = self._peer.guard.actor(self._topic.path, right)
                    await self._hold(subscription.path, undo)
                    editor = self._peer.namespace.administration.by(actor)
                    await editor.delete(subscription.path, subscription.id)
            except BusError as error:
                is_left = error.fault is Fault.RESOURCE_LOCKED and not insists
                answer(None if is_left else amqp_error(error))
            else:
                answer(None)

        self._peer.spawn(unsubscribe())


def look_up_durable(peer: Peer, link: Sender) -> None:
    """For an attach without a source, which is how JMS begins to unsubscribe."""
    catalogue = peer.namespace.catalogue
    is_global = link.name.endswith(f"|{_GLOBAL}")
    name = _Name.of(peer, link, [_GLOBAL] if is_global else link.remote.desired_capabilities)
    if not peer.guard.has_token():
        raise peer.guard.refuse("", Right.LISTEN)

    async def attach(undo: ExitStack) -> None:
        topics = [each for each in catalogue.entities() if each.kind is Kind.TOPIC and name.fits]
        found = [
            (topic, subscription)
            async for topic in paced(topics)
            if (subscription := catalogue.find(name.path_in(topic)))
            and peer.guard.find(subscription.path, Right.LISTEN)
        ]
        if not found:
            text = f"No durable subscription that this client may use is named '{name.own:.80}'."
            raise BusError(Fault.NOT_FOUND, text)
        if len(found) > 1:
            raise BusError(
                Fault.NOT_ALLOWED,
                f"Both '{found[0][1].path}' and '{found[1][1].path}' have that name. Delete the "
                "one that you mean through the administration API.",
            )
        topic, subscription = found[0]
        asked = Source(topic.path, durable=1, capabilities=[_TOPICS[0]])
        await Subscriber(peer, link, topic, asked).look_up(subscription, undo)

    attach_later(peer, link, attach)


def _escaped(character: re.Match[str]) -> str:
    return "".join(f"~{byte:02X}" for byte in character[0].encode())
