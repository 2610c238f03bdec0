"""What the trail records, and what it does when it is full, old or cannot be written."""

import asyncio
import json
import logging
from dataclasses import replace

import pytest

from tests.support.actor import TESTER
from trunkline.model.audit import trail as trails
from trunkline.model.audit.records import VALUES_BYTES_MAX, Actor, new_record
from trunkline.model.trail_store import EVERY
from trunkline.servicebus.entities import EntityDescription, Kind, Right
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.rule_descriptions import CorrelationFilter, Rule, SqlAction, SqlFilter

QUEUE = EntityDescription(Kind.QUEUE)
SUB = "t/Subscriptions/s"
FLOODER = Actor("key:flooder", "10.0.0.9", "amqp")


async def records(node):
    return [each for _, each in await node.administration.trail.read(EVERY, EVERY, 10**6, False)]


async def actions(node):
    return [each["action"] for each in await records(node)]


def change_in(record):
    return record["action"], record.get("before"), record.get("after")


def break_table(node, broken=True):
    """Writing a record then fails, and nothing else does."""
    statement = (
        "CREATE TRIGGER no_room BEFORE INSERT ON audit BEGIN SELECT raise(FAIL, 'full'); END"
        if broken
        else "DROP TRIGGER no_room"
    )
    return node.store._in_transaction("IMMEDIATE", lambda db: db.execute(statement))


async def test_each_change_has_its_actor_and_its_values(node, caplog):
    caplog.set_level(logging.INFO)
    admin = node.admin
    await admin.create("q", replace(QUEUE, max_delivery_count=3))
    await admin.update("q", replace(QUEUE, lock_duration_ms=5000))
    await admin.update("q", replace(QUEUE, lock_duration_ms=5000))
    await admin.create("t", EntityDescription(Kind.TOPIC))
    await admin.create(SUB, EntityDescription(Kind.SUBSCRIPTION))
    await admin.add_rule(SUB, Rule("r", SqlFilter("a = @v", {"@v": 1}), SqlAction("SET b = 1")))
    await admin.update_rule(SUB, Rule("r", CorrelationFilter(label="x")))
    await admin.remove_rule(SUB, "$Default")
    await admin.delete("t")

    sql = {"sql": "a = @v", "parameters": {"@v": 1}, "action": "SET b = 1"}
    correlation = {"correlation": {"label": "x"}}
    found = await records(node)
    assert list(map(change_in, found)) == [
        ("queue.created", None, {"max_delivery_count": 3}),
        (
            "queue.updated",
            {"lock_duration": "1m", "max_delivery_count": 3},
            {"lock_duration": "5s", "max_delivery_count": 10},
        ),
        ("topic.created", None, {}),
        ("subscription.created", None, {"rules": {"$Default": {"sql": "1=1"}}}),
        ("rule.created", None, sql),
        ("rule.updated", sql, correlation),
        ("rule.deleted", {"sql": "1=1"}, None),
        ("subscription.deleted", {"rules": {"r": correlation}}, None),
        ("topic.deleted", {}, None),
    ]
    assert {Actor(each["who"], each["address"], each["protocol"]) for each in found} == {TESTER}
    logged = [each for each in caplog.records if each.msg == "audit.recorded"]
    assert [each.id for each in logged] == [each["id"] for each in found]


@pytest.mark.parametrize("entity", [None, "q"])
async def test_keys_are_recorded_without_their_secrets(node, entity):
    admin = node.admin
    await admin.create("q", replace(QUEUE, user_metadata="Endpoint=x;SharedAccessKey=pasted"))
    keys = [await admin.add_key("app", [Right.SEND], entity)]
    keys += [await admin.rotate_key("app", revoke, entity) for revoke in (False, True)]
    await admin.edit(lambda draft: draft.put_key(replace(keys[-1], messages_per_second=5), entity))
    await admin.remove_key("app", entity)

    found = await records(node)
    assert {(each.get("entity"), each["key"]) for each in found[1:]} == {(entity, "app")}
    assert list(map(change_in, found[1:])) == [
        ("key.created", None, {"rights": ["Send"], "messages_per_second": None}),
        (
            "key.rotated",
            {"primary": "now the secondary", "secondary": "revoked"},
            {"primary": "new", "secondary": "was the primary"},
        ),
        (
            "key.rotated",
            {"primary": "revoked", "secondary": "revoked"},
            {"primary": "new", "secondary": "new"},
        ),
        ("key.updated", {"messages_per_second": None}, {"messages_per_second": 5}),
        ("key.deleted", {"rights": ["Send"], "messages_per_second": 5}, None),
    ]
    secrets = ["pasted", *(each for key in keys for each in (key.primary_key, key.secondary_key))]
    assert not [secret for secret in secrets if secret in json.dumps(found)]


