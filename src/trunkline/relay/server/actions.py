"""The relay's requests: who may make them, and what each one does."""

import logging
import re
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, unquote

from aiohttp import web
from multidict import CIMultiDict

from trunkline.gateway.auth import Authority, Grant, unauthorized
from trunkline.model.catalogue import Catalogue, Entity
from trunkline.relay import protocol
from trunkline.relay.protocol import ControlMessage
from trunkline.relay.server.channel import Channel, Joined, Permit, node_of
from trunkline.relay.server.handshake import (
    Denial,
    require_handshake,
    subprotocols,
    take_over,
    upgrade,
)
from trunkline.relay.server.hub import TICKET_PARAMETER, Arrival, Hub, Summons, splice
from trunkline.relay.server.peers import Peers
from trunkline.relay.server.requests import relay_request
from trunkline.relay.websocket import GOING_AWAY, WebSocket
from trunkline.servicebus.entities import Right
from trunkline.servicebus.errors import BusError

if TYPE_CHECKING:
    from trunkline.cluster.node import ClusterNode

HEADERS_BYTES_MAX = 64 * 1024  # as JSON

_log = logging.getLogger(__name__)


class Actions:
    def __init__(
        self, catalogue: Catalogue, authority: Authority, node: "ClusterNode | None"
    ) -> None:
        self._catalogue = catalogue
        self._authority = authority
        self.hub = Hub(catalogue, authority.clock, node.local.id if node else "0")
        self.peers = Peers(self.hub, node.mesh if node else None)

    async def http(self, request: web.Request, entity: Entity) -> web.StreamResponse:
        try:
            if "websocket" in request.headers.get("Upgrade", "").lower():
                raise Denial(400, f"WebSockets connect to /$hc/{entity.path}.")
            target = _target(request, request.rel_url.raw_path)
            headers = protocol.end_to_end(await self._admit_sender(request, entity, target))
            return await relay_request(self.hub, entity, request, target, _as_json(headers))
        except Denial as refusal:
            return refusal.response()

    async def websocket(self, request: web.Request, entity: Entity | None) -> web.StreamResponse:
        try:
            require_handshake(request)
            action = request.query.get("sb-hc-action", "").lower()
            if action in ("accept", "request"):
                await self._join(request)
            elif action not in ("listen", "connect"):
                raise Denial(400, "sb-hc-action must be listen, connect, accept or request.")
            elif entity is None or (action == "listen" and not _names(request, entity)):
                path = request.match_info["path"].strip("/")
                await self._verify(request, path)  # names are not for strangers to probe
                raise Denial(404, f"There is no hybrid connection '{path}'.")
            elif action == "listen":
                await self._listen(request, entity)
            else:
                await self._connect(request, entity)
        except Denial as refusal:
            return refusal.response()
        except ConnectionError:
            pass
        return web.Response()  # never sent: the connection is no longer aiohttp's

    async def _listen(self, request: web.Request, entity: Entity) -> None:
        grant = await self._verify(request, entity.path)
        _require(grant, Right.LISTEN, entity.path)
        if self._catalogue.get(entity.id) is None:
            raise Denial(404, f"The hybrid connection '{entity.path}' was deleted.")
        # Behind a proxy that ends TLS. The header affects nobody but the listener that sent it.
        secure = request.secure or request.headers.get("X-Forwarded-Proto") == "https"
        origin = f"{'wss' if secure else 'ws'}://{request.host}"
        _log.info("relay.listening", extra={"entity": entity.path, "key": grant.name})
        socket = WebSocket(client=False, ends_on_silence=True)
        answer = take_over(request, socket)
        permit = Permit(self._authority, grant, entity.path, socket)
        channel = Channel(entity.id, origin, socket, permit)
        self.hub.add(channel)
        # A listener that hears it is listening can be reached through any node.
        self.hub.tasks.start(self.peers.announce(channel)).add_done_callback(lambda _: answer())

    async def _connect(self, request: web.Request, entity: Entity) -> None:
        target = _target(request, "/" + request.rel_url.raw_path.split("/", 2)[2])
        headers = await self._admit_sender(request, entity, target)
        headers.popall("Sec-WebSocket-Extensions", None)  # neither leg is compressed
        fields: dict[str, object] = {"connectHeaders": _as_json(headers)}
        if trace_id := request.query.get("sb-hc-id"):
            fields["id"] = trace_id
        summons = Summons(ControlMessage("accept", fields), target, protocol.ACCEPT_WAIT_S)
        with self.hub.waiting(entity):
            joined = await self.hub.summon(entity, summons)
        if not isinstance(joined, Joined):
            raise Denial(502, "The listener answered a connection as if it were a request.")
        chosen = joined.subprotocol if joined.subprotocol in subprotocols(request) else None
        try:
            sender = upgrade(request, chosen)
        except ConnectionError:
            self.hub.release(joined.socket)
            raise
        carrying = splice(sender, joined.socket, normal_close_as=GOING_AWAY)
        self.hub.carry(carrying, entity.id, sender, joined.socket)

    async def _join(self, request: web.Request) -> None:
        # Only what follows the ticket is the listener's. What precedes it is the sender's query.
        _, _, added = request.rel_url.raw_query_string.rpartition(f"{TICKET_PARAMETER}=")
        ticket, _, added = added.partition("&")
        subprotocol = next(iter(subprotocols(request)), None)
        arrival = Arrival(ticket, subprotocol, _rejection(added))
        if self.peers.knows(node_of(ticket)):
            await self.peers.pass_on(arrival, lambda: upgrade(request, subprotocol))
        else:
            self.hub.admit(arrival, lambda: upgrade(request, subprotocol))

    async def _admit_sender(
        self, request: web.Request, entity: Entity, target: str
    ) -> CIMultiDict[str]:
        """Returns the headers that the listener may see."""
        headers = request.headers.copy()
        headers.popall(protocol.TOKEN_HEADER, None)
        if entity.description.requires_client_authorization:
            whole_path = unquote(target.partition("?")[0]).strip("/")
            _require(await self._verify(request, entity.path), Right.SEND, entity.path, whole_path)
            if not _relay_token(request):
                headers.popall("Authorization", None)
        return headers

    async def _verify(self, request: web.Request, path: str) -> Grant:
        token = _relay_token(request) or request.headers.get("Authorization")
        if not token:
            header = protocol.TOKEN_HEADER
            raise Denial(401, f"The request has no token. Send one in {header} or sb-hc-token.")
        try:
            return await self._authority.verify_token(token, path)
        except BusError as error:
            raise Denial(error.fault.status, error.description) from None


