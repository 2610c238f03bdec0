"""Two nodes' connections, over real TLS and to real brokers: frame versions, and questions."""

import asyncio
import logging
import socket
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from tests.broker.conftest import bus
from tests.support.waiting import eventually
from trunkline.cluster import shapes
from trunkline.cluster.journal import Journal
from trunkline.cluster.mesh import Mesh
from trunkline.cluster.ownership import LocalBrokers, LocalOwner
from trunkline.cluster.peers import LocalNode
from trunkline.cluster.port import StorePort
from trunkline.cluster.questions import Questions
from trunkline.cluster.tls import PeerTls, new_peer_key
from trunkline.model import lanes
from trunkline.model.commands import PayloadsReleased, Peek, Ready, Send, Touch
from trunkline.model.messages.incoming import inspect
from trunkline.model.operations import Measure, MessageState, Survey
from trunkline.routing.nodes import Nodes
from trunkline.servicebus.errors import BusError, Fault

__all__ = ["bus"]

# The earlier version lacks these, and has one field that the later has dropped.
LATER = ("Touch", "PayloadsReleased", "Send.schedule", "Incoming.hops", "Levels.active")
LATER += ("MessageState.SET_ASIDE",)
V1 = shapes.Version(
    1, [f for f in shapes.facts() if not f.startswith(LATER)] + ["Peek.dropped: int = 7"]
)
V2, V3 = (shapes.Version(number, shapes.facts()) for number in (2, 3))


def messages():
    return [inspect(b"\0Su\xa0\xc8" + bytes([n]) * 200) for n in range(2)]


@pytest.fixture
async def connect(bus, tmp_path):
    """Two nodes that speak the given versions. The second owns the queue's store."""
    tls, catalogue = PeerTls.load(new_peer_key(), tmp_path), bus.namespace.catalogue
    queue = await bus.queue("q")
    (store,) = queue.stores

    async def start(name, versions, server, password):
        listening = socket.create_server(("127.0.0.1", 0))
        address, nodes = f"127.0.0.1:{listening.getsockname()[1]}", Nodes(name, server)
        spoken = {each.number: each for each in versions}
        local = LocalNode(name, address, Journal(catalogue), lambda: None, nodes, spoken)
        ports = [StorePort(index) for index in range(catalogue.store_count)]
        brokers = LocalBrokers(catalogue, None, ports, bus.clock)
        mesh = Mesh(local, brokers, PeerTls(None, None, password) if password else tls)
        nodes.others = Questions(name, mesh, lambda: ["near", "far"])
        exits.push_async_callback(mesh.close)
        await mesh.listen([listening])
        return SimpleNamespace(
            mesh=mesh, nodes=nodes, address=address, brokers=brokers, port=ports[store]
        )

    async def connect(near_versions, far_versions, server="", wait=True, passwords=(b"", b"")):
        near = await start("near", near_versions, server, passwords[0])
        far = await start("far", far_versions, server, passwords[1])
        far.owner = LocalOwner(bus.namespace.ports[store], 1)
        far.brokers.begin(far.owner)
        near.partition = lanes.partition_id(queue.id, 0)
        near.mesh.meet({"far": far.address})
        if wait:
            await eventually(lambda: near.port.available and far.mesh.reached())
        return near, far

    async with AsyncExitStack() as exits:
        yield connect


@pytest.mark.parametrize("versions", [([V1, V2], [V1]), ([V1], [V1, V2]), ([V1, V2], [V2, V3])])
async def test_adjacent_releases_carry_each_others_commands(connect, versions):
    near, _ = await connect(*versions)
    sent = messages()
    await near.port.submit(Send(near.partition, sent))
    offer = await near.port.submit(Peek(lanes.queue_id(near.partition, lanes.MAIN), 0, 5))
    assert [each.data[-200:] for each in offer.items] == [each.data[-200:] for each in sent]