@pytest.mark.parametrize(
    "values",
    [
        {"text": "\U0001f600" * 100_000},
        {"list": [2**62] * 5000},
        {f"{n}{'k' * 500}": {"a": ["é" * 900] * 40} for n in range(30)},
    ],
)
def test_a_record_has_a_size_limit(values):
    text = new_record(0, TESTER, "x", {"entity": "q"}, before=values, after=values).text
    assert len(text) < 2 * VALUES_BYTES_MAX + 300
    assert "…" in str(json.loads(text)["after"])


async def test_a_change_is_not_made_without_its_record_unless_it_takes_something_away(node):
    await node.admin.create("q", QUEUE)
    leaked = await node.admin.add_key("leaked", [Right.SEND])
    await break_table(node)
    for change in (node.admin.create("other", QUEUE), node.admin.add_key("more", [Right.MANAGE])):
        with pytest.raises(BusError, match="The catalogue failed"):
            await change
    assert (await node.admin.rotate_key("leaked", revoke=True)).primary_key != leaked.primary_key
    await node.admin.remove_key("leaked")
    await node.admin.delete("q")
    stored = await node.store.changes_since(0)
    assert (stored.entities, [key.name for key in stored.keys]) == ((), ["root"])
    assert await actions(node) == ["queue.created", "key.created"]

    await break_table(node, False)
    assert (await actions(node))[2:] == ["key.rotated", "key.deleted", "queue.deleted"]


async def test_an_operation_stores_its_intent_first_and_then_how_it_ended(node):
    trail = node.administration.trail
    async with trail.operation(TESTER, "purge", "q", {"states": ["active"]}) as outcome:
        ((_, stored),) = await node.store.trail.read(EVERY, EVERY, 9)
        assert json.loads(stored.text)["asked"] == {"states": ["active"]}
        outcome["count"] = 7
    errors = BusError(Fault.NOT_FOUND, "No."), BusError(Fault.BUSY, "?"), asyncio.CancelledError()
    for error in errors:
        with pytest.raises(type(error)):
            async with trail.operation(TESTER, "redrive", "q", {}):
                raise error
    found = await records(node)
    assert [(each["action"], each["outcome"]) for each in found[1::2]] == [
        ("purge.done", {"count": 7}),
        ("redrive.failed", {"error": "No."}),
        ("redrive.interrupted", {"error": "?"}),
        ("redrive.interrupted", {}),
    ]
    assert [each["intent"] for each in found[1::2]] == [each["id"] for each in found[::2]]


async def test_only_an_urgent_operation_goes_ahead_unrecorded(node):
    trail, ran = node.administration.trail, []
    await break_table(node)
    with pytest.raises(BusError, match="cannot be recorded"):
        async with trail.operation(TESTER, "redrive", "q", {}):
            ran.append("redrive")
    async with trail.operation(TESTER, "purge", "q", {}, urgent=True):
        ran.append("purge")
    assert ran == ["purge"]
    await break_table(node, False)
    assert await actions(node) == ["redrive.begun", "redrive.failed", "purge.begun", "purge.done"]


async def test_a_database_that_hangs_holds_up_no_purge(node, monkeypatch):
    trail, healed, append = node.administration.trail, asyncio.Event(), node.store.trail.append

    async def hanging(records):
        await healed.wait()
        await append(records)

    monkeypatch.setattr(trails, "WAIT_S", 0.01)
    monkeypatch.setattr(node.store.trail, "append", hanging)
    for _ in range(3):
        async with trail.operation(TESTER, "purge", "q", {}, urgent=True):
            pass
    healed.set()
    await trail.tend()
    assert await actions(node) == ["purge.begun", "purge.done"] * 3


