"""The AMQP side of a node: its connections, and what the catalogue's changes mean for them."""

import asyncio
import uuid
from functools import partial

from trunkline.amqp.connection import Connection
from trunkline.amqp.errors import CONNECTION_FORCED, AmqpError
from trunkline.amqp.limits import Limits
from trunkline.amqp.link import Link
from trunkline.amqp.performatives import Open
from trunkline.amqp.protocol import AmqpProtocol
from trunkline.amqp.sasl import ANONYMOUS, PLAIN, Login, SaslServer
from trunkline.amqp.types import Symbol
from trunkline.gateway import auth, refusals
from trunkline.gateway.amqp.attaching import Attacher
from trunkline.gateway.amqp.errors import amqp_error
from trunkline.gateway.amqp.peer import EntityLink, Peer
from trunkline.gateway.amqp.roster import Roster
from trunkline.gateway.auth import Authority
from trunkline.gateway.memory.accounts import Account
from trunkline.gateway.memory.client_memory import ClientMemory
from trunkline.gateway.memory.limits import WORKING_BYTES_MAX
from trunkline.gateway.meter import Meter
from trunkline.gateway.turns import in_turns
from trunkline.model.catalogue import Entity
from trunkline.routing.namespace import Namespace
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.extensions import NAMESPACE_ID, ORIGINS_CAPABILITY, POSITIONS_CAPABILITY

# With the first two, the client goes on to put a token.
MECHANISMS = ("MSSBCBS", ANONYMOUS, PLAIN)
JMS_CAPABILITIES = ("ANONYMOUS-RELAY", "DELAYED_DELIVERY", "SHARED-SUBS")
_JWT_USER = "$jwt"  # with which Microsoft's JMS library gives a token as the password
LIMITS = Limits(queued_bytes_high=WORKING_BYTES_MAX)
_CLOSE_WAIT_S = 0.5


class AmqpGateway:
    def __init__(
        self,
        namespace: Namespace,
        authority: Authority,
        namespace_id: str | None = None,
        memory: ClientMemory | None = None,
    ) -> None:
        self.namespace = namespace
        self.namespace_id = namespace_id or uuid.uuid4().hex
        self.authority = authority
        self.clients: dict[Client, None] = {}
        self.links_by_entity: dict[int, set[EntityLink]] = {}
        self.memory = memory or ClientMemory()
        self._roster = Roster(namespace)
        authority.rates.share_with(namespace.nodes)
        self._unwatch = namespace.catalogue.watch(self._catalogue_changed)

    def protocol(self) -> AmqpProtocol:
        client = Client(self)
        self.clients[client] = None
        self._roster.add(client.peer, client.protocol)
        client.protocol.lost.add_done_callback(lambda _: self.clients.pop(client))
        return client.protocol

    async def close(self) -> None:
        self._unwatch()
        protocols = [client.protocol for client in self.clients]
        for protocol in protocols:
            protocol.finish_work()
            protocol.connection.close(AmqpError(CONNECTION_FORCED, "The server is stopping."))
        if protocols:
            await asyncio.wait([protocol.lost for protocol in protocols], timeout=_CLOSE_WAIT_S)
        for protocol in protocols:
            protocol.abort()

    def _catalogue_changed(self, old: Entity | None, new: Entity | None) -> None:
        if old is not None:
            in_turns(list(self.links_by_entity.get(old.id, ())), partial(self._tell, old.id))
        rules = old and old.description.authorization_rules
        keys_changed = old is None and new is None
        if keys_changed or (rules and rules != (new and new.description.authorization_rules)):
            in_turns(list(self.clients), Client.keys_changed)

    def _tell(self, entity_id: int, link: EntityLink) -> None:
        if link in self.links_by_entity.get(entity_id, ()):
            link.entity_changed(self.namespace.catalogue.get(entity_id))


