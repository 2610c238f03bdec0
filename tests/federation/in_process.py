"""A runner in the test's own process, between servers that are there too."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace

from tests.federation.harness import write_file
from tests.support.actor import TESTER
from trunkline.federation import config
from trunkline.federation.runner import Runner


def root_key(client):
    return client.node.connection.text()


async def narrow_key(client, name, *rights):
    key = await client.node.namespace.administration.by(TESTER).add_key(name, rights)
    return replace(client.node.connection, key_name=name, key=key.primary_key).text()


@asynccontextmanager
async def federating(folder, endpoints, tasks):
    runner = Runner(config.load(write_file(folder, endpoints, tasks)))
    running = asyncio.create_task(runner.run())
    try:
        yield runner
    finally:
        runner.stop()
        await running
        await runner.close()
