"""A connection and its links, as an operator sees them. Most of it is the client's own word."""

from typing import Any

from trunkline.amqp.link import Link
from trunkline.amqp.sender import Sender
from trunkline.amqp.termini import Coordinator
from trunkline.gateway.amqp.holders import cut_text, holder_of, said
from trunkline.gateway.amqp.outgoing_link import OutgoingLink
from trunkline.gateway.amqp.peer import Peer
from trunkline.model.commands import SessionLock
from trunkline.routing.holders import sequence_numbers
from trunkline.servicebus.addresses import parse_address
from trunkline.servicebus.management import CBS_NODE
from trunkline.servicebus.message_json import time_text

SEQUENCES_LISTED = 10  # of what a link holds


def entity_links(peer: Peer) -> list[Link]:
    """A link that waits for a session is one, though its attach has no answer yet."""
    return [
        link
        for link in peer.connection.links()
        if link.address != CBS_NODE and not isinstance(link.remote.target, Coordinator)
    ]


def session_lock_of(link: Link) -> SessionLock | None:
    handler = link.handler if isinstance(link, Sender) else None
    return handler.session_lock if isinstance(handler, OutgoingLink) else None


def connection_json(peer: Peer, links_max: int) -> dict[str, Any]:
    links = entity_links(peer)
    links.sort(key=lambda link: (_is_management(link), -link.unsettled_count))
    held: dict[Link, list[bytes]] = {link: [] for link in links}
    for delivery in peer.connection.deliveries():
        if delivery.link in held:
            held[delivery.link].append(delivery.tag)
    receivers = [link for link in links if not (link.is_receiver or _is_management(link))]
    facts = holder_of(peer, links[0] if links else None)
    return {
        "id": facts.pop("connection"),
        **facts,
        "port": peer.port,
        "user_agent": said(peer, "user-agent"),
        "opened_time": time_text(peer.opened_ms),
        "age_s": max(peer.namespace.clock.now_ms() - peer.opened_ms, 0) // 1000,
        "link_count": len(links),
        "credit": sum(link.credit for link in receivers),
        "unsettled": sum(len(held[link]) for link in receivers),
        "sessions": len(peer.sessions),
        "links": [_link_json(peer, link, held[link]) for link in links[:links_max]],
    }


def _link_json(peer: Peer, link: Link, tokens: list[bytes]) -> dict[str, Any]:
    """The role is the client's."""
    role = "management" if _is_management(link) else "sender" if link.is_receiver else "receiver"
    shown: dict[str, Any] = {
        "entity": parse_address(link.address or "").node or None,  # JMS may name none
        "role": role,
        "name": cut_text(link.name),
        "client_id": holder_of(peer, link)["client_id"],
        "credit": link.credit,
    }
    if role != "receiver":
        return shown
    lock = session_lock_of(link)
    return shown | {
        "unsettled": len(tokens),
        "sequence_numbers": sequence_numbers(tokens[:SEQUENCES_LISTED]),
        "session_id": lock.session if lock else None,
    }


def _is_management(link: Link) -> bool:
    return parse_address(link.address or "").management
