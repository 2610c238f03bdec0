"""A cluster without --payloads keeps large bodies in PostgreSQL."""

import random
from asyncio import to_thread
from contextlib import suppress

import pytest
from azure.servicebus import ServiceBusMessage

from tests.remote.support import take
from tests.storage.backup.sample import message, queue, serving
from tests.support.cluster import Cluster
from tests.support.server import run_trunkline
from tests.support.waiting import DEADLINE_S, eventually
from trunkline.remote.links import check
from trunkline.routing import cleanup, sweeper
from trunkline.server.errors import UserError
from trunkline.servicebus.errors import BusError, Fault
from trunkline.storage.postgres import payload_space, payloads

pytestmark = pytest.mark.servers

LARGE = random.Random(2).randbytes(3 << 20)
ROOMY = queue(max_message_size_kb=8192)


@pytest.fixture
def quick_sweep(monkeypatch):
    monkeypatch.setattr(cleanup, "INTERVAL_MS", 100)
    monkeypatch.setattr(sweeper, "RELEASE_GRACE_MS", 200)
    monkeypatch.setattr(payloads, "KEPT_S", 0.0)
    monkeypatch.setattr(payload_space, "TEND_EVERY_S", 0.2)


def sql(postgres, url, statement):
    return postgres.sql(statement, url.rpartition("/")[2])


def pieces(postgres, url):
    return int(sql(postgres, url, "SELECT count(*) FROM trunkline_payloads.pieces"))


async def complete(client, count):
    receiver = await client.bus.receiver("q")
    received = await take(receiver, count)
    assert [LARGE in each.message.body for each in received] == [True] * count
    await check(receiver.complete(received))
    await receiver.close()


def test_one_node_delivers_what_another_took_and_check_finds_damage(postgres, tmp_path):
    url = postgres.new_database()
    with Cluster(tmp_path, [url], size=2) as cluster:
        first, second = cluster.nodes
        first.run("queue", "create", "q", "--max-message-size-in-kilobytes", 8192, check=True)
        with first.client() as client, client.get_queue_sender("q") as sender:
            for _ in range(2):
                sender.send_messages(ServiceBusMessage(LARGE))
        first.stop()
        with second.client() as client, client.get_queue_receiver("q") as receiver:
            (received,) = receiver.receive_messages(max_wait_time=DEADLINE_S)
            assert b"".join(received.body) == LARGE
        assert (
            "No damage in 1 entity and 2 messages" in run_trunkline("check", "--store", url).stdout
        )

        one = "SELECT id FROM trunkline_payloads.objects WHERE size > 8000 ORDER BY modified_at"
        spoil = "UPDATE trunkline_payloads.pieces SET data = set_bit(data, 0, 1 - get_bit(data, 0))"
        sql(postgres, url, f"{spoil} WHERE start = 8000 AND object = ({one} LIMIT 1)")
        checked = run_trunkline("check", "--store", url)
        assert checked.returncode == 1 and "message 1 in 'q' is damaged" in checked.stdout
        assert "Traceback" not in cluster.logs()


async def test_they_count_against_the_limit_until_they_are_swept(postgres, tmp_path, quick_sweep):
    url = postgres.new_database()

    async def is_accepted(body):
        try:
            await client.send("q", message("m", body))
        except BusError as error:
            assert error.fault is Fault.QUOTA
            return False
        return True

    async with serving(tmp_path, store=(url,), database_size_mb=32) as client:
        await client.admin.create("q", ROOMY)
        count = sum([await is_accepted(LARGE) for _ in range(10)])
        assert 4 <= count <= 7
        assert int(sql(postgres, url, "SELECT pg_database_size(current_database())")) < 32 << 20
        await complete(client, (await client.admin.get("q")).counts.active)
        await eventually(lambda: to_thread(lambda: not pieces(postgres, url)), interval_s=0.3)
        await eventually(lambda: is_accepted(LARGE), interval_s=0.3)


async def test_payloads_can_be_added_while_the_cluster_runs(postgres, tmp_path, quick_sweep):
    url, folder = postgres.new_database(), tmp_path / "bodies"
    async with serving(tmp_path / "old", store=(url,)) as old:
        await old.admin.create("q", ROOMY)
        await old.send("q", message("before", LARGE))
        in_database = pieces(postgres, url)
        async with serving(tmp_path / "new", store=(url,), payloads=str(folder)) as new:
            await new.send("q", message("after", LARGE))
            assert pieces(postgres, url) == in_database > 0
            with suppress(BusError):  # it cannot read the second body, and must not call it lost
                await old.peek("q")
                pytest.fail("The old node has read the new store.")
            assert (await new.admin.get("q")).counts.active == 2
    with pytest.raises(UserError, match="Give --payloads"):
        async with serving(tmp_path / "old", store=(url,)):
            pass
    done = await to_thread(run_trunkline, "check", "--store", url, "--payloads", folder)
    assert "No damage in 1 entity and 2 messages" in done.stdout
    async with serving(tmp_path / "old", store=(url,), payloads=str(folder)) as client:
        await complete(client, 2)
        await eventually(lambda: to_thread(lambda: not pieces(postgres, url)), interval_s=0.3)
        await eventually(lambda: not list(folder.glob("*/*")))
