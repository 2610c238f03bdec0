"""This node's answers when any node is asked who is connected, or who holds a lock."""

from itertools import groupby
from operator import attrgetter
from typing import Any

from trunkline.amqp.delivery import Delivery
from trunkline.amqp.errors import CONNECTION_FORCED, AmqpError
from trunkline.amqp.protocol import AmqpProtocol
from trunkline.gateway.amqp.describing import (
    connection_json,
    entity_links,
    session_lock_of,
)
from trunkline.gateway.amqp.holders import holder_of
from trunkline.gateway.amqp.peer import Peer
from trunkline.model.admin.pacing import paced
from trunkline.routing import holders
from trunkline.routing.namespace import Namespace

LIST = "connections.list"
CLOSE = "connections.close"
LINKS_LISTED = 20  # of each connection in a page
LINKS_OF_ONE_LISTED = 2000


class Roster:
    def __init__(self, namespace: Namespace) -> None:
        self._holders = namespace.holders
        self._by_id: dict[str, tuple[Peer, AmqpProtocol]] = {}
        namespace.nodes.answer(LIST, self._list)
        namespace.nodes.answer(CLOSE, self._close)
        namespace.nodes.answer(holders.CALL, self._find_holders)

    def add(self, peer: Peer, protocol: AmqpProtocol) -> None:
        self._by_id[peer.id] = peer, protocol
        protocol.lost.add_done_callback(lambda _: self._by_id.pop(peer.id, None))
        peer.connection.on_abandoned = lambda deliveries: self._remember(peer, deliveries)

    def _open(self, connection_id: str) -> Peer | None:
        peer, _ = self._by_id.get(connection_id, (None, None))
        return None if peer is None or peer.connection.closed else peer

    async def _list(self, asked: Any) -> dict[str, Any]:
        """One connection by its `id`, or the first `limit` past `after` that mention `text`."""
        if "id" in asked:
            peer = self._open(asked["id"])
            return {"connections": [connection_json(peer, LINKS_OF_ONE_LISTED)] if peer else []}
        page: list[dict[str, Any]] = []
        async for each in paced(sorted(each for each in self._by_id if each > asked["after"])):
            if len(page) == asked["limit"]:
                break
            if (peer := self._open(each)) and _mentions(peer, asked["text"].casefold()):
                page.append(connection_json(peer, LINKS_LISTED))
        return {"connections": page, "total": len(self._by_id)}

    def _close(self, connection_id: Any) -> bool:
        if self._open(connection_id) is None:
            return False
        error = AmqpError(CONNECTION_FORCED, "An operator has closed the connection.")
        self._by_id[connection_id][1].say_goodbye(error)
        return True

    async def _find_holders(self, asked: Any) -> dict[str, list[list[Any]]]:
        """Of the locks with these `tokens`, and of the sessions whose locks have these `owners`."""
        tokens, owners = set(asked["tokens"]), set(asked["owners"])
        messages: dict[bytes, holders.Holder] = {}
        sessions = []
        async for peer, _ in paced(list(self._by_id.values())):
            for delivery in peer.connection.deliveries() if tokens else ():
                if delivery.tag in tokens:
                    messages[delivery.tag] = holder_of(peer, delivery.link)
            for link in entity_links(peer) if owners and peer.sessions else ():
                lock = session_lock_of(link)
                if lock and lock.owner in owners:
                    sessions.append([lock.owner, holder_of(peer, link) | {"connected": True}])
        found = self._holders.find(tokens) | messages
        return {
            "tokens": [[token, self._with_presence(holder)] for token, holder in found.items()],
            "owners": sessions,
        }

    def _with_presence(self, holder: holders.Holder) -> holders.Holder:
        if "connection" not in holder:
            return holder
        return holder | {"connected": self._open(holder["connection"]) is not None}

    def _remember(self, peer: Peer, deliveries: list[Delivery]) -> None:
        """As on Azure, their locks outlast their links."""
        described: dict[object, holders.Holder] = {}
        for link, group in groupby(deliveries[: holders.LOCKS_REMEMBERED], attrgetter("link")):
            if link not in described:
                described[link] = holder_of(peer, link)
            self._holders.note([each.tag for each in group], described[link])


def _mentions(peer: Peer, text: str) -> bool:
    if not text:
        return True
    links = entity_links(peer)
    facts = [value for link in (None, *links) for value in holder_of(peer, link).values()]
    return any(text in (each or "").casefold() for each in (*facts, *(k.address for k in links)))
