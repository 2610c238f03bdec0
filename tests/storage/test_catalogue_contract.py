"""What `broker.catalogue.CatalogueStore` promises, on every kind of store."""

import asyncio

import pytest

from trunkline.model.catalogue import Catalogue, Change, Entity, Identity
from trunkline.servicebus.entities import AuthorizationRule, EntityDescription, Kind, Right
from trunkline.servicebus.rule_descriptions import Rule, SqlFilter
from trunkline.storage import catalogue_encoding
from trunkline.storage.postgres.catalogue import PostgresCatalogueStore
from trunkline.storage.postgres.connection import Database
from trunkline.storage.sqlite.catalogue import SqliteCatalogueStore

KEY = AuthorizationRule("root", frozenset(Right), "primary", "secondary")


def queue(entity_id, **settings):
    return Entity(entity_id, f"q{entity_id}", EntityDescription(Kind.QUEUE, **settings), (0, 1))


@pytest.fixture
async def connect(kind_url, tmp_path):
    opened = []

    async def one_more():
        if kind_url is None:
            store = await SqliteCatalogueStore.open(tmp_path / "catalogue.db")
        else:
            store = await PostgresCatalogueStore.open(Database(kind_url))
        opened.append(store)
        return store

    yield one_more
    for store in opened:
        await store.close()


async def test_nodes_that_start_together_agree_on_one_namespace(connect):
    stores = [await connect() for _ in range(4)]
    assert await stores[0].identity() is None
    catalogues = await asyncio.gather(*(Catalogue.open(s, Identity(), [KEY]) for s in stores))
    assert {each.identity for each in catalogues} == {await stores[0].identity()}
    assert {(each.version, each.keys) for each in catalogues} == {(1, (KEY,))}


async def test_only_one_change_follows_each_version(connect):
    stores = [await connect() for _ in range(3)]
    await Catalogue.open(stores[0], Identity())
    proposals = [Change(2, 2, (queue(1, max_delivery_count=n),)) for n in (1, 2, 3)]
    won = await asyncio.gather(*(s.commit(c) for s, c in zip(stores, proposals, strict=True)))
    assert sorted(won) == [False, False, True]
    assert (await stores[0].changes_since(1)).entities == proposals[won.index(True)].entities
    assert not await stores[0].commit(Change(4, 2))


async def test_the_inventory_is_read_only_by_those_who_lack_it(connect):
    store = await connect()
    await Catalogue.open(store, Identity())
    for version, inventory in enumerate(['{"a":{}}', '{"b":{}}', None], 2):
        assert await store.commit(Change(version, 1, inventory=inventory))
    assert not await store.commit(Change(4, 1, inventory="late"))
    reader = await connect()
    read = [(await reader.changes_since(version)).inventory for version in range(4)]
    assert read == ['{"b":{}}'] * 3 + [None]
    assert await store.commit(Change(5, 1, inventory=""))
    assert (await reader.changes_since(4)).inventory == ""


async def test_later_changes_come_as_one(connect):
    store = await connect()
    await Catalogue.open(store, Identity(), [KEY])
    rule = Rule("r", SqlFilter("a = @p", {"@p": "\0😀"}))
    subscription = Entity(
        3, "t/Subscriptions/s", EntityDescription(Kind.SUBSCRIPTION), (0,), 9, (rule,)
    )
    assert await store.commit(Change(2, 3, (queue(1), queue(2))))
    assert await store.commit(Change(3, 4, (queue(2, requires_session=True), subscription), (1,)))

    later = (queue(2, requires_session=True), subscription)
    reader = await connect()
    assert await reader.changes_since(3) is None
    assert await reader.changes_since(1) == Change(3, 4, later, (1,), (KEY,))
    assert await reader.changes_since(0) == Change(3, 4, later, (), (KEY,), whole=True)
    assert await store.commit(Change(4, 4, keys=()))
    assert await reader.changes_since(3) == Change(4, 4, keys=())


async def test_a_reader_far_behind_gets_everything(connect, monkeypatch):
    monkeypatch.setattr(catalogue_encoding, "DELETIONS_KEPT", 1)
    store = await connect()
    catalogue = await Catalogue.open(store, Identity())
    await store.commit(Change(2, 4, (queue(1), queue(2), queue(3))))
    await catalogue.refresh(store)
    await store.commit(Change(3, 4, deleted=(1,)))
    await store.commit(Change(4, 4, deleted=(2,)))
    await catalogue.refresh(store)
    assert list(catalogue.entities()) == [queue(3)]


async def test_a_change_of_more_rows_than_one_statement_takes(connect):
    store, queues = await connect(), tuple(map(queue, range(1, 2002)))
    await Catalogue.open(store, Identity())
    assert await store.commit(Change(2, 2002, queues))
    assert (await store.changes_since(1)).entities == queues
