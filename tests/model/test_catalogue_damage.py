"""A catalogue that is not as it was written. A start must not act on it."""

import sqlite3
from contextlib import closing

import pytest

from tests.storage.backup.sample import message, queue, serving
from tests.support.server import run_trunkline
from trunkline.servicebus.errors import BusError


@pytest.fixture
async def folder(tmp_path):
    async with serving(tmp_path / "data") as client:
        for path in ("orders", "brief", "other"):
            await client.admin.create(path, queue())
        await client.admin.delete("brief")
        await client.admin.update("other", queue(max_delivery_count=7), queue())
        await client.send("orders", message("kept"))
    return tmp_path / "data"


def damage(folder, statement):
    with closing(sqlite3.connect(folder / "catalogue.db", isolation_level=None)) as db:
        db.execute(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM entities WHERE path = 'orders'",
        "UPDATE entities SET version = -1 WHERE path = 'orders'",
        "UPDATE entities SET stores = '[3]' WHERE path = 'orders'",
        "UPDATE entities SET description = '{' WHERE path = 'other'",
        "UPDATE namespace SET next_entity_id = 1",
        "INSERT INTO inventory VALUES (1, 1, '{}')",
        "UPDATE namespace SET keys = CAST(keys || x'ff' AS TEXT)",
    ],
)
async def test_it_is_refused_and_the_messages_stay(folder, statement):
    catalogue = folder / "catalogue.db"
    whole = catalogue.read_bytes()
    damage(folder, statement)
    with pytest.raises(BusError, match=r"catalogue\.db is damaged") as refusal:
        async with serving(folder):
            pass
    assert "primary_key" not in str(refusal.value)
    catalogue.write_bytes(whole)
    async with serving(folder) as client:
        assert len(await client.peek("orders")) == 1


async def test_check_names_it_and_salvages_the_messages(folder, tmp_path):
    damage(folder, "DELETE FROM entities WHERE path = 'other'")
    checked = run_trunkline("check", "--data", folder)
    assert (checked.returncode, checked.stdout[:10]) == (1, "Catalogue:")
    assert run_trunkline("backup", tmp_path / "file", "--data", folder).returncode == 1
    assert run_trunkline("check", "--data", folder, "--salvage", tmp_path / "new").returncode == 0
    async with serving(tmp_path / "new") as client:
        assert len(await client.peek("orders")) == 1
