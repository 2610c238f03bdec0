"""The audit trail in a backup."""

import sqlite3
from contextlib import closing

import pytest

from tests.storage.backup.sample import queue, serving
from tests.storage.backup.tools import back_up, restore
from tests.support.postgres import Postgres
from tests.support.server import run_trunkline


async def trail_of(folder, **settings):
    async with serving(folder, **settings) as client:
        return (await client.keys.ask("audit", {}))["records"]


@pytest.fixture
async def folder(tmp_path):
    async with serving(tmp_path / "data") as client:
        await client.admin.create("orders", queue())
        await client.admin.delete("orders")
    return tmp_path / "data"


async def test_it_is_restored_and_says_so(folder, tmp_path):
    await back_up(tmp_path / "file", data=folder)
    await restore(tmp_path / "file", data=tmp_path / "new")
    *copied, last = await trail_of(tmp_path / "new")
    assert [each["action"] for each in copied] == ["key.created", "queue.created", "queue.deleted"]
    assert (copied, last["action"]) == (await trail_of(folder), "namespace.restored")


@pytest.mark.servers
async def test_through_postgresql(folder, tmp_path):
    with Postgres() as postgres:
        store = (postgres.new_database(),)
        await back_up(tmp_path / "one", data=folder)
        await restore(tmp_path / "one", store=store)
        await back_up(tmp_path / "two", store=store)
    await restore(tmp_path / "two", data=tmp_path / "new")
    found = await trail_of(tmp_path / "new")
    assert found[:3] == await trail_of(folder)
    assert [each["action"] for each in found[3:]] == ["namespace.restored"] * 2


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE audit SET text = replace(text, 'deleted', 'updated')",
        "UPDATE audit SET text = CAST(x'ff' AS TEXT) WHERE number = 1",
    ],
)
async def test_an_altered_record_is_named_and_stops_no_backup(folder, tmp_path, statement):
    with closing(sqlite3.connect(folder / "catalogue.db", isolation_level=None)) as db:
        db.execute(statement)
    checked = run_trunkline("check", "--data", folder)
    assert (checked.returncode, "audit trail" in checked.stdout) == (1, True)
    assert [each["action"] for each in await trail_of(folder)].count("record.damaged") == 1
    await back_up(tmp_path / "file", data=folder)
    await restore(tmp_path / "file", data=tmp_path / "new")
    assert (await trail_of(tmp_path / "new"))[2]["action"] == "trail.damaged"
