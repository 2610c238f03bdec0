"""What one client's heavy load does to another queue in the same store, and to the server.

A load prepares what it needs, and returns the work that is measured. The work ends only when the
server has done all of it, and raises if any was refused or lost.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import uvloop

from benchmarks.brokers import Trunkline
from benchmarks.bystander import bystander
from benchmarks.driver import Driver, consume, for_each
from benchmarks.trial import QUEUE, Figures, Trial, Value, Workload
from benchmarks.workloads.cluster import on_postgres
from benchmarks.workloads.operations import fill
from tests.support.operator import Operator
from tests.support.usage import peak_memory_mib
from tests.support.waiting import eventually
from trunkline.amqp.message import BATCH_MESSAGES_MAX, Message, data_body
from trunkline.amqp.performatives import SEND_UNSETTLED, SETTLE_SECOND, Attach
from trunkline.amqp.termini import Source, Target
from trunkline.amqp.types import Timestamp
from trunkline.remote.links import check
from trunkline.remote.receiver import RemoteReceiver
from trunkline.servicebus.addresses import subscription_path
from trunkline.servicebus.annotations import SCHEDULED_ENQUEUE_TIME
from trunkline.servicebus.entities import EntityDescription, Kind
from trunkline.servicebus.rule_descriptions import Rule, SqlFilter

TOPIC, OTHER = "topic", "other"
SUBSCRIPTIONS = 2000
LOCKS_PER_LINK = 5
ROOMY_MB = 1_000_000
SCHEDULED_IN_S = 2
TIME_LIMIT_S = 1200
ONE_STORE = ["--stores", "1"]

Work = Callable[[], Awaitable[None]]
Load = Callable[[Trial, Driver], Awaitable[Work]]


async def fan_out(trial: Trial, driver: Driver) -> Work:
    """One batch of 4,000 messages to a topic with 2,000 subscriptions."""
    return await _publication(trial, driver, TOPIC)


async def fan_out_scheduled(trial: Trial, driver: Driver) -> Work:
    """As fan-out, all scheduled for one moment."""
    return await _publication(trial, driver, TOPIC, scheduled=True)


async def fan_out_forwarded(trial: Trial, driver: Driver) -> Work:
    """As fan-out, through a queue that forwards to the topic."""
    return await _publication(trial, driver, QUEUE)


async def batches(trial: Trial, driver: Driver) -> Work:
    """Batches of 20,000 messages, the most that one may have, sent one after another."""
    await driver.queue(QUEUE, max_message_size_kb=1024, max_size_mb=ROOMY_MB)
    sender = await (await driver.connect()).sender(QUEUE)

    async def work() -> None:
        for _ in range(trial.count):
            await check(sender.send_batch([_message()] * BATCH_MESSAGES_MAX))
        await _until_each_holds(driver, [QUEUE], trial.count * BATCH_MESSAGES_MAX)

    return work


async def slow_rule(trial: Trial, driver: Driver) -> Work:
    """30 messages with a 30 KB property, scheduled for one moment, and a rule of 60 LIKEs."""
    # Only the last test matches, so all are tried, and an arrival shows that they were.
    rule = Rule("slow", SqlFilter(" OR ".join([*["p LIKE '%_b%'"] * 59, "p LIKE 'a%'"])))
    subscriptions = await _topic(driver, 1, rule)
    sender = await (await driver.connect()).sender(TOPIC)

    async def work() -> None:
        message = _message(scheduled=True, application_properties={"p": "a" * 30_000})
        await check(sender.send([message] * trial.count))
        await _until_each_holds(driver, subscriptions, trial.count)

    return work


async def purge(trial: Trial, driver: Driver) -> Work:
    """Purge a queue of a million messages."""
    await driver.queue(QUEUE, max_size_mb=ROOMY_MB)
    await fill(await (await driver.connect()).sender(QUEUE), trial.count, 1024)

    async def work() -> None:
        await asyncio.to_thread(Operator(driver.server).walk, "purge", QUEUE, states=["active"])
        await _until_each_holds(driver, [QUEUE], 0)

    return work


async def large(trial: Trial, driver: Driver) -> Work:
    """Ten 100 MB messages sent at once, and then received at once."""
    await driver.queue(QUEUE, max_message_size_kb=102_400, max_size_mb=ROOMY_MB)
    pairs = [await driver.pair(await driver.connect(), QUEUE) for _ in range(10)]
    message = Message(body=data_body(bytes(trial.count))).encode()

    async def work() -> None:
        await for_each(lambda pair: check(pair[0].send([message])), pairs)
        await for_each(lambda pair: consume(pair[1], 1), pairs)

    return work


class _Sharing(RemoteReceiver):
    def on_link_end(self, *_: object) -> None:
        """Leaves the session open for the other links."""


async def detach(trial: Trial, driver: Driver) -> Work:
    """9,000 links of one AMQP session detach at once, each with five locked messages."""
    await driver.queue(QUEUE, lock_duration_ms=300_000)
    sender = await (await driver.connect()).sender(QUEUE)
    await fill(sender, trial.count * LOCKS_PER_LINK, 100)

    async def attach(number: int) -> RemoteReceiver:
        name = f"link-{number}"
        request = Attach(name, Source(QUEUE), Target(name), SEND_UNSETTLED, SETTLE_SECOND)
        receiver = _Sharing(sender.link.session.attach_receiver(request), TIME_LIMIT_S)
        await receiver.wait_attached(TIME_LIMIT_S)
        wanted = LOCKS_PER_LINK
        while wanted:
            wanted -= len(await receiver.receive(wanted))
        return receiver

    receivers = await for_each(attach, range(trial.count))

    async def work() -> None:
        await asyncio.gather(*(receiver.close() for receiver in receivers))
        await check(sender.send([_message()]))  # answered only after the detaches before it

    return work


def beside(load: Load, count: int, cluster_share: float = 1) -> Workload:
    """On a server with SQLite, and then with that share of the count on a node of a cluster."""

    def measure(trial: Trial) -> Figures:
        with trial.trunkline(serve_args=ONE_STORE) as server:
            alone = uvloop.run(_measure(load, trial, server))
        smaller = replace(trial, count=max(1, round(trial.count * cluster_share)))
        with (
            trial.scratch() as payloads,
            on_postgres(trial, 1, *ONE_STORE, "--payloads", str(payloads)) as (cluster, _),
        ):
            (node,) = cluster.nodes
            clustered = uvloop.run(_measure(load, smaller, node))
            clustered["leases lost"] = node.log().count("store.lease_lost")
        return {"SQLite": alone, "cluster node": clustered}

    measure.__doc__ = load.__doc__
    return Workload(measure, count)


async def _measure(load: Load, trial: Trial, server: Trunkline) -> dict[str, Value]:
    async with asyncio.timeout(TIME_LIMIT_S), Driver(trial, server, encrypted=False) as driver:
        await driver.queue(OTHER)
        work = await load(trial, driver)
        async with bystander(server.connection_string, OTHER) as felt:
            began_s = time.perf_counter()
            await work()
            took_s = time.perf_counter() - began_s
            await asyncio.sleep(1)  # for what the server still has to tidy up
    return {"size": trial.count, "seconds": took_s, **felt, "peak MiB": peak_memory_mib(server.pid)}


async def _publication(trial: Trial, driver: Driver, to: str, scheduled: bool = False) -> Work:
    subscriptions = await _topic(driver, trial.scaled(SUBSCRIPTIONS))
    await driver.queue(QUEUE, forward_to=TOPIC)
    sender = await (await driver.connect(TIME_LIMIT_S)).sender(to)

    async def work() -> None:
        await check(sender.send_batch([_message(scheduled)] * trial.count))
        await _until_each_holds(driver, [subscriptions[0], subscriptions[-1]], trial.count)

    return work


async def _topic(driver: Driver, subscriptions: int, rule: Rule | None = None) -> list[str]:
    await driver.admin.create(TOPIC, EntityDescription(Kind.TOPIC, max_size_mb=ROOMY_MB))
    paths = [subscription_path(TOPIC, f"s{number}") for number in range(subscriptions)]
    description = EntityDescription(Kind.SUBSCRIPTION)
    await for_each(lambda path: driver.admin.create(path, description, rule), paths)
    return paths


def _message(scheduled: bool = False, **sections: Any) -> bytes:
    """Small enough for 4,000 to fit in a batch."""
    due = {SCHEDULED_ENQUEUE_TIME: Timestamp((time.time() + SCHEDULED_IN_S) * 1000)}
    return Message(annotations=due if scheduled else {}, body=data_body(b""), **sections).encode()


async def _until_each_holds(driver: Driver, paths: list[str], count: int) -> None:
    async def done() -> bool:
        return {(await driver.admin.get(path)).counts.active for path in paths} == {count}

    await eventually(done, TIME_LIMIT_S, f"{count} messages in {paths}", interval_s=0.25)
