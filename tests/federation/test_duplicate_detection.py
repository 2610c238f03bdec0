"""A task's copies meet the target's duplicate detection, but for those that only repeat an id."""

import pytest

from tests.federation.in_process import federating, narrow_key, root_key
from tests.remote.support import take
from tests.storage.backup.sample import message, queue, serving
from tests.support.actor import TESTER
from trunkline.federation import Rejected
from trunkline.remote.links import check
from trunkline.servicebus.entities import Right

MOVE = '[tasks.t]\nfrom = "bus/{}"\nto = "bus/once"\n'


def split(whole):
    return [whole, whole]


@pytest.fixture
async def bus(tmp_path):
    async with serving(tmp_path / "data") as client:
        await client.admin.create("in", queue())
        await client.admin.create("once", queue(requires_duplicate_detection=True))
        yield client


async def test_one_id_is_stored_once_through_a_task_or_directly(bus, tmp_path):
    await bus.send("once", message("direct"))
    await bus.send("in", *map(message, ["twice", "twice", "direct"]))
    async with federating(tmp_path, {"bus": root_key(bus)}, MOVE.format("in")):
        await bus.until("in", active=0)
    await bus.send("once", message("twice"))
    assert await bus.ids("once") == ["direct", "twice"]


async def test_a_dead_letter_returns_to_a_queue_that_has_seen_its_id(bus, tmp_path):
    key = await narrow_key(bus, "runner", Right.LISTEN, Right.SEND)
    receiver = await bus.bus.receiver("once")
    await bus.send("once", message("order"))
    async with federating(tmp_path, {"bus": key}, MOVE.format("once/$DeadLetterQueue")):
        for _ in range(2):
            await check(receiver.dead_letter(await take(receiver, 1), "Failed", "Try again."))
            await bus.until("once", active=1, dead_letter=0)
    assert await bus.ids("once") == ["order"]


@pytest.mark.parametrize("properties", [{}, {"repl-sequence": "1"}], ids=["spliced", "decoded"])
async def test_so_does_one_that_was_forwarded_to_a_queue_of_failures(bus, tmp_path, properties):
    forwarding = queue(requires_duplicate_detection=True, forward_dead_letters_to="in")
    await bus.node.namespace.administration.by(TESTER).update("once", forwarding)
    receiver = await bus.bus.receiver("once")
    await bus.send("once", message("order", **properties))
    await check(receiver.dead_letter(await take(receiver, 1), "Failed", "Try again."))
    await bus.until("in", active=1)
    async with federating(tmp_path, {"bus": root_key(bus)}, MOVE.format("in")):
        await bus.until("in", active=0)
    assert await bus.ids("once") == ["order"]


async def test_the_parts_of_one_message_are_not_duplicates_of_each_other(bus, tmp_path):
    await bus.send("in", message("whole"))
    steps = f'steps = [{{ call = "{__name__}:split" }}]'
    async with federating(tmp_path, {"bus": root_key(bus)}, MOVE.format("in") + steps):
        await bus.until("in", active=0)
    assert await bus.ids("once") == ["whole", "whole#1"]


async def fail(bus, path, *ids):
    await bus.send(path, *map(message, ids))
    receiver = await bus.bus.receiver(path)
    await check(receiver.dead_letter(await take(receiver, len(ids)), None, None))
    await receiver.close()


async def test_a_key_that_may_only_send_is_refused_only_the_ids_that_were_seen(
    bus, tmp_path, caplog
):
    await fail(bus, "in", "before", "seen", "after")
    async with serving(tmp_path / "far") as far:
        await far.admin.create("once", queue(requires_duplicate_detection=True))
        await far.send("once", message("seen"))
        endpoints = {"bus": root_key(bus), "far": await narrow_key(far, "runner", Right.SEND)}
        task = '[tasks.t]\nfrom = "bus/in/$DeadLetterQueue"\nto = "far/once"'
        async with federating(tmp_path, endpoints, task):
            await bus.until("in", dead_letter=0)
        assert "needs 'Listen'" in str([vars(record) for record in caplog.records])
        assert await far.ids("once") == ["seen", "before", "after"]
    assert await bus.ids("federation.t.dead-letters") == ["seen"]


def reject(_):
    raise Rejected("Failed", "Try again.")


@pytest.mark.parametrize("how", ["moved", "rejected"])
async def test_a_dead_letter_that_a_task_collected_returns(bus, tmp_path, how):
    if how == "moved":
        await fail(bus, "once", "order")
        collect = 'from = "bus/once/$DeadLetterQueue"\nto = "bus/in"'
    else:
        await bus.admin.create("out", queue())
        await bus.send("once", message("order"))
        steps = f'steps = [{{ call = "{__name__}:reject" }}]'
        collect = f'from = "bus/once"\nto = "bus/out"\ndead_letters = "bus/in"\n{steps}'
    key = {"bus": await narrow_key(bus, "runner", Right.LISTEN, Right.SEND)}
    async with federating(tmp_path, key, f"[tasks.collect]\n{collect}"):
        await bus.until("in", active=1)
    async with federating(tmp_path, key, MOVE.format("in")):
        await bus.until("in", active=0)
    assert await bus.ids("once") == ["order"]


async def test_one_that_a_send_key_collected_neither_passes_nor_is_lost(bus, tmp_path):
    await fail(bus, "once", "order")
    endpoints = {"bus": root_key(bus), "till": await narrow_key(bus, "till", Right.SEND)}
    collect = '[tasks.collect]\nfrom = "bus/once/$DeadLetterQueue"\nto = "till/in"'
    async with federating(tmp_path, endpoints, collect):
        await bus.until("in", active=1)
    async with federating(tmp_path, endpoints, MOVE.format("in")):
        await bus.until("in", active=0, dead_letter=1)
    assert await bus.ids("once") == []
