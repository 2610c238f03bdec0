"""One node of a cluster: its ports, its mesh, and a lease manager for each group of stores."""

import asyncio
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from trunkline.cluster.journal import Journal
from trunkline.cluster.lease_manager import LeaseManager
from trunkline.cluster.mesh import Mesh
from trunkline.cluster.ownership import LocalBrokers, LocalOwner
from trunkline.cluster.peers import LocalNode
from trunkline.cluster.port import StorePort
from trunkline.cluster.questions import Questions
from trunkline.cluster.timing import HANDOVER_WAIT_S, LEASE_S, RENEWAL_S
from trunkline.cluster.tls import PeerTls
from trunkline.model.catalogue import Catalogue, CatalogueStore
from trunkline.model.clock import Clock
from trunkline.model.commands import BrokerPort
from trunkline.model.leases import Member, StoreGroup, WrongDatabaseError
from trunkline.model.store import NewerFormatError, StoreError
from trunkline.payloads import AsyncPayloadStore
from trunkline.routing.cleanup import background_cleanup
from trunkline.routing.namespace import Namespace
from trunkline.routing.nodes import Nodes
from trunkline.servicebus.errors import BusError

REFRESH_TIMEOUT_S = 1.0  # before a store opens; the catalogue's server may be away
TAKEOVER_S = LEASE_S + 4 * RENEWAL_S  # by then a node that has died has been replaced
_LOOK_AGAIN_S = 0.005

_log = logging.getLogger(__name__)


class ClusterNode:
    def __init__(
        self,
        catalogue: Catalogue,
        catalogue_store: CatalogueStore,
        groups: Sequence[StoreGroup],
        tls: PeerTls,
        address: str,
        clock: Clock,
        server: str = "",
    ) -> None:
        nodes = Nodes(secrets.token_hex(6), server)
        self.local = LocalNode(nodes.id, address, Journal(catalogue), self._wake, nodes)
        self.ports = [StorePort(index) for index in range(catalogue.store_count)]
        self.catalogue_error: str | None = None
        self.lease_managers: list[LeaseManager] = []
        self._catalogue = catalogue
        self._catalogue_store = catalogue_store
        self._leaving = False
        brokers = LocalBrokers(catalogue, self._refresh, self.ports, clock)
        self.mesh = Mesh(self.local, brokers, tls)
        nodes.others = Questions(nodes.id, self.mesh, self.members)
        for group in groups:
            before = sum(len(manager.group.stores) for manager in self.lease_managers)
            self.lease_managers.append(
                LeaseManager(group, before, brokers, self._describe, self._meet, self.mesh.nudge)
            )

    def members(self) -> dict[str, Member]:
        """The live nodes, this one too, as the databases that answer list them."""
        known = [manager.membership for manager in self.lease_managers if manager.membership]
        return {member.id: member for each in known for member in each.members}

    @asynccontextmanager
    async def running(self, sockets: Sequence[socket.socket]) -> AsyncIterator[None]:
        """Joins, and at the end hands its stores over. It closes the sockets."""
        async with AsyncExitStack() as exits:
            exits.push_async_callback(self.mesh.close)
            await self.mesh.listen(sockets)
            for manager in self.lease_managers:
                exits.push_async_callback(manager.close)
            await self._check_databases()
            exits.callback(asyncio.create_task(self._follow_catalogue()).cancel)
            managing = [asyncio.create_task(manager.run()) for manager in self.lease_managers]
            exits.push_async_callback(self._leave, managing)
            await _until(self._has_stores, TAKEOVER_S)
            fields = {"node": self.local.id, "address": self.local.address}
            _log.info("cluster.joined", extra=fields)
            yield

    async def spread_catalogue(self) -> None:
        """Returns once every live node has this node's catalogue, or is no longer live."""
        version = self._catalogue.version

        def all_have_it() -> bool:
            # A node that cannot be reached reads the database, and its `Member` row then shows it.
            known = {member.id: member.catalogue_version for member in self.members().values()}
            for connection in self.mesh.connections():
                known[connection.peer] = max(known.get(connection.peer, 0), connection.peer_version)
            known.pop(self.local.id, None)
            return all(theirs >= version for theirs in known.values())

        for connection in self.mesh.connections():
            connection.ping()
        await _until(all_have_it, TAKEOVER_S)

    async def until_balanced(self, nodes_min: int) -> None:
        """Returns once no store is about to move, or when that takes too long."""
        self._wake()
        managers = self.lease_managers
        await _until(
            lambda: all(each.is_balanced(nodes_min) for each in managers) and self._has_stores(),
            TAKEOVER_S,
        )

    async def _check_databases(self) -> None:
        """Refuses a wrong or newer database. One that is merely away is tried again later."""
        for manager in self.lease_managers:
            try:
                await manager.connect()
            except StoreError as error:
                if isinstance(error, WrongDatabaseError | NewerFormatError):
                    raise

    async def _leave(self, managing: list[asyncio.Task[None]]) -> None:
        self._leaving = True
        self._wake()
        await asyncio.wait(managing, timeout=2 * LEASE_S)
        for task in managing:
            task.cancel()
        await asyncio.gather(*managing, return_exceptions=True)
        # Closing the connections too soon could cut off the last replies.
        await _until(lambda: self._has_stores() or not self._has_successors(), HANDOVER_WAIT_S)
        for port in self.ports:
            port.stop_waiting()

    def _has_stores(self) -> bool:
        groups = [manager.group for manager in self.lease_managers if manager.error is None]
        return all(self.ports[store].available for group in groups for store in group.stores)

    def _has_successors(self) -> bool:
        members = self.members()
        return any(peer in members and not members[peer].leaving for peer in self.mesh.reached())

    def _describe(self) -> Member:
        local = self.local
        return Member(
            local.id, local.address, self._catalogue.version, self.mesh.reached(), self._leaving
        )

    def _meet(self) -> None:
        self.mesh.meet({m.id: m.address for m in self.members().values() if not m.leaving})

    def _wake(self) -> None:
        for manager in self.lease_managers:
            manager.wake()

    async def _refresh(self) -> None:
        with suppress(BusError, TimeoutError):
            async with asyncio.timeout(REFRESH_TIMEOUT_S):
                await self._catalogue.refresh(self._catalogue_store)

    async def _follow_catalogue(self) -> None:
        """For changes that no connection brought: their node may have died, or be out of reach."""
        while True:
            await asyncio.sleep(RENEWAL_S)
            try:
                await self._catalogue.refresh(self._catalogue_store)
            except BusError as error:
                if self.catalogue_error is None:
                    _log.error("catalogue.unavailable", extra={"reason": str(error)})
                self.catalogue_error = str(error)
            except Exception:
                _log.exception("catalogue.not_applied")
            else:
                if self.catalogue_error is not None:
                    _log.info("catalogue.recovered")
                self.catalogue_error = None


