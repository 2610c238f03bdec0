"""Opening a namespace in PostgreSQL, as one node of a cluster."""

import ipaddress
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from urllib.parse import urlsplit

from trunkline.cluster.node import cluster_namespace
from trunkline.cluster.payloads import UnsharedPayloads, shared_payloads
from trunkline.cluster.stall_renewal import renewing_through_stalls
from trunkline.cluster.tls import PeerTls, new_peer_key
from trunkline.gateway.ports import addresses_for, open_port
from trunkline.model.store import StoreError
from trunkline.routing.namespace import Namespace
from trunkline.server.cluster_authority import shared_authority
from trunkline.server.config.declarations import Config
from trunkline.server.config.settings import Settings
from trunkline.server.config_history import apply_unless_superseded
from trunkline.server.errors import UserError
from trunkline.server.folder import CATALOGUE_FILE, data_folder
from trunkline.server.opening import Opened, Opening, named_payload_store
from trunkline.storage.postgres.catalogue import PostgresCatalogueStore
from trunkline.storage.postgres.connection import Database
from trunkline.storage.postgres.namespace import ensure_stores, store_groups
from trunkline.storage.postgres.payload_space import tend_payloads
from trunkline.storage.postgres.payloads import PostgresPayloads
from trunkline.storage.postgres.space import manage_space
from trunkline.storage.postgres.standby import watch_standby

GIVEN_KEY_PREFIX = "given-key-"  # with a digest, the name of a value that the nodes share


def databases_at(urls: Sequence[str]) -> list[Database]:
    try:
        databases = [Database(url) for url in urls]
    except ValueError as error:
        raise UserError(f"--store: {error}") from None
    if len({database.name for database in databases}) < len(databases):
        raise UserError("--store names the same database twice.")
    return databases


@asynccontextmanager
async def open_cluster(opening: Opening) -> AsyncIterator[Opened]:
    databases = databases_at(opening.settings.store)
    if (opening.folder / CATALOGUE_FILE).exists():
        raise UserError(
            f"{opening.folder} holds a namespace of its own. Give this node another folder with "
            "--data. To move that namespace to PostgreSQL, back it up and restore it there."
        )
    async with AsyncExitStack() as exits:
        try:
            opened = await _join(opening, databases, exits)
        except (StoreError, UnsharedPayloads) as error:
            raise UserError(str(error)) from None
        yield opened


async def apply_config(config: Config, namespace: Namespace, settings: Settings) -> None:
    store = PostgresCatalogueStore(databases_at(settings.store)[0])
    try:
        await apply_unless_superseded(config, namespace, store, data_folder(settings.data))
    finally:
        await store.close()


async def _join(opening: Opening, databases: list[Database], exits: AsyncExitStack) -> Opened:
    worker = opening.worker
    index = worker.index if worker else 0  # each worker is a node, on the next port
    sockets = [exits.enter_context(each) for each in _listen(opening.settings, index)]
    address = _advertised(opening.settings, sockets[0], index)
    store = await PostgresCatalogueStore.open(databases[0])
    exits.push_async_callback(store.close)
    catalogue = await opening.open_catalogue(store)
    await store.upgrade()
    await ensure_stores(databases, catalogue, store)
    given = named_payload_store(opening.settings)
    in_database = exits.enter_context(closing(PostgresPayloads(databases[0])))
    payloads = await shared_payloads(given, in_database, store)
    if payloads is not given:
        await exits.enter_async_context(tend_payloads(in_database))
    for database in databases:
        await exits.enter_async_context(watch_standby(database))
    if index == 0:  # workers share the folder
        names = opening.certificate_names
        await exits.enter_async_context(
            shared_authority(opening.folder, names, catalogue.incarnation, store)
        )
    tls = PeerTls.load(await store.share("peer-key", new_peer_key()), opening.folder)
    groups = store_groups(databases, catalogue.identity)
    if worker:
        worker.finish_setting_up()
    clock, server = opening.clock, worker.server if worker else ""
    namespace = await exits.enter_async_context(
        cluster_namespace(catalogue, store, groups, payloads, tls, sockets, address, clock, server)
    )
    exits.enter_context(renewing_through_stalls(namespace.node.lease_managers))
    for database, manager in zip(databases, namespace.node.lease_managers, strict=True):
        if size_mb := opening.settings.database_size_mb:
            database.room.bytes_max = size_mb << 20
        await exits.enter_async_context(manage_space(database, manager.owned.keys))
    if opening.key_digest and await store.shared(GIVEN_KEY_PREFIX + opening.key_digest) is None:
        await opening.put_given_key(namespace)
        await store.share(GIVEN_KEY_PREFIX + opening.key_digest, b"")
    return Opened(namespace, namespace.node)


def _listen(settings: Settings, index: int) -> list[socket.socket]:
    port = settings.peer_port + index if settings.peer_port else 0
    try:
        return open_port(addresses_for(settings.host), port)
    except OSError as error:
        raise UserError(
            f"Cannot listen for other nodes on port {port}: {error.strerror}."
        ) from None


def _advertised(settings: Settings, listening: socket.socket, index: int) -> str:
    """Where other nodes are to connect."""
    host, port = listening.getsockname()[:2]
    if settings.advertise is not None:
        host, port = _split_address(settings.advertise, port, index)
    elif ipaddress.ip_address(host).is_unspecified:
        host = socket.gethostname()
        with suppress(OSError):
            # Prefer the address: other pods cannot resolve a pod's name. Debian's gives loopback.
            if not ipaddress.ip_address(resolved := socket.gethostbyname(host)).is_loopback:
                host = resolved
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _split_address(text: str, default_port: int, index: int) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.netloc == text and "@" not in text:
            parts.hostname.encode("idna")
            return parts.hostname, parts.port + index if parts.port else default_port
    raise UserError("--advertise takes HOST or HOST:PORT, with an IPv6 address in brackets.")
