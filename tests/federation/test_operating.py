"""What an operator does around tasks: asks how they stand, adds a region, removes a task."""

import asyncio
import json
import shutil
from contextlib import AsyncExitStack

import pytest

from tests.federation.harness import federate, write_file
from tests.federation.in_process import federating, root_key
from tests.storage.backup.sample import message, queue, serving
from tests.support.waiting import eventually
from trunkline.federation.place import own_name
from trunkline.model.clock import Clock
from trunkline.servicebus.entities import EntityDescription, Kind
from trunkline.servicebus.errors import BusError
from trunkline.storage.sqlite import room

pytestmark = pytest.mark.servers

APP = "prices/Subscriptions/app"
NAME = "prices-for-each-shop-in-every-region"  # so long that its entities' names are cut


def all_active(*regions):
    topics = [f"{region}/prices" for region in regions]
    return f'[tasks.{NAME}]\npattern = "all-active"\nbetween = {json.dumps(topics)}\n'


class Regions(dict):
    def __init__(self, folder):
        self.folder = folder
        self.clock = Clock()

    @property
    def endpoints(self):
        return {name: root_key(region) for name, region in self.items()}

    def running(self, tasks):
        return federating(self.folder, self.endpoints, tasks)

    async def command(self, tasks, *args):
        file = write_file(self.folder, self.endpoints, tasks)
        return await asyncio.to_thread(federate, file, *args)

    async def own_subscriptions(self, region):
        found = await self[region].admin.subscriptions("prices")
        return [each for each in found if each.name != "app"]


@pytest.fixture
async def regions(tmp_path):
    regions = Regions(tmp_path)
    async with AsyncExitStack() as exits:
        for name in ("eu", "us", "asia"):
            region = await exits.enter_async_context(serving(tmp_path / name, regions.clock))
            await region.admin.create("prices", EntityDescription(Kind.TOPIC, max_size_mb=1))
            await region.admin.create(APP, EntityDescription(Kind.SUBSCRIPTION))
            regions[name] = region
        yield regions


async def until_working(runner):
    await eventually(lambda: runner.tasks[0].summary()["in_step"])


async def test_a_region_joins_and_leaves_while_the_others_run(regions):
    async with regions.running(all_active("eu", "us")) as old:
        await until_working(old)
        async with regions.running(all_active("eu", "us", "asia")) as new:
            await until_working(new)
            for name, region in regions.items():
                await region.send("prices", message(name))
            for region in regions.values():
                await region.until(APP, active=3)
            for name, region in regions.items():
                await eventually(lambda name=name: drained(regions, name))
                assert sorted(await region.ids(APP)) == ["asia", "eu", "us"]
            await eventually(lambda: reported(regions["eu"], "asia/prices"))
            refused = await regions.command("", "--remove", f"{NAME}.asia", "--yes")
            assert "would create it again" in refused.stderr
    done = await regions.command(all_active("eu", "us"), "--remove", f"{NAME}.asia", "--yes")
    assert done.stdout.count("delete") == 4
    assert [len(await regions.own_subscriptions(name)) for name in regions] == [1, 1, 0]


async def drained(regions, name):
    return not any(each.counts.total for each in await regions.own_subscriptions(name))


async def reported(region, target):
    tasks = (await region.admin.get_json("$trunkline/federation"))["tasks"]
    return any(target in task["targets"] for task in tasks)


async def test_an_absent_runner_stops_no_send_and_the_status_says_what_waits(regions):
    eu, tasks = regions["eu"], all_active("eu", "us")
    assert "No runner has set it up" in (await regions.command(tasks, "--status")).stdout
    await regions.command(tasks, "--prepare")
    await eu.admin.delete(APP)
    for number in range(15):
        await eu.send("prices", message(str(number), bytes(200_000)))
    regions.clock.advance(90_000)

    behind = await regions.command(tasks, "--status", "--json")
    west, east = json.loads(behind.stdout)
    assert behind.returncode == 1 and 90 <= west.pop("seconds") < 150
    assert (west["source"], west["in_step"], west["messages"]) == ("eu/prices", False, 15)
    assert (east["in_step"], east["messages"], east["runner"]) == (True, 0, None)
    (shown,) = (await eu.admin.get_json("$trunkline/health"))["tasks"]
    assert (shown["name"], shown["state"], shown["backlog"]) == (NAME, "no runner", 15)
    assert not shown["in_step"] and shown["lag_s"] >= 90

    await regions["us"].admin.delete(APP)
    async with regions.running(tasks):
        await eventually(lambda: drained(regions, "eu"))
    assert (await regions.command(tasks, "--status")).returncode == 0


async def test_what_waits_for_a_runner_never_fills_the_disk(regions, monkeypatch):
    eu = regions["eu"]
    await regions.command(all_active("eu", "us"), "--prepare")
    await eu.admin.delete(APP)
    await eu.admin.create("other", queue())
    disk = shutil.disk_usage(".")._replace(free=2_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    for floor in ("ROOM_BYTES_MIN", "DISK_BYTES_MIN"):
        monkeypatch.setattr(room, floor, 0)
    for number in range(10):
        await eu.send("prices", message(str(number), bytes(200_000)))
    with pytest.raises(BusError, match="Start their runners"):
        for _ in range(100):  # a store looks at its disk once a second
            await eu.send("prices", message("too much"))
            await asyncio.sleep(0.1)
    await eu.send("other", message("goes on"))


async def test_a_task_that_has_left_the_file_is_removed_but_its_dead_letters_stay(regions):
    eu, letters = regions["eu"], own_name(NAME, "dead-letters")
    other = '[tasks.other]\nfrom = "eu/prices"\nto = "asia/prices"\n'
    await regions.command(all_active("eu", "us") + other, "--prepare")
    await eu.admin.create(letters, queue())
    await eu.send(letters, message("dead"))
    await eu.send("prices", message("waiting"))

    plan = await regions.command(other, "--remove", NAME, "--plan")
    assert "with 1 messages that were not moved" in plan.stdout
    assert "Nothing was removed" in (await regions.command(other, "--remove", NAME)).stderr
    assert len(await regions.own_subscriptions("eu")) == 2
    done = await regions.command(other, "--remove", NAME, "--yes")
    assert f"{letters} is kept: it holds 1 dead letters" in done.stdout
    assert [each.name for each in await regions.own_subscriptions("eu")] == ["federation.other"]
    assert await regions.own_subscriptions("us") == []
    assert await eu.ids(APP) == ["waiting"]
