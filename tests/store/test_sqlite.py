"""What is particular to a store in SQLite: packs and records."""

import sqlite3
from contextlib import closing

import pytest

from tests.store.records import changes, copy
from trunkline.broker.storage import StoreDamaged
from trunkline.store.sqlite import files as sqlite_files
from trunkline.store.sqlite.packs import Pack, pack
from trunkline.store.sqlite.records import copy_from, record_of
from trunkline.store.sqlite.store import SqliteStore

BODIES = [(number, bytes([number]) * 1000) for number in range(1, 61)]
COPIES = [copy(16, number, number) for number, _ in BODIES]


def flips(data):
    for bit in range(8 * len(data)):
        yield (int.from_bytes(data) ^ 1 << bit).to_bytes(len(data))


def whole_in(damaged):
    def is_whole(body_id):
        try:
            return damaged.body(body_id) == dict(BODIES)[body_id] or pytest.fail("It was passed on")
        except StoreDamaged:
            return False

    return sum(map(is_whole, range(damaged.first, damaged.last + 1)))


async def test_a_message_that_stays_does_not_keep_the_space_of_its_neighbours(tmp_path):
    path = tmp_path / "store.db"
    sqlite_files.create(path, "incarnation", 0)
    store = await SqliteStore.open(path, "incarnation", 0)
    await store.commit(changes(bodies=BODIES, added=COPIES))
    for number in range(2, 61):
        await store.commit(changes(freed=[number]))
        with closing(sqlite3.connect(path)) as db:
            [(size,)] = db.execute("SELECT length(data) FROM packs")
        assert size <= 2 * (61 - number) * 1000
    assert await store.bodies([1]) == dict(BODIES[:1])
    await store.close()


def test_a_pack_holds_the_bodies_of_one_queue_and_session():
    owners = [(16, None), (16, None), (32, None), (32, "a"), (32, "a"), (32, "b")]
    copies = [copy(lane, n, n, session=session) for n, (lane, session) in enumerate(owners, 1)]
    assert [last for last, _, _ in pack(BODIES[:6], copies)] == [2, 3, 5, 6]


def test_a_flipped_bit_in_a_directory_costs_one_body_even_after_compaction():
    [(last, directory, data)] = pack(BODIES[:3], COPIES)
    for flipped in flips(directory):
        damaged = Pack(last, flipped, data)
        assert whole_in(damaged) >= 2
        damaged.compact(data)
        assert whole_in(damaged) >= 2


@pytest.mark.parametrize("attributes", [{}, {"session": "s", "edits": b"e", "deliveries": 2}])
def test_any_flipped_bit_in_a_record_or_its_key_shows(attributes):
    record = record_of(copy(16, 5, **attributes))
    rows = [(16, 5, flipped) for flipped in flips(record)]
    rows += [(16 ^ 1 << bit, 5, record) for bit in range(63)]
    rows += [(16, 5 ^ 1 << bit, record) for bit in range(63)]
    for row in [*rows, (16, 5, None), ("16", 5, record)]:
        with pytest.raises(StoreDamaged):
            copy_from(row)
