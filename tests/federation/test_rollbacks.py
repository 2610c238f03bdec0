"""A namespace is put back from a copy of its folder, while tasks run between it and another."""

import shutil
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from tests.federation.in_process import federating, root_key
from tests.remote.support import take
from tests.storage.backup.sample import message, queue, serving
from tests.support.proxy import Proxy
from tests.support.waiting import eventually
from trunkline.remote.links import check
from trunkline.servicebus.entities import EntityDescription, Kind
from trunkline.servicebus.rule_descriptions import Rule, SqlAction, SqlFilter

TASKS = """
[tasks.move]
from = "eu/export"
to = "us/import"

[tasks.standby]
pattern = "active-passive"
between = ["eu/payments", "us/payments"]
"""
LEDGER = "payments/Subscriptions/ledger"


@pytest.fixture
def running(tmp_path):
    @asynccontextmanager
    async def running(prepare=None, tasks=TASKS):
        async with AsyncExitStack() as exits:
            eu, us = [await exits.enter_async_context(serving(tmp_path / r)) for r in ("eu", "us")]
            if prepare:
                await prepare(eu, us)
            if tasks:
                endpoints = {"eu": root_key(eu), "us": root_key(us)}
                await exits.enter_async_context(federating(tmp_path, endpoints, tasks))
                await eventually(lambda: us.node.namespace.catalogue.find(LEDGER))
            yield eu, us

    return running


async def create(eu, us):
    await eu.admin.create("export", queue())
    await us.admin.create("import", queue(enable_partitioning=True))
    for each in (eu, us):
        await each.admin.create("payments", EntityDescription(Kind.TOPIC))
    await eu.admin.create(LEDGER, EntityDescription(Kind.SUBSCRIPTION))


async def send(eu, *ids):
    for path in ("export", "payments"):
        await eu.send(path, *(message(id, session="one partition") for id in ids))


async def moved(eu, us):
    await eu.until("export", active=0)

    async def is_mirrored():
        return {*await eu.ids(LEDGER)} <= {*await us.ids(LEDGER)}

    await eventually(is_mirrored)


async def complete(client, path, *ids):
    async with await client.bus.receiver(path) as receiver:
        held = await take(receiver, len(await client.ids(path)))
        chosen = [each for each in held if each.message.properties.message_id in ids]
        await check(receiver.complete(chosen))
        receiver.release([each for each in held if each not in chosen])


def put_back(folder):
    shutil.rmtree(folder)
    folder.with_name("snapshot").rename(folder)


async def test_after_the_source_went_back(running, tmp_path, caplog):
    async with running(create):
        pass
    async with running(tasks=None) as (eu, us):
        await send(eu, "waiting")
    shutil.copytree(tmp_path / "eu", tmp_path / "snapshot")
    async with running() as (eu, us):
        await send(eu, "old-1", "old-2")
        await moved(eu, us)
        await complete(eu, LEDGER, "old-2")
        await us.until(LEDGER, active=2)
    assert "source.went_back" not in caplog.messages

    put_back(tmp_path / "eu")
    async with running() as (eu, us):
        await send(eu, "new-1", "new-2", "new-3")
        await moved(eu, us)
        everything = ["new-1", "new-2", "new-3", "old-1", "old-2", "waiting"]
        assert sorted(await us.ids("import")) == everything
        assert await us.ids(LEDGER) == ["waiting", "old-1", "new-1", "new-2", "new-3"]
        await complete(eu, LEDGER, "waiting", "new-1")  # which has the number that old-1 had
        await us.until(LEDGER, active=3)
        assert await us.ids(LEDGER) == ["old-1", "new-2", "new-3"]
    assert "source.went_back" in caplog.messages


async def test_after_the_target_went_back(running, tmp_path):
    async with running(create) as (eu, us):
        await send(eu, "before")
        await moved(eu, us)
    shutil.copytree(tmp_path / "us", tmp_path / "snapshot")
    async with running() as (eu, us):
        await send(eu, "lost with the snapshot")
        await moved(eu, us)
    put_back(tmp_path / "us")
    async with running() as (eu, us):
        await send(eu, "after")
        await moved(eu, us)
        assert sorted(await us.ids("import")) == ["after", "before"]
        assert await us.ids(LEDGER) == ["before", "lost with the snapshot", "after"]


@pytest.mark.parametrize("goes_back", [False, True])
async def test_a_runner_logs_that_its_target_went_back(tmp_path, caplog, goes_back):
    task = '[tasks.move]\nfrom = "eu/export"\nto = "us/import"'

    @asynccontextmanager
    async def target():
        async with serving(tmp_path / "us") as us:
            link.target_port = us.node.connection.port
            yield us

    async def move(id):
        await eu.send("export", message(id))
        await eu.until("export", active=0)

    async with AsyncExitStack() as exits:
        link = exits.enter_context(Proxy(None))
        eu = await exits.enter_async_context(serving(tmp_path / "eu"))
        async with target() as us:
            await create(eu, us)
            endpoints = {"eu": root_key(eu), "us": link.route(root_key(us))}
            await exits.enter_async_context(federating(tmp_path, endpoints, task))
            await move("before")
        shutil.copytree(tmp_path / "us", tmp_path / "snapshot")
        async with target():
            await move("lost with the snapshot")
        if goes_back:
            put_back(tmp_path / "us")
        async with target():
            await move("after")
    assert caplog.messages.count("target.went_back") == goes_back


async def test_a_copy_that_a_rule_moved_to_another_partition_leaves_the_standby(running):
    async def create_partitioned(eu, us):
        await eu.admin.create("export", queue())
        await us.admin.create("import", queue())
        for each in (eu, us):
            topic = EntityDescription(Kind.TOPIC, enable_partitioning=True)
            await each.admin.create("payments", topic)
        rule = Rule("one-session", SqlFilter("1=1"), SqlAction("SET sys.SessionId = 's'"))
        sessions = EntityDescription(Kind.SUBSCRIPTION, requires_session=True)
        await eu.admin.create(LEDGER, sessions, rule)

    async with running(create_partitioned) as (eu, us):
        for number in range(6):
            await eu.send("payments", message(f"m{number}"))
        await us.until(LEDGER, active=6)
        session = await eu.bus.session(LEDGER, "s")
        await check(session.complete(await take(session, 6)))
        await us.until(LEDGER, active=0)
