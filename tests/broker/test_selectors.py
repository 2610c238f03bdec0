import asyncio
from random import Random

import pytest

from tests.broker.bus import message, texts
from tests.broker.test_step_bounds import steps
from trunkline.broker import cursors, selecting
from trunkline.model.commands import Browse, Consume, Take, Verdict
from trunkline.model.messages.rendering import deliver

__all__ = ["steps"]

RED = "color = 'red'"


def colored(text, color="red", **options):
    return message(text, user={"color": color}, **options)


async def fill(bus, count):
    for _ in range(count // 1000):
        await bus.at("q").send([colored("", "blue")] * 1000)


async def select(bus, selector=RED, count=1000, address="q"):
    entity, queue, taken = bus.namespace.find("q"), bus.at(address).queue(0), []
    while len(taken) < count:
        take = Take(queue, count - len(taken), selector=selector)
        offer = await bus.namespace.submit(entity, 0, take)
        taken += offer.items
        if not offer.more:
            break
    return taken


def rows_read(bus):
    return sum(faults.rows_read for faults in bus.faults)


async def test_a_backlog_is_passed_once_and_in_small_steps(bus, steps):
    await bus.queue("q")
    await bus.send("q", colored("first"))
    await fill(bus, 5000)
    await bus.send("q", colored("last"))
    steps.clear()
    first, last = await select(bus, "color LIKE 'r%'")
    assert max(steps) < 2 * selecting.SEARCH_WORK
    before = rows_read(bus)
    await bus.settle("q", [first, last], Verdict.ABANDON)
    await bus.send("q", colored("new"))
    assert texts(await select(bus, "color LIKE 'r%'")) == ["first", "last", "new"]
    assert rows_read(bus) - before < 10


async def test_a_search_takes_smaller_pieces_while_others_are_served(bus):
    entity = await bus.queue("q")
    await fill(bus, 3000)

    async def piece():
        before = rows_read(bus)
        await bus.namespace.submit(entity, 0, Take(bus.at("q").queue(0), 1, selector=RED))
        return rows_read(bus) - before

    await piece()
    await bus.send("q", colored("", "blue"))
    shared = await piece()
    await bus.advance(1)
    await piece()  # what the passing of time has caused counts as others' work
    await bus.advance(0.3)
    assert 0 < 5 * shared < await piece()


async def test_other_receivers_go_ahead_of_many_searches(bus):
    entity = await bus.queue("q")
    await fill(bus, 1000)
    queue = bus.at("q").queue(0)
    searches = [
        bus.namespace.submit(entity, 0, Take(queue, 1, selector=f"n > {n}")) for n in range(40)
    ]
    [taken] = await bus.take("q", 1)
    await bus.settle("q", [taken], Verdict.ABANDON)
    assert sum(search.done() for search in searches) < 20
    await asyncio.gather(*searches)


async def test_it_sees_what_comes_back_behind_it(bus):
    await bus.queue("q", retry_delay_ms=10_000)
    later_ms = bus.clock.now_ms() + 30_000
    await bus.send(
        "q", colored("activated", at_ms=later_ms), colored("unlocked"), colored("retried")
    )
    await bus.send("q", colored("edited", "blue"), colored("released"), colored("dead"))
    _, retried, edited, released, dead = await bus.take("q")
    await bus.send("q", colored("", "blue"))
    assert await select(bus) == []
    await bus.settle("q", [released], Verdict.RELEASE)
    await bus.settle("q", [edited], Verdict.RELEASE, color="red")
    await bus.settle("q", [retried], Verdict.ABANDON)
    again = await select(bus)
    assert texts(again) == ["edited", "released"]
    await bus.settle("q", again)

    await bus.settle("q", await bus.take("q"), Verdict.DEAD_LETTER)
    assert await select(bus, address="q/$DeadLetterQueue") == []
    await bus.settle("q", [dead], Verdict.DEAD_LETTER)
    assert texts(await select(bus, address="q/$DeadLetterQueue")) == ["dead"]

    await bus.advance(61)
    assert texts(await select(bus)) == ["unlocked", "retried", "activated"]


async def test_a_message_goes_to_one_receiver_of_any_kind(bus):
    entity = await bus.queue("q")
    await bus.send("q", colored("a", "blue"), colored("b"), colored("c"), colored("d", "blue"))
    assert texts(await bus.take("q", 1)) == ["a"]  # the window now has the rest
    offer = await bus.namespace.submit(entity, 0, Consume(bus.at("q").queue(0), 1, selector=RED))
    assert texts(deliver(offer.items)) == ["b"]
    assert texts(await select(bus)) == ["c"]
    assert texts(await bus.take("q")) == ["d"]


@pytest.mark.parametrize("size_max", [12, 10_000])
async def test_nothing_is_missed_when_memory_is_short(bus, monkeypatch, size_max):
    for name, value in {"SPANS_MAX": 2, "RETURNS_MAX": 8, "SIZE_MAX": size_max}.items():
        monkeypatch.setattr(cursors, name, value)
    await bus.queue("q")
    await bus.at("q").send([message(n, user={"n": n % 3}) for n in range(90)])
    random, free, held = Random(size_max), set(range(90)), {}
    for _ in range(120):
        n, count = random.randrange(3), random.choice([1, 5, 50])
        taken = await select(bus, f"n = {n}", count)
        numbers = list(map(int, texts(taken)))
        assert numbers == sorted(each for each in free if each % 3 == n)[:count]
        free -= set(numbers)
        held |= dict(zip(numbers, taken, strict=True))
        back = random.sample(sorted(held), min(len(held), random.choice([0, 1, 20])))
        await bus.settle("q", [held.pop(each) for each in back], Verdict.RELEASE)
        free |= set(back)


async def test_browsing_shows_what_is_active_and_changes_nothing(bus):
    entity = await bus.queue("q")
    later_ms = bus.clock.now_ms() + 10**6
    await bus.send("q", colored("deferred"), colored("locked"), colored("later", at_ms=later_ms))
    await bus.send("q", colored("blue", "blue"), colored("free"))
    await bus.settle("q", (await bus.take("q", 2))[:1], Verdict.DEFER)
    for selector, shown in [(None, ["locked", "blue", "free"]), (RED, ["locked", "free"])]:
        page = await bus.namespace.submit(entity, 0, Browse(bus.at("q").queue(0), 0, 9, selector))
        assert (texts(page.items), page.more) == (shown, False)
    assert texts(await bus.take("q")) == ["blue", "free"]
