"""Tokens and rights."""

import asyncio
import time
from dataclasses import replace

import pytest

from tests.relay.support import close_code, refusal, respond
from tests.support.actor import TESTER
from trunkline.servicebus.entities import AuthorizationRule, Right
from trunkline.servicebus.sas import make_token, new_key

RULES = {
    right: AuthorizationRule(
        name=right.name, rights=frozenset([right]), primary_key=new_key(), secondary_key=new_key()
    )
    for right in (Right.SEND, Right.LISTEN)
}


def token(right, path="gate"):
    rule = RULES[right]
    return make_token(f"http://relay/{path}", rule.name, rule.primary_key, int(time.time()) + 600)


@pytest.fixture
async def gate(relay):
    await relay.create("gate", authorization_rules=tuple(RULES.values()))
    return await relay.open("gate", "listen", token(Right.LISTEN))


async def test_each_action_needs_its_own_right_and_path(relay, gate):
    for action, other in (("listen", Right.SEND), ("connect", Right.LISTEN)):
        assert await refusal(relay.open("gate", action, "")) == 401
        assert await refusal(relay.open("gate", action, token(other)[:-1])) == 401
        assert await refusal(relay.open("gate", action, relay.token(life_s=-1))) == 401
        assert await refusal(relay.open("gate", action, token(other))) == 403
        assert await refusal(relay.open("gate", action, relay.token("till"))) == 403
    assert await refusal(relay.open("till", "connect", token(Right.SEND, "till"))) == 401
    assert (await relay.call("GET", "gate", "")).status == 401
    assert (await relay.call("GET", "gate", token(Right.LISTEN))).status == 403


async def test_a_token_may_cover_a_part_of_the_service(relay, gate):
    narrow = token(Right.SEND, "gate/public")
    calling = relay.call("GET", "gate/public/page", narrow)
    await respond(gate, (await gate.receive_json())["request"])
    assert (await calling).status == 200
    assert (await relay.call("GET", "gate/private", narrow)).status == 403
    for climb in ("..", "%2e%2E", "x%2F..%2F..", "..;", "x%5C..%5C.."):
        assert (await relay.call("GET", f"gate/public/{climb}/private", narrow)).status == 400


@pytest.mark.parametrize(
    ("anonymous", "relay_token", "seen"),
    [(False, "", False), (False, None, True), (True, "", True)],
)
async def test_authorization_is_passed_on_unless_it_was_the_token(
    relay, anonymous, relay_token, seen
):
    await relay.create("shop", requires_client_authorization=not anonymous)
    assert await refusal(relay.open("shop", "listen", "")) == 401
    control = await relay.open("shop", "listen")
    calling = relay.call("GET", "shop", relay_token, {"Authorization": relay.token()})
    request = (await control.receive_json())["request"]
    assert ("Authorization" in request["requestHeaders"]) == seen
    assert "ServiceBusAuthorization" not in request["requestHeaders"]
    await respond(control, request)
    assert (await calling).status == 200


async def test_expiry_ends_the_control_channel_but_not_a_connection(relay):
    control = await relay.open("till", "listen", relay.token(life_s=60))
    sender, listener = await relay.pair("till", control)
    relay.clock.advance(64_000)
    assert await close_code(control) == 1008
    await sender.send_str("still here")
    assert await listener.receive_str() == "still here"


async def test_senders_wait_for_a_renewal_that_is_a_moment_late(relay):
    now_s = time.time()
    relay.clock._source_s = lambda: now_s  # so that a slow machine cannot use up the grace
    control = await relay.open("till", "listen", relay.connection.token("", int(now_s) + 60))
    relay.clock.advance(60_000)
    calling = relay.call("GET", "till")
    told = asyncio.create_task(control.receive_json())
    assert not (await asyncio.wait([told], timeout=0.2))[0]
    await control.send_json({"renewToken": {"token": relay.token()}})
    await respond(control, (await told)["request"])
    assert (await calling).status == 200
    relay.clock.advance(60_000)
    assert await relay.listeners("till") == 1


@pytest.mark.parametrize("bad", [token(Right.SEND), "junk", 7, None], ids=range(4))
async def test_a_bad_renewal_ends_the_control_channel(gate, bad):
    await gate.send_json({"renewToken": {"token": bad}})
    assert await close_code(gate) == 1008


async def test_revoking_an_entitys_key_ends_its_listeners_only(relay, gate):
    other = await relay.open("gate", "listen")
    old = (await relay.administer(lambda admin: admin.get("gate"))).description
    new = replace(old, authorization_rules=(RULES[Right.SEND],))
    await relay.administer(lambda admin: admin.update("gate", new, old))
    assert await close_code(gate) == 1008
    await relay.pair("gate", other)


async def test_revoking_a_namespaces_key_ends_its_listeners(relay):
    administration = relay.node.namespace.administration.by(TESTER)
    await administration.put_key(RULES[Right.LISTEN])
    control = await relay.open("till", "listen", token(Right.LISTEN, "till"))
    await administration.remove_key(RULES[Right.LISTEN].name)
    assert await close_code(control) == 1008
