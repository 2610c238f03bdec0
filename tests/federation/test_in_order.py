"""An ordered task has many batches under way, and no failure lets one overtake another."""

import asyncio
import random

import pytest

from tests.federation.in_process import federating, root_key
from tests.storage.backup.sample import message, queue, serving
from tests.support.proxy import Proxy
from tests.support.waiting import eventually
from trunkline.model.commands import Send
from trunkline.remote import backoff
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.extensions import IN_ORDER

TASK = '[tasks.t]\nfrom = "eu/out"\nto = "us/in"\nordered = true'


@pytest.fixture
async def regions(tmp_path):
    async with serving(tmp_path / "eu") as eu, serving(tmp_path / "us") as us:
        await eu.admin.create("out", queue(max_message_size_kb=1024))
        yield eu, us


def fail_some_sends(namespace, chance):
    """Some are refused, and some stored but reported as failed. Returns a list of the failed."""
    failed, submit = [], namespace.submit

    async def fail(entity, index, command):
        failed.append(command)
        if chance.random() < 0.5:
            await submit(entity, index, command)
        await asyncio.sleep(0.01)
        raise BusError(chance.choice([Fault.BUSY, Fault.INTERNAL]), "Planted.")

    def unreliable(entity, index, command):
        if isinstance(command, Send) and len(failed) < 12 and chance.random() < 0.25:
            return asyncio.ensure_future(fail(entity, index, command))
        return submit(entity, index, command)

    namespace.submit = unreliable
    return failed


@pytest.mark.parametrize("partitioned", [False, True])
async def test_each_message_arrives_once_and_in_order(regions, tmp_path, monkeypatch, partitioned):
    monkeypatch.setattr(backoff, "BUSY_PAUSE_S", 0.01)
    monkeypatch.setattr(backoff, "FIRST_S", 0.001)
    eu, us = regions
    await us.admin.create("in", queue(requires_session=True, enable_partitioning=partitioned))
    failed = fail_some_sends(us.node.namespace, random.Random(1))
    sent = [message(f"{n}", bytes(20_000), session=f"s{n % 3}") for n in range(300)]
    sent[70] = message("no session")
    sent[200] = message("too large", bytes(300_000), session="s0")
    await eu.send("out", *sent)
    async with federating(tmp_path, {"eu": root_key(eu), "us": root_key(us)}, TASK):
        await eu.until("out", active=0)
    arrived = [int(id) for id in await us.ids("in")]
    for session in range(3):
        expected = [n for n in range(session, 300, 3) if n not in (70, 200)]
        assert [n for n in arrived if n % 3 == session] == expected
    assert await eu.ids("out/$DeadLetterQueue") == ["no session", "too large"]
    assert len(failed) > 3


async def test_a_batch_does_not_wait_for_the_answer_to_the_last(regions, tmp_path):
    eu, us = regions
    await us.admin.create("in", queue())
    with Proxy(us.node.connection.port) as link:
        endpoints = {"eu": root_key(eu), "us": link.route(root_key(us))}
        async with federating(tmp_path, endpoints, TASK):
            link.drop_replies(after=b"first of three")
            for count, id in enumerate(["first of three", "second", "third"], 1):
                await eu.send("out", message(id))
                await us.until("in", active=count)
            assert len(await eu.ids("out")) == 3
            link.heal()
            await eu.until("out", active=0)
    assert await us.ids("in") == ["first of three", "second", "third"]


async def test_a_link_in_order_takes_nothing_after_a_refusal(regions):
    _, us = regions
    await us.admin.create("in", queue(requires_session=True))
    line = await us.bus.sender("in", {IN_ORDER: True})
    outcomes = await line.send([message("a", session="s"), message("b"), message("c", session="s")])
    assert [each is None for each in outcomes] == [True, False, False]
    assert await line.send([message("d", session="s")]) != [None]
    await eventually(lambda: us.ids("in"))
    assert await us.ids("in") == ["a"]
