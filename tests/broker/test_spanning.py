"""A transaction over several stores takes effect whole or not at all, wherever it is cut."""

import asyncio

import pytest

from tests.broker.bus import STORES, decoded, message, texts
from tests.broker.conftest import refused
from tests.support.waiting import eventually
from trunkline.broker.forwarder import Forwarder
from trunkline.model import lanes
from trunkline.model.commands import Settle, Verdict
from trunkline.model.spanning import Commit, Decide, Prepare, ReserveRoom
from trunkline.routing import spanning
from trunkline.routing.sending import EntitySender
from trunkline.routing.spanning import OutcomeUnknown, SpanningTransaction
from trunkline.routing.transfers import Transfers
from trunkline.servicebus.entities import Status
from trunkline.servicebus.errors import BusError, Fault

INPUTS = [str(number) for number in range(8)]
_have_arrived = Transfers.have_arrived


def begin(bus, transfers=None):
    return SpanningTransaction(bus.namespace, transfers or Transfers(bus.namespace.ports))


async def sending(bus, *sends, transfers=None):
    transaction = begin(bus, transfers)
    for path, each in sends:
        await bus.at(path, transaction).send([each if hasattr(each, "data") else message(each)])
    return transaction


@pytest.fixture
def carrying(monkeypatch):
    """No transfer leaves its store until this is set, and no commit waits long for that."""
    may_carry, carry = asyncio.Event(), Forwarder._transfer_batch

    async def held(*args):
        await may_carry.wait()
        return await carry(*args)

    monkeypatch.setattr(Forwarder, "_transfer_batch", held)
    monkeypatch.setattr(
        Transfers, "have_arrived", lambda self, stores, _: _have_arrived(self, stores, 0.05)
    )
    return may_carry


@pytest.fixture
async def transaction(bus):
    """It has completed messages in every store, and sent to two queues in different ones."""
    await bus.queue("in", enable_partitioning=True)
    assert (await bus.queue("a")).stores != (await bus.queue("b")).stores
    await bus.send("in", *INPUTS)
    transaction = begin(bus)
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

    with monkeypatch.context() as patched, pytest.raises(Killed):
        patched.setattr(*(spanning, "_finish") if decided else (spanning, "Commit"), die)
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
        await bus.namespace.ports[home].submit(Commit(7, list(source.stores), [], [], 0))
    assert not await bus.namespace.ports[home].submit(Decide(7))


async def test_a_decision_is_cleared_away_and_can_still_be_asked_for(bus):
    source, target = await bus.queue("in"), await bus.queue("out")
    home, via = bus.namespace.ports[target.stores[0]], lanes.partition_id(target.id, 0)
    await home.submit(Commit(7, list(source.stores), [], [], via))
    assert bus.rows("checkpoints WHERE key = 'committed'") == 1
    await bus.advance(4)
    await eventually(lambda: not bus.rows("checkpoints WHERE key = 'committed'"))
    assert await home.submit(Decide(7))
    await bus.advance(25 * 3600)
    await eventually(lambda: not bus.rows("checkpoints WHERE key LIKE 'decided%'"))


@pytest.mark.parametrize("change", ["filled", "disabled", "deleted"])
async def test_what_is_committed_is_never_dead_lettered(bus, carrying, change):
    await bus.queue("a")
    await bus.queue("b", max_size_mb=1)
    await (await sending(bus, ("a", 1), ("a", 2), ("b", "x" * 200_000))).commit()
    if change == "filled":
        await bus.send("b", *["x" * 250_000] * 4)
    elif change == "disabled":
        await bus.update("b", status=Status.SEND_DISABLED)
    else:
        await bus.admin.delete("b")
    carrying.set()
    await bus.until("a", transfer=0)
    assert (await bus.counts("a")).total == 2
    if change != "deleted":
        assert (await bus.counts("b")).active == (5 if change == "filled" else 1)


async def test_room_is_promised_only_once_and_not_for_ever(bus):
    await bus.queue("a")
    target = await bus.queue("b", max_size_mb=1)
    sends = [("a", 1), ("a", 2), ("b", "x" * 200_000)]
    await bus.namespace.submit(target, 0, ReserveRoom(7, {lanes.partition_id(target.id, 0): 10**6}))
    with refused(Fault.QUOTA):
        await (await sending(bus, *sends)).commit()
    await bus.advance(31)
    for _ in range(5):
        await (await sending(bus, *sends)).commit()


async def test_a_clients_next_transaction_does_not_overtake(bus, carrying):
    await bus.queue("a")
    await bus.queue("b")
    own = Transfers(bus.namespace.ports)
    await (await sending(bus, ("a", 1), ("a", 2), ("b", "first"), transfers=own)).commit()
    with refused(Fault.BUSY):
        await (await sending(bus, ("b", "second"), transfers=own)).commit()
    await (await sending(bus, ("a", 3), transfers=own)).commit()
    carrying.set()
    await bus.until("a", transfer=0)
    await (await sending(bus, ("b", "second"), transfers=own)).commit()
    assert texts(await bus.take("b")) == ["first", "second"]


async def test_a_message_arrives_as_if_it_had_been_sent_there(bus):
    """It keeps its time to live, and has all four hops before it."""
    await bus.queue("e")
    for name, target in ("de", "cd", "bc", "ab"):
        await bus.queue(name, forward_to=target)
    assert (await bus.queue("home")).stores != bus.namespace.find("a").stores
    await (await sending(bus, ("home", 1), ("home", 2), ("a", message(ttl_ms=5000)))).commit()
    await bus.until("e", active=1)
    assert decoded((await bus.peek("e"))[0]).header.ttl == 5000


async def test_a_send_via_another_entity_is_checked_at_its_target(bus):
    via, target = await bus.queue("via"), await bus.queue("b", status=Status.SEND_DISABLED)
    transaction = begin(bus)
    await EntitySender(bus.namespace, target, via, True).send([message()], transaction)
    with refused(Fault.DISABLED):
        await transaction.commit()


async def test_within_one_store_a_lost_answer_is_called_unknown(bus):
    entity = await bus.queue("q")
    transaction = begin(bus)
    await bus.at("q", transaction).send([message()])
    bus.faults[entity.stores[0]].lose_next_commit = "after"
    with pytest.raises(OutcomeUnknown):
        await transaction.commit()


async def test_keys_keep_their_partitions_and_a_full_source_can_be_emptied(bus):
    await bus.queue("in", max_size_mb=1)
    await bus.queue("out", enable_partitioning=True, requires_duplicate_detection=True)
    await bus.send("in", *["x" * 250_000] * 4)
    await bus.send("out", message("first", message_id="0"))
    transaction = begin(bus)
    await bus.at("in", transaction).settle([(await bus.take("in"))[0].token], Verdict.COMPLETE)
    for number in range(8):
        await bus.at("out", transaction).send([message("y" * 99_000, message_id=str(number))])
    await transaction.commit()
    assert ((await bus.counts("in")).total, (await bus.counts("out")).active) == (3, 8)
