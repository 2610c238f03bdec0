"""After a store goes back in time, what is accepted from then on arrives, and nothing twice."""

import shutil
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.broker.bus import message, reasons, texts
from tests.support.waiting import eventually
from trunkline.broker import eras
from trunkline.broker.checkpoints import Block
from trunkline.model import lanes
from trunkline.model.commands import (
    AckTransfers,
    Consume,
    ReadTransfers,
    Reserve,
    Restore,
    Send,
    Take,
    Transact,
    Verdict,
)
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.extensions import ORIGIN, POSITION
from trunkline.servicebus.positions import Position, pack_position, stamp_of


async def snapshot(bus, path):
    """Returns what puts the entity's store back to now."""
    file = bus.folder / f"store-{bus.namespace.find(path).stores[0]}.db"
    await bus.stop()
    shutil.copy(file, bus.folder / "snapshot")
    await bus.start()

    async def put_back():
        await bus.stop()
        shutil.copy(bus.folder / "snapshot", file)
        await bus.start()

    return put_back


async def pair(bus, **settings):
    far, near = await bus.queue("far", **settings), await bus.queue("near", forward_to="far")
    assert near.stores != far.stores
    return near.stores[0], far.stores[0]


async def forward(bus, *messages):
    await bus.send("near", *messages)
    await bus.until("near", active=0, transfer=0)


async def submit(bus, path, command):
    return await bus.namespace.submit(bus.namespace.find(path), 0, command)


def noticed(caplog, event="store.went_back"):
    return [record.store for record in caplog.records if record.msg == event]


@pytest.mark.parametrize("way", ["forwarding", "send-via"])
async def test_new_transfers_arrive_after_their_source_went_back(bus, caplog, way):
    async def move(*bodies):
        if way == "forwarding":
            return await forward(bus, *bodies)
        near, far = bus.namespace.find("near"), bus.namespace.find("far")
        send = Send(lanes.partition_id(near.id, 0), list(map(message, bodies)), destination=far.id)
        await submit(bus, "near", send)
        await bus.until("near", transfer=0)

    source, _ = await pair(bus)
    await move("a")
    put_back = await snapshot(bus, "near")
    await move("b", "c", "d")
    assert noticed(caplog) == []
    await put_back()
    await move("e", "f")
    await bus.restart()
    await move("g")
    assert texts(await bus.take("far")) == list("abcdefg")
    assert noticed(caplog) == [source]


async def test_a_target_that_went_back_is_noticed(bus, caplog):
    _, target = await pair(bus)
    await forward(bus, "a")
    put_back = await snapshot(bus, "far")
    await forward(bus, "lost with the snapshot")
    await put_back()
    await forward(bus, "b")
    await forward(bus, "c")
    assert texts(await bus.take("far")) == list("abc")
    assert noticed(caplog) == [target]


async def test_transfers_that_a_snapshot_brings_back_get_their_first_answers(bus):
    _, target = await pair(bus, requires_session=True)
    await bus.set_down(target)
    await bus.send("near", message("taken", group_id="s"), "refused")
    put_back = await snapshot(bus, "near")
    await bus.set_down(target, False)
    await forward(bus)
    await forward(bus, message("later", group_id="s"))
    await put_back()
    await forward(bus)
    assert texts(await bus.peek("far")) == ["taken", "later"]
    assert reasons(await bus.peek("near/$DeadLetterQueue")) == ["Session ID is null"]


async def test_an_answer_from_before_a_rollback_ends_no_new_transfer(bus):
    _, target = await pair(bus)
    await bus.set_down(target)
    put_back = await snapshot(bus, "near")
    await bus.send("near", "old")
    [old] = await submit(bus, "near", ReadTransfers(target))
    await put_back()
    await bus.send("near", "new")
    await submit(bus, "near", AckTransfers(target, old.era, [old.position], {}))
    await bus.set_down(target, False)
    await forward(bus)
    assert texts(await bus.take("far")) == ["new"]


async def test_a_transfer_that_was_set_aside_is_no_rollback(bus, caplog, monkeypatch):
    def fail_once(copy):
        monkeypatch.undo()
        raise ValueError("planted")

    await pair(bus)
    await forward(bus, "a")
    monkeypatch.setattr("trunkline.broker.forwarding.as_incoming", fail_once)
    await forward(bus, "set aside")
    await bus.restart()
    await forward(bus, "b")
    assert texts(await bus.take("far")) == list("ab")
    assert noticed(caplog) == []
    assert "message.set_aside" in caplog.messages
    caplog.clear()  # or the fixture would take the planted error for a crash


async def stamps(bus, address):
    take = Take(bus.at(address).queue(0), 100, stamped=True)
    taken = (await submit(bus, address.partition("/$")[0], take)).items
    return taken, [stamp_of(each.data) for each in taken]


async def test_a_copy_keeps_its_era_and_the_watermark_waits_for_every_copy(bus):
    await bus.queue("q", retry_delay_ms=60_000)
    await bus.send("q", "resting", "dead")
    taken, before = await stamps(bus, "q")
    await bus.settle("q", taken[:1], Verdict.ABANDON)
    await bus.settle("q", taken[1:], Verdict.DEAD_LETTER)
    await bus.restart()
    await bus.send("q", "later")
    taken, [later] = await stamps(bus, "q")
    _, [dead] = await stamps(bus, "q/$DeadLetterQueue")
    assert texts(taken) == ["later"]
    assert 0 != before[0].era == dead.era != later.era
    assert later.watermark == dead.watermark == 1


