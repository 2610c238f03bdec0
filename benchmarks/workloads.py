"""What is measured. A workload finds an empty queue of its own name, and returns named figures."""

import math
from dataclasses import replace
from typing import Any

from azure.servicebus.management import SqlRuleFilter

from benchmarks import features
from benchmarks.machine import peak_memory_mib
from benchmarks.trial import Figures, Trial, Workload

RUN_ID = 7  # ties a drain to its fill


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
    trial.server.create_queue("sixteen", enable_partitioning=True)
    plain = trial.load(window=1000)["msg_per_s"]
    spread = trial.load("sixteen", window=1000)["msg_per_s"]
    lone = replace(trial, count=trial.count // 100)
    return {
        "plain, msg/s": plain,
        "partitioned, msg/s": spread,
        "ratio to plain": spread / plain,
        "plain, one in flight, p50 ms": lone.load(window=1)["e2e_p50_ms"],
        "partitioned, one in flight, p50 ms": lone.load("sixteen", window=1)["e2e_p50_ms"],
    }


def topic(trial: Trial) -> Figures:
    """As throughput, on a topic with 10 SQL-filtered subscriptions, of which one matches."""
    with trial.server.admin() as admin:
        admin.create_topic("t")
        for number in range(10):
            admin.create_subscription("t", f"s{number}")
            admin.delete_rule("t", f"s{number}", "$Default")
            wanted = SqlRuleFilter(f"seq = -{number}" if number else "seq >= 0")
            admin.create_rule("t", f"s{number}", "r", filter=wanted)
    return _rates(trial.load("t", window=1000, receive_address="t/Subscriptions/s0"))


def backlog(trial: Trial) -> Figures:
    """Start-up time and memory: idle, with a backlog, and after a restart with that backlog."""
    server = trial.server
    figures: Figures = {
        "first start, s": server.start_s,
        "idle, peak MiB": peak_memory_mib(server.pid),
    }
    server.restart()
    figures["restart when empty, s"] = server.start_s

    # Twice the bodies leaves room for what else a message counts against the quota.
    quota_gib = math.ceil(2 * trial.count * trial.generator.body_bytes / 2**30)
    server.create_queue("deep", max_size_in_megabytes=quota_gib * 1024)
    figures |= _rates(trial.load("deep", mode="send", run_id=RUN_ID), "fill, ")
    figures["filled, peak MiB"] = peak_memory_mib(server.pid)

    server.restart()
    figures["restart when filled, s"] = server.start_s
    figures["restarted, peak MiB"] = peak_memory_mib(server.pid)
    figures |= _rates(trial.load("deep", mode="receive", run_id=RUN_ID), "drain, ")
    figures["drained, peak MiB"] = peak_memory_mib(server.pid)
    return figures


def _rates(report: dict[str, Any], prefix: str = "") -> Figures:
    return {
        f"{prefix}msg/s": report["msg_per_s"],
        f"{prefix}msg per CPU-second": report["msg_per_broker_cpu_s"],
    }


WORKLOADS = {
    "throughput": Workload(throughput, 200_000),
    "senders": Workload(senders, 48_000),
    "latency": Workload(latency, 5_000),
    "fill-drain": Workload(fill_drain, 200_000),
    # RabbitMQ refuses this mode, and Artemis answers with the other one.
    "settle-second": Workload(settle_second, 200_000, alone=True),
    "partitioned": Workload(partitioned, 200_000, alone=True),
    "backlog": Workload(backlog, 1_000_000, alone=True),
    "topic": Workload(topic, 100_000, alone=True),
    "tls": Workload(features.tls, 100_000, alone=True),
    "sessions": Workload(features.sessions, 100_000, alone=True),
    "entities": Workload(features.entities, 200_000, alone=True),
    "connections": Workload(features.connections, 100_000, alone=True),
    "tls-connections": Workload(features.tls_connections, 100_000, alone=True),
    "scheduled": Workload(features.scheduled, 1_000_000, alone=True),
    "large": Workload(features.large, 2000, alone=True),
}