async def test_a_flood_pushes_out_only_its_own_records(node):
    trail = node.administration.trail
    trail.bytes_max = 64_000
    await node.admin.create("q", QUEUE)
    await node.admin.delete("q")
    now_ms = trail._clock.now_ms()
    for burst in range(100):
        for n in range(10):
            about = {"rule": f"{burst}.{n}"}
            trail.add(new_record(now_ms, FLOODER, "rule.created", about))
            trail.add(new_record(now_ms, TESTER, "queue.created", about, temporary=True))
        await trail.tend()
        assert sum((await node.store.trail.shares()).values()) <= trail.bytes_max
    found = await records(node)
    assert [each["action"] for each in found[:2]] == ["queue.created", "queue.deleted"]
    flood = [each["rule"] for each in found if each["who"] == FLOODER.who]
    assert flood[-1] == "99.9" and 100 < len(flood) < 1000
    (last_cut, *_) = [each for each in found[::-1] if each["action"] == "trail.shortened"]
    assert list(last_cut["outcome"]["records_dropped"]) == [FLOODER.who]


async def test_records_are_kept_for_90_days(node):
    trail = node.administration.trail
    await node.admin.create("old", QUEUE)
    trail._clock.advance(89 * 86_400_000)
    await node.admin.create("new", QUEUE)
    await trail.tend()
    assert len(await records(node)) == 2
    trail._clock.advance(86_400_000 + 1)
    await trail.tend()
    stored = await node.store.trail.read(EVERY, EVERY, 9)
    assert [json.loads(each.text)["entity"] for _, each in stored] == ["new"]


async def test_temporary_entities_have_a_share_of_their_own(node):
    held = replace(QUEUE, hold="1")
    made = await node.admin.edit(lambda draft: draft.create_temporary("$temp/1", held, (0,)))
    await node.admin.edit(lambda draft: draft.delete_temporary(made.id))
    assert [(each["action"], each["temporary"]) for each in await records(node)] == [
        ("queue.created", True),
        ("queue.deleted", True),
    ]
    assert list(await node.store.trail.shares()) == ["temporary"]


async def test_an_entitys_keys_push_out_nobody_elses_records(node):
    """Whatever they are named, and however many its owner makes."""
    trail = node.administration.trail
    trail.bytes_max = 64_000
    now_ms = trail._clock.now_ms()
    quiet = [Actor("entity key:app", "10.0.0.1", "http"), TESTER, Actor.server("config")]
    for actor in quiet * 10:
        trail.add(new_record(now_ms, actor, "queue.updated", {"entity": "quiet"}))
    for n in range(1000):
        about = {"entity": f"loud/Subscriptions/{n}"}
        for who in ("entity key:app", f"entity key:{n}"):
            trail.add(new_record(now_ms, replace(FLOODER, who=who), "subscription.created", about))
        trail.add(new_record(now_ms, Actor.server("auto-delete"), "subscription.deleted", about))
        if n % 100 == 99:
            await trail.tend()
    found = await actions(node)
    assert found.count("queue.updated") == 30 and "trail.shortened" in found


async def test_a_flood_pushes_out_nobody_elses_postponed_records(node, monkeypatch):
    monkeypatch.setattr(trails, "POSTPONED_BYTES_MAX", 50_000)
    trail = node.administration.trail
    await node.admin.add_key("leaked", [Right.SEND])
    await break_table(node)
    await node.admin.remove_key("leaked")

    async def flood():
        for _ in range(2000):
            trail.add(new_record(trail._clock.now_ms(), FLOODER, "purge.begun", {}))

    flooding = asyncio.create_task(flood())
    with pytest.raises(BusError, match="cannot be recorded"):
        async with trail.operation(FLOODER, "redrive", "q", {}):  # whose intent is pushed out
            pass
    await flooding
    await break_table(node, False)
    await trail.tend()
    found = await records(node)
    assert found[1]["action"] == "key.deleted" and found[-1]["action"] == "trail.shortened"
    kept = sum(each["who"] == FLOODER.who for each in found)
    assert found[-1]["outcome"] == {"records_dropped": {FLOODER.who: 2002 - kept}}


async def test_an_operation_waits_for_its_own_records_only(node, monkeypatch):
    trail, append, appends = node.administration.trail, node.store.trail.append, []

    async def with_more_to_come(records):
        await append(records)
        if len(appends) < 100:
            appends.append(records)
            trail.add(new_record(trail._clock.now_ms(), FLOODER, "purge.begun", {}))

    monkeypatch.setattr(node.store.trail, "append", with_more_to_come)
    async with trail.operation(TESTER, "redrive", "q", {}):
        pass
    assert len(appends) < 10
    await trail.tend()
