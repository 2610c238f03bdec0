import asyncio
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.model.conftest import ROOT
from tests.servicebus.strategies import descriptions, rules
from trunkline.model.catalogue import Catalogue, Change, Entity
from trunkline.servicebus.entities import EntityDescription, Kind, Right
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.rule_descriptions import CorrelationFilter, Rule
from trunkline.storage import catalogue_encoding
from trunkline.storage.sqlite.catalogue import SqliteCatalogueStore

QUEUE, TOPIC, SUBSCRIPTION = map(EntityDescription, (Kind.QUEUE, Kind.TOPIC, Kind.SUBSCRIPTION))


def record_events(catalogue):
    events = []
    catalogue.watch(lambda old, new: events.append((old and old.path, new and new.path)))
    return events


@given(descriptions, st.lists(rules, max_size=2))
def test_the_stored_form_loses_nothing(description, some_rules):
    entity = Entity(7, "t/Subscriptions/s", description, (3, 0), 2, tuple(some_rules), 10, 20)
    read = catalogue_encoding.decode_entity(catalogue_encoding.encode_entity(entity))
    assert repr(read.rules) == repr(entity.rules)
    assert replace(read, rules=()) == replace(entity, rules=())


async def test_a_namespace_keeps_what_it_was_created_with(open_node):
    first = await open_node(name="one", store_count=3, partition_count=2)
    await first.admin.create("Orders", QUEUE)
    again = (await open_node(name="two", store_count=9)).catalogue
    assert again.identity == first.catalogue.identity
    assert again.keys == (ROOT,)
    assert again.find("oRDERS") == first.catalogue.find("Orders")


async def test_an_empty_store_has_no_catalogue_and_is_private(tmp_path):
    store = await SqliteCatalogueStore.open(tmp_path / "empty.db")
    assert await Catalogue.load(store) is None
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    await store.close()


async def test_a_newer_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "new.db")) as db:
        db.execute(f"PRAGMA user_version = {catalogue_encoding.FORMAT_VERSION + 1}")
    with pytest.raises(BusError, match="newer Trunkline"):
        await SqliteCatalogueStore.open(tmp_path / "new.db")


async def test_ids_are_not_reused_after_a_restart(node, open_node):
    old = await node.admin.create("q", QUEUE)
    await node.admin.delete("q")
    assert (await (await open_node()).admin.create("q", QUEUE)).id > old.id


async def test_a_commit_on_a_stale_version_writes_nothing(node):
    taken = node.catalogue.version
    assert not await node.store.commit(Change(taken, 9, (Entity(8, "late", QUEUE, (0,)),)))
    assert await node.store.changes_since(taken) is None
    assert (await node.store.changes_since(0)).entities == ()


async def test_nodes_that_race_agree(open_node):
    nodes = [await open_node() for _ in range(3)]
    outcomes = await asyncio.gather(
        *(node.admin.create(f"q{n}", QUEUE) for n in range(10) for node in nodes),
        return_exceptions=True,
    )
    made = [each for each in outcomes if isinstance(each, Entity)]
    assert sorted(each.id for each in made) == list(range(1, 11))
    assert {each.fault for each in outcomes if each not in made} == {Fault.ALREADY_EXISTS}
    for node in nodes:
        await node.administration.refresh()
        assert set(node.catalogue.entities()) == set(made)


@pytest.mark.parametrize("deletions_kept", [1, 100])
async def test_a_node_that_was_away_hears_of_each_net_change(
    node, open_node, monkeypatch, deletions_kept
):
    monkeypatch.setattr(catalogue_encoding, "DELETIONS_KEPT", deletions_kept)
    for path, description in [("same", QUEUE), ("t", TOPIC), ("t/Subscriptions/s", SUBSCRIPTION)]:
        await node.admin.create(path, description)
    away = await open_node()
    events = record_events(away.catalogue)
    await node.admin.delete("t")
    await node.admin.create("brief", QUEUE)
    await node.admin.create("T", QUEUE)
    await node.admin.delete("brief")
    await node.admin.add_key("sender", [Right.SEND])
    await away.administration.refresh()
    assert events == [("t/Subscriptions/s", None), ("t", None), (None, "T"), (None, None)]
    assert list(away.catalogue.entities()) == list(node.catalogue.entities())
    assert away.catalogue.partitions_per_store == node.catalogue.partitions_per_store


async def test_a_change_of_type_alone_reaches_other_nodes(node, open_node):
    await node.admin.create("t", TOPIC)
    path = "t/Subscriptions/s"
    await node.admin.create(path, SUBSCRIPTION, Rule("r", CorrelationFilter(properties={"a": 1})))
    other = await open_node()
    await node.admin.update_rule(path, Rule("r", CorrelationFilter(properties={"a": True})))
    await other.administration.refresh()
    assert other.catalogue.find(path).rules[0].filter.properties["a"] is True


async def test_a_change_holds_only_what_it_touches(node, open_node):
    def fill(draft):
        draft.create("t", TOPIC)
        for n in range(2000):
            draft.create(f"t/Subscriptions/s{n}", SUBSCRIPTION)
            draft.create(f"q{n}", QUEUE)

    await node.admin.edit(fill)
    before = node.catalogue.version
    added = await node.admin.create("t/Subscriptions/last", SUBSCRIPTION)
    assert (await node.store.changes_since(before)).entities == (added,)
    assert len((await open_node()).catalogue.subscriptions(added.topic_id)) == 2001


async def test_a_failed_write_is_retryable_and_changes_nothing(node, tmp_path):
    with closing(sqlite3.connect(tmp_path / "catalogue.db", isolation_level=None)) as db:
        db.execute(
            "CREATE TRIGGER full BEFORE INSERT ON entities BEGIN SELECT raise(FAIL, 'full'); END"
        )
        with pytest.raises(BusError) as failure:
            await node.admin.create("q", QUEUE)
        db.execute("DROP TRIGGER full")
    assert failure.value.fault.retryable
    assert await node.store.changes_since(node.catalogue.version) is None
    assert (await node.admin.create("q", QUEUE)).id == 1


async def test_a_caller_that_gives_up_does_not_leave_the_brokers_behind(open_node):
    applied = asyncio.Event()

    async def tell_brokers():
        applied.set()

    node = await open_node(applied=tell_brokers)
    call = asyncio.create_task(node.admin.create("q", QUEUE))
    await asyncio.sleep(0)
    call.cancel()
    await asyncio.wait_for(applied.wait(), 60)
    assert node.catalogue.find("q")
