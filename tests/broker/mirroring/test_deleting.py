"""A deletion that arrives while the feed cannot say what the deleting side has."""

import pytest

from tests.broker.mirroring.conftest import Link
from trunkline.broker.mirroring import writing
from trunkline.servicebus.mirroring import WHOLE


async def test_what_came_from_the_deleting_side_goes(eu, us, queues, monkeypatch):
    link = await queues()
    await eu.send("q", "seen")
    await link.sync()
    monkeypatch.setattr(writing, "FEED_BYTES_MAX", 0)
    await us.send("q", "unseen")
    await us.restart()
    assert await us.side("q").keep_unseen("link", "q") == 1
    assert await us.holds("q") == ["unseen"]


@pytest.mark.parametrize("one_way", [False, True])
async def test_what_came_from_a_former_peer_stays(eu, us, queues, one_way):
    link = await queues(one_way=one_way)
    await eu.send("q", "the only copy")
    await link.sync()
    await eu.wipe()
    await eu.queue("q")
    await link.pair(one_way=one_way)
    assert await us.side("q").keep_unseen("link", "q") == 1


async def test_what_was_forwarded_from_an_older_backlog_stays(eu, us):
    for bus in (eu, us):
        for path in (WHOLE, "first", "last"):
            await bus.queue(path)
    await us.send("first", "older")
    await Link(eu, us, WHOLE).pair()
    await us.update("first", forward_to="last")
    await us.until("last", active=1)
    assert await us.side(WHOLE).keep_unseen("link", "last") == 1
