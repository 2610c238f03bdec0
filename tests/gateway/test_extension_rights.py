"""Trunkline's own annotations and operations are obeyed only with the right to what they do."""

from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from tests.remote.support import cancel_scheduled, schedule
from tests.storage.backup.sample import LARGE, connected, queue, serving
from tests.support.actor import TESTER
from tests.support.transactions import Controller
from trunkline.amqp.message import Message, Properties, data_body
from trunkline.model.messages.incoming import inspect
from trunkline.remote.errors import Refused
from trunkline.remote.links import check
from trunkline.servicebus.entities import AuthorizationRule, EntityDescription, Kind, Right
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.extensions import (
    ORIGIN,
    POSITION,
    REPEATS_ID,
    SKIP_SUBSCRIPTIONS,
)
from trunkline.servicebus.positions import Position, pack_position
from trunkline.servicebus.rule_descriptions import BooleanFilter, Rule, SqlAction

AUDIT = "news/Subscriptions/audit"
WAYS = ["alone", "batch", "scheduled", "large"]


def marked(id, annotations, body=b""):
    return Message(
        annotations=annotations, properties=Properties(id), body=data_body(body)
    ).encode()


def at(number, watermark=0):
    position = Position(b"a source", 7, number, watermark, 1000)
    return {ORIGIN: f"eu/{number}/1000", POSITION: pack_position(position)}


async def send(client, way, path, id, annotations):
    message = marked(id, annotations, LARGE if way == "large" else b"")
    if way == "scheduled":
        await schedule(client.bus.operations(path), [message], 1)
    elif way == "batch":
        await check((await client.bus.sender(path)).send_batch([message, message]))
    else:
        await client.send(path, message)


@pytest.fixture
async def root(tmp_path):
    async with serving(tmp_path) as client, AsyncExitStack() as exits:

        def string_of(key):
            return replace(client.node.connection, key_name=key.name, key=key.primary_key)

        async def connect(key):
            other = await exits.enter_async_context(connected(string_of(key).text()))
            other.string = string_of(key)
            return other

        async def with_key(name, *rights):
            return await connect(
                await client.node.namespace.administration.by(TESTER).add_key(name, rights)
            )

        client.connect, client.with_key = connect, with_key
        roomy = {"max_message_size_kb": 2048}
        await client.admin.create("plain", queue(**roomy))
        await client.admin.create("once", queue(requires_duplicate_detection=True, **roomy))
        await client.admin.create("news", EntityDescription(Kind.TOPIC, **roomy))
        await client.admin.create(AUDIT, EntityDescription(Kind.SUBSCRIPTION))
        yield client


async def refusal(call, fault=Fault.UNAUTHORIZED):
    with pytest.raises(Refused) as refused:
        await call
    assert refused.value.fault is fault
    return str(refused.value)


async def test_only_who_may_receive_from_a_subscription_may_skip_it(root):
    till = await root.with_key("till", Right.SEND)
    reader = await root.with_key("reader", Right.SEND, Right.LISTEN)
    skip = {SKIP_SUBSCRIPTIONS: ["Audit"]}
    for way in WAYS:
        text = await refusal(send(till, way, "news", "hidden", skip))
        assert "'Listen'" in text and SKIP_SUBSCRIPTIONS in text
        await send(reader, way, "news", "skipped", skip)
    await refusal(send(root, "alone", "plain", "m", skip), Fault.NOT_ALLOWED)
    await send(till, "scheduled", "news", "seen", {})
    await root.until(AUDIT, active=1)
    assert await root.ids(AUDIT) == ["seen"]


async def test_an_origin_does_not_pass_duplicate_detection(root):
    till = await root.with_key("till", Right.SEND)
    for number, way in enumerate(WAYS):
        await send(till, way, "once", "id", {ORIGIN: f"made up/{number}"})
        await send(root, way, "once", "id", at(number + 1))
    await root.until("once", active=1, scheduled=0)


@pytest.mark.parametrize(
    "claim",
    [
        {ORIGIN: "o", REPEATS_ID: True},
        {ORIGIN: "o#1"},  # this and the next are what a runner of version 0.1 sends
        {ORIGIN: f"{'a' * 32}/3.1/5/1800000000000"},
    ],
)
async def test_a_repeated_id_passes_once_and_only_with_listen(root, claim):
    till = await root.with_key("till", Right.SEND)
    reader = await root.with_key("reader", Right.SEND, Right.LISTEN)
    await send(till, "alone", "once", "id", {})
    for way in WAYS:
        text = await refusal(send(till, way, "once", "id", claim), Fault.NOT_ALLOWED)
        assert "duplicate detection" in text
        await send(reader, way, "once", "id", claim)
    await send(till, "alone", "plain", "id", claim)  # nothing is passed by here
    await root.until("once", active=2, scheduled=0)


