"""Transfers and federation that an earlier release left halfway end with each message once.

The files come from `keep_moves.py`.
"""

import json
import shutil
import subprocess
import time

import pytest

from tests.federation.in_process import federating, root_key
from tests.federation.mirrors.sides import holds
from tests.remote.support import take
from tests.storage.backup.sample import message, serving
from tests.storage.backup.tools import back_up, restore
from tests.support.postgres import Postgres, program
from tests.support.waiting import eventually
from tests.system.durability.keep_moves import COPYING, FEED, LEDGER, MOVES, TASKS
from trunkline.model.clock import Clock
from trunkline.remote.links import check


@pytest.fixture(params=sorted(MOVES.glob("*.zip")), ids=lambda path: path.stem)
def home(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "kept")
    return tmp_path / "kept"


async def assert_each_arrives_once(home, eu_place, us_place):
    age_s = time.time() - json.loads((home / "expected.json").read_text())["made_ms"] / 1000
    async with (
        serving(clock=Clock(lambda: time.time() - age_s), **eu_place) as eu,
        serving(clock=Clock(lambda: time.time() - age_s), **us_place) as us,
        federating(home, {"eu": root_key(eu), "us": root_key(us)}, TASKS),
    ):
        await us.send("departures", message("new", session="s"))
        await us.until("departures", active=0, transfer=0)
        assert await us.ids("arrivals") == ["arrived", "travelling", "new"]
        assert await us.ids("departures/$DeadLetterQueue") == ["refused"]

        await eu.send("export", message("new"))
        await eu.until("export", active=0)
        copied = [f"copied-{number}" for number in range(8)]
        assert sorted(await us.ids("import")) == [*copied, "new", "waiting"]

        await eu.send("payments", message("new"), message("new and finished"))
        await eventually(lambda: not any(map(eu.node.namespace.catalogue.find, (COPYING, FEED))))
        ledger = await eu.bus.receiver(LEDGER)
        _, later, _, _, new = await take(ledger, 5)
        await check(ledger.complete([later, new]))
        assert await eu.ids(LEDGER) == ["copied", "waiting", "new"]
        await holds(us, LEDGER, "copied", "waiting", "new")


def test_there_are_kept_moves():
    assert list(MOVES.glob("*.zip"))


async def test_in_data_folders(home):
    await assert_each_arrives_once(home, {"folder": home / "eu"}, {"folder": home / "us"})


@pytest.mark.parametrize("made_by", ["the release", "this version"])
async def test_in_a_backup_of_the_target(home, made_by):
    if made_by == "this version":
        (home / "us.backup").unlink()
        await back_up(home / "us.backup", data=home / "us")
    await restore(home / "us.backup", data=home / "new")
    await assert_each_arrives_once(home, {"folder": home / "eu"}, {"folder": home / "new"})


@pytest.mark.servers
async def test_in_postgresql(home):
    with Postgres(fsync="off") as postgres:
        places = []
        for region in ("eu", "us"):
            url = postgres.new_database()
            load = [program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", "-f", home / f"{region}.sql"]
            subprocess.run([*load, url], check=True, stdout=subprocess.DEVNULL)
            places.append({"folder": home / f"{region}-node", "store": (url,)})
        await assert_each_arrives_once(home, *places)
