"""Moving a queue's messages to another broker.

Each mover drains a queue that was filled beforehand. The clock runs from when a tenth of the
messages have arrived until all have, and amqp-load then checks that each arrived once and intact.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import ExitStack

import aio_pika

from benchmarks.brokers import RabbitMQ, Trunkline
from benchmarks.trial import QUEUE, RUN_ID, Figures, Trial, Value
from tests.federation.harness import Runner, write_file
from tests.support import rabbitmq
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

FAR_S = 0.1  # added to the round trip to each end
POLL_S = 0.1
TIME_LIMIT_S = 3600


def move(trial: Trial) -> Figures:
    """A move task between two namespaces, and a shovel between two RabbitMQ nodes."""
    return {"msg/s": {Trunkline.name: _task(trial), RabbitMQ.name: _shovel(trial)}}


def move_far(trial: Trial) -> Figures:
    """A move task with 100 ms added to the round trip to each end."""
    return {"msg/s": _task(trial, FAR_S)}


def move_ordered(trial: Trial) -> Figures:
    """A move task that keeps order, near and far."""
    return {
        "near, msg/s": _task(trial, ordered=True),
        "far, msg/s": _task(trial, FAR_S, ordered=True),
    }


def _task(trial: Trial, round_trip_s: float = 0, ordered: bool = False) -> Value:
    with trial.trunkline(QUEUE) as source, trial.trunkline(QUEUE) as target, ExitStack() as stack:
        trial.load(source, mode="send", run_id=RUN_ID)
        endpoints = {}
        for name, server in (("source", source), ("target", target)):
            endpoints[name] = server.connection_string
            if round_trip_s:
                link = stack.enter_context(Proxy(server.port, delay_s=round_trip_s / 2))
                endpoints[name] = link.route(server.connection_string)
        task = f'[tasks.move]\nfrom = "source/{QUEUE}"\nto = "target/{QUEUE}"\n'
        folder = stack.enter_context(trial.scratch())
        file = write_file(folder, endpoints, task + "ordered = true" * ordered)
        admin = stack.enter_context(target.admin())
        stack.callback(Runner(file).start().stop)
        rate = _rate(trial, lambda: admin.get_queue_runtime_properties(QUEUE).total_message_count)
        trial.load(target, mode="receive", run_id=RUN_ID)
    return rate


def _shovel(trial: Trial) -> Value:
    with trial.scratch() as folder:
        target = RabbitMQ(folder / "target", [QUEUE])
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
            folder / "source", ["rabbitmq_shovel"], [QUEUE], {"parameters": [parameter]}
        )
        source.name, source.address = target.name, target.address
        with source:
            trial.load(source, mode="send", run_id=RUN_ID)  # the shovel waits for its target
            with target, asyncio.Runner() as loop:
                trial.versions[target.name] = target.version
                connection = loop.run(aio_pika.connect(target.url))
                queue = loop.run(_open_queue(connection))
                rate = _rate(trial, lambda: loop.run(queue.declare()).message_count)
                loop.run(connection.close())
                trial.load(target, mode="receive", run_id=RUN_ID)
    return rate


def _rate(trial: Trial, arrived: Callable[[], int]) -> Value:
    def at_least(wanted: int) -> tuple[int, float]:
        seen = wait_until(lambda: (n := arrived()) >= wanted and n, TIME_LIMIT_S, None, POLL_S)
        return seen, time.perf_counter()

    first, began = at_least(trial.count // 10)
    last, ended = at_least(trial.count)
    return (last - first) / (ended - began) if first <= trial.count // 2 else None


async def _open_queue(connection: aio_pika.abc.AbstractConnection) -> aio_pika.abc.AbstractQueue:
    return await (await connection.channel()).get_queue(QUEUE)
