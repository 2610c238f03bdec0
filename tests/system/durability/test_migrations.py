"""Upgrading what a release stored: all or nothing, and to just what a new namespace has."""

import asyncio
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.storage.backup.sample import message, queue, serving
from tests.storage.backup.tools import back_up, damage_in, restore
from tests.storage.records import changes, copy
from tests.support.postgres import Postgres, program
from tests.support.server import run_trunkline
from tests.system.durability.keep_formats import FORMATS
from trunkline.model import lanes
from trunkline.model.records import LaneTotals
from trunkline.storage.sqlite import files
from trunkline.storage.sqlite.store import SqliteStore

FILES = ["catalogue.db", *(f"store-{index}.db" for index in range(4))]


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(FORMATS / "0.1.zip", tmp_path / "released")
    return tmp_path / "released"


def query(path, sql):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


def shape(path):
    statements = query(path, "SELECT sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY name")
    tables = [re.sub("--.*", "", sql) for (sql,) in statements]
    return query(path, "PRAGMA user_version")[0][0], tables


def identity(path):
    return query(path, "SELECT * FROM identity")[0]


async def test_an_upgraded_folder_is_like_a_new_one_and_too_new_for_the_release(released, tmp_path):
    for folder in (released / "data", tmp_path / "new"):
        async with serving(folder):
            pass
    for name in FILES:
        assert shape(released / "data" / name) == shape(tmp_path / "new" / name)
        assert shape(tmp_path / "new" / name)[0] > 1
    await back_up(tmp_path / "file", data=tmp_path / "new")
    assert int((tmp_path / "file").read_bytes().split(b"\n")[1]) > 1


async def test_a_backup_or_a_check_upgrades_nothing(released, tmp_path):
    await back_up(tmp_path / "file", data=released / "data")
    assert await damage_in(released / "data") == []
    assert [shape(released / "data" / name)[0] for name in FILES] == [1] * 5


def test_an_upgrade_that_fails_leaves_the_store_as_it_was(released, monkeypatch):
    path = released / "data/store-0.db"
    before = shape(path), query(path, "SELECT * FROM copies")
    failing = "DELETE FROM copies; CREATE TABLE half (done); SELECT * FROM absent"
    monkeypatch.setattr(files, "MIGRATIONS", (*files.MIGRATIONS, failing))
    with pytest.raises(sqlite3.OperationalError, match="absent"):
        files.connect(path, *identity(path))
    assert (shape(path), query(path, "SELECT * FROM copies")) == before


async def test_a_backup_carries_the_last_lanes_of_a_partition(released, tmp_path):
    path = released / "data/store-0.db"
    [(lane,)] = query(path, "SELECT max(lane) FROM copies")
    held = [lanes.first_lane(lanes.partition_of(lane)) + number for number in (14, 15)]
    store = await SqliteStore.open(path, *identity(path))
    added = [copy(lane, 1, lane) for lane in held]
    tallies = [LaneTotals(lane, 1, 10) for lane in held]
    await store.commit(changes(bodies=[(n, b"x") for n in held], added=added, totals=tallies))
    await store.close()
    assert await damage_in(released / "data") == []
    await back_up(tmp_path / "file", data=released / "data")
    await restore(tmp_path / "file", data=tmp_path / "new")
    for table in ("copies", "tallies"):
        sql = f"SELECT * FROM {table} WHERE lane % 16 >= 14"
        assert len(query(path, sql)) == 2
        assert query(tmp_path / "new/store-0.db", sql) == query(path, sql)


@pytest.mark.servers
async def test_upgraded_schemas_are_like_new_ones_and_too_new_for_the_release(released, tmp_path):
    def formats(url):
        schemas = ["catalogue", "leases", *(f"store_{index}" for index in range(4))]
        sql = ";".join(f"SELECT max(number) FROM trunkline_{each}.migrations" for each in schemas)
        return list(map(int, postgres.sql(sql, url.rpartition("/")[2]).split()))

    def schemas(url):
        text = postgres.run("pg_dump", "--schema-only", "--no-owner", url)
        return re.sub(r"(?m)^\\(un)?restrict .*\n", "", text)

    with Postgres(fsync="off") as postgres:
        old, new = postgres.new_database(), postgres.new_database()
        load = [program("psql"), "-Xq", "-f", released / "cluster/dump.sql", old]
        subprocess.run(load, check=True, stdout=subprocess.DEVNULL)
        place = {"store": (old,), "payloads": str(released / "cluster/payloads")}
        await back_up(tmp_path / "file", **place)
        salvage = ("--salvage", tmp_path / "salvaged", "--payloads", place["payloads"])
        run_trunkline("check", "--store", old, *salvage, check=True)
        assert formats(old) == [1] * 6
        async with serving(tmp_path / "old", **place) as client:
            while not all(port.available for port in client.node.namespace.ports):
                await asyncio.sleep(0.05)
        async with serving(tmp_path / "new", store=(new,), payloads=str(tmp_path / "bodies")):
            pass
        assert formats(old) == formats(new) and min(formats(new)) > 1
        assert schemas(old) == schemas(new)

        # The release left no trace of a cluster's having no --payloads.
        bare = postgres.new_database()
        subprocess.run([*load[:-1], bare], check=True, stdout=subprocess.DEVNULL)
        forget = "DELETE FROM trunkline_catalogue.shared WHERE name = 'payload-proof'"
        postgres.sql(forget, bare.rpartition("/")[2])
        async with serving(tmp_path / "bare", store=(bare,)) as client:
            await client.admin.create("scans", queue(max_message_size_kb=4096))
            await client.send("scans", message("scan", body := bytes(range(256)) * 8192))
            assert body in (await client.peek("scans"))[0].message.body
