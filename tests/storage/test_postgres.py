"""What is particular to PostgreSQL: fencing, time-outs, migrations and vacuum."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.storage.conftest import INCARNATION
from tests.storage.records import changes, copy, sequences
from tests.support.proxy import Proxy
from tests.support.waiting import eventually
from trunkline.model.catalogue import Catalogue, Identity
from trunkline.model.leases import Member
from trunkline.model.store import NewerFormatError, StoreError
from trunkline.servicebus.errors import BusError
from trunkline.storage.postgres import schema as schemas
from trunkline.storage.postgres.catalogue import PostgresCatalogueStore
from trunkline.storage.postgres.connection import Database
from trunkline.storage.postgres.leases import PostgresLeases
from trunkline.storage.postgres.namespace import ensure_stores
from trunkline.storage.postgres.store import PostgresStore, create_stores

pytestmark = pytest.mark.servers

SCHEMA = schemas.store_schema(0)


@pytest.fixture
async def database(url):
    await create_stores(Database(url), INCARNATION, [0])
    return Database(url)


@pytest.fixture
async def db(database):
    connection = await database.connect(SCHEMA)
    yield connection
    connection.close()


@pytest.fixture
async def leases(database):
    opened = await PostgresLeases.open(database, INCARNATION, [0], 60)
    yield opened
    opened.close()


@pytest.fixture
async def opened(database):
    stores = []

    async def open_store(lease_id=None, at=database, **options):
        lease = lease_id and SimpleNamespace(id=lease_id, live=True)
        stores.append(await PostgresStore.open(at, INCARNATION, 0, lease, **options))
        return stores[-1]

    yield open_store
    for store in stores:
        await store.close()


async def expire(db):
    await db.rows("UPDATE trunkline_leases.leases SET expires_at = now()")


async def test_a_lease_has_one_holder_until_it_ends(leases, db, opened):
    assert await leases.claim(0, "a", "first", 60) == 0
    assert await leases.claim(0, "b", "second", 60) is None
    for lease_id in ("second", None):
        with pytest.raises(StoreError, match="another owner"):
            await opened(lease_id)
    assert await leases.renew(Member("a", "", 7, [], False), ["first"], 60) == {"first"}
    await expire(db)
    assert await leases.claim(0, "b", "second", 60) == 7
    assert await leases.renew(Member("a", "", 7, [], False), ["first"], 60) == set()
    await leases.release("first")
    assert (await leases.membership()).owners == {0: "b"}


@pytest.mark.parametrize("succession", ["expired", "claimed", "new epoch"])
async def test_an_owner_that_wrongly_trusts_its_lease_writes_nothing(
    leases, db, opened, succession
):
    await leases.claim(0, "a", "first", 60)
    store = await opened("first")
    await store.commit(changes(added=[copy(16, 1)]))
    if succession == "new epoch":
        await db.rows("UPDATE trunkline_leases.leases SET epoch = epoch + 1")
    else:
        await expire(db)
    if succession == "claimed":
        await leases.claim(0, "b", "second", 60)
    with pytest.raises(StoreError, match="passed to another owner"):
        await store.commit(changes(added=[copy(16, 2)], removed={16: [1]}))
    assert [row[0] for row in await db.rows("SELECT sequence FROM copies")] == [1]


async def test_an_empty_commit_raises_once_the_lease_may_have_run_out(leases, database):
    await leases.claim(0, "a", "first", 60)
    lease = SimpleNamespace(id="first", live=True)
    store = await PostgresStore.open(database, INCARNATION, 0, lease)
    await store.commit(changes())
    lease.live = False
    with pytest.raises(StoreError, match="lease on store 0 has run out"):
        await store.commit(changes())


async def test_an_open_transaction_holds_off_a_new_epoch_but_no_renewal(leases, db, opened):
    await leases.claim(0, "a", "first", 60)
    await (await opened("first")).write(changes(added=[copy(16, 1)]))
    assert await leases.renew(Member("a", "", 1, [], False), ["first"], 60) == {"first"}
    with pytest.raises(StoreError, match="lock timeout"):
        await db.script("SET lock_timeout = 50; UPDATE trunkline_leases.leases SET epoch = 9")


async def test_a_successor_ends_the_transaction_of_a_frozen_owner(leases, db, opened):
    await leases.claim(0, "a", "first", 60)
    frozen = await opened("first")
    await frozen.write(changes(added=[copy(16, 1)]))
    await expire(db)
    await leases.claim(0, "b", "second", 60)
    successor = await opened("second")
    assert successor.epoch == frozen.epoch + 1
    with pytest.raises(StoreError):
        await frozen.commit(changes())
    assert await successor.copies(16, 0, 10) == []


async def test_the_servers_weaker_defaults_are_not_inherited(db, postgres):
    assert postgres.sql("SHOW synchronous_commit") == "off"
    assert await db.value("SHOW synchronous_commit") == "on"
    assert await db.value("SHOW idle_in_transaction_session_timeout") == "5s"


async def test_lost_packets_end_in_an_error(url, postgres, opened):
    with Proxy(postgres.port) as proxy:
        store = await opened(at=Database(proxy.route(url)), timeout_s=2)
        proxy.black_hole()
        errors = await asyncio.gather(
            store.commit(changes(added=[copy(16, 1)])),
            opened(at=Database(proxy.route(url))),
            return_exceptions=True,
        )
    assert [type(error) for error in errors] == [StoreError] * 2
    assert all("answer" in str(error) and postgres.password not in str(error) for error in errors)


async def test_a_store_that_has_vanished_is_not_made_again(url, postgres):
    databases = [Database(url), Database(postgres.new_database())]
    store = await PostgresCatalogueStore.open(databases[0])
    catalogue = await Catalogue.open(store, Identity(store_count=2))
    await ensure_stores(databases, catalogue, store)
    db = await databases[1].connect("public")
    await db.script("DROP SCHEMA trunkline_store_1, trunkline_leases CASCADE")
    db.close()
    await ensure_stores(databases, catalogue, store)
    await store.close()
    with pytest.raises(StoreError, match="store 1 is missing"):
        await PostgresStore.open(databases[1], catalogue.incarnation, 1)
    with pytest.raises(StoreError, match="not store 0 of this namespace"):
        await PostgresStore.open(databases[0], "another", 0)


async def test_a_catalogue_that_has_vanished_is_not_made_again(database):
    store = await PostgresCatalogueStore.open(database)
    with pytest.raises(BusError, match="stores, but no catalogue"):
        await Catalogue.open(store, Identity())
    assert await store.identity() is None
    await store.close()


async def test_migrations_run_once_and_a_newer_format_is_refused(database, db, opened, monkeypatch):
    later = (*schemas.migrations(SCHEMA), "ALTER TABLE tallies ADD note text")
    connections = [await database.connect(SCHEMA) for _ in range(3)]
    with monkeypatch.context() as later_release:
        later_release.setattr(schemas, "migrations", lambda schema: later)
        assert all(await asyncio.gather(*(schemas.upgrade(each, SCHEMA) for each in connections)))
    for each in connections:
        each.close()
    assert await schemas.format_of(db, SCHEMA) == len(later)
    with pytest.raises(NewerFormatError, match="Upgrade Trunkline"):
        await opened()


async def test_a_damaged_body_is_not_passed_on(db, opened):
    store = await opened()
    await store.commit(changes(bodies=[(1, b"a" * 100_000)]))
    assert await db.value("SELECT pg_column_compression(data) FROM bodies") is None
    await db.rows("UPDATE bodies SET data = 'b'")
    await store.commit(changes(bodies=[(2, b"c")]))
    assert await store.bodies([1, 2]) == {2: b"c"}
    assert await store.remains(1) == b"b"


async def test_no_call_reads_more_for_a_backlog_or_for_deleted_rows(database, db, opened):
    """The plans are made while the tables are known to be empty, and a snapshot stops vacuum."""
    await db.script("VACUUM ANALYZE")
    await db.script("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM copies")
    await db.script("SET idle_in_transaction_session_timeout = 0")
    store = await opened()
    count = 20_000
    half = list(range(1, count // 2))

    async def entries_read(number):
        """By one of each call. The counts are those of the store's open transaction."""
        returned = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
            WHERE relnamespace::regnamespace::text = $1"""
        await store.write(changes())
        before = await store._db.value(returned, SCHEMA)
        head = sequences(await store.copies(16, 0, 5))
        await store.copies(16, 0, 5, "s1")
        await store.copies(16, 0, 5, "absent")
        await store.copies_at(16, [number, count])
        await store.copies_from([f"o{number}"], 1)
        await store.due(count, 5)
        await store.next_due_ms()
        await store.seen(1, [f"k{number}"], 0)
        await store.forget(1, 5)
        await store.payloads_held([f"p{number}"])
        await store.write(changes(removed={16: [number]}, freed_shared=[number], freed=[-1]))
        read = await store._db.value(returned, SCHEMA) - before
        await store.commit(changes())
        return head, read

    await entries_read(1)
    numbers = range(1, count + 1)
    added = [
        copy(16, n, n, shared=True, due_ms=n, session=f"s{n % 9}", origin=f"o{n}", payload=f"p{n}")
        for n in numbers
    ]
    seen = {(1, f"k{n}", 0): n for n in numbers}
    await store.commit(changes(bodies=[(n, b"") for n in numbers], added=added, seen=seen))
    await store.commit(changes(removed={16: half}))
    await entries_read(count - 1)  # this one steps over the deleted rows
    head, read = await entries_read(count - 2)
    assert head[0] == count // 2
    assert 0 < read < 100


async def test_vacuum_gives_back_the_room_of_a_drained_queue(db, opened):
    store = await opened()
    numbers = list(range(1, 3001))
    await store.commit(changes(bodies=[(n, bytes(1000)) for n in numbers]))
    full = await db.value("SELECT pg_relation_size('bodies')")
    await store.commit(changes(freed=numbers))
    await store.close()  # which reports its deletions to vacuum now, and not within ten seconds
    await eventually(lambda: db.value("SELECT pg_relation_size('bodies') < $1", full // 10))


async def test_a_long_body_whose_pieces_are_lost_costs_only_itself(db, opened):
    store = await opened()
    await store.commit(changes(bodies=[(1, b"a" * 100_000), (2, b"b" * 100_000)]))
    await db.script(
        """CREATE EXTENSION pg_surgery;
        SELECT heap_force_kill(reltoastrelid, '{"(0,2)"}') FROM pg_class
        WHERE oid = 'bodies'::regclass"""
    )
    assert await store.bodies([1, 2]) == {2: b"b" * 100_000}
    await store.commit(changes(freed=[1]))
