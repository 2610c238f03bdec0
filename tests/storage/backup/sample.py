"""A namespace with one of everything that is stored, made and examined as a client would."""

import hashlib
from contextlib import asynccontextmanager

from tests.remote.support import bodies, receive_deferred, schedule, take
from tests.support.waiting import eventually
from trunkline.amqp.message import Header, Message, Properties, data_body, read_data
from trunkline.remote.administration import RemoteAdministration
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.endpoint import Endpoint
from trunkline.remote.links import check
from trunkline.remote.operator import RemoteKeys
from trunkline.server.config.settings import Settings
from trunkline.server.node import open_namespace, run_node
from trunkline.servicebus.annotations import is_assigned_key
from trunkline.servicebus.entities import EntityDescription, Kind, Right
from trunkline.servicebus.rule_descriptions import Rule, SqlAction, SqlFilter

DAY_MS = 86_400_000
LARGE = bytes(range(256)) * 5000
STATE = b"\0step 2"


def queue(**settings):
    return EntityDescription(Kind.QUEUE, **settings)


ENTITIES = {
    "orders": queue(max_message_size_kb=2048, user_metadata="Grüße"),
    "spread": queue(enable_partitioning=True),
    "talks": queue(requires_session=True),
    "once": queue(requires_duplicate_detection=True, duplicate_window_ms=DAY_MS),
    "patient": queue(retry_delay_ms=3_600_000),
    "news": EntityDescription(Kind.TOPIC, max_message_size_kb=2048),
    "news/Subscriptions/all": EntityDescription(Kind.SUBSCRIPTION),
    "news/Subscriptions/dear": EntityDescription(Kind.SUBSCRIPTION),
    "far": queue(),
    "near": queue(forward_to="far"),
}
RULES = {
    "news/Subscriptions/dear": Rule("dear", SqlFilter("price > 10"), SqlAction("SET tag = 'dear'"))
}


class Client:
    def __init__(self, bus, admin, keys):
        self.bus, self.admin, self.keys = bus, admin, keys
        self._senders = {}

    async def send(self, path, *messages):
        if path not in self._senders:
            self._senders[path] = await self.bus.sender(path)
        await check(self._senders[path].send(messages))

    async def peek(self, path):
        return [each async for page in self.bus.operations(path).browse() for each in page]

    async def ids(self, path):
        return [each.message.properties.message_id for each in await self.peek(path)]

    async def until(self, path, **expected):
        async def matches():
            counts = (await self.admin.get(path)).counts
            return all(getattr(counts, name) == value for name, value in expected.items())

        await eventually(matches, what=f"{path} to have {expected}")


@asynccontextmanager
async def connected(connection_string):
    endpoint = Endpoint.from_connection_string(connection_string)
    async with (
        await RemoteConnection.open(endpoint) as bus,
        RemoteAdministration(endpoint) as admin,
        RemoteKeys(endpoint) as keys,
    ):
        yield Client(bus, admin, keys)


@asynccontextmanager
async def serving(folder, clock=None, **settings):
    """A server in this process, which starts much sooner than one of its own, and a client."""
    settings = Settings(data=folder, ports=(0,), **settings)
    async with (
        run_node(settings, clock, opener=open_namespace) as node,
        connected(node.connection.text()) as client,
    ):
        client.node = node
        await client.bus.authorize("")  # or the server closes it after 20 s without use
        await eventually(
            lambda: not settings.store or all(p.available for p in node.namespace.ports)
        )
        yield client


def message(id, body=None, *, session=None, ttl_ms=None, **user):
    return Message(
        header=Header(ttl=ttl_ms),
        properties=Properties(message_id=id, group_id=session),
        application_properties=user,
        body=data_body(id.encode() if body is None else body),
    ).encode()


