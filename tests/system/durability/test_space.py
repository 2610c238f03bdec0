"""A store gives its space back, and a full disk can be drained with no restart."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.remote.support import take
from tests.storage.backup.sample import connected
from tests.storage.records import changes, copy
from tests.support.waiting import eventually
from tests.system.durability.promises import Promises, server_on
from tests.system.durability.test_failing_disk import until_accepted, until_refused
from trunkline.remote.links import check
from trunkline.servicebus.entities import Right
from trunkline.servicebus.errors import Fault
from trunkline.storage.sqlite import files
from trunkline.storage.sqlite.store import SqliteStore


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


async def test_a_drained_store_shrinks_around_what_stays_once_no_backup_reads(tmp_path):
    files.create(path := tmp_path / "store.db", "incarnation", 0)
    store = await SqliteStore.open(path, "incarnation", 0)
    bodies = {number: bytes([number % 256]) * 20_000 for number in range(1, 1501)}
    added = [copy(16, number, number) for number in bodies]
    await store.commit(changes(bodies=list(bodies.items()), added=added))
    kept = {number: bodies.pop(number) for number in (1, 700, 1500)}
    with closing(sqlite3.connect(path)) as backup:
        backup.executescript("BEGIN; SELECT * FROM identity")
        await store.commit(changes(removed={16: list(bodies)}, freed=list(bodies)))
        assert size_of(tmp_path) > 30_000_000
    await eventually(lambda: size_of(tmp_path) < 1 << 20, what="the store to shrink")
    assert await store.bodies(range(1, 1501)) == kept
    await store.close()
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.servers  # a C compiler
async def test_a_disk_that_is_kept_full_is_drained_without_a_restart_or_a_lost_lock(disk, tmp_path):
    async def keep_full():
        capacity = disk.used()
        while True:
            disk.set_capacity(capacity := min(capacity, disk.used()))
            await asyncio.sleep(0.05)

    promises = Promises(disk)
    with server_on(disk) as server:
        async with connected(server.connection_string) as client:
            await promises.create(client)
            await promises.send(client, "far", "locked")
            receiver = await client.bus.receiver("far")
            locked = await take(receiver, 1)
            for batch in range(5):
                await promises.send(client, "plain", *(f"{batch}-{n}" for n in range(40)))

            filling = asyncio.create_task(keep_full())
            await asyncio.sleep(0)
            assert (await until_refused(promises, client, "plain")).fault is Fault.QUOTA
            while waiting := (await client.admin.get("plain")).counts.active:
                await promises.complete(client, "plain", min(waiting, 10))
            promises.completing["locked"] = disk.now()
            await check(receiver.complete(locked))
            await client.admin.delete("spread")
            del promises.created["spread"]
            filling.cancel()
            drained = disk.now()

            disk.set_capacity(None)
            await until_accepted(promises, client, "plain")
        assert await promises.broken_at([drained, drained, disk.now()], tmp_path) == []
    assert "disk.reserve_released" in server.log() and "store.failed" not in server.log()


@pytest.mark.servers
async def test_the_audit_trail_stops_no_purge_or_revocation_on_a_full_disk(disk):
    async def actions():
        pages = [page async for page in client.keys.pages("audit", {}, page=200)]
        return [each["action"] for page in pages for each in page["records"]]

    promises = Promises(disk)
    with server_on(disk) as server:
        async with connected(server.connection_string) as client:
            await promises.create(client)
            await client.keys.add_key("leaked", [Right.SEND])
            await promises.send(client, "plain", *map(str, range(150)))
            capacity = disk.used()
            for _ in range(150):  # many requests, each with two records
                disk.set_capacity(capacity := min(capacity, disk.used()))
                request = {"entity": "plain", "states": ["active"], "limit": 1}
                assert (await client.keys.ask("purge", request))["matched"] == 1
            await client.keys.remove_key("leaked")
            disk.set_capacity(None)
            recorded = await actions()
    assert (recorded.count("purge.done"), recorded.count("key.deleted")) == (150, 1)
    assert "audit.postponed" in server.log()
