"""Writes two namespaces with transfers and federation under way to formats/moves/NAME.zip.

    python -m tests.system.durability.keep_moves NAME

As with `keep_formats`, run it once with the source of a release. `test_moves_under_way.py` says
what each message should come to.
"""

import asyncio
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import AsyncMock, patch

from tests.federation.in_process import federating, root_key
from tests.remote.support import take
from tests.storage.backup.sample import message, queue, serving
from tests.storage.backup.tools import back_up
from tests.support.postgres import Postgres
from tests.system.durability.keep_formats import FORMATS, now_ms, require_anonymous
from trunkline.amqp.message import read_value
from trunkline.broker.machine import HANDLERS
from trunkline.federation.connectors.servicebus_source import _LockedSource
from trunkline.model import commands
from trunkline.remote.links import check
from trunkline.servicebus.entities import EntityDescription, Kind
from trunkline.servicebus.errors import BusError, Fault

MOVES = FORMATS / "moves"
TASKS = """
[tasks.move]
from = "eu/export"
to = "us/import"

[tasks.standby]
pattern = "active-passive"
between = ["eu/payments", "us/payments"]
"""
LEDGER = "payments/Subscriptions/ledger"
RETIRE = "trunkline:retire"  # only version 0.1 has this, and the feed
FEED = "federation.standby.completions"
COPYING = "payments/Subscriptions/federation.standby.us"


def stall(client, kind):
    """Commands of this kind fail in the client's namespace."""
    handler, incarnation = HANDLERS[kind], client.node.namespace.catalogue.incarnation

    async def handle(state, command):
        if state.catalogue.incarnation == incarnation:
            raise BusError(Fault.BUSY, "Not now.")
        return await handler(state, command)

    HANDLERS[kind] = handle


async def federate_halfway(eu, us, scratch):
    await eu.admin.create("export", queue())
    await us.admin.create("import", queue(enable_partitioning=True))
    for each in (eu, us):
        await each.admin.create("payments", EntityDescription(Kind.TOPIC))
    await eu.admin.create(LEDGER, EntityDescription(Kind.SUBSCRIPTION))
    endpoints = {"eu": root_key(eu), "us": root_key(us)}
    with patch.object(_LockedSource, "complete", AsyncMock()):  # as if each were lost
        async with federating(scratch, endpoints, TASKS):
            await eu.send("export", *(message(f"copied-{number}") for number in range(8)))
            await us.until("import", active=8)
            while not await us.admin.find(LEDGER):
                await asyncio.sleep(0.1)
            await eu.send("payments", *map(message, ["reported", "copied", "finished later"]))
            await us.until(LEDGER, active=3)
    await eu.send("export", message("waiting"))
    await eu.send("payments", *map(message, ["retired early", "waiting"]))

    ledger, feed = await eu.bus.receiver(LEDGER), await eu.bus.receiver(FEED)
    reported, _, _, early = await take(ledger, 4)
    await check(ledger.complete([early]))
    [news] = await take(feed, 1)
    origins = read_value(news.message.body)["origins"]
    await us.bus.operations(LEDGER).request(RETIRE, {"origins": origins})
    await check(feed.complete([news]))
    await check(ledger.complete([reported]))
    await eu.until(FEED, active=1)


async def forward_halfway(us):
    await us.admin.create("arrivals", queue(requires_session=True))
    await us.admin.create("departures", queue(forward_to="arrivals"))
    stall(us, commands.AckTransfers)
    batch = [message("refused"), message("arrived", session="s")]
    await us.send("departures", *batch)
    await us.until("arrivals", active=1)
    stall(us, commands.AcceptTransfers)
    await us.send("departures", message("travelling", session="s"))
    await us.until("departures", transfer=3)


async def make(scratch, eu_place, us_place):
    with patch.dict(HANDLERS):
        async with serving(**eu_place) as eu, serving(**us_place) as us:
            await forward_halfway(us)
            await federate_halfway(eu, us, scratch)


async def main(name):
    with tempfile.TemporaryDirectory() as temporary, Postgres() as postgres:
        scratch = Path(temporary)
        home = scratch / "kept"
        home.mkdir()
        await make(scratch, {"folder": home / "eu"}, {"folder": home / "us"})
        await back_up(home / "us.backup", data=home / "us")
        for folder in (home / "eu", home / "us"):
            (folder / "trunkline.lock").write_bytes(b"")
            (folder / "connection-string").unlink()
            (folder / "trunkline.reserve").unlink(missing_ok=True)

        urls = {region: postgres.new_database() for region in ("eu", "us")}
        await make(scratch, *({"folder": scratch / r, "store": (u,)} for r, u in urls.items()))
        for region, url in urls.items():
            dump = postgres.run("pg_dump", "--no-owner", "--no-privileges", url)
            text = re.sub(r"(?m)^\\(un)?restrict .*\n", "", dump)
            (home / f"{region}.sql").write_text(text, "utf-8")
        (home / "expected.json").write_text(json.dumps({"made_ms": now_ms()}))
        require_anonymous(home)
        shutil.make_archive(str(MOVES / name), "zip", home)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