class Client:
    """Handles one connection."""

    def __init__(self, gateway: AmqpGateway) -> None:
        namespace = gateway.namespace
        hello = Open(
            namespace.catalogue.name,
            offered_capabilities=[ORIGINS_CAPABILITY, POSITIONS_CAPABILITY, *JMS_CAPABILITIES],
        )
        hello.properties[Symbol(NAMESPACE_ID)] = gateway.namespace_id
        self.protocol = AmqpProtocol(self, SaslServer(MECHANISMS, self._log_in), hello, LIMITS)
        self.peer = Peer(
            namespace,
            gateway.authority,
            self.protocol.connection,
            Account(gateway.memory, ""),
            gateway.links_by_entity,
        )
        self._attacher = Attacher(self.peer)
        self._memory = gateway.memory
        self._counted = 0
        self._refusal: BusError | None = None
        self._early_links: list[Link] | None = None  # while the token of a sign-in is verified
        self.protocol.on_connected = self._connected

    def on_open(self, connection: Connection) -> None:
        if self._refusal is not None:
            connection.close(amqp_error(self._refusal))

    def on_attach(self, link: Link) -> None:
        if self._early_links is not None:
            self._early_links.append(link)
            return
        try:
            self._recount()
            self.peer.account.check()
            self._attacher.attach(link)
        except BusError as error:
            link.detach(amqp_error(error))

    def on_close(self, error: AmqpError | None) -> None:
        self.peer.guard.stop()

    def keys_changed(self) -> None:
        if not self.protocol.connection.closed:
            self.peer.guard.review(keys_changed=True)

    def _connected(self, transport: asyncio.Transport) -> None:
        meter: Meter | None = transport.get_extra_info("meter")
        if meter is None:  # it did not come through a listener
            account = self._memory.open("")
            account.sign_in()
            account.on_end = lambda error, _: self._say_goodbye(error)
            self.protocol.lost.add_done_callback(lambda _: account.close())
        else:
            account = meter.account
            meter.slices = transport is not meter  # only for a WebSocket's frames
            meter.say_goodbye = self._say_goodbye
            self.protocol.share_server(account.turns.call, self._recount)
        self.peer.account = account
        self.peer.guard.log_refusal = account.log_refusal
        peer_name = transport.get_extra_info("peername") or (None, None)
        self.peer.guard.address, self.peer.port = peer_name[:2]
        carrier = "amqp" if meter in (None, transport) else "ws"
        self.peer.protocol = carrier + "s" * (transport.get_extra_info("sslcontext") is not None)
        account.on_pause = self._pause

    def _pause(self, paused: bool) -> None:
        """Through the engine, which then knows that the peer's silence is our doing."""
        if paused:
            self.peer.connection.pause_reading()
        else:
            self.peer.connection.resume_reading()

    def _say_goodbye(self, error: BusError) -> None:
        self.protocol.say_goodbye(amqp_error(error))

    def _recount(self) -> None:
        connection, account = self.peer.connection, self.peer.account
        standing = connection.standing_bytes()
        size = standing + connection.buffered_bytes()
        change, self._counted = size - self._counted, size
        account.standing = standing + self.peer.guard.held_bytes
        account.count(change)
        if change > 0 and connection.partial_bytes:
            account.pace()

    async def _verify_token(self, token: str) -> None:
        """SASL cannot wait for an issuer. So it admits the client, and a refusal comes later."""
        auth.caller.set(self.peer.account)
        connection = self.peer.connection
        try:
            grant = await self.peer.authority.verify_token(token)
            if not connection.closed:
                self.peer.guard.put("", grant)
        except BusError as error:
            self._refusal = error
            if connection.remote_open is not None:
                self.on_open(connection)
        finally:
            links, self._early_links = self._early_links or [], None
            for link in links:
                if not link.ended:
                    self.on_attach(link)
            connection.resume_reading()

    def _log_in(self, login: Login) -> bool:
        if login.mechanism == PLAIN and login.username == _JWT_USER:
            self._early_links = []
            self.peer.connection.pause_reading()
            self.peer.spawn(self._verify_token(login.password))
        elif login.mechanism == PLAIN:
            # That library also takes ";UseDevelopmentEmulator=true" for a part of the key.
            key = login.password.partition(";")[0]
            restore = auth.caller.set(self.peer.account)
            try:
                grant = self.peer.authority.verify_key(login.username, key)
            except BusError as error:
                refusals.count(error.fault)
                return False
            finally:
                auth.caller.reset(restore)
            self.peer.guard.put("", grant)
        return True
