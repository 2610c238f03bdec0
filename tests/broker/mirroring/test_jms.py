"""What JMS does to mirrored entities."""

import pytest

from tests.broker.bus import message
from tests.broker.mirroring.conftest import DEAD, Link, redrive
from tests.broker.test_spanning import sending
from trunkline.model.commands import Settle, Verdict
from trunkline.model.spanning import Finish, Prepare
from trunkline.servicebus.rule_descriptions import DEFAULT_RULE


async def test_all_of_a_transaction_over_three_stores_is_mirrored(eu, us, queues):
    links = [await queues(path) for path in ("in", "home", "far")]
    await eu.send("in", "done", "left")
    await links[0].sync()
    transaction = await sending(eu, ("home", 1), ("home", 2), ("far", 3))
    await eu.at("in", transaction).settle([(await eu.take("in", 1))[0].token], Verdict.COMPLETE)
    await transaction.commit()
    for link in links:
        await link.sync()
    for bus in (eu, us):
        held = [await bus.holds(path) for path in ("in", "home", "far")]
        assert held == [["left"], ["1", "2"], ["3"]]


async def test_a_non_durable_subscriber_is_served_and_not_mirrored(eu, us):
    for bus in (eu, us):
        await bus.topic("t")
        durable = await bus.subscription("t", "name$client$D")
    link = await Link(eu, us, "t").pair()
    await link.sync()
    own = await eu.namespace.temporaries.subscribe(eu.namespace.find("t"), DEFAULT_RULE)
    await eu.send("t", message("m"))
    await link.sync()
    assert (await eu.namespace.counts([own]))[0].active == 1
    assert await us.holds(durable) == ["m"]
    assert not us.namespace.catalogue.temporary


@pytest.mark.parametrize("commits", [False, True])
@pytest.mark.parametrize("is_dead", [False, True])
async def test_a_prepared_completion_outlasts_the_other_sides_change(
    eu, us, queues, commits, is_dead
):
    link, entity, address = await queues(), eu.namespace.find("q"), "q" + DEAD * is_dead
    await eu.send("q", "m")
    if is_dead:
        await eu.finish("q", 1, Verdict.DEAD_LETTER)
    await link.sync()
    settle = Settle(eu.at(address).queue(0), [(await eu.take(address))[0].token], Verdict.COMPLETE)
    await eu.namespace.submit(entity, 0, Prepare(7, entity.stores[0] ^ 1, [settle]))
    await (redrive(us, "q") if is_dead else us.finish("q", 1, Verdict.DEAD_LETTER))
    await link.sync()
    await eu.namespace.submit(entity, 0, Finish(7, commits))
    await link.sync()
    for bus in (eu, us):
        assert await bus.holds(address) == []
        assert await bus.holds("q" + DEAD * (not is_dead)) == ([] if commits else ["m"])