def _relay_token(request: web.Request) -> str | None:
    return request.query.get("sb-hc-token") or request.headers.get(protocol.TOKEN_HEADER)


def _require(grant: Grant, right: Right, *paths: str) -> None:
    if not any(grant.allows(path, right) for path in paths):
        raise Denial(403, unauthorized(paths[0], right).description)


def _names(request: web.Request, entity: Entity) -> bool:
    return request.match_info["path"].strip("/").lower() == entity.path.lower()


def _target(request: web.Request, path: str) -> str:
    if protocol.climbs(path):  # a token may be for only a part of the service's paths
        raise Denial(400, "A relayed path may not contain '..'.")
    query = protocol.own_query(request.rel_url.raw_query_string)
    return f"{path}?{query}" if query else path


def _as_json(headers: CIMultiDict[str]) -> dict[str, str]:
    merged = protocol.header_object(headers)
    if len(ControlMessage("", merged).text()) > HEADERS_BYTES_MAX:
        raise Denial(431, f"The headers are larger than {HEADERS_BYTES_MAX} bytes.")
    return merged


def _rejection(query: str) -> tuple[int, str] | None:
    # Older libraries leave out the prefix.
    given = {name.removeprefix("sb-hc-"): values[0] for name, values in parse_qs(query).items()}
    if "statusCode" not in given:
        return None
    if not re.fullmatch("[45][0-9][0-9]", given["statusCode"]):
        raise Denial(400, f"{protocol.STATUS_PARAMETER} must be a number from 400 to 599.")
    return int(given["statusCode"]), given.get("statusDescription", "The listener refused.")
