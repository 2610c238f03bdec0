"""Three nodes under load, and one fault each time. `Load` judges the promises as it ends."""

import asyncio
import time
from asyncio import to_thread

import pytest

from tests.cluster.load import KEYS, Load, connect, create_queue, id_of, message
from tests.support.cluster import Cluster
from tests.support.waiting import eventually
from trunkline.cluster.timing import LEASE_S
from trunkline.remote.links import check
from trunkline.servicebus.errors import BusError

pytestmark = pytest.mark.servers

ALL_STORES = [0, 1, 2, 3]


@pytest.fixture(scope="module")
def running(tmp_path_factory, postgres):
    url = postgres.new_database()
    with Cluster(tmp_path_factory.mktemp("cluster"), [url], proxied=True) as cluster:
        yield cluster


@pytest.fixture
def cluster(running):
    running.start()
    yield running
    for node in running.nodes:
        node.resume()
        node.peers.heal()
        node.database.heal()
    print(running.logs()[-20_000:])
    assert "Traceback" not in running.logs()


@pytest.fixture
def victim(cluster):
    return max(cluster.nodes, key=lambda node: len(node.stores()))


async def has_all_stores(nodes):
    def owned():
        return sorted(store for node in nodes for store in node.stores())

    await eventually(lambda: to_thread(lambda: owned() == ALL_STORES), interval_s=0.1)


async def test_a_killed_node_is_replaced_within_ten_seconds(cluster, victim, name):
    others = cluster.others(victim)
    async with Load(cluster.nodes, name) as load, await connect(others[0]) as bus:
        await create_queue(others[0], name, enable_partitioning=True)
        sender = await bus.sender(name)
        victim.kill()
        killed_s = time.monotonic()
        await eventually(lambda: len(others[0].available()) < 4)
        for number in range(32):
            await check(sender.send([message(str(number))]))

        await eventually(lambda: others[0].available() == ALL_STORES, interval_s=0.1)
        await check(sender.send([message(key, key) for key in KEYS]))
        print(f"Every key was served again after {time.monotonic() - killed_s:.1f} s")
        assert time.monotonic() - killed_s < 10
        await load.sends_progress(through=others)
        await load.progress()
        await to_thread(cluster.start)


async def test_a_frozen_node_writes_nothing_and_holds_no_session(cluster, victim, name):
    """Each store gets a session that is held through the victim, and one through another node."""
    other = cluster.others(victim)[0]
    async with (
        Load(cluster.nodes, name) as load,
        await connect(victim) as frozen,
        await connect(other) as awake,
    ):
        held = {}
        for bus, queue in ((frozen, f"{name}-frozen"), (awake, f"{name}-awake")):
            await create_queue(other, queue, enable_partitioning=True, requires_session=True)
            sender = await awake.sender(queue)
            for key in KEYS:
                await check(sender.send([message(key, key)]))
                receiver = await bus.session(queue, key)
                held[bus, queue, key] = (receiver, await receiver.receive())

        lost_stores = victim.stores()
        victim.freeze()
        # These wait in the victim's sockets, and are the first thing that it reads.
        stale = {
            line: asyncio.gather(
                receiver.complete(received),
                frozen.operations(line[1]).set_session_state(line[2], b"stale"),
                return_exceptions=True,
            )
            for line, (receiver, received) in held.items()
            if line[0] is frozen
        }
        await has_all_stores(cluster.others(victim))
        await load.progress()

        successors = {}
        for line in held:
            try:
                successors[line] = await awake.session(*line[1:])
            except BusError as error:  # its store has not moved, so the lock stands
                assert error.fault.name == "SESSION_HELD"
            else:
                assert line[0] is frozen or held[line][0].link.ended
        assert len(successors) == 2 * len(lost_stores)

        victim.resume()
        await asyncio.gather(*stale.values())
        await to_thread(cluster.settle)  # which moves stores again, and ends more locks
        for line, successor in successors.items():
            if line in stale:
                (completion,), state = await stale[line]
                assert isinstance(completion, BusError) and isinstance(state, BusError)
            await eventually(lambda line=line: held[line][0].link.ended)
            await successor.close()
            again = await awake.session(*line[1:])
            assert await awake.operations(line[1]).session_state(line[2]) is None
            assert [id_of(each) for each in await again.receive()] == [line[2]]


async def test_a_node_cut_off_from_postgres_serves_through_the_others(cluster, victim, name):
    async with Load(cluster.nodes, name) as load:
        await to_thread(victim.database.black_hole)
        await has_all_stores(cluster.others(victim))
        await load.sends_progress(through=cluster.nodes)
        await load.progress()

        # It cannot read the catalogue either, and still knows of a new queue at once.
        await create_queue(cluster.others(victim)[0], name)
        async with await connect(victim) as bus:
            await check((await bus.sender(name)).send([message("m")]))
        await to_thread(victim.database.heal)
        await to_thread(cluster.settle)


async def test_a_node_that_the_others_cannot_reach_gives_up_its_stores(cluster, victim, name):
    async with Load(cluster.nodes, name) as load:
        await to_thread(victim.peers.black_hole)
        await has_all_stores(cluster.others(victim))
        await load.progress()
        await to_thread(victim.peers.heal)
        await to_thread(cluster.settle)


async def test_nodes_cut_off_from_each_other_serve_their_own_stores(cluster, name):
    async with Load(cluster.nodes, name) as load:
        for node in cluster.nodes:
            await to_thread(node.peers.black_hole)
        await eventually(lambda: all(0 < len(node.available()) < 4 for node in cluster.nodes))
        await load.sends_progress(through=cluster.nodes)

        # The catalogue's database is then the only way for a change to spread.
        await create_queue(cluster.nodes[0], name)
        versions = {node.status()["catalogue_version"] for node in cluster.nodes}
        assert len(versions) == 1
        for node in cluster.nodes:
            await to_thread(node.peers.heal)
        await to_thread(cluster.settle)


async def test_a_node_leaves_and_joins_without_failing_a_send(cluster, victim, name):
    other = cluster.others(victim)[0]
    await create_queue(other, name, enable_partitioning=True, requires_session=True)
    async with Load(cluster.nodes, name), await connect(other) as bus:
        sender = await bus.sender(name)
        restart = asyncio.create_task(to_thread(lambda: (victim.stop(), cluster.start())))
        sends = []
        while not restart.done():  # not waiting for outcomes, so some are under way at each move
            sends.append(sender.send([message(str(len(sends)), key) for key in KEYS]))
            await asyncio.sleep(0.005)
        assert (await restart)[0] == 0
        assert await asyncio.gather(*sends) == [[None] * len(KEYS)] * len(sends)

        for key in KEYS:
            receiver, ids = await bus.session(name, key, prefetch=1000, delete=True), []
            while len(ids) < len(sends):
                ids += map(id_of, await receiver.receive(1000))
            assert ids == [str(number) for number in range(len(sends))]


async def test_postgres_restarts_and_crashes(cluster, postgres, name):
    async with Load(cluster.nodes, name) as load:
        await to_thread(postgres.restart)
        await load.progress()
        await to_thread(postgres.kill)
        await asyncio.sleep(LEASE_S)  # so that every lease runs out
        assert not any(node.available() for node in cluster.nodes)
        await to_thread(postgres.start)
        await to_thread(cluster.settle)
