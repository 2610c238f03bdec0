import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.broker.bus import message
from tests.broker.conftest import refused
from tests.support.waiting import eventually
from trunkline.broker import holds as hold_table
from trunkline.broker import quota
from trunkline.routing import holds, temporaries
from trunkline.routing.entity_requests import EntityRequests
from trunkline.routing.holds import Holds
from trunkline.routing.temporaries import Temporaries
from trunkline.servicebus.entities import Kind
from trunkline.servicebus.errors import Fault
from trunkline.servicebus.rule_descriptions import DEFAULT_RULE


@pytest.fixture(autouse=True)
def haste(monkeypatch):
    monkeypatch.setattr(temporaries, "RENEWAL_S", 0.02)
    monkeypatch.setattr(temporaries, "UNHELD_S", 0.1)
    monkeypatch.setattr(hold_table, "SETTLING_MS", 0)
    monkeypatch.setattr(holds, "_HOLDER_WAIT_S", 0)


async def test_requests_share_the_catalogues_commits(bus):
    catalogue, own = bus.namespace.catalogue, bus.namespace.temporaries
    before, paths = catalogue.version, set()
    for _ in range(150):
        entity = await own.new(Kind.QUEUE, "key:a")
        assert own.find(entity.path) is not None
        await EntityRequests(bus.namespace, entity).send([message()])
        own.end(entity)
        assert own.find(entity.path) is None
        paths.add(entity.path)
    assert len(paths) == 150
    assert catalogue.version - before < 40
    await bus.restart()
    assert not bus.namespace.catalogue.temporary


async def test_nothing_else_finds_or_lists_them(bus):
    catalogue, own = bus.namespace.catalogue, bus.namespace.temporaries
    topic = await bus.topic("t")
    made = [await own.new(Kind.TOPIC, "key:a"), await own.subscribe(topic, DEFAULT_RULE)]
    assert [*catalogue.entities(), *catalogue.subscriptions(topic.id)] == [topic]
    assert not any(catalogue.find(each.path) for each in made)
    await bus.send("t", "m")
    assert (await bus.namespace.counts(made[1:]))[0].active == 1
    await bus.admin.delete("t")
    assert list(catalogue.temporary.values()) == made[:1]


async def test_they_last_while_their_node_does_and_no_longer(bus):
    namespace = bus.namespace
    other = Temporaries(
        namespace.catalogue,
        namespace.administration,
        namespace.ports,
        Holds(namespace.ports, namespace.ask),
    )
    async with AsyncExitStack() as exits:
        await exits.enter_async_context(other.running())
        entity = await other.new(Kind.QUEUE, "key:a")
        await bus.advance(3600)
        await bus.set_down(entity.stores[0])
        await asyncio.sleep(0.2)
        await bus.set_down(entity.stores[0], False)
        await asyncio.sleep(0.3)
        assert namespace.temporaries.find(entity.path)
        other._own.clear()  # so that it leaves without a word, as a killed node does
    await bus.advance(11)
    await eventually(lambda: not namespace.catalogue.temporary)


async def test_a_hold_is_shared_only_on_equal_terms_and_outlasts_its_broker(bus):
    await bus.queue("q", enable_partitioning=True)
    table, ended = bus.namespace.holds, []
    first = await table.take(0, "name", "one", "red", pytest.fail)
    second = await table.take(0, "NAME", "two", "red", pytest.fail)
    assert second.id == "one"
    await bus.set_down(0)
    await bus.set_down(0, False)
    await table.renew(False, [])
    for terms in ("blue", None):
        with refused(Fault.RESOURCE_LOCKED):
            await table.take(0, "name", "three", terms, pytest.fail)
    table.release(first, lambda: ended.append(first))
    table.release(second, lambda: ended.append(second))
    assert (await table.take(0, "name", "four", None, pytest.fail)).id == "four"
    assert ended == [second]
    with refused(Fault.RESOURCE_LOCKED):
        await table.take(0, "name", "four", None, pytest.fail)


async def test_one_credentials_entities_share_a_quota_that_leaves_others_theirs(bus, monkeypatch):
    monkeypatch.setattr(quota, "TEMPORARY_MB_MAX", 1)
    monkeypatch.setattr(temporaries.random, "choice", min)  # all in one store
    own = bus.namespace.temporaries
    first, second, other = [await own.new(Kind.QUEUE, f"key:{name}") for name in "aab"]
    topic = await own.new(Kind.TOPIC, "key:a")
    await own.subscribe(topic, DEFAULT_RULE)

    async def send(entity):
        await EntityRequests(bus.namespace, entity).send([message("x" * 400_000)])

    await send(first)
    await send(topic)
    for entity in (second, topic):
        with refused(Fault.QUOTA):
            await send(entity)
    await send(other)
    own.end(first)
    await eventually(lambda: bus.namespace.catalogue.get(first.id) is None)
    await send(second)


async def test_a_credential_has_only_so_many(bus, monkeypatch):
    monkeypatch.setattr(temporaries, "OF_A_CREDENTIAL_MAX", 1)
    own = bus.namespace.temporaries
    release = own.claim("key:a")
    own.claim("key:b")
    with refused(Fault.QUOTA):
        own.claim("key:a")
    release()
    own.claim("key:a")
