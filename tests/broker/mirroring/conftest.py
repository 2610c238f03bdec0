"""Namespaces in this process, and the real carrier between them, which a test turns on and off."""

import asyncio
import shutil
import sqlite3
from contextlib import asynccontextmanager, closing, suppress

import pytest

from tests.broker.bus import Bus, texts
from tests.support.waiting import eventually
from trunkline.federation.feeds import carrier, pump
from trunkline.federation.feeds.pairing import pair
from trunkline.federation.feeds.standing import standings
from trunkline.model.commands import Verdict
from trunkline.model.operations import MessageState, Purge, Redrive, Selection
from trunkline.routing.mirroring import LocalSide
from trunkline.routing.scan import PURGING, REDRIVING, Scan
from trunkline.servicebus.errors import BusError

DEAD = "/$DeadLetterQueue"


async def redrive(bus, path):
    scan = Scan(bus.namespace, bus.namespace.find(path), Selection([MessageState.DEAD]))
    await scan.advance((await scan.begin())[0], lambda chunk: Redrive(chunk, None), REDRIVING, 9)


async def purge(bus, path, *states, between=None):
    scan = Scan(bus.namespace, bus.namespace.find(path), Selection(list(states)))
    cursor, _ = await scan.begin()
    if between:
        await between()
    return (await scan.advance(cursor, Purge, PURGING, 1000))[0].matched


class Site(Bus):
    def side(self, scope):
        return LocalSide(self.namespace, self.namespace.find(scope))

    async def holds(self, address):
        return texts(await self.peek(address))

    async def finish(self, address, count=1000, verdict=Verdict.COMPLETE, **properties):
        taken = await self.take(address, count)
        await self.settle(address, taken, verdict, **properties)
        return taken

    def select(self, query):
        rows = []
        for path in self.folder.glob("store-*.db"):
            with closing(sqlite3.connect(path)) as db:
                rows += db.execute(f"SELECT {query}")
        return rows

    async def snapshot(self):
        await self.stop()
        shutil.copytree(self.folder, self.folder.with_suffix(".then"))
        await self.start()

    async def go_back(self):
        await self.stop()
        shutil.rmtree(self.folder)
        self.folder.with_suffix(".then").rename(self.folder)
        await self.start()

    async def wipe(self):
        await self.stop()
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        await self.start()


class Link:
    def __init__(self, first, second, scope, name="link"):
        self.first, self.second, self.scope, self.name = first, second, scope, name
        self._surveys = 0

    @property
    def sides(self):
        return self.first.side(self.scope), self.second.side(self.scope)

    async def pair(self, **options):
        await pair(self.name, *self.sides, **options)
        return self

    async def standings(self):
        return await standings(self.name, *self.sides)

    @asynccontextmanager
    async def carried(self, refresh=None):
        def report(*_):
            self._surveys += 1

        task = asyncio.create_task(carrier.carry(self.name, *self.sides, refresh, report))
        try:
            yield
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError, BusError):
                await task

    async def surveys(self, count):
        wanted = self._surveys + count
        await eventually(lambda: self._surveys >= wanted)

    async def until_in_step(self):
        async def in_step():
            return all(each.in_step for each in await self.standings() + await self.standings())

        await eventually(in_step)

    async def sync(self, refresh=None):
        async with self.carried(refresh):
            await self.until_in_step()


@pytest.fixture
async def site(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(carrier, "SURVEY_S_MIN", 0.02)
    monkeypatch.setattr(pump, "_GATHERING_S", 0)
    started = []

    async def start(name):
        (tmp_path / name).mkdir()
        started.append(Site(tmp_path / name))
        await started[-1].start()
        return started[-1]

    yield start
    for each in started:
        await each.stop()
    assert not [record for record in caplog.get_records("call") if record.exc_info]


@pytest.fixture
async def eu(site):
    return await site("eu")


@pytest.fixture
async def us(site):
    return await site("us")


@pytest.fixture
def queues(eu, us):
    async def make(path="q", one_way=False, **settings):
        for bus in (eu, us):
            await bus.queue(path, **settings)
        link = await Link(eu, us, path).pair(one_way=one_way)
        await link.sync()
        return link

    return make
