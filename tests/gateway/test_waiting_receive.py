"""An HTTP receive that is already waiting when its queue changes."""

import asyncio
from dataclasses import replace

import aiohttp
import pytest

from tests.support.actor import TESTER
from tests.support.waiting import eventually
from trunkline.server.config.settings import Settings
from trunkline.server.node import run_node
from trunkline.servicebus.entities import EntityDescription, Kind, Status

QUEUE = EntityDescription(Kind.QUEUE)


@pytest.mark.parametrize("method", ["POST", "DELETE"])
@pytest.mark.parametrize(
    ("changed", "status"),
    [
        (None, 410),
        (replace(QUEUE, status=Status.RECEIVE_DISABLED), 400),
        (replace(QUEUE, forward_to="other"), 400),
    ],
    ids=["deleted", "disabled", "forwarding"],
)
async def test_it_gets_the_answer_that_a_new_one_would(tmp_path, method, changed, status):
    async with (
        run_node(Settings(data=tmp_path, ports=(0,))) as node,
        aiohttp.ClientSession() as http,
    ):
        namespace, admin = node.namespace, node.namespace.administration.by(TESTER)

        async def receive():
            url = f"http://127.0.0.1:{node.ports[0]}/orders/messages/head?timeout=60"
            headers = {"Authorization": node.connection.token("", 2**33)}
            async with http.request(method, url, headers=headers) as response:
                return response.status

        await admin.create("orders", QUEUE)
        waiting = asyncio.create_task(receive())
        await eventually(namespace.dispatchers.entities_in_use)
        await admin.create("other", QUEUE)
        await (admin.update("orders", changed) if changed else admin.delete("orders"))
        assert (await waiting, await receive()) == (status, status)