class ClusterNamespace(Namespace):
    def __init__(
        self,
        node: ClusterNode,
        catalogue: Catalogue,
        catalogue_store: CatalogueStore,
        payload_store: AsyncPayloadStore,
        clock: Clock,
    ) -> None:
        super().__init__(catalogue, catalogue_store, node.ports, payload_store, clock, _is_local)
        self.node = node
        self.nodes = node.local.nodes

    async def _catch_up(self) -> None:
        await asyncio.gather(self.node.spread_catalogue(), super()._catch_up())


@asynccontextmanager
async def cluster_namespace(
    catalogue: Catalogue,
    catalogue_store: CatalogueStore,
    groups: Sequence[StoreGroup],
    payload_store: AsyncPayloadStore,
    tls: PeerTls,
    sockets: Sequence[socket.socket],
    address: str,
    clock: Clock,
    server: str = "",
) -> AsyncIterator[ClusterNamespace]:
    """Other nodes reach this one at `address`, which leads to the listening `sockets`.

    `server` is an id that the workers of one server share.
    """
    node = ClusterNode(catalogue, catalogue_store, groups, tls, address, clock, server)
    namespace = ClusterNamespace(node, catalogue, catalogue_store, payload_store, clock)
    async with node.running(sockets), background_cleanup(namespace):
        with namespace.watchdog.watching():
            yield namespace


def _is_local(port: BrokerPort) -> bool:
    return isinstance(port, StorePort) and isinstance(port.owner, LocalOwner)


async def _until(condition: Callable[[], bool], timeout_s: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            while not condition():
                await asyncio.sleep(_LOOK_AGAIN_S)
