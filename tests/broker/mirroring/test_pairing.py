import pytest

from tests.broker.bus import message
from tests.broker.conftest import refused
from tests.broker.mirroring.conftest import Link
from trunkline.federation.feeds.pairing import pair, unpair
from trunkline.model import bands
from trunkline.servicebus.errors import Fault
from trunkline.servicebus.mirroring import WHOLE


async def test_a_chain_is_paired_and_a_ring_or_a_star_is_refused(eu, us, site):
    asia, mars = await site("asia"), await site("mars")
    for bus in (eu, us, asia, mars):
        await bus.queue("q")
    first = await Link(eu, us, "q", "a").pair()
    await Link(us, asia, "q", "b").pair()
    assert not await pair("a", *first.sides)
    for link, words in [
        (Link(asia, eu, "q", "c"), "ring"),
        (Link(us, eu, "q", "c"), "ring"),
        (Link(us, mars, "q", "c"), "chain"),
        (Link(mars, mars, "q", "c"), "its own"),
    ]:
        with refused(Fault.NOT_ALLOWED) as caught:
            await link.pair()
        assert words in caught.value.description
    await Link(mars, eu, "q", "c").pair()
    await eu.restart()
    assert len({bus.namespace.find("q").mirror.place for bus in (eu, us, asia, mars)}) == 4


@pytest.mark.parametrize(
    "setting", ["enable_partitioning", "requires_session", "requires_duplicate_detection"]
)
async def test_unlike_entities_are_refused(eu, us, setting):
    await eu.queue("q", **{setting: True})
    await us.queue("q")
    with refused(Fault.NOT_ALLOWED):
        await Link(eu, us, "q").pair()
    assert us.namespace.find("q").mirror is None


async def test_colliding_numbers_are_refused_but_a_message_is_no_collision_with_itself(eu, us):
    for bus in (eu, us):
        await bus.queue("q")
        numbers = await bus.at("q").schedule([message(at_ms=bus.clock.now_ms() + 600_000)])
    link = Link(eu, us, "q")
    with refused(Fault.NOT_ALLOWED) as caught:
        await link.pair()
    assert "sequence number 1" in caught.value.description
    await us.at("q").cancel(numbers)
    await (await link.pair()).sync()
    for side in link.sides:
        await unpair("link", side)
    await (await Link(us, eu, "q").pair()).sync()
    for bus in (eu, us):
        await bus.send("q", "new")
        held = await bus.peek("q")
        assert len(held) == 2
        assert bands.place_of(held[1].sequence) == bus.namespace.find("q").mirror.place


async def test_forwarding_out_of_the_mirror_is_refused(eu, us):
    for bus in (eu, us):
        await bus.queue("outside")
        await bus.queue("last")
        await bus.queue("first", forward_to="last")
    with refused(Fault.NOT_ALLOWED):
        await Link(eu, us, "first").pair()
    await Link(eu, us, "last").pair()
    await Link(eu, us, "first").pair()
    with refused(Fault.NOT_ALLOWED):
        await us.update("first", forward_dead_letters_to="outside")
    with refused(Fault.NOT_ALLOWED) as caught:
        await unpair("link", eu.side("last"))
    assert "'first' is mirrored and forwards to 'last'" in caught.value.description
    with refused(Fault.NOT_ALLOWED):
        await Link(eu, us, "last").pair(one_way=True)
    for path in ("first", "last"):
        await unpair("link", eu.side(path))


async def test_in_a_mirrored_namespace_entities_are_born_paired(eu, us):
    for bus in (eu, us):
        await bus.queue(WHOLE)
    link = await Link(eu, us, WHOLE).pair()
    await eu.queue("target")
    await eu.queue("new", forward_to="target")
    assert (await eu.queue("federation.leases")).mirror is None
    with refused(Fault.NOT_ALLOWED):
        await eu.update("new", forward_to="federation.leases")
    with refused(Fault.NOT_ALLOWED):
        await eu.admin.delete(WHOLE)
    await unpair("link", link.sides[0])
    assert eu.namespace.find("new").mirror.links == ()
    await eu.admin.delete(WHOLE)
