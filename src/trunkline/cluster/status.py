"""A namespace's nodes, databases and stores, as one node sees them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from trunkline.broker.loop import Broker
from trunkline.model.leases import Protection
from trunkline.routing.namespace import Namespace

if TYPE_CHECKING:
    from trunkline.cluster.node import ClusterNode


@dataclass(frozen=True)
class NodeStatus:
    id: str
    address: str
    state: str  # "this node", "reachable", "unreachable" or "leaving"
    stores: list[int]
    catalogue_version: int


@dataclass(frozen=True)
class DatabaseStatus:
    name: str
    has_catalogue: bool
    stores: list[int]
    error: str | None
    commits: Protection | None
    went_back: int  # how often this node has found confirmed commits to be lost


@dataclass(frozen=True)
class StoreStatus:
    store: int
    available: bool  # through this node; not if it hangs
    partitions: int
    database: str | None = None
    owner: str | None = None  # a node's id
    epoch: int | None = None
    error: str | None = None  # known only on the owner, unless it is the database's
    hanging: bool = False  # it is open, and does not answer


@dataclass(frozen=True)
class ClusterStatus:
    """A server on SQLite has stores, but no nodes and no databases."""

    namespace: str
    catalogue_version: int
    nodes: list[NodeStatus]
    databases: list[DatabaseStatus]
    stores: list[StoreStatus]


def cluster_status(namespace: Namespace, node: "ClusterNode | None") -> ClusterStatus:
    """From memory, at most a second old. `dataclasses.asdict` makes it ready for JSON."""
    if node is not None:
        return _of_cluster(namespace, node)
    catalogue, stores = namespace.catalogue, []
    for index, port in enumerate(namespace.ports):
        error = port.last_error if isinstance(port, Broker) else None
        store = StoreStatus(
            index, port.available, catalogue.partitions_per_store[index], error=error
        )
        stores.append(_with_hanging(namespace, store))
    return ClusterStatus(catalogue.name, catalogue.version, [], [], stores)


def _with_hanging(namespace: Namespace, status: StoreStatus) -> StoreStatus:
    if not (status.available and namespace.watchdog.is_hanging(status.store)):
        return status
    error = f"It has not answered for {namespace.watchdog.waited_s(status.store):.0f} s."
    return replace(status, available=False, hanging=True, error=error)


def _of_cluster(namespace: Namespace, node: "ClusterNode") -> ClusterStatus:
    catalogue = namespace.catalogue
    stores, databases = [], []
    for manager in node.lease_managers:
        name, membership = manager.group.name, manager.membership
        first = manager is node.lease_managers[0]
        error = str(manager.error) if manager.error else None
        catalogue_error = node.catalogue_error if first else None
        condition = manager.group.condition
        databases.append(
            DatabaseStatus(
                name,
                first,
                list(manager.group.stores),
                error or catalogue_error,
                condition.protection,
                condition.went_back,
            )
        )
        for index in manager.group.stores:
            owned = manager.owned.get(index)
            store = StoreStatus(
                index,
                node.ports[index].available,
                catalogue.partitions_per_store[index],
                name,
                membership.owners[index] if membership else None,
                membership.epochs[index] if membership else None,
                error or (owned.error if owned else None),
            )
            stores.append(_with_hanging(namespace, store))
    stores.sort(key=lambda store: store.store)

    states = dict.fromkeys(node.mesh.reached(), "reachable") | {node.local.id: "this node"}
    nodes = [
        NodeStatus(
            member.id,
            member.address,
            "leaving" if member.leaving else states.get(member.id, "unreachable"),
            [store.store for store in stores if store.owner == member.id],
            member.catalogue_version,
        )
        for member in node.members().values()
    ]
    return ClusterStatus(catalogue.name, catalogue.version, nodes, databases, stores)