async def fill(client, now_ms):
    bus, admin = client.bus, client.admin
    for path, description in ENTITIES.items():
        await admin.create(path, description, RULES.get(path))
    await client.keys.add_key("till", [Right.SEND])

    await client.send("orders", *map(message, ["done", "deferred", "dead", "retried", "waiting"]))
    receiver = await bus.receiver("orders")
    done, deferred, dead, retried = await take(receiver, 4)
    await check(receiver.complete([done]))
    await check(receiver.defer([deferred]))
    await check(receiver.dead_letter([dead], "Unpaid", "The card was refused."))
    await check(receiver.abandon([retried], {"attempt": 1}))
    await receiver.close()
    await client.send("orders", message("mortal", ttl_ms=30 * DAY_MS), message("large", LARGE))
    await schedule(bus.operations("orders"), [message("later")], now_ms + DAY_MS)

    await client.send("spread", *(message(f"spread-{n}") for n in range(40)))
    await client.send("talks", *(message(f"{s}{n}", session=s) for s in "aß" for n in range(2)))
    talk = await bus.session("talks", "ß")
    await bus.operations("talks").set_session_state("ß", STATE, talk.link.name)
    await talk.close()

    await client.send("once", message("seen"))
    receiver = await bus.receiver("once")
    await check(receiver.complete(await take(receiver, 1)))
    await client.send("patient", message("resting"))
    receiver = await bus.receiver("patient")
    await check(receiver.abandon(await take(receiver, 1)))

    await client.send("news", message("cheap", price=1), message("heavy", LARGE, price=99))
    await client.send("near", message("forwarded"))
    await client.until("far", active=1)


def facts(received):
    whole = received.message
    return {
        "id": whole.properties.message_id,
        "session": whole.properties.group_id,
        "body": hashlib.sha256(read_data(whole.body)).hexdigest()[:16],
        "deliveries": whole.header.delivery_count,
        "properties": whole.application_properties,
        "annotations": {
            str(name): int(value) if isinstance(value, int) else value
            for name, value in whole.annotations.items()
            if name != "x-opt-locked-until" and not is_assigned_key(value)  # neither is stored
        },
    }


ADDRESSES = [path for path in ENTITIES if path not in ("news", "near")]
ADDRESSES.append("orders/$DeadLetterQueue")


async def picture(client):
    """What a client can see without changing anything, in JSON's types."""
    messages = {path: list(map(facts, await client.peek(path))) for path in ADDRESSES}
    counts = {path: (await client.admin.get(path)).counts for path in ENTITIES}
    keys = await client.keys.keys()
    return {
        "messages": messages,
        "counts": {
            p: [c.active, c.dead_letter, c.scheduled, c.size_bytes] for p, c in counts.items()
        },
        "keys": {key.name: hashlib.sha256(key.primary_key.encode()).hexdigest() for key in keys},
    }


async def exercise(client):
    """Uses what `picture` cannot see, and so changes the namespace."""
    bus, admin = client.bus, client.admin
    orders = (await admin.get("orders")).description
    assert (orders.user_metadata, orders.max_message_size_kb) == ("Grüße", 2048)
    operations = bus.operations("orders")
    assert bodies(await receive_deferred(operations, [2])) == [b"deferred"]
    receiver = await bus.receiver("orders")
    assert bodies(await take(receiver, 4)) == [b"retried", b"waiting", b"mortal", LARGE]
    await client.send("orders", message("new"))
    assert (await take(receiver, 1))[0].sequence_number == 9

    talk = await bus.session("talks", "ß")
    assert await bus.operations("talks").session_state("ß", talk.link.name) == STATE
    assert bodies(await take(talk, 2)) == ["ß0".encode(), "ß1".encode()]

    await client.send("once", message("seen"), message("unseen"))
    assert await client.ids("once") == ["unseen"]
    await client.send("patient", message("fresh"))
    assert bodies(await take(await bus.receiver("patient"), 1)) == [b"fresh"]

    await client.send("news", message("dearer", price=50), message("cheaper", price=2))
    receiver = await bus.receiver("news/Subscriptions/all")
    await check(receiver.complete(await take(receiver, 4)))
    dear = await client.peek("news/Subscriptions/dear")
    assert bodies(dear) == [LARGE, b"dearer"]
    assert [each.message.application_properties["tag"] for each in dear] == ["dear", "dear"]

    before = len(await client.ids("far"))
    await client.send("near", message("forwarded too"))
    await client.until("far", active=before + 1)
