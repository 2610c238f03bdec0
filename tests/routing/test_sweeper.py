"""When a large body that no message refers to is deleted."""

import os
import time

import pytest

from tests.broker.bus import message
from tests.broker.test_keeping import replay, until_kept
from trunkline.model.large_bodies import holds_folder
from trunkline.routing.sweeper import Sweeper


@pytest.fixture
async def sweeper(bus):
    made = Sweeper(bus.namespace)
    yield made
    made.close()


async def sweep_after(bus, sweeper, seconds):
    await bus.advance(seconds)
    await sweeper.sweep()
    bodies = bus.namespace.large_bodies
    return [stored.key for stored in bodies.store.list(bodies.folder)]


async def large_message(bus):
    async def body():
        yield b"body"

    incoming = message()
    await bus.namespace.large_bodies.write(incoming, body())
    return incoming


async def test_a_body_is_kept_while_a_store_does_not_answer_and_asked_about_again(bus, sweeper):
    await bus.queue("q")
    await bus.send("q", await large_message(bus))
    await bus.settle("q", await bus.take("q"))
    await bus.queue("other")
    [other] = bus.namespace.find("other").stores
    await bus.set_down(other)
    assert await sweep_after(bus, sweeper, 31)
    await bus.set_down(other, False)
    assert not await sweep_after(bus, sweeper, 31)


async def test_a_body_stays_while_its_message_is_kept_or_replayed(bus, sweeper):
    await bus.queue("q", keep_completed_ms=600_000)
    await bus.send("q", await large_message(bus))
    await bus.settle("q", await bus.take("q"))
    assert await sweep_after(bus, sweeper, 300)
    await replay(bus)
    await bus.advance(301)
    await until_kept(bus, 0)
    assert await sweep_after(bus, sweeper, 31)
    await bus.settle("q", await bus.take("q"))
    assert await sweep_after(bus, sweeper, 300)
    await bus.advance(301)
    await until_kept(bus, 0)
    assert not await sweep_after(bus, sweeper, 31)


async def test_a_body_that_looks_old_when_it_appears_waits_for_its_message(bus, sweeper):
    """S3 dates an object by the start of its upload, and a store's clock may be behind."""
    await bus.queue("q")
    incoming = await large_message(bus)
    os.utime(bus.folder / "payloads" / incoming.payload, (0, 0))
    assert await sweep_after(bus, sweeper, 61)
    assert await sweep_after(bus, sweeper, 120)
    await bus.send("q", incoming)
    assert await sweep_after(bus, sweeper, 120) == [incoming.payload]


async def completed_large_message(bus):
    await bus.queue("q")
    await bus.send("q", await large_message(bus))
    await bus.settle("q", await bus.take("q"))


async def test_a_step_of_the_clock_does_not_take_a_body_from_its_last_reader(bus, sweeper):
    await completed_large_message(bus)
    bus.clock._source_s = lambda: time.time() + 3600
    assert await sweep_after(bus, sweeper, 0)
    assert not await sweep_after(bus, sweeper, 31)


async def test_a_backups_hold_counts_whatever_its_date_until_it_is_no_longer_renewed(bus, sweeper):
    await completed_large_message(bus)
    hold = bus.folder / "payloads" / holds_folder(bus.namespace.large_bodies.folder) / "backup"
    hold.parent.mkdir(parents=True)
    hold.touch()
    for date_s in (1, 2, 2):
        os.utime(hold, (date_s, date_s))
        assert await sweep_after(bus, sweeper, 400)
    assert not await sweep_after(bus, sweeper, 400)
