"""Large bodies in PostgreSQL."""

import asyncio
import random
from contextlib import closing

import pytest

from tests.support.waiting import eventually
from trunkline.model.store import StoreError
from trunkline.payloads import CHUNK_BYTES, PayloadMissing, StoreUnavailable
from trunkline.servicebus.errors import BusError, Fault
from trunkline.storage.postgres import payload_space, payloads
from trunkline.storage.postgres.connection import Database
from trunkline.storage.postgres.payload_space import tend_payloads
from trunkline.storage.postgres.payloads import CONNECTIONS_MAX, PIECE_BYTES, PostgresPayloads

pytestmark = pytest.mark.servers

DATA = random.Random(1).randbytes(3_000_001)


@pytest.fixture
async def store(url, monkeypatch):
    monkeypatch.setattr(payload_space, "TEND_EVERY_S", 0.05)
    with closing(PostgresPayloads(Database(url))) as opened:
        await opened.create()
        yield opened


async def streamed(data, step=70_001):
    for start in range(0, len(data), step):
        yield data[start : start + step]


async def read(store, key):
    return b"".join([chunk async for chunk in store.get_async(key)])


async def keys(store, folder=""):
    return [stored.key async for stored in store.list_async(folder)]


async def value(store, sql):
    return (await store.rows(sql))[0][0]


async def is_empty(store):
    return not await value(store, "SELECT (SELECT count(*) FROM pieces) + count(*) FROM objects")


async def test_what_is_put_comes_back(store):
    edges = [0, 1, PIECE_BYTES, 64 * PIECE_BYTES, 64 * PIECE_BYTES + 1, len(DATA)]
    for size in edges:
        for step in (70_001, len(DATA)):
            await store.put_async("key", streamed(DATA[:size], step))
            chunks = [chunk async for chunk in store.get_async("key")]
            assert b"".join(chunks) == DATA[:size]
            assert all(len(chunk) <= CHUNK_BYTES for chunk in chunks)
    assert [(each.key, each.size) async for each in store.list_async()] == [("key", len(DATA))]


async def test_list_and_delete(store, monkeypatch):
    monkeypatch.setattr(payloads, "_LIST", payloads._LIST.replace("LIMIT 1000", "LIMIT 2"))
    for key in ("a/1", "a/2", "a/b/3", "a.holds/4", "ab/5", "größe_100%"):
        await store.put_async(key, streamed(b"four"))
    assert await keys(store, "a") == ["a/1", "a/2", "a/b/3"]
    for _ in range(2):
        await store.delete_async("a/1")
    assert len(await keys(store)) == 5
    with pytest.raises(PayloadMissing):
        await read(store, "a/1")


async def test_a_failing_source_leaves_nothing(store):
    async def failing():
        yield DATA
        raise OSError("the source broke")

    with pytest.raises(OSError, match="the source broke"):
        await store.put_async("key", failing())
    assert await keys(store) == []
    async with tend_payloads(store):
        await eventually(lambda: is_empty(store))


async def test_stalled_uploads_hold_no_connection_and_one_that_was_swept_fails(store):
    go_on = asyncio.Event()

    async def stalling():
        yield DATA[:600_000]
        await go_on.wait()
        yield b"end"

    names = [f"key-{number}" for number in range(2 * CONNECTIONS_MAX)]
    uploads = [asyncio.create_task(store.put_async(name, stalling())) for name in names]

    async def all_have_begun():
        return len([each async for each in store.list_async() if each.size]) == len(names)

    await eventually(all_have_begun)
    with pytest.raises(PayloadMissing):
        await read(store, names[0])
    await store.delete_async((await keys(store))[0])
    go_on.set()
    first, *others = await asyncio.gather(*uploads, return_exceptions=True)
    assert isinstance(first, StoreUnavailable) and not any(others)
    assert await keys(store) == names[1:]


async def test_a_slow_reader_finishes_what_another_node_has_deleted(store, url, monkeypatch):
    monkeypatch.setattr(payloads, "KEPT_S", 1.5)
    await store.put_async("key", streamed(DATA))
    with closing(PostgresPayloads(Database(url))) as other:
        async with tend_payloads(store), tend_payloads(other):
            chunks = store.get_async("key")
            first = await anext(chunks)
            await other.delete_async("key")
            await asyncio.sleep(2 * payloads.KEPT_S)
            assert first + b"".join([chunk async for chunk in chunks]) == DATA
            await eventually(lambda: is_empty(store), interval_s=0.2)


async def test_a_lost_piece_is_no_outage_and_an_outage_is_no_loss(store, postgres):
    await store.put_async("key", streamed(DATA))
    await store.rows(f"DELETE FROM pieces WHERE start = {7 * PIECE_BYTES}")
    with pytest.raises(PayloadMissing):
        await read(store, "key")
    await store.put_async("key", streamed(DATA))
    await asyncio.to_thread(postgres.stop)
    try:
        with pytest.raises(StoreUnavailable):
            await read(store, "key")
    finally:
        await asyncio.to_thread(postgres.start)
    assert await read(store, "key") == DATA


async def test_a_lost_schema_is_not_made_again(store):
    await store.rows("DROP SCHEMA trunkline_payloads CASCADE")
    with pytest.raises(StoreError, match="large bodies, is missing"):
        await store.require(upgrade=True)


async def test_near_the_limit_puts_are_refused_and_the_last_body_holds_no_space(store, monkeypatch):
    monkeypatch.setattr(payloads, "KEPT_S", 0.0)
    store.database.room.bytes_max = 20_000_000
    with pytest.raises(BusError) as refusal:
        for number in range(8):
            await store.put_async(f"key-{number}", streamed(DATA))
    assert refusal.value.fault is Fault.QUOTA
    *earlier, last = await keys(store)
    assert len(earlier) == 5
    for key in earlier:
        await store.delete_async(key)

    async def has_shrunk():
        assert await read(store, last) == DATA
        return await value(store, "SELECT pg_relation_size('pieces')") < 2 * len(DATA)

    async with tend_payloads(store):
        await eventually(has_shrunk, interval_s=0.1)
    assert await read(store, last) == DATA
