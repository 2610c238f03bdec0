"""Three nodes under load on two PostgreSQL servers, of which one goes away."""

from asyncio import to_thread

import pytest
from azure.servicebus import ServiceBusMessage

from tests.cluster.load import KEYS, Load, connect, counts, create_queue, message
from tests.support.cluster import Cluster
from tests.support.postgres import Postgres
from tests.support.waiting import eventually, wait_until
from trunkline.remote.links import check
from trunkline.servicebus.errors import BusError

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def second():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres, second):
    urls = [postgres.new_database(), second.new_database()]
    with Cluster(tmp_path_factory.mktemp("cluster"), urls) as running:
        yield running
        assert "Traceback" not in running.logs()


async def only_available(cluster, stores):
    await eventually(lambda: all(node.available() == stores for node in cluster.nodes))


async def test_a_server_without_the_catalogue_is_stopped(cluster, second, name):
    first, other, _ = cluster.nodes
    again, new = f"{name}-again", f"{name}-new"

    def fill(queue, keys=(None,)):
        with other.client(retry_total=0) as client, client.get_queue_sender(queue) as sender:
            for number in range(32):
                key = keys[number % len(keys)]
                sender.send_messages(ServiceBusMessage(str(number), partition_key=key))

    def availability(queue):
        with first.admin() as admin:
            return admin.get_queue(queue).availability_status

    async with Load(cluster.nodes, name) as load, await connect(other) as bus:
        for queue in (name, again):
            await create_queue(first, queue, enable_partitioning=True)
            await to_thread(fill, queue, KEYS)  # keyless ones would stay on their node's stores
        await to_thread(second.stop)
        await only_available(cluster, [0, 2])

        await to_thread(fill, name)  # without a key, each one passes over the stores that are down
        assert (await counts(first, name)).active == 16 + 32
        assert await to_thread(availability, name) == "Limited"
        sender = await bus.sender(name)
        outcomes = await sender.send([message(key, key) for key in KEYS])
        refused = [error for error in outcomes if error]
        assert len(refused) == 2 and all(error.fault.retryable for error in refused)
        assert (await counts(first, name)).active == 16 + 32 + 2

        with first.admin() as admin:
            await to_thread(admin.delete_queue, again)
        for queue in (again, new):
            await create_queue(other, queue, enable_partitioning=True)
        await load.sends_progress(keys=[], through=cluster.nodes)

        await to_thread(second.start)
        await to_thread(cluster.settle)
        assert (await counts(first, name)).active == 32 + 32 + 2
        assert await to_thread(availability, name) == "Available"
        assert (await counts(first, again)).total == 0
        assert await bus.operations(again).peek(0, 100) == []
        await check((await bus.sender(new)).send([message(key, key) for key in KEYS]))


async def test_the_other_stores_serve_and_fail_over_without_the_catalogue(cluster, postgres, name):
    async with Load(cluster.nodes, name) as load:
        await to_thread(postgres.stop)
        await only_available(cluster, [1, 3])
        await load.sends_progress(keys=[], through=cluster.nodes)
        with pytest.raises(BusError, match="catalogue is unavailable") as refusal:
            await create_queue(cluster.nodes[0], name)
        assert refusal.value.fault.retryable

        victim = cluster.owner_of(1)
        others = cluster.others(victim)
        victim.kill()
        await eventually(lambda: sorted(others[0].stores() + others[1].stores()) == [1, 3])
        await eventually(lambda: all(node.available() == [1, 3] for node in others))
        await load.sends_progress(keys=[], through=others)
        await to_thread(postgres.start)
        await to_thread(cluster.start)


@pytest.fixture
def pair():
    """A primary, and a standby without which it confirms nothing."""
    standby = Postgres()
    try:
        with Postgres() as primary:
            url = primary.new_database()
            standby.password = primary.password
            source = ("--dbname", primary.url(), "--checkpoint", "fast", "--no-sync")
            standby.run("pg_basebackup", *source, "--pgdata", standby.data, "--write-recovery-conf")
            standby.start()
            primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
            primary.sql("SELECT pg_reload_conf()")
            wait_until(lambda: primary.sql("SELECT sync_state FROM pg_stat_replication") == "sync")
            both = f"127.0.0.1:{standby.port},127.0.0.1:{primary.port}"
            yield primary, standby, url.replace(f"127.0.0.1:{primary.port}", both)
    finally:
        standby.close()


async def test_a_synchronous_standby_is_promoted(pair, tmp_path, name):
    """The old primary is left running, as after a split: it must be unable to confirm anything."""
    primary, standby, url = pair
    with Cluster(tmp_path, [url]) as cluster:
        async with Load(cluster.nodes, name) as load:
            epochs = [store["epoch"] for store in cluster.nodes[0].status()["stores"]]
            assert await to_thread(standby.sql, "SELECT pg_promote()") == "t"
            database = url.rpartition("/")[2]
            least = "SELECT min(epoch) FROM trunkline_leases.leases WHERE store = {}"
            await eventually(
                lambda: to_thread(
                    lambda: all(
                        int(standby.sql(least.format(store), database)) > epoch
                        for store, epoch in enumerate(epochs)
                    )
                ),
                interval_s=0.5,
            )
            await load.progress()
            await create_queue(cluster.nodes[0], name)
            await to_thread(primary.kill)
        assert "Traceback" not in cluster.logs()
