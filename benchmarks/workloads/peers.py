"""The workloads that every broker runs. Each finds an empty queue of its own."""

from benchmarks.brokers import Broker
from benchmarks.trial import RUN_ID, Figures, Trial, rates


def throughput(trial: Trial, broker: Broker) -> Figures:
    """One sender with 1000 messages in flight, and one receiver."""
    return rates(trial.load(broker, window=1000))


def senders(trial: Trial, broker: Broker) -> Figures:
    """16 senders with one message in flight each."""
    return rates(trial.load(broker, window=1, producers=16))


def latency(trial: Trial, broker: Broker) -> Figures:
    """One message in flight."""
    report = trial.load(broker, window=1)
    return {
        "msg/s": report["msg_per_s"],
        "send to receive, p50 ms": report["e2e_p50_ms"],
        "send to receive, p99 ms": report["e2e_p99_ms"],
    }


def fill_drain(trial: Trial, broker: Broker) -> Figures:
    """Fill a queue that has no receiver, then drain it."""
    return {
        "fill, msg/s": trial.load(broker, mode="send", run_id=RUN_ID)["msg_per_s"],
        "drain, msg/s": trial.load(broker, mode="receive", run_id=RUN_ID)["msg_per_s"],
    }
