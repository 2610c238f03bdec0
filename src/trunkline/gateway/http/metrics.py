"""Prometheus metrics for entities, stores, databases and this node's connections.

The text is written here rather than by prometheus_client, which makes all of it in one call: with
10,000 entities that would stop the event loop for about a second at every scrape.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from itertools import accumulate, islice
from typing import TYPE_CHECKING

from aiohttp import web

from trunkline.cluster.status import ClusterStatus, cluster_status
from trunkline.gateway.amqp.server import AmqpGateway
from trunkline.gateway.http.process_figures import Figures, read_figures
from trunkline.model.leases import Protection
from trunkline.model.operations import Levels, MeasureStore
from trunkline.model.store import StoreGauges
from trunkline.model.timings import BOUNDS_S, Timings
from trunkline.routing.gauges import EntityGauges, read_gauges, total
from trunkline.servicebus.entities import Right

if TYPE_CHECKING:
    from trunkline.cluster.node import ClusterNode

RESOURCE = "$trunkline/metrics"  # a token for this path opens nothing else
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SAMPLES_PER_TURN = 1000

Sample = tuple[str, float | Timings]  # its labels, and its value
Family = tuple[str, str, Iterable[Sample]]  # its name, its help, and its samples

_STATES = {
    "active": "active",
    "scheduled": "scheduled",
    "deferred": "deferred",
    "dead_lettered": "dead_letter",
    "transferring": "transfer",
    "transfer_dead_lettered": "transfer_dead_letter",
    "set_aside": "set_aside",
}
_HISTOGRAMS = ("store_commit_seconds", "store_sync_seconds")
_NODE_STATES = ("reachable", "unreachable", "leaving")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_COUNTERS = {
    "incoming": "Messages that were sent or forwarded to the entity.",
    "outgoing": "Messages that were completed, received and deleted, or forwarded.",
    "dead_lettered": "Messages that were dead-lettered.",
}


def routes(gateway: AmqpGateway, node: "ClusterNode | None") -> list[web.RouteDef]:
    async def scrape(request: web.Request) -> web.StreamResponse:
        token = request.headers.get("Authorization")
        await gateway.authority.authorize(token, RESOURCE, Right.MANAGE)
        namespace = gateway.namespace
        entities = [each for each in namespace.catalogue.entities() if each.stores]
        # At once, so that a store that hangs costs one time-out.
        readings, stores, processes = await asyncio.gather(
            read_gauges(namespace, entities),
            namespace.ask(dict.fromkeys(range(len(namespace.ports)), MeasureStore())),
            read_figures(namespace.nodes),
        )
        response = web.StreamResponse(headers={"Content-Type": CONTENT_TYPE})
        await response.prepare(request)
        families = [
            *_of_processes(processes),
            *_of_node(gateway, readings),
            *_of_stores(stores),
            *_of_cluster(cluster_status(namespace, node)),
            *_of_entities(readings, namespace.clock.now_ms()),
        ]
        async for text in _written(families):
            await response.write(text.encode())
        return response

    return [web.get(f"/{RESOURCE}", scrape, allow_head=False)]


def _of_entities(readings: list[EntityGauges], now_ms: int) -> list[Family]:
    # A gauge that lacks a partition is left out: a low number would silence an alert.
    known = [(_labels(each), each.levels, each) for each in readings if each.complete]
    keeping = [each[:2] for each in known if each[2].entity.description.keep_completed_ms]

    def gauge(value: Callable[[Levels], float]) -> Iterable[Sample]:
        return ((labels, value(levels)) for labels, levels, _ in known)

    return [
        (
            "entity_available",
            "1 if the stores of all the entity's partitions answered.",
            ((_labels(each), int(each.complete)) for each in readings),
        ),
        (
            "entity_messages",
            "Messages in each state.",
            (
                (f'{labels},state="{state}"', getattr(levels, field))
                for labels, levels, _ in known
                for state, field in _STATES.items()
            ),
        ),
        ("entity_locked_messages", "Messages that receivers hold.", gauge(lambda it: it.locked)),
        ("entity_size_bytes", "The size of all its messages.", gauge(lambda it: it.size_bytes)),
        (
            "entity_completed_messages",
            "Completed messages that are kept, for an entity with keep_completed.",
            ((labels, levels.completed) for labels, levels in keeping),
        ),
        (
            "entity_completed_bytes",
            "Their size, as their limit counts it.",
            ((labels, levels.completed_bytes) for labels, levels in keeping),
        ),
        (
            "entity_size_limit_bytes",
            "The size at which a queue, or a topic with its subscriptions, refuses sends.",
            (
                (labels, len(each.partitions) * each.entity.description.max_size_mb << 20)
                for labels, _, each in known
                if each.entity.topic_id is None
            ),
        ),
        (
            "entity_oldest_message_age_seconds",
            "The age of the first active message, or 0.",
            gauge(lambda it: it.oldest_ms and max(now_ms - it.oldest_ms, 0) / 1000),
        ),
        *[
            (f"entity_{name}_messages_total", text, _by_store(readings, name))
            for name, text in _COUNTERS.items()
        ],
    ]


def _by_store(readings: list[EntityGauges], name: str) -> Iterable[Sample]:
    """Not summed: a store's counter resets when it restarts, and Prometheus must see that."""
    for reading in readings:
        counts: dict[int, int] = {}
        for store, levels in zip(reading.entity.stores, reading.partitions, strict=True):
            if levels is not None:
                counts[store] = counts.get(store, 0) + getattr(levels, name)
        yield from ((f'{_labels(reading)},store="{store}"', n) for store, n in counts.items())


