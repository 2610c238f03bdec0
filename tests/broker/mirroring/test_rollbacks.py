"""A side that is resumed from a snapshot with its memory, and whose clock shows no pause."""

from random import Random

import pytest

from tests.broker.bus import message, texts
from tests.broker.mirroring.conftest import Link
from tests.broker.mirroring.test_conflicts import session_state
from trunkline.broker import loop
from trunkline.broker.mirroring import steps
from trunkline.model import bands
from trunkline.servicebus.mirroring import WHOLE, Apply, Read

FEED = ("link", "", 0)


@pytest.fixture
def alike(eu, monkeypatch):
    """Starts `eu` with the same memory each time. Chance takes over again after `then`."""
    floor, now_ms = bands.floor, eu.clock.now_ms() + 600_000
    monkeypatch.setattr(steps, "PAUSE_MS", 1 << 40)

    async def start(how, then=None):
        randoms = []

        def seeded():
            randoms.append(Random(len(randoms)))
            return randoms[-1]

        with monkeypatch.context() as patch:
            patch.setattr(loop, "SystemRandom", seeded)
            patch.setattr(bands, "floor", lambda place, _: floor(place, now_ms))
            await how()
            await eu.namespace.counts(list(eu.namespace.catalogue.entities()))
        if then:
            await then()
        for each in randoms:
            each.seed()

    return start


def messages(*names):
    return [message(name, message_id=name) for name in names]


@pytest.mark.parametrize("removals_first", [False, True])
@pytest.mark.parametrize(("path", "held"), [("q", "q"), ("t", "t/Subscriptions/s")])
async def test_neither_side_removes_the_others_messages(eu, us, alike, path, held, removals_first):
    for bus in (eu, us):
        await bus.queue("q")
        await bus.topic("t", requires_duplicate_detection=True)
        await bus.subscription("t", "s")
    link = await Link(eu, us, path).pair()
    await eu.send(path, *messages("old"))
    await link.sync()
    await alike(eu.snapshot)
    await eu.send(path, *messages("a", "b", "c"))
    await link.sync()
    await us.settle(held, (await us.take(held, 3))[1:])  # it keeps "c" alone
    await us.restart()

    await alike(eu.go_back)
    await eu.send(path, *messages("x", "y", "z", "last"))
    _, locked, _, done = await eu.take(held, 4)
    await eu.settle(held, [done])  # under the identity of "c"
    if removals_first:
        target, source = link.sides
        at = (await target.call(Apply(*FEED))).position
        await target.call(Apply(*FEED, at, await source.call(Read(*FEED, at, at, 1 << 20))))
    await link.sync()
    for bus in (eu, us):
        assert sorted(await bus.holds(held)) == ["c", "last", "old", "x", "y"]

    await eu.settle(held, [locked])
    assert texts(await eu.finish(held, 1)) == ["last"]
    await eu.send(path, *messages("next"))
    await link.sync()
    await eu.restart()
    await link.sync()
    for bus in (eu, us):
        assert sorted(await bus.holds(held)) == ["c", "next", "old", "y"]
    await us.finish(held)
    await link.sync()
    assert await eu.holds(held) == []


@pytest.mark.parametrize("one_way", [False, True])
async def test_what_was_acknowledged_is_not_repeated(eu, us, queues, alike, one_way):
    """The side that was lost has also been restarted, so its last row is of an unknown run."""
    link = await queues(one_way=one_way)
    before = (await us.side("q").call(Apply(*FEED))).position
    await alike(eu.snapshot, lambda: eu.send("q", "sure"))
    await link.sync()
    at = (await us.side("q").call(Apply(*FEED))).position
    await eu.send("q", "a", "b", "c")
    await eu.restart()
    await eu.send("q", "d")
    await link.sync()

    await alike(eu.go_back, lambda: eu.send("q", "sure"))
    assert await eu.side("q").call(Read(*FEED, before, before, 0))
    assert await eu.side("q").call(Read(*FEED, at, at, 0)) == []
    await eu.send("q", "x")
    await link.sync()
    await eu.send("q", "y")  # "b" had its number
    await link.sync()
    assert await us.holds("q") == ["sure", "a", "b", "c", "d", "x", "y"]


async def test_a_new_session_state_survives(eu, us, queues, alike):
    link = await queues(requires_session=True)
    await alike(eu.snapshot)
    await session_state(eu, "a", b"first", b"second")
    await link.sync()
    await alike(eu.go_back)
    await session_state(eu, "b", b"new")
    await link.sync()
    for bus in (eu, us):
        assert [await session_state(bus, each) for each in "ab"] == [b"second", b"new"]


async def test_a_new_message_survives_where_it_was_forwarded_to(eu, us, alike):
    for bus in (eu, us):
        await bus.queue(WHOLE)
        await bus.queue("last")
        await bus.queue("first", forward_to="last")
    link = await Link(eu, us, WHOLE).pair()
    await link.sync()
    await alike(eu.snapshot)
    await eu.send("first", "lost")
    await eu.until("last", active=1)
    await link.sync()
    await us.until("first", active=0, transfer=0)
    await us.finish("last")
    await alike(eu.go_back)
    await eu.send("first", "new")
    await eu.until("last", active=1)
    await link.sync()
    assert await eu.holds("last") == await us.holds("last") == ["new"]
