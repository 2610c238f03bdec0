"""No operator's command takes more than its share of a broker's step, whatever it meets."""

from functools import partial

import pytest

from tests.broker.bus import message
from tests.broker.conftest import refused
from trunkline.broker import machine
from trunkline.broker.loop import STEP_WORK
from trunkline.model import operations as commands
from trunkline.model.commands import Verdict
from trunkline.model.operations import Amendment, MessageState, Selection
from trunkline.routing import scan
from trunkline.servicebus.errors import Fault

SLOW_FILTER = " OR ".join(["p LIKE '%a_b%'"] * 10)
MANY_PROPERTIES = {f"p{n}": None for n in range(500)}
COUNT = partial(commands.CountMatches, by_reason=True, notes_spans=True)
REDRIVE = partial(commands.Redrive, amendment=Amendment(subject="again"))


@pytest.fixture
def work(monkeypatch):
    """The work of each of the operator's commands that a broker has run."""
    spent = []

    async def metered(handler, state, command):
        before = state.budget.spent
        reply = await handler(state, command)
        spent.append(state.budget.spent - before)
        return reply

    for kind, handler in machine.HANDLERS.items():
        if kind.__module__ == commands.__name__:
            monkeypatch.setitem(machine.HANDLERS, kind, partial(metered, handler))
    return spent


async def go_through(bus, make, states=(MessageState.ACTIVE,), **selection):
    """With no bound on a stretch but its work."""
    way = scan.Scan(bus.namespace, bus.namespace.find("q"), Selection(list(states), **selection))
    (cursor, _), examined = await way.begin(), 0
    while cursor.next_index() is not None:
        outcome, cursor = await way.advance(cursor, make, scan.ChunkLimit(2000), 10**6)
        examined += outcome.examined
    return examined


@pytest.mark.parametrize(
    ("count", "user", "make", "selection"),
    [
        (20, {"p": "a" * 3000}, commands.Search, {"sql": " OR ".join([SLOW_FILTER] * 2)}),
        (20, {"p": "a" * 8000}, commands.Purge, {"sql": SLOW_FILTER}),
        (20, MANY_PROPERTIES, commands.Search, {}),
        (30, MANY_PROPERTIES, COUNT, {}),
        (3000, {}, COUNT, {"text": "é"}),
        (2000, {}, commands.Purge, {}),
    ],
    ids=["slow search", "slow purge", "showing", "by reason", "text", "purge"],
)
async def test_a_stretch_ends_when_its_work_is_done(bus, work, count, user, make, selection):
    await bus.queue("q", max_message_size_kb=1024)
    await bus.at("q").send([message(user=user) for _ in range(count)])
    assert await go_through(bus, make, **selection) == count
    assert max(work) < 1.2 * STEP_WORK < sum(work)


async def test_a_redrive_too(bus, work):
    await bus.queue("q")
    await bus.at("q").send([message(user=MANY_PROPERTIES) for _ in range(20)])
    await bus.settle("q", await bus.take("q"), Verdict.DEAD_LETTER)
    assert await go_through(bus, REDRIVE, [MessageState.DEAD]) == 20
    assert max(work) < 1.2 * STEP_WORK < sum(work)
    await bus.until("q", active=20, dead_letter=0)


async def test_a_filter_that_could_be_too_much_for_one_message_is_refused(bus):
    await bus.queue("q")
    with refused(Fault.ARGUMENT):
        await go_through(bus, commands.Search, sql=" OR ".join(["a LIKE b"] * 3))
