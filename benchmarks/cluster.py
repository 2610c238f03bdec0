"""The cluster's benchmarks: python -m benchmarks.cluster {rabbitmq,nodes,throttled}..."""

import argparse
import asyncio
import os
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import uvloop

from benchmarks import machine
from benchmarks.brokers import RabbitMQ
from benchmarks.generator import Generator
from tests.support.cluster import Cluster
from tests.support.postgres import Postgres
from trunkline.broker.broker import Broker
from trunkline.broker.catalogue import Catalogue
from trunkline.broker.namespace import Namespace
from trunkline.broker.records import Changes
from trunkline.broker.storage import Store
from trunkline.cli.config.settings import Settings
from trunkline.cli.server.certificates import ensure_authority
from trunkline.cli.server.node import run_node
from trunkline.cli.server.opening import Opening
from trunkline.payloads import open_store
from trunkline.servicebus.connection_string import ROOT_KEY_NAME
from trunkline.servicebus.entities import EntityDescription, Kind
from trunkline.store import sqlite_files
from trunkline.store.catalogue_sqlite import SqliteCatalogueStore
from trunkline.store.sqlite import SqliteStore

Figures = dict[str, float]

WINDOW = 1000
STORE_RATE = 2000  # messages a second; low enough that the processor is never the limit


def rabbitmq(generator: Generator, folder: Path, count: int) -> Figures:
    """One node on PostgreSQL against a quorum queue: one sender, one receiver, a plain queue."""
    with RabbitMQ(folder, ["warm-up", "queue"]) as peer:
        generator.run(peer, "warm-up", count=count // 2)
        theirs = generator.run(peer, "queue", count=count, window=WINDOW)["msg_per_s"]
    with _cluster(folder, 1) as (cluster, _):
        (node,) = cluster.nodes
        with node.admin() as admin:
            admin.create_queue("queue")
        target = _target(node.port, node.key, node.pid)
        generator.run(target, "queue", count=count // 2)
        ours = generator.run(target, "queue", count=count, window=WINDOW)["msg_per_s"]
    return {
        f"RabbitMQ {peer.version}, msg/s": theirs,
        "PostgreSQL, msg/s": ours,
        "ratio": ours / theirs,
    }


def nodes(generator: Generator, folder: Path, count: int) -> Figures:
    """CPU for each message. Four partitioned queues, whose clients are spread over the nodes."""
    figures = {}
    for size in (1, 2, 4):
        with _cluster(folder / str(size), size) as (cluster, postgres):
            runs = []
            for number in range(4):
                node = cluster.nodes[number % size]
                with node.admin() as admin:
                    admin.create_queue(f"q{number}", enable_partitioning=True)
                target = _target(node.port, node.key, node.pid)
                runs.append(
                    partial(generator.run, target, f"q{number}", count=count // 4, window=WINDOW)
                )
            groups = {"nodes": [node.pid for node in cluster.nodes], "PostgreSQL": [postgres.pid]}
            before = {name: _cpu_s(pids) for name, pids in groups.items()}
            with ThreadPoolExecutor(len(runs)) as pool:
                reports = list(pool.map(lambda run: run(), runs))
            for name, pids in groups.items():
                used_s = _cpu_s(pids) - before[name]
                figures[f"{size} nodes: CPU of {name}, µs"] = used_s / count * 1e6
            figures[f"{size} nodes: msg/s"] = count / max(each["seconds"] for each in reports)
    return figures


def throttled(generator: Generator, folder: Path, count: int) -> Figures:
    """A partitioned queue against a plain one, on four SQLite stores of the same limited rate."""

    async def measure() -> Figures:
        rates = {}
        async with run_node(Settings(data=folder, ports=(0,)), opener=_open_throttled) as node:
            target = _target(node.ports[0], node.connection.key or "", os.getpid())
            for name, partitioned in (("plain", False), ("partitioned", True)):
                description = EntityDescription(Kind.QUEUE, enable_partitioning=partitioned)
                await node.namespace.administration.create(name, description)
                run = partial(generator.run, target, name, count=count // 10, window=WINDOW)
                rates[name] = (await asyncio.to_thread(run))["msg_per_s"]
        ratio = rates["partitioned"] / rates["plain"]
        return {f"{name}, msg/s": rate for name, rate in rates.items()} | {"ratio": ratio}

    return uvloop.run(measure())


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


@asynccontextmanager
async def _open_throttled(opening: Opening) -> AsyncIterator[Namespace]:
    async def open_one(index: int) -> Any:
        path = sqlite_files.store_path(opening.folder, index)
        sqlite_files.create(path, catalogue.incarnation, index)
        return ThrottledStore(await SqliteStore.open(path, catalogue.incarnation, index))

    ensure_authority(opening.folder, [])
    async with AsyncExitStack() as exits:
        store = await SqliteCatalogueStore.open(opening.folder / "catalogue.db")
        exits.push_async_callback(store.close)
        catalogue = await Catalogue.open(store, opening.new_identity(), [opening.new_root_key()])
        brokers = [Broker(i, partial(open_one, i), catalogue, opening.clock) for i in range(4)]
        for broker in brokers:
            await broker.start()
            exits.push_async_callback(broker.stop)
        yield Namespace(catalogue, store, brokers, open_store(opening.folder), opening.clock)


@contextmanager
def _cluster(folder: Path, size: int) -> Iterator[tuple[Cluster, Postgres]]:
    with (
        Postgres(shared_buffers="128MB") as postgres,  # so every setting is PostgreSQL's default
        Cluster(folder, [postgres.new_database()], size=size) as cluster,
    ):
        yield cluster, postgres


def _target(port: int, key: str, pid: int) -> Any:
    return SimpleNamespace(
        name="trunkline", port=port, user=ROOT_KEY_NAME, password=key, pid=pid, address=str
    )


def _cpu_s(pids: list[int]) -> float:
    """Of these processes and their children, living or ended."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(stat.parent.name) in pids or int(fields[1]) in pids:
            ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def main() -> None:
    benchmarks = {each.__name__: each for each in (rabbitmq, nodes, throttled)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster")
    parser.add_argument("benchmarks", nargs="+", choices=benchmarks)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--count", type=int, default=200_000, help="messages of 1 KiB in a run")
    parser.add_argument("--generator", type=Path, default="../shared/amqp-load/run")
    options = parser.parse_args()
    generator = Generator(options.generator.resolve(), 1024)
    print(machine.describe(Path(tempfile.gettempdir())))
    for name in options.benchmarks:
        rounds = []
        for _ in range(options.rounds):
            with tempfile.TemporaryDirectory(prefix="benchmark-") as folder:
                rounds.append(benchmarks[name](generator, Path(folder), options.count))
            print(f"{name}: {rounds[-1]}", file=sys.stderr)
        print(f"{benchmarks[name].__doc__} Medians of {options.rounds} rounds:")
        for figure in rounds[0]:
            print(f"  {figure}: {statistics.median(each[figure] for each in rounds):,.2f}")


if __name__ == "__main__":
    main()