async def test_two_new_nodes_use_the_new_version(connect):
    near, _ = await connect([V1, V2], [V1, V2])
    assert len(await near.port.submit(Send(near.partition, messages(), schedule=True))) == 2


async def test_a_command_that_the_older_node_would_misread_is_refused_as_retryable(connect, bus):
    near, _ = await connect([V1, V2], [V1])
    travelled = messages()
    travelled[1].hops = 1
    for command, lacking in [
        (Touch([]), "Touch"),
        (Send(near.partition, messages(), schedule=True), "Send.schedule"),
        (Send(near.partition, travelled), "Incoming.hops"),
        (Survey(near.partition, [MessageState.SET_ASIDE]), "MessageState.SET_ASIDE"),
    ]:
        with pytest.raises(BusError, match=f"lacks {lacking}") as refusal:
            await near.port.submit(command)
        assert refusal.value.fault is Fault.BUSY
    await near.port.submit(Send(near.partition, messages()))
    assert (await bus.counts("q")).total == 2


async def test_replies_and_events_lose_what_the_older_node_does_not_know(connect):
    near, far = await connect([V1], [V1, V2])
    heard = []
    near.port.subscribe(heard.extend)
    await near.port.submit(Send(near.partition, messages()))
    (levels,) = (await near.port.submit(Measure([near.partition]))).values()
    assert (levels.active, levels.incoming) == (0, 2)
    far.brokers.announce(far.owner, [PayloadsReleased(["key"]), Ready(5)])
    await eventually(lambda: Ready(5) in heard)
    assert PayloadsReleased(["key"]) not in heard


@pytest.mark.parametrize("theirs", [[V2, V3], [shapes.Version(1, shapes.facts())]])
async def test_nodes_without_a_common_version_refuse_each_other(connect, caplog, theirs):
    caplog.set_level(logging.WARNING)
    near, _ = await connect([V1], theirs, wait=False)
    await eventually(lambda: caplog.records)
    assert "not next to this one" in caplog.records[0].reason and not near.port.available


async def test_workers_answer_only_those_who_have_their_password(connect, caplog):
    near, _ = await connect([V2], [V2], passwords=(b"right", b"right"))
    await near.port.submit(Send(near.partition, messages()))
    for wrong in b"wrong", b"r":
        caplog.clear()
        near, far = await connect([V2], [V2], wait=False, passwords=(wrong, b"right"))
        await eventually(lambda: caplog.records)
        assert not near.port.available and not far.mesh.connections()


async def test_a_question_reaches_every_node(connect):
    near, far = await connect([V2], [V2], server="one")
    told = []

    async def slowly(argument):
        await asyncio.sleep(argument)
        return {"slept": argument}

    def refuse(_):
        raise BusError(Fault.NOT_FOUND, "No.")

    for node in near, far:
        node.nodes.answer("sleep", slowly)
        node.nodes.answer("note", told.append)
    near.nodes.answer("mine", lambda _: b"mine")
    far.nodes.answer("refuse", refuse)
    assert near.nodes.workers() == ["near", "far"]
    assert (await near.nodes.ask("sleep", 0)).replies == {"near": {"slept": 0}, "far": {"slept": 0}}
    assert vars(await near.nodes.ask("mine")) == {"replies": {"near": b"mine"}, "missing": ["far"]}
    assert (await near.nodes.ask("refuse", among=["far", "gone"])).missing == ["far", "gone"]
    near.nodes.tell("note", "once")
    await near.nodes.ask("sleep", 0)
    assert told == ["once"]

    asking = asyncio.create_task(near.nodes.ask("sleep", 0.3, among=["far"]))
    await asyncio.sleep(0)
    assert (await near.nodes.ask("sleep", 0.01, patience_s=0)).missing == ["near", "far"]
    await far.mesh.close()
    assert (await asking).missing == ["far"]


async def test_nodes_of_different_servers_are_not_each_others_workers(connect):
    near, _ = await connect([V2], [V2])
    assert (near.nodes.ids(), near.nodes.workers()) == (["near", "far"], ["near"])
