"""Outgrowing one machine, and backing up a cluster."""

import asyncio

import pytest

from tests.storage.backup.sample import connected, exercise, picture, serving
from tests.storage.backup.tools import back_up, restore
from tests.storage.backup.traffic import assert_each_cut_is_exact
from tests.support.cluster import Cluster
from tests.support.server import run_trunkline
from trunkline.model.store import StoreError
from trunkline.server.errors import UserError
from trunkline.storage.backup.parts import BackupError
from trunkline.storage.postgres import dump as postgres_dump

pytestmark = pytest.mark.servers


@pytest.fixture
def urls(postgres):
    return (postgres.new_database(), postgres.new_database())


def schemas(postgres, urls):
    query = "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'trunkline%'"
    return "".join(postgres.sql(query, url.rpartition("/")[2]) for url in urls)


async def test_a_namespace_moves_into_postgresql_and_out_again(sample, urls, tmp_path):
    payloads = tmp_path / "bodies"
    flags = [f"--store={urls[0]}", f"--store={urls[1]}", f"--payloads={payloads}"]
    done = run_trunkline("restore", sample.file, *flags)
    assert done.returncode == 0, done.stderr
    with pytest.raises(UserError, match="Give --payloads"):
        async with serving(tmp_path / "node", store=urls):
            pass

    async with serving(tmp_path / "node", store=urls, payloads=str(payloads)) as client:
        assert client.node.ca_file.read_bytes() == (sample.folder / "ca.pem").read_bytes()
        assert await picture(client) == sample.picture
        done = await asyncio.to_thread(run_trunkline, "backup", tmp_path / "file", *flags)
        assert done.returncode == 0, done.stderr
        await exercise(client)

    await restore(tmp_path / "file", data=tmp_path / "back")
    async with serving(tmp_path / "back") as client:
        assert client.node.ca_file.read_bytes() == (sample.folder / "ca.pem").read_bytes()
        assert await picture(client) == sample.picture
        await exercise(client)


async def test_large_bodies_move_in_and_out_without_payloads(sample, urls, tmp_path):
    assert (await restore(sample.file, store=urls)).large_bodies
    async with serving(tmp_path / "node", store=urls) as client:
        assert await picture(client) == sample.picture
        assert (await back_up(tmp_path / "file", store=urls)).large_bodies
        await exercise(client)
    await restore(tmp_path / "file", data=tmp_path / "back")
    async with serving(tmp_path / "back") as client:
        assert await picture(client) == sample.picture


async def test_each_forwarded_message_is_in_a_backup_exactly_once(urls, tmp_path, monkeypatch):
    # Time for messages to pass from one database to the other between two snapshots.
    monkeypatch.setattr(postgres_dump, "_BEGIN", f"{postgres_dump._BEGIN}; SELECT pg_sleep(0.1)")
    with Cluster(tmp_path, urls, size=2) as cluster:
        async with connected(cluster.nodes[0].connection_string) as client:
            await assert_each_cut_is_exact(client, tmp_path, store=urls)


async def test_a_failed_restore_leaves_the_databases_empty(sample, postgres, urls, tmp_path):
    payloads = tmp_path / "bodies"
    (tmp_path / "cut").write_bytes(sample.file.read_bytes()[:-1])
    with pytest.raises(BackupError, match="cut short"):
        await restore(tmp_path / "cut", store=urls, payloads=str(payloads))
    with pytest.raises(BackupError, match="cut short"):
        await restore(tmp_path / "cut", store=urls)
    assert schemas(postgres, urls) == ""
    assert not [path for path in payloads.rglob("*") if path.is_file()]
    with pytest.raises(UserError, match="holds no namespace"):
        await back_up(tmp_path / "file", store=urls)


async def test_a_namespace_is_neither_replaced_nor_read_in_part(sample, postgres, urls, tmp_path):
    payloads, empty = str(tmp_path / "bodies"), postgres.new_database()
    await restore(sample.file, store=urls, payloads=payloads)
    for taken in (urls, (empty, urls[1])):
        with pytest.raises(StoreError, match="already holds a namespace"):
            await restore(sample.file, store=taken, payloads=payloads)
    assert schemas(postgres, [empty]) == ""
    with pytest.raises(StoreError, match="does not hold this namespace's store 1"):
        await back_up(tmp_path / "file", store=urls[:1], payloads=payloads)
    assert (await back_up(tmp_path / "file", store=urls, payloads=payloads)).messages == 56
