from dataclasses import replace

import pytest

from tests.support.actor import TESTER
from tests.support.waiting import eventually
from trunkline.gateway.amqp.guard import TOKEN_WAIT_MS, Guard
from trunkline.gateway.auth import Authority
from trunkline.model.admin.administration import Administration
from trunkline.model.catalogue import Catalogue, Identity
from trunkline.model.clock import Clock
from trunkline.servicebus.entities import AuthorizationRule, EntityDescription, Kind, Right
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.sas import make_token, new_key
from trunkline.storage.sqlite.catalogue import SqliteCatalogueStore

SEND, LISTEN, MANAGE = Right.SEND, Right.LISTEN, Right.MANAGE
ROOT, SENDER, OWNER, TOPIC_OWNER = (
    AuthorizationRule(name, frozenset(rights), new_key(), new_key())
    for name, rights in [("root", Right), ("sender", [SEND]), ("own", Right), ("own", Right)]
)


class Bus:
    async def open(self, store):
        async def applied():
            pass

        self.clock = Clock()
        catalogue = await Catalogue.open(store, Identity(), [ROOT, SENDER])
        self.admin = Administration(catalogue, store, self.clock, applied).by(TESTER)
        self.authority = Authority(catalogue, self.clock)
        for path, kind, *rules in [
            ("orders", Kind.QUEUE, OWNER),
            ("orders/eu", Kind.QUEUE),
            ("news", Kind.TOPIC, TOPIC_OWNER),
            ("news/Subscriptions/s", Kind.SUBSCRIPTION),
        ]:
            await self.admin.create(path, EntityDescription(kind, authorization_rules=tuple(rules)))
        return self

    def token(self, rule, resource="sb://localhost/", life_s=60):
        expires_s = self.clock.now_ms() // 1000 + life_s
        return make_token(resource, rule.name, rule.primary_key, expires_s)

    async def grant(self, rule, resource="sb://localhost/", path=""):
        return await self.authority.verify_token(self.token(rule, resource), path)


@pytest.fixture
async def bus(tmp_path):
    store = await SqliteCatalogueStore.open(tmp_path / "catalogue.db")
    yield await Bus().open(store)
    await store.close()


@pytest.mark.parametrize(
    ("rule", "resource", "path", "right", "allowed"),
    [
        (ROOT, "https://localhost:5672", "", MANAGE, True),
        (ROOT, "localhost", "orders", SEND, True),
        (ROOT, "localhost:5672", "orders", SEND, True),
        (ROOT, "sb://localhost/ORDERS", "orders/$DeadLetterQueue", LISTEN, True),
        (ROOT, "sb://localhost/orders/$management", "orders", LISTEN, True),
        (ROOT, "https://h/$resources/queues/?api-version=1", "$Resources/Queues", MANAGE, True),
        (ROOT, "https://h/orders/messages", "orders", SEND, True),
        (ROOT, "https://h/orders/messages", "orders", MANAGE, False),
        (ROOT, "sb://localhost/$management", "orders", LISTEN, False),
        (ROOT, "orders", "orders", SEND, True),
        (ROOT, "orders", "news", SEND, False),
        (ROOT, "sb://localhost/orders", "orders2", SEND, False),
        (ROOT, "sb://localhost/orders", "", MANAGE, False),
        (ROOT, "sb://localhost/orders/$DeadLetterQueue", "orders", LISTEN, False),
        (ROOT, "sb://localhost/news/Subscriptions/s", "news", SEND, False),
        (SENDER, "sb://localhost/", "orders", SEND, True),
        (SENDER, "sb://localhost/", "orders", LISTEN, False),
        (SENDER, "sb://localhost/", "orders", MANAGE, False),
        (OWNER, "sb://localhost/orders", "orders", MANAGE, True),
        (OWNER, "sb://localhost/", "orders/$DeadLetterQueue", LISTEN, True),
        (OWNER, "sb://localhost/orders", "orders/eu", SEND, False),
        (OWNER, "sb://localhost/orders", "orders/new", MANAGE, False),
        (OWNER, "sb://localhost/orders", "orders/messages", MANAGE, False),
        (TOPIC_OWNER, "sb://localhost/news", "news/subscriptions/s", LISTEN, True),
        (TOPIC_OWNER, "sb://localhost/news", "news/Subscriptions/s/Rules/r", MANAGE, True),
    ],
)
async def test_what_a_token_covers(bus, rule, resource, path, right, allowed):
    assert (await bus.grant(rule, resource, path)).allows(path, right) is allowed


async def test_an_entitys_key_opens_nothing_else_whatever_its_token_claims(bus):
    by_token = await bus.grant(OWNER, "sb://localhost/", "orders")
    for grant in (by_token, bus.authority.verify_key("own", OWNER.secondary_key)):
        assert grant.allows("orders", SEND)
        assert not any(grant.allows(path, MANAGE) for path in ("", "news", "$Resources/Queues"))
    with pytest.raises(BusError, match="InvalidSignature"):
        await bus.grant(OWNER, "sb://localhost/news", "news")


