"""What is measured. A workload finds an empty queue of its own name, and returns named figures."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.brokers import Broker, Trunkline
from benchmarks.generator import Generator
from benchmarks.machine import peak_memory_mib

Figures = dict[str, float | None]  # None: the run was too short to tell

RUN_ID = 7  # ties a drain to its fill


@dataclass(frozen=True)
class Trial:
    generator: Generator
    broker: Broker
    queue: str
    count: int

    def load(self, queue: str | None = None, **options: int | str) -> dict[str, Any]:
        return self.generator.run(self.broker, queue or self.queue, count=self.count, **options)


@dataclass(frozen=True)
class Workload:
    measure: Callable[[Trial], Figures]
    count: int
    alone: bool = False  # only Trunkline runs it, on a server that has done nothing else


def throughput(trial: Trial) -> Figures:
    """One sender with 1000 messages in flight, and one receiver."""
    return _rates(trial.load(window=1000))


def senders(trial: Trial) -> Figures:
    """16 senders with one message in flight each."""
    return _rates(trial.load(window=1, producers=16))


def latency(trial: Trial) -> Figures:
    """One message in flight."""
    report = trial.load(window=1)
    return {
        "msg/s": report["msg_per_s"],
        "send to receive, p50 ms": report["e2e_p50_ms"],
        "send to receive, p99 ms": report["e2e_p99_ms"],
    }


def fill_drain(trial: Trial) -> Figures:
    """Fill a queue that has no receiver, then drain it."""
    return {
        "fill, msg/s": trial.load(mode="send", run_id=RUN_ID)["msg_per_s"],
        "drain, msg/s": trial.load(mode="receive", run_id=RUN_ID)["msg_per_s"],
    }


def settle_second(trial: Trial) -> Figures:
    """As throughput, with the broker confirming each completion, as in peek-lock."""
    report = trial.load(window=1000, settle="second")
    if report["settle"] != "second":
        raise RuntimeError(f"{trial.broker.name} fell back to settling first")
    return _rates(report)


def partitioned(trial: Trial) -> Figures:
    """As throughput, on a partitioned queue and on a plain one."""
    assert isinstance(trial.broker, Trunkline)
    trial.broker.create_queue("sixteen", enable_partitioning=True)
    plain = trial.load(window=1000)["msg_per_s"]
    spread = trial.load("sixteen", window=1000)["msg_per_s"]
    return {"plain, msg/s": plain, "partitioned, msg/s": spread, "ratio to plain": spread / plain}


def backlog(trial: Trial) -> Figures:
    """Start-up time and memory: idle, with a backlog, and after a restart with that backlog."""
    server = trial.broker
    assert isinstance(server, Trunkline)
    figures: Figures = {
        "first start, s": server.start_s,
        "idle, peak MiB": peak_memory_mib(server.pid),
    }
    server.restart()
    figures["restart when empty, s"] = server.start_s

    # Twice the bodies leaves room for what else a message counts against the quota.
    quota_gib = math.ceil(2 * trial.count * trial.generator.body_bytes / 2**30)
    server.create_queue("deep", max_size_in_megabytes=quota_gib * 1024)
    figures["fill, msg/s"] = trial.load("deep", mode="send", run_id=RUN_ID)["msg_per_s"]
    figures["filled, peak MiB"] = peak_memory_mib(server.pid)

    server.restart()
    figures["restart when filled, s"] = server.start_s
    figures["restarted, peak MiB"] = peak_memory_mib(server.pid)
    figures["drain, msg/s"] = trial.load("deep", mode="receive", run_id=RUN_ID)["msg_per_s"]
    figures["drained, peak MiB"] = peak_memory_mib(server.pid)
    return figures


def _rates(report: dict[str, Any]) -> Figures:
    return {"msg/s": report["msg_per_s"], "msg per CPU-second": report["msg_per_broker_cpu_s"]}


WORKLOADS = {
    "throughput": Workload(throughput, 200_000),
    "senders": Workload(senders, 48_000),
    "latency": Workload(latency, 5_000),
    "fill-drain": Workload(fill_drain, 200_000),
    # RabbitMQ refuses this mode, and Artemis answers with the other one.
    "settle-second": Workload(settle_second, 200_000, alone=True),
    "partitioned": Workload(partitioned, 200_000, alone=True),
    "backlog": Workload(backlog, 1_000_000, alone=True),
}
