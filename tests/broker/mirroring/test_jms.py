"""What JMS does to mirrored entities."""

from tests.broker.bus import message
from tests.broker.mirroring.conftest import Link
from tests.broker.test_spanning import sending
from trunkline.model.commands import Verdict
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
