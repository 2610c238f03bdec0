"""A listener on one node, and a sender on another."""

import asyncio

import pytest

from tests.relay import slow_readers
from tests.relay.hyco_peers import hyco
from tests.relay.support import Door, close_code, echo_request, refusal, respond
from tests.support.cluster import Cluster
from tests.support.postgres import Postgres
from trunkline.relay import Caller, Listener

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("relay")
    with Postgres() as postgres, Cluster(folder, [postgres.new_database()]) as running:
        yield running


@pytest.fixture
async def doors(cluster, name, http):
    opened = [Door(node.connection, http) for node in cluster.nodes]
    await opened[0].create(name)
    yield opened
    assert "Traceback" not in cluster.logs()


@pytest.mark.parametrize("kind", ["ws", "https"])
async def test_microsofts_packages_on_different_nodes(cluster, doors, name, kind):
    async with hyco(f"{kind}-listen", cluster.nodes[0], name):
        for node in cluster.nodes[1:]:
            async with hyco(f"{kind}-send", node, name):
                pass


async def test_a_load_balancer_may_send_the_rendezvous_to_a_third_node(doors, name):
    first, second, third = doors

    async def address_at_third():
        address = (await control.receive_json())["accept"]["address"]
        return address.replace(first.connection.netloc, third.connection.netloc)

    control = await first.open(name, "listen")
    connecting = asyncio.create_task(second.open(name, "connect", protocols=["v1"]))
    address = await address_at_third()
    listener, sender = await third.join(address, protocols=["v1"]), await connecting
    await sender.send_str("across")
    assert (await listener.receive_str(), sender.protocol) == ("across", "v1")
    assert await refusal(third.join(address)) == 403

    connecting = asyncio.create_task(second.open(name, "connect"))
    assert await refusal(third.join(f"{await address_at_third()}&sb-hc-statusCode=418")) == 410
    assert await refusal(connecting) == 418

    await third.administer(lambda admin: admin.delete(name))
    assert [await close_code(each) for each in (control, sender, listener)] == [1001] * 3


async def test_every_node_counts_a_listener_until_it_leaves(doors, name):
    control = await doors[0].open(name, "listen")
    for door in doors:
        await door.until_listeners(name, 1)
    answered = doors[1].call("POST", name)
    await respond(control, (await control.receive_json())["request"], b"across")
    assert (await answered).data == b"across"
    dropped = doors[2].call("POST", name)
    await control.receive_json()
    await control.close()
    assert (await dropped).status == 502
    for door in doors:
        await door.until_listeners(name, 0)


@pytest.mark.parametrize("way", slow_readers.WAYS)
async def test_a_slow_reader_slows_a_sender_on_another_node(cluster, doors, name, way):
    pids = [node.pid for node in cluster.nodes]
    await slow_readers.prove(way, name, doors[0].text, doors[1].text, pids)


async def test_nodes_that_freeze_die_and_return(cluster, doors, name):
    home, other, _ = cluster.nodes
    async with (
        Listener(doors[0].text, name, on_request=echo_request),
        Caller(doors[1].text, name) as caller,
    ):
        await doors[1].until_listeners(name, 1)
        home.freeze()
        try:
            await doors[1].until_listeners(name, 0)
        finally:
            home.resume()
        await doors[1].until_listeners(name, 1)

        other.kill()
        await asyncio.to_thread(other.start)
        await doors[1].until_listeners(name, 1)
        assert (await caller.request("POST", body=b"again")).body == b"again"
    await asyncio.to_thread(cluster.settle)