def _of_processes(processes: list[Figures]) -> list[Family]:
    """Counters are not summed: a replaced worker begins at 0, and Prometheus must see that."""

    def summed(name: str) -> int:
        return sum(each[name] for each in processes)

    def by_worker(samples: Callable[[Figures], dict[str, int]]) -> list[Sample]:
        return [
            (",".join(filter(None, [labels, worker])), count)
            for each in processes
            for worker in ["" if each["worker"] is None else f'worker="{each["worker"]}"']
            for labels, count in samples(each).items()
        ]

    def labelled(label: str, counts: dict[str, int]) -> dict[str, int]:
        return {f'{label}="{name.translate(_ESCAPES)}"': n for name, n in counts.items()}

    return [
        ("connections", "AMQP connections to this node.", [("", summed("connections"))]),
        ("links", "Senders and receivers on those connections.", [("", summed("links"))]),
        (
            "client_memory_bytes",
            "What connections hold, as the limits on memory count it.",
            [
                ('signed_in="true"', summed("signed_in_bytes")),
                ('signed_in="false"', summed("strangers_bytes")),
            ],
        ),
        (
            "connections_over_limit_total",
            "Connections that were closed for their memory, or for failing to sign in.",
            by_worker(lambda it: {"": it["ended"]}),
        ),
        (
            "refusals_total",
            "Errors that this node has answered clients with.",
            by_worker(lambda it: labelled("reason", it["refusals"])),
        ),
        (
            "database_went_back_total",
            "How often this node has found that the database has lost confirmed commits.",
            by_worker(lambda it: labelled("database", it["went_back"])),
        ),
    ]