async def test_bad_credentials_are_refused(bus):
    good = bus.token(ROOT, "sb://localhost/orders")
    for token, reason in [
        (None, "no token"),
        ("hello", "neither"),
        ("Bearer a.b.c", "no OpenID Connect issuer"),
        (good + "x" * 40_000, "longer"),
        (good.replace("orders", "news"), "InvalidSignature"),
        (good.replace("&se=", "&se=1"), "InvalidSignature"),
        (bus.token(replace(ROOT, name="sender")), "InvalidSignature"),
        (bus.token(replace(ROOT, primary_key="")), "InvalidSignature"),
        (bus.token(ROOT, life_s=-1), "ExpiredToken"),
        (bus.token(SENDER), "'Listen' claim"),
    ]:
        with pytest.raises(BusError, match=reason) as raised:
            await bus.authority.authorize(token, "orders", LISTEN)
        assert raised.value.fault is Fault.UNAUTHORIZED
    for name, key in [("root", ""), ("root", SENDER.primary_key), ("nobody", ROOT.primary_key)]:
        with pytest.raises(BusError, match="wrong"):
            bus.authority.verify_key(name, key)


async def test_a_grant_ends_when_its_token_expires(bus):
    grant = await bus.grant(ROOT)
    assert grant.allows("orders", SEND)
    bus.clock.advance(61_000)
    assert not grant.allows("orders", SEND)


async def test_a_grant_follows_its_key(bus):
    grants = [await bus.grant(SENDER), bus.authority.verify_key("sender", SENDER.primary_key)]

    def allowed():
        return [grant.allows("orders", SEND) for grant in grants]

    await bus.admin.rotate_key("sender")
    assert allowed() == [True, True]
    await bus.admin.rotate_key("sender")
    assert allowed() == [False, False]
    await bus.admin.put_key(replace(SENDER, rights=frozenset([LISTEN])))
    assert allowed() == [False, False]
    await bus.admin.put_key(SENDER)
    assert allowed() == [True, True]
    await bus.admin.remove_key("sender")
    assert allowed() == [False, False]


async def test_an_entitys_key_ends_with_the_entity(bus):
    grant = await bus.grant(OWNER, "sb://localhost/orders")
    await bus.admin.delete("orders")
    await bus.admin.create("orders", EntityDescription(Kind.QUEUE))
    assert not grant.allows("orders", SEND)


@pytest.mark.parametrize("login", ["token", "key"])
@pytest.mark.parametrize("rule", [SENDER, OWNER], ids=["namespace", "entity"])
async def test_a_connection_whose_key_is_revoked_is_closed_like_a_stranger(bus, rule, login):
    closed = []
    guard = Guard(bus.clock, closed.append, lambda size: None)
    if login == "key":
        guard.put("", bus.authority.verify_key(rule.name, rule.primary_key))
    else:
        guard.put("orders", await bus.grant(rule, path="orders"))
    guard.review(keys_changed=True)
    guard.require("orders", SEND)

    await bus.admin.remove_key("sender")
    await bus.admin.update("orders", EntityDescription(Kind.QUEUE))
    guard.review(keys_changed=True)
    assert not closed  # it has time to put another token
    bus.clock.advance(TOKEN_WAIT_MS)
    await eventually(lambda: closed)
    assert [error.fault for error in closed] == [Fault.UNAUTHORIZED]


async def test_many_tokens_are_counted_and_do_not_lengthen_a_search(bus):
    sizes, asked = [], []
    guard = Guard(bus.clock, None, sizes.append)
    for number in range(300):
        grant = await bus.grant(SENDER)
        grant.allows = lambda *need, allows=grant.allows: asked.append(need) or allows(*need)
        guard.put(f"q{number}", grant)
    guard.require("orders/eu", SEND)
    with pytest.raises(BusError):
        guard.require("orders/eu", LISTEN)
    assert len(asked) == 2
    assert sum(sizes) == guard.held_bytes > 300_000
    bus.clock.advance(60_000)
    await eventually(lambda: not guard.has_token())
    assert sum(sizes) == 0
    guard.stop()


async def test_a_token_that_is_replaced_by_a_narrower_one_opens_nothing_more(bus):
    guard = Guard(bus.clock, None, lambda size: None)
    guard.put("orders", await bus.grant(ROOT))
    guard.require("news", SEND)
    guard.put("orders", await bus.grant(ROOT, "sb://localhost/orders"))
    guard.require("orders/eu", SEND)
    with pytest.raises(BusError):
        guard.require("news", SEND)
    guard.stop()
