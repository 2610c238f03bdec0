"""What `model.trail_store.TrailStore` promises, on every kind of store."""

from tests.storage.test_catalogue_contract import KEY, connect, queue  # noqa: F401
from trunkline.model.catalogue import Catalogue, Change, Identity
from trunkline.model.trail_store import EVERY, Record


def record(number, share="a"):
    return Record(f"id{number}", number, share, f'{{"n":{number:04}}}')


async def times(store, *arguments):
    return [each.time_ms for _, each in await store.trail.read(*arguments or (EVERY, EVERY, 99))]


async def test_records_commit_with_their_change_or_not_at_all(connect):  # noqa: F811
    store, other = await connect(), await connect()
    await Catalogue.open(store, Identity(), [KEY], [record(1)])
    await Catalogue.open(other, Identity(), [KEY], [record(2)])
    assert await store.commit(Change(2, 2, (queue(1),), records=(record(3), record(4))))
    assert not await other.commit(Change(2, 2, (queue(1),), records=(record(5),)))
    await other.trail.append([record(4), record(6)])  # one that was in doubt comes again
    assert await times(store) == [1, 3, 4, 6]


async def test_reading_expiring_and_shortening(connect):  # noqa: F811
    store = await connect()
    await Catalogue.open(store, Identity(), [KEY])
    await store.trail.append([record(n, "ab"[n % 2]) for n in range(10)])
    numbers = [number for number, _ in await store.trail.read(EVERY, EVERY, 99)]
    assert await times(store, range(numbers[2], numbers[6]), range(3, 99), 2) == [3, 4]
    assert await times(store, EVERY, range(8), 3, True) == [7, 6, 5]
    await store.trail.expire(2)
    assert await store.trail.shares() == {"a": 40, "b": 40}
    assert [await store.trail.shorten("a", size) for size in (40, 29)] == [0, 2]
    assert await times(store) == [3, 5, 6, 7, 8, 9]
