"""A namespace in the data folder, as one of the workers among which its stores are shared out."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing

from trunkline.cluster.file_leases import FileLeases
from trunkline.cluster.file_lock import FileLock
from trunkline.cluster.node import cluster_namespace
from trunkline.cluster.stall_renewal import renewing_through_stalls
from trunkline.cluster.tls import PeerTls
from trunkline.model.catalogue import Catalogue, CatalogueStore
from trunkline.model.clock import Clock
from trunkline.model.store import Store
from trunkline.payloads import PayloadStore
from trunkline.server.folder import LOCKS_FOLDER
from trunkline.server.opening import Opened
from trunkline.server.worker import Worker


@asynccontextmanager
async def join_workers(
    worker: Worker,
    catalogue: Catalogue,
    catalogue_store: CatalogueStore,
    open_store: Callable[[int], Awaitable[Store]],
    payloads: PayloadStore,
    clock: Clock,
) -> AsyncIterator[Opened]:
    folder, board = worker.premises.folder, worker.board
    worker.finish_setting_up()
    tls = PeerTls(None, None, worker.secret)
    async with AsyncExitStack() as exits:
        (listening,) = worker.peer_sockets
        address = f"127.0.0.1:{listening.getsockname()[1]}"
        paths = [folder / LOCKS_FOLDER / f"store-{n}.lock" for n in range(catalogue.store_count)]
        locks = [exits.enter_context(closing(FileLock(path))) for path in paths]
        groups = [FileLeases("data folder", locks, open_store, board, worker.index)]
        joining = cluster_namespace(
            catalogue,
            catalogue_store,
            groups,
            payloads,
            tls,
            [listening],
            address,
            clock,
            worker.server,
        )
        namespace = await exits.enter_async_context(joining)
        exits.enter_context(renewing_through_stalls(namespace.node.lease_managers))
        yield Opened(namespace, namespace.node)
