"""Entities, rules and keys, between namespaces that are mirrored whole."""

from dataclasses import replace

import pytest

from tests.federation.mirrors.sides import SUBSCRIPTION, TOPIC, holds, settle, task
from tests.storage.backup.sample import message, queue
from tests.storage.backup.tools import back_up, restore
from tests.support.waiting import eventually
from trunkline.federation import catalogues
from trunkline.gateway.amqp import catalogue_items as gateway
from trunkline.model.admin import histories
from trunkline.model.clock import Clock
from trunkline.model.mirrors import is_paired
from trunkline.remote.catalogue_items import RemoteCatalogue
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.endpoint import Endpoint
from trunkline.remote.links import check
from trunkline.remote.mirror import RemoteSide
from trunkline.routing.mirrored_catalogue import CLOSED_MS, CatalogueWriter
from trunkline.routing.mirroring import LocalSide
from trunkline.servicebus import catalogue_items
from trunkline.servicebus.catalogue_items import EntityValue, Item, Write, after_change
from trunkline.servicebus.connection_string import ROOT_KEY_NAME
from trunkline.servicebus.entities import EntityDescription, Kind, Right
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.mirroring import WHOLE, Join, Link
from trunkline.servicebus.rule_descriptions import CorrelationFilter, Rule, SqlAction, SqlFilter

pytestmark = pytest.mark.servers

BOTH = task("eu", "us")
APP = "news/Subscriptions/app"


def entities(side):
    return {
        entity.path: (
            replace(entity.description, authorization_rules=()),
            [repr(replace(rule, created_ms=0)) for rule in entity.rules],
            keys(entity.description.authorization_rules),
        )
        for entity in side.node.namespace.catalogue.entities()
        if not entity.name.startswith("federation.")
    }


def keys(listed):
    return {
        key.name: (key.rights, key.primary_key, key.secondary_key)
        for key in listed
        if key.name != ROOT_KEY_NAME
    }


async def alike(*sides):
    for side in sides[1:]:
        assert entities(side) == entities(sides[0])
        assert keys(await side.keys.keys()) == keys(await sides[0].keys.keys())
    return entities(sides[0]), keys(await sides[0].keys.keys())


async def change(side, path, **settings):
    old = (await side.admin.get(path)).description
    await side.admin.update(path, replace(old, **settings), old)


async def test_all_that_is_created_changed_and_deleted_follows_from_either_side(sides):
    eu, us = await sides.start("eu", "us")
    roots = [side.node.connection.key for side in (eu, us)]
    await eu.admin.create("zebra", queue(requires_session=True, retry_delay_ms=5))
    await eu.admin.create("ant", queue(forward_to="zebra"))
    await us.admin.create("news", TOPIC)
    await us.admin.create(APP, SUBSCRIPTION, Rule("dear", SqlFilter("n > 1"), SqlAction("SET a=1")))
    await us.admin.create("door", EntityDescription(Kind.HYBRID_CONNECTION))
    await us.keys.add_key("till", [Right.SEND])
    await eu.keys.add_key("own", [Right.LISTEN], "zebra")
    async with sides.running(BOTH):
        found, found_keys = await alike(eu, us)
        assert (set(found), set(found_keys)) == ({"zebra", "ant", "news", APP, "door"}, {"till"})
        assert "own" in found["zebra"][2]

        await eu.admin.add_rule(APP, Rule("typed", CorrelationFilter(properties={"n": 1.0})))
        await eu.keys.rotate_key("till")
        await us.keys.remove_key("own", "zebra")
        await change(us, "zebra", max_delivery_count=3)
        await us.admin.delete("ant")
        await sides.in_step()
        found, _ = await alike(eu, us)
        assert "ant" not in found and len(found[APP][1]) == 2
        assert (found["zebra"][0].max_delivery_count, found["zebra"][2]) == (3, {})

        await eu.admin.delete("news")
        await sides.in_step()
        assert set((await alike(eu, us))[0]) == {"zebra", "door"}
    for side, root in zip((eu, us), roots, strict=True):
        assert (await side.keys.keys())[0].primary_key == root


async def test_the_first_side_wins_but_not_against_a_revocation(sides, caplog):
    eu, us = await sides.start("eu", "us")
    await eu.admin.create("orders", queue())
    for name in ("rotated", "removed"):
        await eu.keys.add_key(name, [Right.SEND])
    await sides.converge(BOTH)
    leaked = keys(await eu.keys.keys())["rotated"][1]

    await change(eu, "orders", max_delivery_count=1)
    await change(us, "orders", max_delivery_count=2)
    for name in ("rotated", "removed"):
        await eu.keys.rotate_key(name)
    await us.keys.rotate_key("rotated", revoke=True)
    await us.keys.remove_key("removed")
    await sides.converge()
    found, found_keys = await alike(eu, us)
    assert found["orders"][0].max_delivery_count == 1
    assert list(found_keys) == ["rotated"] and leaked not in found_keys["rotated"]
    assert "mirror.overruled" in caplog.messages


