"""Which of the waiting commands form a broker's next batch."""

import asyncio

import pytest

from trunkline.broker.commands import Send, Settle, Take, Verdict
from trunkline.broker.messages.incoming import Incoming
from trunkline.broker.writer.inbox import Inbox


@pytest.fixture
async def inbox():
    return Inbox(asyncio.get_running_loop())


def add(inbox, *commands):
    for command in commands:
        inbox.add(command, asyncio.Future())


def next_batch(inbox):
    return [command for command, _ in inbox.next_batch()]


def send(count=1):
    return Send(1, [Incoming(b"")] * count)


async def test_a_take_overtakes_only_sends_and_completions(inbox):
    first, second = Take(1, 1), Take(1, 2)
    rest = [send(), Settle(1, [], Verdict.COMPLETE), Settle(1, [], Verdict.ABANDON), second]
    add(inbox, *rest[:2], first, *rest[2:])
    assert next_batch(inbox) == [first]
    assert next_batch(inbox) == rest


async def test_takes_cannot_hold_up_a_send(inbox):
    waiting = send()
    add(inbox, waiting, Take(1, 1))
    assert next_batch(inbox) == [Take(1, 1)]
    add(inbox, Take(1, 2))
    assert next_batch(inbox) == [Take(1, 2), waiting]


async def test_a_burst_becomes_two_even_batches_that_then_stay_whole(inbox):
    add(inbox, *[send(100) for _ in range(10)])
    for _ in range(4):
        batch = next_batch(inbox)
        assert len(batch) == 5
        if inbox.is_empty():
            add(inbox, *batch)


async def test_what_a_split_leaves_behind_keeps_its_place_before_a_take(inbox):
    rest = [send(500), Settle(1, [], Verdict.ABANDON), Take(1, 1)]
    add(inbox, send(500), *rest[:2])
    assert len(next_batch(inbox)) == 1
    add(inbox, rest[2])
    assert next_batch(inbox) == rest


async def test_a_completion_that_nobody_awaits_is_committed_even_if_nothing_follows(inbox):
    completion = Settle(1, [], Verdict.COMPLETE, awaited=False)
    add(inbox, completion)
    assert not inbox.is_due()
    await inbox.wakeup.wait()
    assert next_batch(inbox) == [completion]
