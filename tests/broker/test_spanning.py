"""A transaction over several stores takes effect whole or not at all, wherever it is cut."""

import asyncio

import pytest

from tests.broker.bus import STORES, decoded, message, texts
from tests.broker.conftest import refused
from tests.support.waiting import eventually
from trunkline.model.commands import Settle, Verdict
from trunkline.model.spanning import Commit, Decide, Prepare
from trunkline.routing import spanning
from trunkline.routing.spanning import OutcomeUnknown, SpanningTransaction
from trunkline.servicebus.entities import Status
from trunkline.servicebus.errors import BusError, Fault

INPUTS = [str(number) for number in range(8)]


@pytest.fixture
async def transaction(bus):
    """It has completed messages in every store, and sent to two queues in different ones."""
    await bus.queue("in", enable_partitioning=True)
    assert (await bus.queue("a")).stores != (await bus.queue("b")).stores
    await bus.send("in", *INPUTS)
    transaction = SpanningTransaction(bus.namespace)
    tokens = [each.token for each in await bus.take("in")]
    await bus.at("in", transaction).settle(tokens, Verdict.COMPLETE)
    await bus.at("a", transaction).send([message("a1"), message("a2")])
    await bus.at("b", transaction).send([message("b")])
    return transaction


async def assert_committed(bus):
    assert await bus.take("in") == []
    await bus.advance(4)
    await bus.until("in", active=0)
    await bus.until("b", active=1)
    assert texts(await bus.take("a") + await bus.take("b")) == ["a1", "a2", "b"]


async def assert_rolled_back(bus):
    await bus.advance(61)
    again = []

    async def are_back():
        again.extend(await bus.take("in"))
        return sorted(texts(again)) == INPUTS

    await eventually(are_back)
    assert await bus.take("a") + await bus.take("b") == []


async def test_all_has_arrived_when_the_commit_is_answered(bus, transaction):
    assert await bus.peek("a") == []
    await transaction.commit()
    assert texts(await bus.peek("b") + await bus.peek("a") + await bus.peek("in")) == [
        "b",
        "a1",
        "a2",
    ]


@pytest.mark.parametrize("target", ["a", "b"])
async def test_any_target_that_refuses_fails_it_all(bus, transaction, target):
    await bus.update(target, status=Status.SEND_DISABLED)
    with refused(Fault.DISABLED):
        await transaction.commit()
    await assert_rolled_back(bus)


async def test_one_lost_lock_fails_it_all(bus, transaction):
    await bus.at("in").break_lock((await bus.peek("in"))[-1].sequence)
    with refused(Fault.MESSAGE_LOCK_LOST):
        await transaction.commit()
    await assert_rolled_back(bus)


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("store", range(STORES))
async def test_a_store_that_fails_leaves_the_answer_true(bus, transaction, store, when):
    bus.faults[store].lose_next_commit = when
    try:
        await transaction.commit()
    except BusError as error:
        assert not isinstance(error, OutcomeUnknown)
        await assert_rolled_back(bus)
    else:
        assert (store, when) == (bus.namespace.find("a").stores[0], "after")
        await assert_committed(bus)


@pytest.mark.parametrize("decided", [False, True])
async def test_a_node_that_dies_in_the_middle_leaves_it_whole(
    bus, transaction, monkeypatch, decided
):
    class Killed(Exception):
        pass

    def die(*_, **__):
        raise Killed

    monkeypatch.setattr(spanning._Commitment, "_finish" if decided else "_onward", die)
    with pytest.raises(Killed):
        await transaction.commit()
    await bus.restart()
    await (assert_committed if decided else assert_rolled_back)(bus)


async def test_a_prepared_message_waits_for_its_home_however_long(bus):
    source, home = await bus.queue("in"), (await bus.queue("out")).stores[0]
    await bus.send("in", "m")
    [taken] = await bus.take("in")
    settle = Settle(bus.at("in").queue(0), [taken.token], Verdict.COMPLETE)
    await bus.namespace.submit(source, 0, Prepare(7, home, [settle]))
    await bus.set_down(home)
    await bus.restart()
    await bus.advance(3600)
    await asyncio.sleep(0.05)
    assert await bus.take("in") == []
    with refused(Fault.NOT_ALLOWED):
        await bus.at("in").break_lock(taken.sequence)

    await bus.set_down(home, False)
    await bus.advance(10)
    [again] = await eventually(lambda: bus.take("in"))
    assert decoded(again).header.delivery_count == 1
    with refused(Fault.TRANSACTION_TIMEOUT):
        await bus.namespace.ports[home].submit(Commit(7, []))
    assert not await bus.namespace.ports[home].submit(Decide(7))


async def test_within_one_store_a_lost_answer_is_called_unknown(bus):
    entity = await bus.queue("q")
    transaction = SpanningTransaction(bus.namespace)
    await bus.at("q", transaction).send([message()])
    bus.faults[entity.stores[0]].lose_next_commit = "after"
    with pytest.raises(OutcomeUnknown):
        await transaction.commit()


async def test_keys_keep_their_partitions_and_a_full_source_can_be_emptied(bus):
    await bus.queue("in", max_size_mb=1)
    await bus.queue("out", enable_partitioning=True, requires_duplicate_detection=True)
    await bus.send("in", *["x" * 250_000] * 4)
    await bus.send("out", message("first", message_id="0"))
    transaction = SpanningTransaction(bus.namespace)
    await bus.at("in", transaction).settle([(await bus.take("in"))[0].token], Verdict.COMPLETE)
    for number in range(8):
        await bus.at("out", transaction).send([message("y" * 99_000, message_id=str(number))])
    await transaction.commit()
    assert ((await bus.counts("in")).total, (await bus.counts("out")).active) == (3, 8)