@pytest.mark.parametrize("how", ["restored", "fresh"])
async def test_a_first_side_that_comes_back_older_undoes_nothing(sides, how):
    eu, us = await sides.start("eu", "us")

    async def declare(side):
        for path in ("orders", "gone"):
            await side.admin.create(path, queue())
        await side.keys.add_key("till", [Right.SEND], secrets=("one", "two"))

    await declare(eu)
    await sides.converge(BOTH)
    if how == "restored":
        eu = await sides.snapshot("eu")
    await change(eu, "orders", max_delivery_count=2)
    await eu.admin.delete("gone")
    await eu.keys.remove_key("till")
    await eu.admin.create("later", queue())
    await eu.send("later", message("kept"))
    await sides.converge()

    eu = await sides.replace("eu")
    if how == "fresh":
        await declare(eu)
    await sides.converge()
    found, found_keys = await alike(eu, us)
    assert (set(found), found_keys) == ({"orders", "later"}, {})
    assert found["orders"][0].max_delivery_count == 2
    assert await eu.ids("later") == await us.ids("later") == ["kept"]


async def test_many_items_go_in_pages_and_old_deletions_are_forgotten_alike(sides, monkeypatch):
    monkeypatch.setattr(gateway, "HEADS_MAX", 3)
    monkeypatch.setattr(catalogue_items, "DOCUMENT_BYTES", 1500)
    monkeypatch.setattr(catalogues, "_ITEMS_AT_ONCE", 4)
    monkeypatch.setattr(histories, "DELETED_ENTITIES_MAX", 2)
    eu, us = await sides.start("eu", "us")
    for number in range(14):
        await eu.admin.create(f"q{number}", queue())
    await sides.converge(BOTH)
    for side, number in ((eu, 0), (us, 1), (eu, 2), (us, 3)):
        await side.admin.delete(f"q{number}")
    async with sides.running():
        assert set((await alike(eu, us))[0]) == {f"q{number}" for number in range(4, 14)}
        versions = [side.node.namespace.catalogue.version for side in (eu, us)]
        await sides.in_step()
        assert versions == [side.node.namespace.catalogue.version for side in (eu, us)]


async def test_a_topic_wider_than_the_memory_of_deletions_stays_deleted(sides, monkeypatch):
    monkeypatch.setattr(histories, "DELETED_ENTITIES_MAX", 2)
    eu, us = await sides.start("eu", "us")
    await eu.admin.create("news", TOPIC)
    for number in range(3):
        await eu.admin.create(f"{APP}{number}", SUBSCRIPTION)
    await sides.converge(BOTH)
    await eu.admin.delete("news")
    await sides.converge()
    assert (await alike(eu, us))[0] == {}


async def test_a_side_that_is_restored_from_a_backup_catches_up(sides, tmp_path):
    eu, us = await sides.start("eu", "us")
    await eu.admin.create("orders", queue())
    await eu.keys.add_key("till", [Right.SEND])
    await eu.send("orders", message("finished"), message("waiting"))
    await sides.converge(BOTH)
    await back_up(tmp_path / "eu.backup", data=tmp_path / "eu")
    await settle(eu, "orders", "complete")
    await eu.send("orders", message("later"))
    await eu.keys.remove_key("till")
    await sides.converge()

    await restore(tmp_path / "eu.backup", data=tmp_path / "eu.snapshot")
    eu = await sides.replace("eu")
    await sides.converge()
    assert (await alike(eu, us))[1] == {}
    assert await eu.ids("orders") == await us.ids("orders") == ["waiting", "later"]


async def test_a_deletion_removes_only_what_its_side_had_seen(sides):
    eu, us = await sides.start("eu", "us")
    await eu.admin.create("news", TOPIC)
    await eu.admin.create(APP, SUBSCRIPTION)
    for path in ("seen", "busy", "again"):
        await eu.admin.create(path, queue())
    for path in ("seen", "busy", "again", "news"):
        await eu.send(path, message("old"))
    await sides.converge(BOTH)

    for path in ("seen", "busy", "again", "news"):
        await eu.admin.delete(path)
    await eu.admin.create("again", queue(requires_duplicate_detection=True))
    await check((await eu.bus.sender("again")).send([message("new")]))
    for path in ("busy", "news"):
        await us.send(path, message("unseen"))
    await sides.converge()
    assert set((await alike(eu, us))[0]) == {"busy", "again", "news", APP}
    for side in (eu, us):
        assert await side.ids("busy") == await side.ids(APP) == ["unseen"]
        assert await side.ids("again") == ["new"]
    assert "busy was deleted on one side, and is kept" in (await sides.command("--status")).stdout


