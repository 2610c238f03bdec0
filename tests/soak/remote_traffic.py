"""The soak's volume, and what Microsoft's Python SDK cannot do, through `trunkline.remote`.

Each function is a client that is run again whenever it ends.
"""

import asyncio
import json
import uuid
from dataclasses import replace

import aiohttp

from tests.soak.ledger import body_of
from tests.support.proxy import Proxy
from tests.support.transactions import Controller
from trunkline.amqp.message import Message, Properties, data_body, read_data
from trunkline.amqp.states import ACCEPTED, Transactional
from trunkline.remote.administration import RemoteAdministration
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.endpoint import Endpoint
from trunkline.remote.links import check
from trunkline.servicebus.entities import EntityDescription, Kind


async def send(soak, path, place, count, pause_s):
    async with await connect(soak) as bus:
        sender = await bus.sender(path)
        async for _ in soak.turns(pause_s):
            await send_new(soak, sender, place, count)


async def consume(soak, path):
    async with await connect(soak) as bus:
        receiver = await bus.receiver(path)
        while True:
            await _complete(soak, path, receiver, await receiver.receive(200))
            await asyncio.sleep(0.25)


async def start_conversations(soak):
    async with await connect(soak) as bus:
        sender = await bus.sender("conversations")
        async for _ in soak.turns(0.25):
            await send_new(soak, sender, "conversations", 3, session=uuid.uuid4().hex)


async def finish_conversations(soak):
    async with await connect(soak) as bus:
        operations = bus.operations("conversations")
        while True:
            if receiver := await bus.session("conversations"):
                async with receiver:
                    for state in (bytes(1024), None):
                        await operations.set_session_state(
                            receiver.session_id, state, receiver.link.name
                        )
                    await _complete(soak, "conversations", receiver, await receiver.receive(3))


async def transact(soak):
    """Moves each message in a transaction, after trying the same in one that is rolled back."""
    async with await connect(soak) as bus:
        receiver = await bus.receiver("transacted")
        controller = await Controller.open(bus, receiver, "transacted", "plain")
        while True:
            messages = await receiver.receive(20)
            for fail in (True, False):
                txn_id = await controller.declare()
                steps = [controller.send(txn_id, _encoded(key)) for key, _ in _contents(messages)]
                if not fail:
                    steps.append(receiver.settle(messages, Transactional(txn_id, ACCEPTED)))
                await asyncio.wait(steps)
                await controller.discharge(txn_id, fail)


async def visit(soak):
    """Short connections, every other one over TLS. Half are reset while they may hold a lock."""
    with Proxy(soak.server.port) as proxy:
        async for turn in soak.turns(0.5):
            async with await connect(soak, port=proxy.port, plain_text=turn % 2 == 0) as bus:
                await send_new(soak, await bus.sender("visited"), "visited", 1)
                await (await bus.receiver("visited")).receive(1, 0.05)
                if turn % 4 >= 2:
                    proxy.cut()
                    await bus.ended


async def churn(soak):
    """Links to entities that are made, used, and deleted while not empty.

    A connection serves 60 of them: the server keeps each one's token until it expires, in an hour.
    """
    async with await connect(soak) as bus, RemoteAdministration(bus.endpoint) as admin:
        async for turn in soak.turns(1):
            path = source = f"passing-{uuid.uuid4().hex}"
            kind = Kind.TOPIC if turn % 2 else Kind.QUEUE
            await admin.create(path, EntityDescription(kind, enable_partitioning=turn % 3 == 0))
            if kind is Kind.TOPIC:
                source = f"{path}/Subscriptions/s"
                await admin.create(source, EntityDescription(Kind.SUBSCRIPTION))
            async with await bus.sender(path) as sender, await bus.receiver(source) as receiver:
                await check(sender.send([_encoded(key) for key in soak.ledger.new_ids(5)]))
                await receiver.receive(2)
            await admin.delete(path)
            if turn == 59:
                return


async def send_by_http(soak):
    async with _http(soak) as http:
        async for _ in soak.turns(0.5):
            (key,) = soak.ledger.new_ids(1)
            headers = {"BrokerProperties": json.dumps({"MessageId": key})}
            with soak.ledger.sending([key], "http"):
                await http.post(
                    f"{soak.server.url}/http/messages", data=body_of(key), headers=headers
                )


async def consume_by_http(soak):
    while True:  # with a new connection and token each time
        async with _http(soak) as http:
            locked = await http.post(f"{soak.server.url}/http/messages/head?timeout=5")
            if locked.status == 201:
                key = json.loads(locked.headers["BrokerProperties"])["MessageId"]
                with soak.ledger.completing("http", [(key, await locked.read())]):
                    await http.delete(locked.headers["Location"])


async def connect(soak, **address):
    server = soak.server
    endpoint = Endpoint.from_connection_string(
        replace(server.connection, **address), server.ca_file
    )
    return await RemoteConnection.open(endpoint)


async def send_new(soak, sender, place, count, session=None):
    ids = soak.ledger.new_ids(count)
    with soak.ledger.sending(ids, place):
        await check(sender.send([_encoded(key, session) for key in ids]))


async def _complete(soak, place, receiver, messages):
    with soak.ledger.completing(place, _contents(messages)):
        await check(receiver.complete(messages))


def _http(soak):
    headers = {"Authorization": soak.server.token(life_s=86_400)}
    return aiohttp.ClientSession(headers=headers, raise_for_status=True)


def _encoded(key, session=None):
    return Message(
        properties=Properties(key, group_id=session), body=data_body(body_of(key))
    ).encode()


def _contents(received):
    messages = [each.message for each in received]
    return [(each.properties.message_id, read_data(each.body)) for each in messages]