@pytest.mark.parametrize("real", [at(5), {ORIGIN: "eu/5/1000"}], ids=["position", "origin"])
async def test_one_key_cannot_suppress_the_messages_of_another(root, real):
    runner, other = [await root.with_key(name, Right.SEND) for name in ("runner", "other")]
    await other.send("plain", marked("forged", real), marked("forged", at(900, watermark=900)))
    await runner.send("plain", marked("real", real), marked("repeat", real))
    await root.send("plain", marked("root's", real))
    assert await root.ids("plain") == ["forged", "forged", "real", "root's"]


async def test_a_key_of_the_entity_is_not_the_namespaces_key_of_that_name(root):
    runner = await root.with_key("send", Right.SEND)
    namesake = AuthorizationRule("send", frozenset({Right.SEND}), "a" * 43 + "=", "b" * 43 + "=")
    await root.admin.create("keyed", queue(authorization_rules=(namesake,)))
    await (await root.connect(namesake)).send("keyed", marked("forged", at(900, watermark=900)))
    await runner.send("keyed", marked("real", at(5)))
    assert await root.ids("keyed") == ["forged", "real"]


async def test_a_send_key_cannot_cancel_what_a_rule_has_delayed(root):
    path = "news/Subscriptions/later"
    delay = SqlAction("SET sys.ScheduledEnqueueTimeUtc = '2100-01-01T00:00:00Z'")
    rule = Rule("delay", BooleanFilter(True), delay)
    await root.admin.create(path, EntityDescription(Kind.SUBSCRIPTION), rule)
    await root.send("news", marked("payment", {}))
    till = await root.with_key("till", Right.SEND)
    assert "'Listen'" in await refusal(cancel_scheduled(till.bus.operations(path), [1]))
    await root.until(path, scheduled=1)
    await cancel_scheduled(root.bus.operations(path), [1])
    await root.until(path, scheduled=0)


async def test_what_was_sent_is_known_after_a_key_is_rotated_or_to_another_manager(root):
    administration = root.node.namespace.administration.by(TESTER)
    await (await root.with_key("runner", Right.SEND)).send("plain", marked("first", at(1)))
    rotated = await root.connect(await administration.rotate_key("runner", revoke=True))
    await rotated.send("plain", marked("repeat", at(1)))
    await root.send("plain", marked("second", at(2)))
    await (await root.with_key("operator", *Right)).send("plain", marked("repeat", at(2)))
    assert await root.ids("plain") == ["first", "second"]


async def test_sending_to_a_subscription_needs_manage(root):
    user = await root.with_key("user", Right.SEND, Right.LISTEN)
    await refusal(user.bus.sender(AUDIT))


async def test_an_origin_cannot_go_via_another_entity(root):
    await root.send("plain", marked("work", {}))
    receiver = await root.bus.receiver("plain")
    controller = await Controller.open(root.bus, receiver, "plain", "once")
    sent = controller.send(await controller.declare(), marked("m", at(1)))
    assert "via another entity" in str(await sent)


@pytest.mark.parametrize(
    "annotations",
    [
        {POSITION: at(1)[POSITION]},
        {ORIGIN: "o", POSITION: b"short"},
        {ORIGIN: "o", POSITION: "text"},
        at(1, watermark=2),
        {ORIGIN: "o", REPEATS_ID: 1},
        {SKIP_SUBSCRIPTIONS: "audit"},
        {SKIP_SUBSCRIPTIONS: ["audit"] * 101},
    ],
)
def test_a_malformed_annotation_is_refused_by_name(annotations):
    with pytest.raises(BusError, match="x-trunkline-"):
        inspect(marked("m", annotations))


@pytest.mark.parametrize("origin", [at(5), {ORIGIN: "eu/5/1000"}], ids=["position", "origin"])
async def test_a_dead_letter_with_a_new_id_needs_only_send(root, origin):
    till = await root.with_key("till", Right.SEND)
    for way in WAYS:  # all but the first are a runner's repeats
        await send(till, way, "once", "id", origin | {REPEATS_ID: True})
    twins = [marked("twin", at(number) | {REPEATS_ID: True}) for number in (6, 7)]
    await refusal(check((await till.bus.sender("once")).send_batch(twins)), Fault.NOT_ALLOWED)
    assert await root.ids("once") == ["id"]
