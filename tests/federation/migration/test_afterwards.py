"""A migrated entity is like any other: in a restart, a backup and a mirror."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.federation.migration.conftest import Died, Side, body, later
from tests.support.server import Server, run_trunkline
from tests.support.waiting import eventually, wait_until
from trunkline.federation.feeds.carrier import carry
from trunkline.federation.feeds.pairing import pair
from trunkline.federation.feeds.standing import standings
from trunkline.model import bands
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.endpoint import Endpoint
from trunkline.remote.mirror import RemoteSide
from trunkline.remote.operations import Operations
from trunkline.servicebus.errors import BusError

NOW_MS = 1_800_000_000_000
ALL = ["active", "deferred", "scheduled"]


@pytest.fixture
def moved(azure, migrate):
    """The old numbers of a deferred and a scheduled message."""
    azure.admin.create_queue("pay")
    azure.send("pay", "deferred", "active")
    (deferred,) = azure.settle("pay", "defer")
    scheduled = azure.schedule("pay", "scheduled", later(days=1))
    migrate()
    return deferred.sequence_number, scheduled


def test_the_floor_is_above_the_source_and_below_a_mirrors_bands():
    usual = bands.migration_floor(7, 0, NOW_MS)
    assert usual == bands.migration_floor(0, 66 << 48 | 10**9, NOW_MS)
    assert 1 << 36 <= usual < bands.migration_floor(0, 0, NOW_MS + 60_000)
    assert bands.place_of(bands.migration_floor(0, 0, NOW_MS * 2)) is None
    assert bands.migration_floor(usual + 5, 0, NOW_MS * 2) == usual + 5
    assert bands.migration_floor(usual, 51 << 48 | 10**12, NOW_MS) > 10**12
    assert bands.migration_floor(usual, bands.floor(1, NOW_MS), NOW_MS) == usual


@pytest.mark.servers
def test_a_backup_keeps_the_numbers(own, moved, tmp_path):
    own.server.run("backup", tmp_path / "backup", check=True)
    run_trunkline("restore", tmp_path / "backup", "--data", tmp_path / "data", check=True)
    run_trunkline("check", "--data", tmp_path / "data", check=True)
    with Server(tmp_path / "data") as server:
        restored = Side(server, None)
        assert body(*restored.deferred("pay", moved[0])) == "deferred"
        restored.cancel("pay", moved[1])
        assert restored.schedule("pay", "new", later(days=1)) > bands.MIGRATED_MIN


@pytest.mark.servers
def test_a_deleted_entity_leaves_no_row_for_ever(azure, own, migrate, monkeypatch):
    def lasting():
        query = "SELECT key FROM checkpoints WHERE key LIKE '%/migration/%' AND until_ms = 0"
        rows = []
        for file in own.server.folder.glob("store-*.db"):
            with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as db:
                rows += db.execute(query)
        return rows

    async def die(*_):
        raise Died

    azure.admin.create_queue("pay")
    azure.schedule("pay", "rent", later(days=1))
    monkeypatch.setattr(Operations, "cancel", die)
    with pytest.raises(Died):
        migrate()
    assert lasting()
    own.admin.delete_queue("pay")
    wait_until(lambda: not lasting())


@pytest.mark.servers
def test_it_can_be_paired_and_then_takes_no_more(azure, own, migrate, moved, tmp_path):
    async def mirror(other):
        ends = [Endpoint.from_connection_string(each.server.connection) for each in (other, own)]
        connections = [await RemoteConnection.open(each) for each in ends]
        sides = [RemoteSide(each, "pay") for each in connections]
        await pair("link", *sides)
        carrying = asyncio.create_task(carry("link", *sides))

        async def is_in_step():
            return all(each.in_step for each in await standings("link", *sides))

        await eventually(is_in_step)
        assert len(other.operator.search("pay", states=ALL)) == 3
        await asyncio.to_thread(own.cancel, "pay", moved[1])
        assert body(*await asyncio.to_thread(other.deferred, "pay", moved[0])) == "deferred"
        await eventually(lambda: other.operator.bodies("pay", states=ALL) == ["active"])
        carrying.cancel()
        await asyncio.gather(*(each.close() for each in connections))

    with Server(tmp_path / "other") as server:
        other = Side(server, None)
        other.admin.create_queue("pay")
        asyncio.run(mirror(other))
    with pytest.raises(BusError, match="Migrate first"):
        migrate()
