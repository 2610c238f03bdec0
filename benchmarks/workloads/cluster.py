"""A cluster on PostgreSQL, and what partitions gain when the stores are the limit."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import uvloop

from benchmarks.brokers import RabbitMQ, Trunkline
from benchmarks.trial import QUEUE, Figures, Trial, side_by_side
from tests.support.cluster import Cluster
from tests.support.postgres import Postgres
from tests.support.usage import cpu_s
from trunkline.broker.loop import Broker
from trunkline.model.audit.records import Actor
from trunkline.model.records import Changes
from trunkline.model.store import Store
from trunkline.routing.namespace import Namespace
from trunkline.server.config.settings import Settings
from trunkline.server.local import open_local
from trunkline.server.node import run_node
from trunkline.server.opening import Opening
from trunkline.servicebus.connection_string import ROOT_KEY_NAME
from trunkline.servicebus.entities import EntityDescription, Kind

WINDOW = 1000
STORE_RATE = 2000  # messages a second; low enough that the processor is never the limit
SIZES = {"1 node": 1, "2 nodes": 2, "4 nodes": 4}
NODES_US, POSTGRES_US = "the nodes together, CPU µs a message", "PostgreSQL, CPU µs a message"


def postgres(trial: Trial) -> Figures:
    """As throughput: one node on PostgreSQL, and a RabbitMQ quorum queue."""

    def rate(broker: Any) -> float:
        trial.load(broker, count=trial.count // 2 + 1)  # to warm up
        return trial.load(broker, window=WINDOW)["msg_per_s"]

    with trial.scratch() as folder, RabbitMQ(folder, [QUEUE]) as peer:
        trial.versions[peer.name] = peer.version
        theirs = rate(peer)
    with on_postgres(trial, 1) as (cluster, _):
        (node,) = cluster.nodes
        with node.admin() as admin:
            admin.create_queue(QUEUE)
        ours = rate(_target(node.port, node.key, node.pid))
    return {"msg/s": {Trunkline.name: ours, peer.name: theirs}}


def nodes(trial: Trial) -> Figures:
    """Four partitioned queues, whose clients are spread over 1, 2 and 4 nodes."""
    share = trial.count // 4 + 1
    figures: dict[str, Any] = defaultdict(dict)
    for column, size in SIZES.items():
        with on_postgres(trial, size) as (cluster, database):
            runs = []
            for number in range(4):
                node = cluster.nodes[number % size]
                with node.admin() as admin:
                    admin.create_queue(f"q{number}", enable_partitioning=True)
                target = _target(node.port, node.key, node.pid)
                runs.append(partial(trial.load, target, f"q{number}", count=share, window=WINDOW))
            groups = {NODES_US: [node.pid for node in cluster.nodes], POSTGRES_US: [database.pid]}
            before = {name: cpu_s(*pids) for name, pids in groups.items()}
            with ThreadPoolExecutor(len(runs)) as pool:
                list(pool.map(lambda run: run(), runs))
            for name, pids in groups.items():
                figures[name][column] = (cpu_s(*pids) - before[name]) / (4 * share) * 1e6
    return figures


def throttled(trial: Trial) -> Figures:
    """A plain queue and a partitioned one, on four SQLite stores of the same limited rate."""

    async def measure(folder: Path) -> Figures:
        cases = {}
        async with run_node(Settings(data=folder, ports=(0,)), opener=_open_throttled) as node:
            target = _target(node.ports[0], node.connection.key or "", os.getpid())
            for name, partitioned in (("plain", False), ("partitioned", True)):
                description = EntityDescription(Kind.QUEUE, enable_partitioning=partitioned)
                await node.namespace.administration.by(Actor.server("benchmark")).create(
                    name, description
                )
                report = await asyncio.to_thread(trial.load, target, name, window=WINDOW)
                cases[name] = {"msg/s": report["msg_per_s"]}
        return side_by_side(**cases)

    with trial.scratch() as folder:
        return uvloop.run(measure(folder))


class ThrottledStore:
    """A store on a slow disk: a commit takes as long as its new messages need at STORE_RATE."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._messages = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def write(self, changes: Changes) -> None:
        self._messages += len(changes.bodies)
        await self._store.write(changes)

    async def commit(self, changes: Changes) -> None:
        done_s = time.monotonic() + (self._messages + len(changes.bodies)) / STORE_RATE
        self._messages = 0
        await self._store.commit(changes)
        await asyncio.sleep(done_s - time.monotonic())


def _open_throttled(opening: Opening) -> AbstractAsyncContextManager[Namespace]:
    def make_broker(index: int, open_store: Callable[[], Awaitable[Store]], *rest: Any) -> Broker:
        async def open_slowly() -> Any:
            return ThrottledStore(await open_store())

        return Broker(index, open_slowly, *rest)

    return open_local(replace(opening, make_broker=make_broker))


@contextmanager
def on_postgres(trial: Trial, size: int, *serve_args: str) -> Iterator[tuple[Cluster, Postgres]]:
    with (
        trial.scratch() as folder,
        Postgres(shared_buffers="128MB") as database,  # so every setting is PostgreSQL's default
        Cluster(folder, [database.new_database()], *serve_args, size=size) as cluster,
    ):
        trial.versions["postgresql"] = database.sql("SHOW server_version").split()[0]
        yield cluster, database


def _target(port: int, key: str, pid: int) -> Any:
    return SimpleNamespace(
        name="trunkline", port=port, user=ROOT_KEY_NAME, password=key, pid=pid, address=str
    )
