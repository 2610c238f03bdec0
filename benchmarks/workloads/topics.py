"""What filters and fan-out cost, beside a plain queue on the same server and beside RabbitMQ."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.brokers import Broker, RabbitMQ, Trunkline
from benchmarks.trial import QUEUE, RUN_ID, Figures, Trial, Value, rates, ratio, side_by_side
from tests.support.usage import cpu_s

TOPIC = "topic"
SUBSCRIBERS = 100
ATTACHING_S = 2
LINGER_S = 0.2  # for which the generator listens on, for duplicates


def ten_filters(trial: Trial) -> Figures:
    """As throughput, on a topic with 10 SQL filters that all run on each message. One matches."""
    return _filtered(trial, ["seq >= 0", *[f"seq < -{number}" for number in range(1, 10)]])


def many_filters(trial: Trial) -> Figures:
    """As throughput, on a topic with 2,000 filters of the form `x = constant`. One matches."""
    sources = ["amqp-load", *[f"other-{number}" for number in range(1, trial.scaled(2000))]]
    return _filtered(trial, [f"source = '{source}'" for source in sources])


def subscribers(trial: Trial) -> Figures:
    """100 subscriptions with a receiver each, and RabbitMQ's topic exchange with quorum queues."""
    names = [f"s{number}" for number in range(SUBSCRIBERS)]
    with _with_topic(trial, dict.fromkeys(names)) as server:
        plain = trial.load(server, window=1000, count=trial.count * 50)
        ours = _fan_out(trial, server, TOPIC, [f"{TOPIC}/Subscriptions/{name}" for name in names])
    binding = {"vhost": "/", "source": "amq.topic", "destination_type": "queue", "routing_key": "#"}
    bindings = [binding | {"destination": name, "arguments": {}} for name in names]
    with trial.scratch() as folder, RabbitMQ(folder, [QUEUE, *names], bindings) as rabbit:
        trial.versions[rabbit.name] = rabbit.version
        trial.load(rabbit, count=trial.count * 10)  # to warm it up
        theirs = _fan_out(trial, rabbit, "/exchanges/amq.topic/key", map(rabbit.address, names))
    figures: Figures = {name: {"trunkline": ours[name], "rabbitmq": theirs[name]} for name in ours}
    share = ratio(plain["msg_per_broker_cpu_s"], ours["copies per CPU-second"])
    return figures | {"CPU for a copy, in queue messages": share}


def _filtered(trial: Trial, filters: list[str]) -> Figures:
    with _with_topic(trial, {f"s{number}": each for number, each in enumerate(filters)}) as server:
        places = {"send_address": TOPIC, "receive_address": f"{TOPIC}/Subscriptions/s0"}
        trial.load(server, count=1, **places)  # which has the rules compiled
        plain = trial.load(server, window=1000)
        filtered = trial.load(server, window=1000, **places)
    return side_by_side(queue=rates(plain), topic=rates(filtered))


@contextmanager
def _with_topic(trial: Trial, filters: dict[str, str | None]) -> Iterator[Trunkline]:
    lines = [f"[queues.{QUEUE}]", f"[topics.{TOPIC}]"]
    for name, sql in filters.items():
        lines.append(f"[topics.{TOPIC}.subscriptions.{name}]")
        lines += [f'rules.only.filter = "{sql}"'] if sql else []
    with trial.scratch() as folder:
        (config := folder / "entities.toml").write_text("\n".join(lines))
        with trial.trunkline(serve_args=["--config", str(config)]) as server:
            yield server


def _fan_out(trial: Trial, broker: Broker, target: str, sources: Iterable[str]) -> dict[str, Value]:
    """Each receiver is a generator of its own, and they share the machine with the broker."""

    def receive(source: str) -> object:
        return trial.load(broker, mode="receive", run_id=RUN_ID, receive_address=source)

    with ThreadPoolExecutor(SUBSCRIBERS) as pool:
        receiving = pool.map(receive, sources)
        time.sleep(ATTACHING_S)
        began_s, before_s = time.perf_counter(), cpu_s(broker.pid)
        trial.load(broker, mode="send", run_id=RUN_ID, send_address=target, window=1000)
        copies = trial.count * len(list(receiving))
    return {
        "copies/s": copies / (time.perf_counter() - began_s - LINGER_S),
        "copies per CPU-second": ratio(copies, cpu_s(broker.pid) - before_s),
    }
