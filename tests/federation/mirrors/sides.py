"""Namespaces in the test's own process, which can be stopped, put back in time and replaced."""

import asyncio
import shutil
from contextlib import AsyncExitStack, asynccontextmanager

from tests.federation.harness import federate, write_file
from tests.federation.in_process import federating, root_key
from tests.remote.support import take
from tests.storage.backup.sample import serving
from tests.support.waiting import eventually
from trunkline.federation import config
from trunkline.federation.standing import read_standings
from trunkline.remote.links import check
from trunkline.servicebus.entities import EntityDescription, Kind

TOPIC, SUBSCRIPTION = EntityDescription(Kind.TOPIC), EntityDescription(Kind.SUBSCRIPTION)


def task(*between, pattern="mirror", name="t"):
    return f'[tasks.{name}]\npattern = "{pattern}"\nbetween = {list(between)}\n'


class Sides(dict):
    """Each side's client, by its name."""

    def __init__(self, folder):
        self.folder = folder
        self.endpoints = {}  # also of the sides that are stopped
        self.tasks = ""
        self._exits = {}

    async def start(self, *names, **options):
        for name in names:
            exits = self._exits[name] = AsyncExitStack()
            self[name] = await exits.enter_async_context(serving(self.folder / name, **options))
            self.endpoints[name] = root_key(self[name])
        return [self[name] for name in names]

    async def stop(self, *names):
        for name in names:
            del self[name]
            await self._exits.pop(name).aclose()

    async def snapshot(self, name):
        await self.stop(name)
        shutil.copytree(self.folder / name, self.folder / f"{name}.snapshot")
        return (await self.start(name))[0]

    async def replace(self, name):
        """With its snapshot, or else with an empty namespace."""
        await self.stop(name)
        shutil.rmtree(self.folder / name)
        if (snapshot := self.folder / f"{name}.snapshot").exists():
            snapshot.rename(self.folder / name)
        return (await self.start(name))[0]

    @asynccontextmanager
    async def running(self, tasks=None, settle=True):
        self.tasks = tasks or self.tasks
        async with federating(self.folder, self.endpoints, self.tasks) as runner:
            if settle:
                await self.in_step()
            yield runner

    async def converge(self, tasks=None):
        """A runner comes, and goes again once nothing is left to do."""
        async with self.running(tasks):
            pass

    async def status(self):
        federation = config.load(write_file(self.folder, self.endpoints, self.tasks))
        try:
            return await read_standings(federation)
        finally:
            await federation.aclose()

    async def in_step(self):
        rows = []

        async def nothing_waits():
            """Twice, since the links of a chain are not asked at one instant."""
            before, rows[:] = list(rows), await self.status()
            return bool(before) and all(
                row["in_step"] and row["messages"] == row["seconds"] == 0 for row in before + rows
            )

        await eventually(nothing_waits, what=_Later(rows), interval_s=0.1)

    async def command(self, *args, tasks=None):
        file = write_file(self.folder, self.endpoints, self.tasks if tasks is None else tasks)
        return await asyncio.to_thread(federate, file, *args)


class _Later:
    """Shows a list as it is when the wait ends."""

    def __init__(self, rows):
        self._rows = rows

    def __str__(self):
        return f"all to be in step: {self._rows}"


async def holds(side, path, *ids):
    """Waits until the entity exists and has just these messages, in this order."""
    seen = []

    async def matches():
        seen[:] = await side.ids(path) if await side.admin.find(path.partition("/$")[0]) else [None]
        return seen == list(ids)

    await eventually(matches, what=_Later([ids, seen]))


async def settle(side, path, how, count=1):
    async with await side.bus.receiver(path) as receiver:
        taken = await take(receiver, count)
        await check(getattr(receiver, how)(taken))
    return taken
