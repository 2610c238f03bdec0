"""What a node says of its database's standby, and what it confirms without one."""

import asyncio
import socket
from asyncio import to_thread
from contextlib import closing

import pytest

from tests.cluster.test_server_faults import pair  # noqa: F401
from tests.gateway.http.operations.test_metrics import scrape, total
from tests.support.browser import chromium, sign_in
from tests.support.cluster import Node
from tests.support.operator import Operator
from tests.support.waiting import DEADLINE_S, eventually, wait_until
from trunkline.model.store import StoreError
from trunkline.storage.postgres.connection import Database

pytestmark = pytest.mark.servers

WAITING = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
BADGES = {"protected": "protected", "unprotected": "not protected", "waiting": "waiting"}


@pytest.fixture
def servers(pair):  # noqa: F811
    return pair


def test_the_state_is_shown_and_a_stale_promotion_is_noticed(servers, tmp_path):
    primary, standby, url = servers
    primary.sql("CREATE ROLE plain LOGIN PASSWORD 'plain'")
    primary.sql(f"ALTER DATABASE {url.rpartition('/')[2]} OWNER TO plain")
    url = f"postgresql://plain:plain@{url.rpartition('@')[2]}"
    with Node(tmp_path / "node", [url]) as node, chromium() as browser:
        sign_in(page := browser.new_page(), node)
        page.get_by_role("link", name="Health").first.click()

        def becomes(commits, words):
            wait_until(lambda: node.status()["databases"][0]["commits"] == commits, interval_s=0.2)
            assert words in node.run("cluster", "status").stdout
            page.get_by_text(BADGES[commits], exact=True).wait_for()
            samples = scrape(Operator(node))
            assert total(samples, "database_protected") == (commits == "protected")
            assert total(samples, "database_waiting_for_standby") == (commits == "waiting")
            return samples

        becomes("protected", "protected by a synchronous standby")
        standby.stop()
        becomes("waiting", "waiting for a synchronous standby")
        primary.sql("ALTER SYSTEM SET synchronous_standby_names = ''")
        primary.sql("SELECT pg_reload_conf()")
        wait_until(lambda: len(node.available()) == 4, interval_s=0.2)
        assert total(becomes("unprotected", "not protected"), "database_went_back_total") == 0

        primary.kill()
        standby.start().sql("SELECT pg_promote()")
        wait_until(lambda: "database.went_back" in node.log())
        wait_until(lambda: node.status()["databases"][0]["error"] is None, interval_s=0.2)
        samples = becomes("unprotected", "has lost confirmed commits")
        assert total(samples, "database_went_back_total") == 1
        page.get_by_text("has lost confirmed commits").wait_for()
    assert "Traceback" not in node.log()


async def test_a_silent_primary_does_not_delay_finding_its_successor(servers):
    primary, standby, url = servers
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = url.replace(f":{primary.port}/", f":{silent.getsockname()[1]}/")
        with pytest.raises(StoreError, match="it is a standby; it does not answer"):
            await Database(f"{url}?connect_timeout=2").connect("public")
        connecting = asyncio.create_task(Database(f"{url}?connect_timeout=600").connect("public"))
        await asyncio.sleep(1)
        await to_thread(standby.sql, "SELECT pg_promote()")
        with closing(await asyncio.wait_for(connecting, DEADLINE_S)) as db:
            assert not await db.value("SELECT pg_is_in_recovery()")


async def test_commits_that_wait_use_up_no_connections_and_cannot_be_waved_through(servers):
    primary, standby, url = servers
    database, write = Database(url), "UPDATE counter SET n = n + 1"
    with closing(await database.connect("public")) as db:
        await db.script("CREATE TABLE counter AS SELECT 0 AS n")
        standby.stop()
        first = asyncio.create_task(db.rows(write))
        await eventually(lambda: to_thread(primary.sql, f"SELECT pid {WAITING}"))
        for _ in range(3):
            with pytest.raises(StoreError, match="did not answer in time"):
                await (await database.connect("public", 0.2)).rows(write)
        behind = "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
        await eventually(lambda: to_thread(lambda: not primary.sql(behind)), interval_s=0.3)
        assert not first.done()

        await to_thread(primary.sql, f"SELECT pg_cancel_backend(pid) {WAITING}")
        with pytest.raises(StoreError, match="before its standby had it"):
            await first