async def test_a_send_just_before_a_mirrored_deletion_keeps_its_queue(sides, monkeypatch):
    eu, us = await sides.start("eu", "us")
    await eu.admin.create("orders", queue())
    await sides.converge(BOTH)
    keep_unseen = LocalSide.keep_unseen

    async def then_send(*arguments):
        held = await keep_unseen(*arguments)
        await us.send("orders", message("just in time"))
        return held

    monkeypatch.setattr(LocalSide, "keep_unseen", then_send)
    await eu.admin.delete("orders")
    await sides.converge()
    assert await eu.ids("orders") == await us.ids("orders") == ["just in time"]
    assert (await alike(eu, us))[0]["orders"][0] == queue()


async def test_a_publication_waits_while_its_subscription_is_replaced(sides, monkeypatch):
    eu, us = await sides.start("eu", "us")
    await eu.admin.create("news", TOPIC)
    await eu.admin.create(APP, SUBSCRIPTION)
    await sides.converge(BOTH)
    count_again, refusals = CatalogueWriter._count_again, []

    async def then_publish(*arguments):
        failures = await count_again(*arguments)
        with pytest.raises(BusError) as refusal:
            await us.send("news", message("in between"))
        refusals.append(refusal.value.fault)
        return failures

    monkeypatch.setattr(CatalogueWriter, "_count_again", then_publish)
    await eu.admin.delete(APP)
    await eu.admin.create(APP, SUBSCRIPTION)
    await sides.converge()
    await us.send("news", message("tried again"))
    assert refusals == [Fault.BUSY] and await us.ids(APP) == ["tried again"]


async def test_a_crash_during_a_mirrored_deletion_leaves_no_queue_shut(sides, monkeypatch):
    eu, us = await sides.start("eu", "us")
    await eu.admin.create("orders", queue())
    await eu.admin.create("front", queue(forward_to="orders"))
    await sides.converge(BOTH)

    async def crash(writer, plans):
        monkeypatch.setattr(CatalogueWriter, "_set_closed", never_opens)
        raise BusError(Fault.INTERNAL, "Planted.")

    async def never_opens(*_):
        pass

    monkeypatch.setattr(CatalogueWriter, "_count_again", crash)
    await eu.admin.delete("orders")
    async with sides.running(settle=False):
        await eventually(lambda: CatalogueWriter._set_closed is never_opens)
    monkeypatch.undo()
    await sides.stop("us")
    (us,) = await sides.start("us", clock=(clock := Clock()))
    await us.send("front", message("forwarded"))
    clock.advance(CLOSED_MS)
    await holds(us, "orders", "forwarded")
    await us.send("orders", message("sent"))
    await sides.converge()
    assert await eu.ids("orders") == await us.ids("orders") == ["forwarded", "sent"]


async def test_entities_that_cannot_be_alike_are_reported_until_one_is_empty(sides, monkeypatch):
    monkeypatch.setattr(catalogues, "RETRY_AFTER_S", 0)
    eu, us = await sides.start("eu", "us")
    await eu.admin.create("other", queue())
    await sides.converge(BOTH)
    await eu.admin.create("q", queue(requires_duplicate_detection=True))
    await us.admin.create("q", queue())
    await us.send("q", message("in the way"))
    async with sides.running(settle=False) as runner:
        summary = runner.tasks[0].summary
        await eventually(lambda: "RequiresDuplicateDetection" in (summary()["last_error"] or ""))
        await eu.send("other", message("goes on"))
        await holds(us, "other", "goes on")
        assert await us.ids("q") == ["in the way"]
        await settle(us, "q", "complete")
        await sides.in_step()
    assert (await alike(eu, us))[0]["q"][0].requires_duplicate_detection


