"""Work that grows with what a client holds or asks for is done in pieces, or refused."""

import asyncio

import pytest

from tests.broker.bus import decoded, message, texts
from tests.broker.conftest import refused
from tests.support.waiting import eventually
from trunkline.broker import loop as broker
from trunkline.broker.budget import LANE_WORK
from trunkline.model.commands import RenewSession, SessionLost, Verdict
from trunkline.routing import transaction as transactions
from trunkline.routing.transaction import Transaction
from trunkline.servicebus.errors import Fault


@pytest.fixture
def steps(monkeypatch):
    """The work of each step that did some."""
    works, step = [], broker.step

    async def counted(state, *arguments):
        before = state.budget.spent
        was_long = await step(state, *arguments)
        if work := state.budget.spent - before:
            works.append(work)
        return was_long

    monkeypatch.setattr(broker, "step", counted)
    return works


async def test_a_session_that_runs_out_gives_its_messages_back_in_pieces(bus, steps, monkeypatch):
    entity = await bus.queue("q", requires_session=True)
    await bus.at("q").send([message(number, group_id="s") for number in range(1000)])
    lock = await bus.lock("q")
    taken = await bus.take("q", lock=lock)
    heard = []
    bus.namespace.ports[entity.stores[0]].subscribe(heard.extend)
    monkeypatch.setattr(broker, "STEP_WORK", 200)
    steps.clear()
    await bus.advance(61)
    with refused(Fault.SESSION_LOCK_LOST):
        await bus.on_session("q", RenewSession(lock))
    with refused(Fault.SESSION_LOCK_LOST):
        await bus.settle("q", taken[-1:])
    again = await eventually(lambda: bus.lock("q"))
    assert max(steps) < 2000  # a search for sessions reads them all
    assert [each.owner for each in heard if isinstance(each, SessionLost)] == [lock.owner]
    retaken = await bus.take("q", lock=again)
    assert texts(retaken) == [str(number) for number in range(1000)]
    assert {decoded(each).header.delivery_count for each in retaken} == {1}


async def test_reading_scheduled_bodies_leaves_a_step_the_work_to_activate_them(bus, steps):
    await bus.queue("q")
    at_ms = bus.clock.now_ms() + 60_000
    for _ in range(20):
        await bus.at("q").send([message("x" * 8000, at_ms=at_ms) for _ in range(30)])
    steps.clear()
    await bus.advance(61)
    await bus.until("q", active=600)
    assert sum(steps) < 600 * 400


async def test_a_transaction_settles_and_cancels_only_so_many(bus, monkeypatch):
    monkeypatch.setattr(transactions, "NAMED_MAX", 10)
    await bus.queue("q")
    await bus.at("q").send([message(number) for number in range(10)])
    later = await bus.at("q").schedule([message(at_ms=bus.clock.now_ms() + 10**6)])
    transaction = Transaction(bus.namespace)
    within = bus.at("q", transaction)
    await within.settle([each.token for each in await bus.take("q")], Verdict.COMPLETE)
    with refused(Fault.QUOTA):
        await within.cancel(later)
    with refused(Fault.TRANSACTION_ROLLBACK):
        await transaction.commit()
    assert (await bus.counts("q")).total == 11


async def test_a_transactions_properties_count_once_for_each_message(bus):
    await bus.queue("q")
    await bus.at("q").send([message(number) for number in range(200)])
    tokens = [each.token for each in await bus.take("q")]
    within = bus.at("q", Transaction(bus.namespace))
    properties = {f"p{number}": number for number in range(2000)}
    await within.settle(tokens[:2], Verdict.ABANDON, properties)
    with refused(Fault.QUOTA):
        await within.settle(tokens[2:], Verdict.ABANDON, properties)


async def test_large_session_states_are_read_a_few_in_a_step(bus, steps):
    await bus.queue("q", requires_session=True)
    lock = await bus.lock("q", "s")
    await bus.at("q").set_session_state(lock, bytes(250_000))
    steps.clear()
    await asyncio.gather(*[bus.at("q").session_state(lock) for _ in range(100)])
    assert len(steps) >= 4


async def test_a_commit_writes_to_only_so_many_subscriptions(bus, steps, monkeypatch):
    await bus.topic("t")
    paths = await asyncio.gather(*[bus.subscription("t", f"s{number}") for number in range(200)])
    await bus.send("t", "first")
    monkeypatch.setattr(broker, "STEP_WORK", 1000)
    steps.clear()
    await bus.send("t", "second")
    await bus.until(paths[-1], active=2)
    assert len(steps) >= 200 * LANE_WORK // 1000
