"""Keyless traffic prefers this node's stores, within bounds. Here store 0 counts as local."""

from collections import Counter

import pytest

from tests.broker.bus import message
from tests.routing.test_partitions import Receiver
from tests.support.waiting import eventually
from trunkline.model.messages.partitioning import index_for
from trunkline.routing.dispatch import LOCAL_ROUNDS_MAX, Waiter
from trunkline.routing.namespace import Namespace

BODY = "x" * 8000
LEAD = 64 << 10  # of a partition of 1 MB


@pytest.fixture
async def queue(bus):
    plain = bus.namespace
    bus.namespace = Namespace(
        plain.catalogue,
        None,
        plain.ports,
        plain.large_bodies.store,
        bus.clock,
        is_local=lambda port: port is plain.ports[0],
    )
    return await bus.queue("q", enable_partitioning=True, max_size_mb=1)


def stores(queue, deliveries):
    return [queue.stores[each.sequence >> 48] for each in deliveries]


async def send(bus, count, body=BODY):
    for _ in range(count):
        await bus.at("q").send([message(body)])


async def test_sends_that_are_received_stay_local_for_ever(bus, queue):
    partitions = Counter()
    for _ in range(20):
        await send(bus, queue.stores.count(0))
        await bus.settle("q", taken := await bus.take("q"))
        partitions.update(each.sequence >> 48 for each in taken)
    assert partitions == {index: 20 for index, store in enumerate(queue.stores) if store == 0}


async def test_no_partition_fills_while_others_are_empty(bus, queue):
    await send(bus, 400)
    counts = Counter(each.sequence >> 48 for each in await bus.peek("q"))
    assert len(counts) == 16 and counts.total() == 400
    assert (max(counts.values()) - min(counts.values())) * len(BODY) < 2 * LEAD


async def test_sends_go_elsewhere_while_the_local_store_is_down(bus, queue):
    await bus.set_down(0)
    await send(bus, 16, "m")
    assert set(stores(queue, await bus.take("q"))) == set(queue.stores) - {0}


async def test_receivers_take_local_messages_first_and_no_partition_starves(bus, queue):
    for key in range(80):
        await bus.at("q").send([message(n, key=str(key)) for n in range(40)])
    far = {index for index, store in enumerate(queue.stores) if store != 0}
    receiver, rounds = Receiver(bus, 1), (LOCAL_ROUNDS_MAX + 1) * len(far)
    await eventually(lambda: receiver.got, interval_s=0)
    first = receiver.got.pop()  # which may come from anywhere
    for count in range(1, rounds + 1):
        receiver.left = 1
        receiver.dispatcher.wake(receiver)
        await eventually(lambda: len(receiver.got) == count, interval_s=0)  # noqa: B023
    assert far <= {each.sequence >> 48 for each in receiver.got}
    assert stores(queue, receiver.got).count(0) == rounds - len(far)
    receiver.got.append(first)
    receiver.left = 3200
    receiver.dispatcher.wake(receiver)
    await eventually(lambda: len(receiver.got) == 3200)


async def test_receivers_that_take_one_message_and_go_starve_no_partition(bus, queue):
    """As do those over HTTP, and those that accept the next session."""
    far = next(key for key in map(str, range(99)) if queue.stores[index_for(key, 16)] != 0)
    near = next(key for key in map(str, range(99)) if queue.stores[index_for(key, 16)] == 0)
    await bus.at("q").send([message(n, key=near) for n in range(400)])
    await bus.at("q").send([message("far", key=far)])
    for _ in range(400):
        waiter = Waiter(bus.namespace.dispatchers.locking(queue, 0))
        if stores(queue, [await waiter.wait(bus.clock, 1000)]) != [0]:
            return
    pytest.fail("Only the local partition was ever asked.")
