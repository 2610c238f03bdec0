"""One batch may hold messages of any age, and a crash then repeats them all."""

import pytest

from tests.federation.harness import like_azure
from tests.federation.in_process import federating, root_key
from tests.storage.backup.sample import message, queue, serving
from trunkline.federation.connectors.servicebus_source import _LockedSource
from trunkline.model.clock import Clock

pytestmark = pytest.mark.servers

TASK = '[tasks.t]\nfrom = "azure/out"\nto = "us/in"'


async def test_a_backlog_of_hours_from_azure_arrives_once(tmp_path, monkeypatch):
    async def never_reaches_the_source(*_):
        pass

    clock, ids = Clock(), [str(number) for number in range(320)]
    async with serving(tmp_path / "azure", clock) as azure, serving(tmp_path / "us") as us:
        await azure.admin.create("out", queue())
        await us.admin.create("in", queue())
        for id in ids:
            await azure.send("out", message(id))
            clock.advance(10_000)
            await azure.bus.authorize("out")
        azure.connection_string = root_key(azure)
        endpoints = {"azure": like_azure(azure), "us": root_key(us)}
        with monkeypatch.context() as patches:
            patches.setattr(_LockedSource, "complete", never_reaches_the_source)
            async with federating(tmp_path, endpoints, TASK):
                await us.until("in", active=len(ids))
        async with federating(tmp_path, endpoints, TASK):
            await azure.until("out", active=0)
        assert sorted(await us.ids("in")) == sorted(ids)
