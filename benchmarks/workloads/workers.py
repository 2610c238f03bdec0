"""What a second worker gains, and what it costs when a message crosses between two."""

import math
import os
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from azure.servicebus.management import SqlRuleFilter

from benchmarks.brokers import Trunkline
from benchmarks.results import Results
from benchmarks.trial import QUEUE, Figures, Trial, Value, ratio, side_by_side
from tests.support.workers import Workers

CPU_US = "CPU µs a message"
NEAR, FAR = "its store's worker", "the other worker"
SUBSCRIPTIONS = 3
TURNS = 5
LOAD = 0.6  # of its one core, which a worker of the model uses


def queue(trial: Trial) -> Figures:
    """Two senders and two receivers on a partitioned queue, with one worker and with two."""

    def prepare(server: Workers) -> dict[str, Any]:
        with server.admin() as admin:
            admin.create_queue(QUEUE, enable_partitioning=True)
        return {}

    return _one_and_two(trial, prepare)


def topic(trial: Trial) -> Figures:
    """The same on a partitioned topic whose filters no index helps, so the server is the limit."""

    def prepare(server: Workers) -> dict[str, Any]:
        with server.admin() as admin:
            admin.create_topic(QUEUE, enable_partitioning=True)
            for number in range(SUBSCRIPTIONS):
                wanted = f"seq * seq + {number} < 0 OR source LIKE '%_x{number}%'"
                admin.create_subscription(QUEUE, f"s{number}")
                if number:
                    admin.delete_rule(QUEUE, f"s{number}", "$Default")
                    admin.create_rule(QUEUE, f"s{number}", "r", filter=SqlRuleFilter(wanted))
        return {"receive_address": f"{QUEUE}/Subscriptions/s0"}

    return _one_and_two(trial, prepare)


def crossing(trial: Trial) -> Figures:
    """As throughput, with both clients on the worker that has the queue, or both on the other."""
    costs_us: dict[str, list[float]] = {NEAR: [], FAR: []}
    with _on_one_core(), _server(trial, 2, "--stores", "1") as server:
        with server.admin() as admin:
            admin.create_queue(QUEUE)
        for position, costs in [*enumerate(costs_us.values())] * (1 + TURNS):
            with server.steered_to(position):
                costs.append(_figures(trial.load(server))[CPU_US] or 0)
    # The first turn was to warm up.
    return side_by_side(**{n: {CPU_US: statistics.median(us[1:])} for n, us in costs_us.items()})


def model(results: Results) -> str:
    """At a million messages a second, each microsecond of a message's cost is a core."""
    costs_us = results.medians("crossing", CPU_US)
    near, far = costs_us[NEAR], costs_us[FAR]
    return (
        "**A model, not a measurement.** At these costs a million messages a second take"
        f" {near:.0f} cores if they have no key and so stay on their node, and {far:.0f} if nearly"
        f" all cross. At {LOAD:.0%} load that is {math.ceil(near / LOAD)} to"
        f" {math.ceil(far / LOAD)} workers or nodes, each with a store. It assumes disks that keep"
        " up and batches as large as here. It leaves out the network, its TLS, and PostgreSQL."
    )


def _one_and_two(trial: Trial, prepare: Callable[[Workers], dict[str, Any]]) -> Figures:
    cases = {}
    for name, count in ("1 worker", 1), ("2 workers", 2):
        with _server(trial, count) as server:
            options = {"producers": 2, "consumers": 2} | prepare(server)
            trial.load(server, count=trial.count // 10 + 1, **options)  # to warm up
            cases[name] = _figures(trial.load(server, **options))
    return side_by_side(**cases)


def _figures(report: dict[str, Any]) -> dict[str, Value]:
    return {"msg/s": report["msg_per_s"], CPU_US: ratio(1e6, report["msg_per_broker_cpu_s"])}


class _Server(Workers):
    """As much of a `Broker` as the generator needs."""

    name, user, address = Trunkline.name, Trunkline.user, str

    @property
    def password(self) -> str:
        return self.key


@contextmanager
def _on_one_core() -> Iterator[None]:
    """Cores that share their hardware slow each other, which would count as a cost of crossing."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


@contextmanager
def _server(trial: Trial, count: int, *serve_args: str) -> Iterator[Any]:
    with (
        trial.scratch() as folder,
        _Server(folder / "data", count, *serve_args, *trial.serve_args) as server,
    ):
        yield server
