"""Measures a move task between two namespaces against a RabbitMQ shovel between two nodes.

Each mover drains a queue that was filled beforehand. The clock runs from when a tenth of the
messages have arrived until all have, and amqp-load then checks that each arrived once and intact.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import aio_pika
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks import machine
from benchmarks.brokers import Broker, RabbitMQ, Trunkline
from benchmarks.generator import Generator
from tests.federation.harness import Runner, write_file
from tests.support import rabbitmq
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

QUEUE = "orders"
SHOVEL = "RabbitMQ shovel, on-confirm"
POLL_S = 0.1
TIME_LIMIT_S = 600


class Trial:
    def __init__(self, generator: Generator, count: int, folder: Path) -> None:
        self.generator, self.count, self.folder = generator, count, folder

    def move(self, round_trip_s: float = 0, ordered: bool = False) -> float:
        with ExitStack() as stack:
            source, target = (
                stack.enter_context(Trunkline(self.folder / name, [QUEUE], []))
                for name in ("source", "target")
            )
            self._load(source, "send")
            endpoints = {}
            for name, server in (("source", source), ("target", target)):
                endpoints[name] = server.connection_string
                if round_trip_s:
                    link = stack.enter_context(Proxy(server.port, delay_s=round_trip_s / 2))
                    endpoints[name] = link.route(server.connection_string)
            task = f'[tasks.move]\nfrom = "source/{QUEUE}"\nto = "target/{QUEUE}"\n'
            file = write_file(self.folder, endpoints, task + "ordered = true" * ordered)
            admin = stack.enter_context(target.admin())
            stack.callback(Runner(file).start().stop)
            rate = self._rate(lambda: admin.get_queue_runtime_properties(QUEUE).total_message_count)
            self._load(target, "receive")
        return rate

    def shovel(self) -> float:
        target = RabbitMQ(self.folder / "target", [QUEUE])
        shovel = {
            "src-uri": "amqp://",  # within the node, which is the fastest way
            "src-queue": QUEUE,
            "dest-uri": f"{target.url}%2F",
            "dest-queue": QUEUE,
            "ack-mode": "on-confirm",
            "reconnect-delay": 1,
        }
        parameter = {"component": "shovel", "vhost": "/", "name": "move", "value": shovel}
        source = rabbitmq.RabbitMQ(
            self.folder / "source", ["rabbitmq_shovel"], [QUEUE], {"parameters": [parameter]}
        )
        source.name, source.address = target.name, target.address
        with source:
            self._load(source, "send")  # the shovel waits for its target meanwhile
            with target, asyncio.Runner() as loop:
                connection = loop.run(aio_pika.connect(target.url))
                queue = loop.run(_open_queue(connection))
                rate = self._rate(lambda: loop.run(queue.declare()).message_count)
                loop.run(connection.close())
                self._load(target, "receive")
        return rate

    def _load(self, broker: Broker, mode: str) -> None:
        self.generator.run(broker, QUEUE, mode=mode, count=self.count, run_id=7)

    def _rate(self, arrived: Callable[[], int]) -> float:
        def at_least(wanted: int) -> tuple[int, float]:
            seen = wait_until(lambda: (n := arrived()) >= wanted and n, TIME_LIMIT_S, None, POLL_S)
            return seen, time.perf_counter()

        first, began = at_least(self.count // 10)
        if first > self.count // 2:
            raise RuntimeError("The run was too short to time: raise --count.")
        last, ended = at_least(self.count)
        return (last - first) / (ended - began)


async def _open_queue(connection: aio_pika.abc.AbstractConnection) -> aio_pika.abc.AbstractQueue:
    return await (await connection.channel()).get_queue(QUEUE)


MOVERS: dict[str, tuple[str, Callable[[Trial], float]]] = {
    "shovel": (SHOVEL, Trial.shovel),
    "move": ("move task", Trial.move),
    "far": ("move task, 100 ms to each end", partial(Trial.move, round_trip_s=0.1)),
    "ordered": ("ordered move task", partial(Trial.move, ordered=True)),
    "far-ordered": (
        "ordered move task, 100 ms to each end",
        partial(Trial.move, round_trip_s=0.1, ordered=True),
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.federation", description=__doc__)
    add = parser.add_argument
    add("--movers", nargs="+", choices=MOVERS, default=["shovel", "move", "far"])
    add("--rounds", type=int, default=3, help="default: %(default)s")
    add("--count", type=int, default=150_000, help="messages in a run; default: %(default)s")
    add("--size", type=int, default=1024, help="bytes in a body; default: %(default)s")
    add("--folder", type=Path, default=tempfile.gettempdir(), help="on the disk to be measured")
    add("--generator", type=Path, default="../shared/amqp-load/run", help="default: %(default)s")
    options = parser.parse_args()
    if not options.generator.is_file():
        parser.error(f"amqp-load is not at {options.generator}; name it with --generator")
    console = Console()
    console.print(machine.describe(options.folder))
    generator = Generator(options.generator, options.size)
    rates = defaultdict(list)
    for _ in range(options.rounds):
        for label, measure in map(MOVERS.__getitem__, options.movers):
            with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                rates[label].append(measure(Trial(generator, options.count, Path(folder))))
            console.print(f"{label}: {rates[label][-1]:,.0f}")
    medians = {label: statistics.median(values) for label, values in rates.items()}
    table = Table("mover", "median msg/s", "ratio to the shovel", box=box.MARKDOWN)
    for label, rate in medians.items():
        table.add_row(
            label, f"{rate:,.0f}", f"{rate / medians[SHOVEL]:.2f}" if SHOVEL in medians else "-"
        )
    console.print(table)


if __name__ == "__main__":
    main()