def _of_node(gateway: AmqpGateway, readings: list[EntityGauges]) -> list[Family]:
    namespace = gateway.namespace
    shares: list[list[Levels]] = [[] for _ in namespace.ports]
    for reading in readings:
        for store, levels in zip(reading.entity.stores, reading.partitions, strict=True):
            if levels is not None and levels.size_bytes:
                shares[store].append(levels)
    up = [
        port.available and not namespace.watchdog.is_hanging(index)
        for index, port in enumerate(namespace.ports)
    ]
    return [
        (
            "store_available",
            "1 if this node can use the store, and it answers.",
            [(f'store="{index}"', int(each)) for index, each in enumerate(up)],
        ),
        (
            "store_partitions",
            "Partitions of queues and topics that the store holds.",
            [(f'store="{i}"', n) for i, n in enumerate(namespace.catalogue.partitions_per_store)],
        ),
        (
            "store_size_bytes",
            "The size of the store's messages.",
            [(f'store="{i}"', total(each).size_bytes) for i, each in enumerate(shares) if up[i]],
        ),
    ]


def _of_stores(stores: dict[int, StoreGauges]) -> list[Family]:
    def each(value: Callable[[StoreGauges], float | Timings | None]) -> list[Sample]:
        found = {index: value(gauges) for index, gauges in stores.items()}
        return [(f'store="{index}"', it) for index, it in found.items() if it is not None]

    return [
        ("store_commit_seconds", "The time to write and sync a step.", each(lambda it: it.commits)),
        ("store_sync_seconds", "The wait for the disk, or a standby.", each(lambda it: it.syncs)),
        ("store_full", "1 if it refuses sends for lack of room.", each(lambda it: int(it.is_full))),
        (
            "store_free_bytes",
            "What is left of its disk, or of its database's size limit.",
            each(lambda it: it.free_bytes),
        ),
        (
            "store_capacity_bytes",
            "The size of its disk, or its database's size limit.",
            each(lambda it: it.capacity_bytes),
        ),
    ]


def _of_cluster(status: ClusterStatus) -> list[Family]:
    databases = {f'database="{it.name.translate(_ESCAPES)}"': it for it in status.databases}
    states = ["reachable" if it.state == "this node" else it.state for it in status.nodes]

    def commits_are(wanted: Protection) -> list[Sample]:
        return [
            (labels, int(it.commits is wanted)) for labels, it in databases.items() if it.commits
        ]

    return [
        (
            "nodes",
            "The cluster's nodes as this one sees them, itself included.",
            [(f'state="{state}"', states.count(state)) for state in _NODE_STATES if states],
        ),
        (
            "database_available",
            "1 if this node can commit to the database.",
            [(labels, int(it.error is None)) for labels, it in databases.items()],
        ),
        (
            "database_protected",
            "1 if a synchronous standby has each commit that is confirmed now.",
            commits_are(Protection.PROTECTED),
        ),
        (
            "database_waiting_for_standby",
            "1 if commits wait for a synchronous standby that does not answer.",
            commits_are(Protection.WAITING),
        ),
    ]


def _labels(reading: EntityGauges) -> str:
    # An entity's name has no quote, backslash or line break, so there is nothing to escape.
    return f'entity="{reading.entity.path}",kind="{reading.entity.kind}"'


async def _written(families: list[Family]) -> AsyncIterator[str]:
    for short_name, text, samples in families:
        name = f"trunkline_{short_name}"
        kind = "counter" if name.endswith("_total") else "gauge"
        kind = "histogram" if short_name in _HISTOGRAMS else kind
        yield f"# HELP {name} {text}\n# TYPE {name} {kind}\n"
        lines = (_line(name, labels, value) for labels, value in samples)
        while lot := "".join(islice(lines, _SAMPLES_PER_TURN)):
            yield lot
            await asyncio.sleep(0)


def _line(name: str, labels: str, value: float | Timings) -> str:
    if not isinstance(value, Timings):
        return f"{name}{labels and f'{{{labels}}}'} {value}\n"
    buckets = zip([*BOUNDS_S, "+Inf"], accumulate(value.counts), strict=True)
    lines = [_line(f"{name}_bucket", f'{labels},le="{bound}"', count) for bound, count in buckets]
    lines.append(_line(f"{name}_sum", labels, value.total_s))
    lines.append(_line(f"{name}_count", labels, sum(value.counts)))
    return "".join(lines)
