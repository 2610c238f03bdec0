"""One server, put together: folder, ports, namespace, gateway and listener.

    async with run_node(Settings(data=folder, ports=(0,)), clock) as node:
        print(node.connection.text())

Leaving the block stops it in the reverse order: no new connections, then the open ones, and the
stores last, so that whatever was promised to a client is on disk.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web as aioweb

from trunkline.gateway.amqp.server import AmqpGateway
from trunkline.gateway.auth import Authority, Issuer
from trunkline.gateway.http import administration as admin_api
from trunkline.gateway.http import metrics, web, websocket_upgrade
from trunkline.gateway.http import runtime as runtime_api
from trunkline.gateway.http.operations import routes as console_routes
from trunkline.gateway.listener import PlainTextRule, PortListener, ProtocolFactory, is_loopback
from trunkline.gateway.memory.client_memory import ClientMemory
from trunkline.gateway.memory.limits import MIB, MemoryLimits
from trunkline.gateway.tls_identity import TlsIdentity
from trunkline.model.catalogue import Entity
from trunkline.model.clock import Clock
from trunkline.relay.server.front import Relay
from trunkline.routing.namespace import Namespace
from trunkline.server.certificates import checked_names, require_names
from trunkline.server.config.settings import LimitSettings, OidcSettings, Settings
from trunkline.server.errors import UserError
from trunkline.server.folder import (
    AUTHORITY_FILE,
    CA_FILE,
    CONNECTION_STRING_FILE,
    DataFolder,
    data_folder,
    write_file,
)
from trunkline.server.listening import implied_names, listening_addresses, open_ports
from trunkline.server.local import open_local
from trunkline.server.modes import Mode
from trunkline.server.opening import Opened, Opener, Opening
from trunkline.servicebus.connection_string import ROOT_KEY_NAME, ConnectionString
from trunkline.servicebus.entities import Right

if TYPE_CHECKING:
    from trunkline.cluster.node import ClusterNode
    from trunkline.testing.kit import Kit

_WRITE_PATIENCE_S = 0.1

_log = logging.getLogger(__name__)


@dataclass
class Node:
    settings: Settings
    folder: Path
    addresses: list[str]
    ports: list[int]
    certificate_names: list[str]
    namespace: Namespace
    cluster: "ClusterNode | None"
    authority: Authority
    gateway: AmqpGateway
    exits: AsyncExitStack  # for a part that has something to close when the node stops

    @property
    def ca_file(self) -> Path:
        return self.folder / CA_FILE

    @property
    def connection(self) -> ConnectionString:
        """For this machine, with the root key or, if that is gone, another that may manage."""
        managing = [key for key in self.namespace.catalogue.keys if Right.MANAGE in key.rights]
        key = min(managing, key=lambda key: key.name != ROOT_KEY_NAME, default=None)
        local = {"127.0.0.1", "0.0.0.0"} & set(self.addresses)
        return ConnectionString(
            "localhost" if local else self.addresses[0],
            self.ports[0],
            key_name=key.name if key else None,
            key=key.primary_key if key else None,
            plain_text=True,
        )


def open_namespace(opening: Opening) -> AbstractAsyncContextManager[Opened]:
    """In PostgreSQL if the settings name a store, or else in the data folder."""
    if not opening.settings.store:
        return open_local(opening)
    from trunkline.server.cluster_opening import open_cluster  # most servers never need it

    return open_cluster(opening)


def routes(node: Node, amqp: ProtocolFactory) -> list[aioweb.RouteDef]:
    """The first match wins, and the administration API matches everything."""
    relay = Relay(node.namespace, node.cluster, node.authority, node.exits)
    return [
        *websocket_upgrade.routes(amqp),
        *metrics.routes(node.gateway, node.cluster),
        *console_routes.routes(node.gateway, node.cluster, node.exits),
        *relay.routes(
            *runtime_api.routes(node.namespace, node.authority),
            *admin_api.routes(node.namespace, node.authority, relay.listener_count),
        ),
    ]


@asynccontextmanager
async def run_node(
    settings: Settings,
    clock: Clock | None = None,
    mode: Mode | None = None,
    *,
    opener: Opener = open_namespace,
    prepare: Callable[[Namespace], Awaitable[object]] | None = None,
    is_local: PlainTextRule = is_loopback,
) -> AsyncIterator[Node]:
    """`prepare` runs on the open namespace before any client is let in."""
    clock, mode = clock or Clock(), mode or Mode()
    hostnames = checked_names(settings.hostnames)
    addresses = listening_addresses(settings.host)
    issuer = _issuer(settings.oidc, clock) if settings.oidc else None
    plain_text_from = (lambda _: True) if settings.allow_plain_text else is_local
    kit = _test_kit() if mode.is_testing else None
    async with AsyncExitStack() as exits:
        folder = exits.enter_context(DataFolder(data_folder(settings.data)))
        sockets = [exits.enter_context(each) for each in open_ports(addresses, settings, mode)]
        mode.claim(folder)
        new_names = [*hostnames, *implied_names(settings.host, addresses)]
        opening = Opening(folder.path, settings, clock, new_names, mode.namespace_name, mode.key)
        if kit:  # tokens keep the real clock, or each advance would expire them
            opening = replace(opening, clock=kit.clock, make_broker=kit.make_port)
        namespace, cluster = await exits.enter_async_context(opener(opening))
        names = require_names(folder.path, [] if settings.tls_cert else hostnames)
        identity = _tls_identity(folder.path, settings)
        if prepare:
            await prepare(namespace)

        authority = Authority(namespace.catalogue, clock, issuer, [*names, *hostnames])
        # A copy of a data folder keeps its incarnation, and is another namespace all the same.
        shared_id = namespace.catalogue.incarnation if cluster else None
        gateway = AmqpGateway(namespace, authority, shared_id, _memory(settings.limits))
        ports = list(dict.fromkeys(each.getsockname()[1] for each in sockets))
        node = Node(
            settings,
            folder.path,
            addresses,
            ports,
            names,
            namespace,
            cluster,
            authority,
            gateway,
            exits,
        )
        amqp = kit.traced(gateway.protocol) if kit else gateway.protocol
        controls = kit.routes(gateway, prepare) if kit else []
        app = web.build_app(
            [*controls, *routes(node, amqp)],
            plain_text_from,
            namespace.trouble,
            namespace.degradation,
        )
        http = await exits.enter_async_context(web.serving(app))
        exits.push_async_callback(gateway.close)  # before HTTP, which carries its WebSockets
        http = kit.traced(http) if kit else http
        listener = PortListener(amqp, http, identity.context, plain_text_from, gateway.memory)
        exits.callback(listener.close)
        await listener.start(sockets)

        _record_connection(node.folder, node.connection)
        writer = exits.enter_context(ThreadPoolExecutor(1, "connection-string"))
        exits.callback(namespace.catalogue.watch(partial(_follow_keys, node, writer)))
        yield node


def _memory(limits: LimitSettings) -> ClientMemory:
    return ClientMemory(
        MemoryLimits(
            server_bytes=limits.memory_mib * MIB,
            connections_per_address=limits.connections_per_address,
            failed_sign_ins_per_minute=limits.failed_sign_ins_per_minute,
        )
    )


def _test_kit() -> "Kit":
    from trunkline.testing.kit import Kit  # no other server even loads it

    return Kit()


def _record_connection(folder: Path, connection: ConnectionString) -> None:
    write_file(folder / CONNECTION_STRING_FILE, f"{connection.text()}\n".encode())


def _follow_keys(
    node: Node, writer: ThreadPoolExecutor, old: Entity | None, new: Entity | None
) -> None:
    def record(connection: ConnectionString) -> None:
        try:
            _record_connection(node.folder, connection)
        except OSError as error:  # the change of keys is committed, and must not seem to fail
            _log.error("connection_string.not_written", extra={"reason": str(error)})

    if not (old or new):  # the keys changed, not an entity
        # The next command needs the file, but a slow disk must not hold up the whole server.
        wait([writer.submit(record, node.connection)], _WRITE_PATIENCE_S)


def _tls_identity(folder: Path, settings: Settings) -> TlsIdentity:
    certificate, key = settings.tls_cert, settings.tls_key
    if key and not certificate:
        raise UserError("--tls-key needs --tls-cert.")
    try:
        own_files = (certificate, key or certificate) if certificate else None
        return TlsIdentity(folder / AUTHORITY_FILE, own_files)
    except ValueError as error:
        raise UserError(str(error)) from None


def _issuer(oidc: OidcSettings, clock: Clock) -> Issuer:
    from trunkline.gateway.oidc import OidcIssuer, Permission  # most servers never need PyJWT

    roles: dict[str, list[Permission]] = {}
    for role in oidc.roles:
        roles.setdefault(role.name, []).append(Permission(role.rights, role.path.strip("/")))
    try:
        return OidcIssuer(oidc.issuer, oidc.audiences, roles, clock, oidc.roles_claim, oidc.ca_file)
    except ValueError as error:
        raise UserError(str(error)) from None
    except OSError as error:
        raise UserError(f"{oidc.ca_file}: {error.strerror}") from None
