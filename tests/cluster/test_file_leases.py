"""Two workers' leases on one folder. Locks of different descriptors exclude each other here too."""

from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from trunkline.cluster.board import Board, Notes, Stage
from trunkline.cluster.file_leases import FileLeases
from trunkline.cluster.file_lock import FileLock
from trunkline.model.leases import Member
from trunkline.model.store import StoreError


class Store:
    async def close(self):
        pass


@pytest.fixture
def board():
    return Board(2, 2)


@pytest.fixture
def workers(tmp_path, board):
    async def open_store(index):
        return Store()

    def locks():
        return [exits.enter_context(closing(FileLock(tmp_path / str(n)))) for n in range(2)]

    with ExitStack() as exits:
        yield [FileLeases("folder", locks(), open_store, board, index) for index in range(2)]


async def test_a_store_is_nobody_elses_until_it_is_both_released_and_closed(workers):
    one, other = workers
    assert await one.claim(0, "one", "first", 5) == 0
    store = await one.open_store(0, SimpleNamespace(id="first"))
    await one.renew(Member("one", "here", 7, [], False), ["first"], 5)
    assert (await other.membership()).owners == {0: "one", 1: None}
    assert await other.claim(0, "other", "second", 5) is None
    await one.release("first")
    assert [await each.claim(0, "any", "second", 5) for each in workers] == [None, None]
    await store.close()
    with pytest.raises(StoreError):
        await one.open_store(0, SimpleNamespace(id="first"))
    assert await other.claim(0, "other", "second", 5) == 7
    assert (await other.open_store(0, SimpleNamespace(id="second"))).epoch > store.epoch


async def test_a_store_is_kept_for_its_home_worker_only_while_that_starts(workers, board):
    board.vacate(1, Stage.STARTING)
    assert await workers[0].claim(1, "one", "lease", 5) is None
    board.vacate(1, Stage.VACANT)
    assert await workers[0].claim(1, "one", "lease", 5) == 0


def test_a_note_that_is_half_written_is_not_read():
    notes = Notes(2)
    notes.put(1, ["whole"])
    assert (notes.get(0), notes.get(1)) == (None, ["whole"])
    notes.put(1, ["newer"])
    notes._cells[4096 + 9] = b"?"
    assert notes.get(1) == ["whole"]