async def test_a_restored_copy_is_not_judged_by_a_watermark_that_passed_it(bus):
    await bus.queue("q")
    await bus.send("q", "restored", "next")
    queue = bus.at("q").queue(0)
    consumed = await submit(bus, "q", Consume(queue, 1))
    assert (await stamps(bus, "q"))[1][0].watermark == 2
    await submit(bus, "q", Restore(queue, consumed.items))
    assert (await stamps(bus, "q"))[1][0].era == 0


async def test_giving_back_after_the_store_went_back_doubles_and_displaces_nothing(bus):
    await bus.queue("q")
    await bus.send("q", "old")
    put_back = await snapshot(bus, "q")
    await bus.send("q", "reused", "ahead")
    queue = bus.at("q").queue(0)
    consumed = await submit(bus, "q", Consume(queue, 3))
    await put_back()
    await bus.advance(1)
    await bus.send("q", "new")
    await submit(bus, "q", Restore(queue, consumed.items))
    await bus.send("q", "newer")
    assert texts(await bus.take("q")) == ["old", "new", "reused", "ahead", "newer"]


@pytest.mark.parametrize("is_reused", [False, True])
async def test_a_number_reserved_before_the_store_went_back_is_refused(bus, is_reused):
    await bus.queue("q")
    put_back = await snapshot(bus, "q")
    partition = lanes.partition_of_queue(bus.at("q").queue(0))
    later = [message("later", at_ms=bus.clock.now_ms() + 60_000)]
    reserved = await submit(bus, "q", Reserve(partition, 1))
    await put_back()
    if is_reused:
        await bus.at("q").schedule(later)
    with pytest.raises(BusError):
        await submit(bus, "q", Transact([Send(partition, later, True, reserved)], True))
    await bus.at("q").schedule(later)
    assert (await bus.counts("q")).scheduled == 1 + is_reused


async def test_the_rows_of_eras_are_bounded_and_go_with_their_entity(bus, monkeypatch):
    monkeypatch.setattr(eras, "ERAS_MAX", 4)

    async def live_through(count):
        for _ in range(count):
            await bus.restart()
            await bus.send("q", "passing")
            taken, found = await stamps(bus, "q")
            await bus.settle("q", taken[-1:])
        return found[0].era

    await bus.queue("q")
    await live_through(3)
    assert bus.rows("checkpoints") == 1
    await bus.send("q", "staying")
    assert await live_through(1) == await live_through(6)
    assert bus.rows("checkpoints") == 4
    await bus.admin.delete("q")
    await eventually(lambda: bus.rows("checkpoints") == 0)


def copy_at(number, era=1, watermark=0, time_ms=1000):
    position = pack_position(Position(b"a source", era, number, watermark, time_ms))
    return message(f"{number}", marks={ORIGIN: f"eu/{era}-{number}-{time_ms}", POSITION: position})


async def test_a_history_of_positions_does_not_grow_with_the_messages(bus):
    await bus.queue("q")
    for first in range(1, 200_000, 5000):  # sparse and out of order, as one partition sees them
        batch = [copy_at(first + offset, watermark=first) for offset in (4500, 0, 7, 4500, 8)]
        await bus.at("q").send(batch)
    await bus.restart()
    await bus.at("q").send([copy_at(1), copy_at(first + 7), copy_at(first + 4500)])
    assert (await bus.counts("q")).active == 4 * 40
    await bus.send("q", copy_at(first + 6), copy_at(1, era=2))
    assert (await bus.counts("q")).active == 4 * 40 + 2
    assert bus.rows("seen") == 0 and bus.rows("checkpoints") <= 7
    await bus.advance(7 * 86_400 + 10)
    await eventually(lambda: bus.rows("checkpoints") == 2)  # the queue's own eras


async def test_numbers_that_come_again_within_an_era_are_told_by_their_time(bus, caplog):
    """As from an entity that Azure made anew, or a machine that was resumed with its memory."""
    await bus.queue("q")
    await bus.send("q", *[copy_at(number, watermark=number) for number in (1, 2, 3)])
    await bus.send("q", *[copy_at(number, time_ms=2000) for number in (2, 1, 2, 3, 3)])
    assert Counter(texts(await bus.take("q"))) == {"1": 2, "2": 2, "3": 2}
    assert len(noticed(caplog, "source.went_back")) == 1


@given(st.lists(st.integers(0, 40) | st.integers(4090, 4095)))
def test_a_block_holds_what_was_added_in_the_fewest_ranges(numbers):
    block = Block()
    for number in numbers:
        block.add(8192 + number)
    data = block.encode()
    assert {n for n in range(4096) if Block(data).has(8192 + n)} == set(numbers)
    assert len(data) == 16 + 4 * len({n for n in numbers if n - 1 not in numbers})


async def test_an_exclusive_receiver_ends_only_its_own_credentials_locks_unless_it_manages(bus):
    async def take(term, principal):
        command = Take(bus.at("q").queue(0), 1, term=term, principal=principal)
        return (await submit(bus, "q", command)).items

    await bus.queue("q")
    assert await take(1, "runner") == await take(2, "other") == []
    await bus.send("q", "a", "b")
    assert texts(await take(1, "runner")) == ["a"]  # the other has not displaced it
    with pytest.raises(BusError, match="another credential") as refusal:
        await take(3, "other")
    assert refusal.value.fault is Fault.UNAUTHORIZED
    assert texts(await take(4, "runner")) == texts(await take(5, None)) == ["a"]
    with pytest.raises(BusError, match="taken over"):
        await take(4, "runner")


async def test_a_batch_from_a_source_that_restarted_often_is_not_stored_twice(bus):
    await bus.queue("q")
    for _ in range(2):
        await bus.at("q").send([copy_at(era, era) for era in range(1, eras.ERAS_MAX + 1)])
    assert (await bus.counts("q")).active == eras.ERAS_MAX