async def test_changes_travel_along_a_chain_and_a_ring_is_refused(sides):
    eu, us, asia, moon = await sides.start("eu", "us", "asia", "moon")
    chain = task("eu", "us", "asia", "moon")
    async with sides.running(chain):
        await moon.admin.create("orders", queue())
        await moon.send("orders", message("far"))
        await eu.keys.add_key("till", [Right.SEND])
        await holds(eu, "orders", "far")
        await sides.in_step()
        assert "till" in (await alike(eu, us, asia, moon))[1]
    await moon.keys.remove_key("till")
    await sides.converge()
    eu, us, asia = [await sides.replace(name) for name in ("eu", "us", "asia")]
    await eu.keys.add_key("till", [Right.SEND])
    await sides.converge()
    assert await eu.ids("orders") == ["far"] and (await alike(eu, us, asia, moon))[1] == {}
    ring = task("moon", "eu", name="ring")
    assert "a loop" in (await sides.command("--plan", tasks=chain + ring)).stderr
    assert "cannot mirror moon and eu" in (await sides.command("--prepare", tasks=ring)).stderr


async def test_a_pairing_that_lost_a_race_with_another_is_made_again(sides):
    _, _, asia = await sides.start("eu", "us", "asia")
    for side in sides.values():
        await side.admin.create("q", queue())
    half = Link("on:asia+us", 7, "us", sends=True, receives=True)
    await RemoteSide(asia.bus, "q").call(Join("another group", 8, half, commit=True))
    await sides.converge(first := task("eu/q", "us/q"))
    await asia.send("q", message("m"))
    await sides.converge(first + task("us/q", "asia/q", name="on"))
    await holds(sides["eu"], "q", "m")


async def test_the_runners_own_key_stays_as_each_side_has_it(sides):
    await sides.start("eu", "us")
    for name, side in sides.items():
        key = await side.keys.add_key("runner", [Right.MANAGE])
        connection = replace(side.node.connection, key_name="runner", key=key.primary_key)
        sides.endpoints[name] = connection.text()
    await sides.converge(BOTH)
    assert keys(await sides["eu"].keys.keys()) != keys(await sides["us"].keys.keys())


async def test_removing_a_mirror_leaves_each_side_what_it_has(sides):
    eu, us = await sides.start("eu", "us")
    await eu.admin.create("orders", queue())
    await eu.send("orders", message("both"))
    await sides.converge(BOTH)
    await us.send("orders", message("waits"))
    (shown,) = (await us.admin.get_json("$trunkline/health"))["tasks"]
    assert (shown["name"], shown["in_step"], shown["backlog"]) == ("t", False, 1)

    done = await sides.command("--remove", "t", "--yes", tasks="")
    assert done.stdout.count("stop mirroring") == 2
    for side, ids in ((eu, ["both"]), (us, ["both", "waits"])):
        assert await side.ids("orders") == ids and not await side.admin.find(WHOLE)
        assert not any(
            is_paired(e) or e.histories for e in side.node.namespace.catalogue.entities()
        )


async def test_a_key_of_one_entity_reaches_nothing_else_through_a_mirror(sides):
    eu, _ = await sides.start("eu", "us")
    for path in ("orders", "secret"):
        await eu.admin.create(path, queue())
    await eu.keys.add_key("till", [Right.SEND])
    await sides.converge(BOTH)

    async def catalogue_for(path):
        key = await eu.keys.add_key("own", [Right.MANAGE], path)
        text = replace(eu.node.connection, key_name="own", key=key.primary_key).text()
        bus = await RemoteConnection.open(Endpoint.from_connection_string(text))
        return bus, RemoteCatalogue(bus, path)

    bus, catalogue = await catalogue_for(WHOLE)
    async with bus:
        with pytest.raises(BusError, match="Manage"):
            await catalogue.heads()
    bus, catalogue = await catalogue_for("orders")
    async with bus:
        assert set((await catalogue.heads()).heads) == {"orders", "orders#own"}
        assert [each.value for each in await catalogue.read(["#till", "secret"])] == [None, None]
        (orders,) = await catalogue.read(["orders"])

        def write(path, over, **settings):
            value = EntityValue(path, orders.value.settings | settings)
            return Write(Item(path, after_change(path, None, (), "id"), value), over)

        odd_rule = write("orders", orders.head)
        value = EntityValue("orders", orders.value.settings, ({"name": 1, "matches": True},))
        odd_rule.item = Item("orders", odd_rule.item.history, value)
        for bad, why in [
            (odd_rule, "A rule is malformed"),
            (write("new", None), "not part of the mirror"),
            (write("orders", orders.head, forward_to="secret"), "Manage"),
            (write("orders", orders.head, max_size_mb="large"), "malformed"),
            (write("orders", orders.head, colour="red"), "no setting 'colour'"),
        ]:
            (failure,) = await catalogue.write("t:eu+us", [bad])
            assert why in failure.why
