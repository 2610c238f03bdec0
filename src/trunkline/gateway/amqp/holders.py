"""Who is at the other end of a connection or link. Most of it is the client's own word."""

from trunkline.amqp.link import Link
from trunkline.amqp.termini import Source, Target
from trunkline.gateway.amqp.peer import Peer
from trunkline.routing.holders import TEXT_CHARS_MAX, Holder

# Where an application's identifier for a sender or receiver arrives. Java's SDK has these link
# properties. Those below make it the address of their own end of the link. Python's, like JMS and
# most plain AMQP clients, makes it the id of the connection's container.
_IDENTIFIER_PROPERTIES = ("com.microsoft:client-identifier", "com.microsoft:receiver-name")
_NAME_THEIR_END = ("azsdk-net-", "azsdk-js-")


def holder_of(peer: Peer, link: Link | None = None) -> Holder:
    hello = peer.connection.remote_open
    product, version = (said(peer, name) for name in ("product", "version"))
    return {
        "connection": peer.id,
        "protocol": peer.protocol,
        "address": peer.guard.address,
        "who": ", ".join(peer.guard.principals) or None,
        "sdk": " ".join(filter(None, (product, version))) or None,
        "client_id": (link and _identifier(peer, link)) or cut_text(hello and hello.container_id),
    }


def _identifier(peer: Peer, link: Link) -> str | None:
    for name in _IDENTIFIER_PROPERTIES:
        if stated := cut_text(link.remote.properties.get(name)):
            return stated
    own_end = link.remote.source if link.is_receiver else link.remote.target
    names_it = any(mark in (said(peer, "user-agent") or "") for mark in _NAME_THEIR_END)
    return cut_text(own_end.address) if names_it and isinstance(own_end, Source | Target) else None


def said(peer: Peer, name: str) -> str | None:
    hello = peer.connection.remote_open
    return cut_text(hello.properties.get(name)) if hello else None


def cut_text(value: object) -> str | None:
    if isinstance(value, bytes):
        value = value[:TEXT_CHARS_MAX].decode(errors="replace")
    return str(value[:TEXT_CHARS_MAX]) or None if isinstance(value, str) else None
