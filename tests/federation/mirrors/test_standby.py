"""The ways in which a standby once differed from its primary, for both patterns."""

import base64
import json
import time
from dataclasses import replace

import pytest

from tests.federation.mirrors.sides import SUBSCRIPTION, TOPIC, holds, settle, task
from tests.remote.support import cancel_scheduled, receive_deferred, schedule
from tests.storage.backup.sample import message, queue
from trunkline.remote.endpoint import Endpoint
from trunkline.remote.operator import RemoteOperator
from trunkline.servicebus.rule_descriptions import Rule, SqlAction, SqlFilter

APP = "orders/Subscriptions/app"
DEAD = "/$DeadLetterQueue"
TOMORROW_MS = int(time.time() * 1000) + 86_400_000

slow = pytest.mark.servers


@pytest.fixture(params=["mirror", pytest.param("active-passive", marks=slow)])
def pattern(request):
    return request.param


async def operate(side, operation, entity, **fields):
    endpoint = Endpoint.from_connection_string(side.node.connection.text())
    async with RemoteOperator(endpoint) as operator:
        async for _ in operator.pages(operation, {"entity": entity, **fields}):
            pass


async def test_a_queue_is_there_with_all_that_it_held_in_every_state(sides, pattern):
    eu, us = await sides.start("eu", "us")
    await eu.admin.create("orders", queue(max_message_size_kb=4096))
    large = bytes(range(256)) * 8000
    await eu.send("orders", *map(message, ["done", "dead", "deferred"]), message("large", large))
    await settle(eu, "orders", "complete")
    await settle(eu, "orders", "dead_letter")
    (deferred,) = await settle(eu, "orders", "defer")
    (number,) = await schedule(eu.bus.operations("orders"), [message("later")], TOMORROW_MS)
    await sides.converge(task("eu/orders", "us/orders", pattern=pattern))
    await sides.stop("eu")

    assert sorted(await us.ids("orders")) == ["deferred", "large", "later"]
    assert await us.ids("orders" + DEAD) == ["dead"]
    await cancel_scheduled(us.bus.operations("orders"), [number])
    (fetched,) = await receive_deferred(us.bus.operations("orders"), [deferred.sequence_number])
    assert fetched.message.properties.message_id == "deferred"
    (taken,) = await settle(us, "orders", "complete")
    assert taken.message.body.endswith(large) and await us.ids("orders") == ["deferred"]


async def test_subscriptions_follow_copy_by_copy(sides, pattern):
    eu, us = await sides.start("eu", "us")
    await eu.admin.create("orders", TOPIC)
    await eu.admin.create(APP, SUBSCRIPTION, Rule("a", SqlFilter("1=1"), SqlAction("SET n = 1")))
    await eu.admin.add_rule(APP, Rule("b", SqlFilter("1=1"), SqlAction("SET n = 2")))
    async with sides.running(task("eu/orders", "us/orders", pattern=pattern)):
        # Two rules with actions make two copies, and completing one leaves the other.
        await eu.send("orders", message("m"))
        await holds(us, APP, "m", "m")
        (done,) = await settle(eu, APP, "complete")
        await holds(us, APP, "m")
        (left,) = await us.peek(APP)
        assert {each.message.application_properties["n"] for each in (done, left)} == {1, 2}

        # A dead letter stays, and comes back when it is redriven.
        await settle(eu, APP, "dead_letter")
        await holds(us, APP + DEAD, "m")
        await operate(eu, "redrive", APP)
        await holds(us, APP + DEAD)
        await holds(us, APP, "m")

        # A new subscription misses nothing.
        await eu.admin.create("orders/Subscriptions/new", SUBSCRIPTION)
        await eu.send("orders", message("at once"))
        await holds(us, "orders/Subscriptions/new", "at once")


@slow
async def test_the_last_of_a_chain_loses_what_the_first_has_finished(sides, pattern):
    eu, _, asia = await sides.start("eu", "us", "asia")
    await eu.admin.create("orders", TOPIC)
    await eu.admin.create(APP, SUBSCRIPTION)
    first = task("eu/orders", "us/orders", pattern=pattern)
    async with sides.running(first + task("us/orders", "asia/orders", pattern=pattern, name="on")):
        await eu.send("orders", message("done"), message("waiting"))
        await holds(asia, APP, "done", "waiting")
        await settle(eu, APP, "complete")
        await holds(asia, APP, "waiting")


@slow
async def test_an_absent_runner_stops_no_send_and_the_status_says_so(sides, pattern):
    eu, us = await sides.start("eu", "us")
    await eu.admin.create("orders", queue(max_size_mb=1))
    await sides.converge(task("eu/orders", "us/orders", pattern=pattern))
    for number in range(20):
        await eu.send("orders", message(str(number), bytes(200_000)))
        await settle(eu, "orders", "complete")
    await eu.send("orders", message("waiting"))
    await sides.stop("us")
    west = (await sides.status())[0]
    assert (west["source"], west["in_step"]) == ("eu/orders", False)
    assert west["messages"] >= 1 and "Cannot reach" in west["remarks"][0]
    (us,) = await sides.start("us")
    await sides.converge()
    assert await us.ids("orders") == ["waiting"]


@slow
async def test_a_side_that_is_lost_for_good_is_made_again(sides):
    eu, us = await sides.start("eu", "us")
    await eu.admin.create("orders", TOPIC)
    await eu.admin.create(APP, SUBSCRIPTION)
    await eu.admin.create("archive", queue())
    await eu.admin.create("orders/Subscriptions/all", replace(SUBSCRIPTION, forward_to="archive"))
    await eu.send("orders", message("m"))
    tasks = task("eu/orders", "us/orders") + task("eu/archive", "us/archive", name="archive")
    plan = await sides.command("--plan", tasks=tasks)
    assert "create topic us/orders" in plan.stdout and not await us.admin.find("orders")
    await sides.converge(tasks)
    eu = await sides.replace("eu")
    await sides.converge()
    for side in (eu, us):
        assert await side.ids(APP) == await side.ids("archive") == ["m"]


@slow
async def test_a_session_state_that_lost_is_reported_until_it_is_dismissed(sides):
    await sides.start("eu", "us")
    await sides["eu"].admin.create("talks", queue(requires_session=True))
    await sides.converge(task("eu/talks", "us/talks"))
    for name, side in sides.items():
        async with await side.bus.session("talks", "s") as talk:
            await side.bus.operations("talks").set_session_state("s", name.encode(), talk.link.name)
    await sides.converge()
    assert "lost a conflict" in (await sides.command("--status")).stdout
    lines = (await sides.command("--conflicts", "--dismiss")).stdout.splitlines()
    (lost,) = {base64.b64decode(json.loads(line)["state_base64"]) for line in lines}
    for side in sides.values():
        async with await side.bus.session("talks", "s") as talk:
            won = await side.bus.operations("talks").session_state("s", talk.link.name)
        assert {won, lost} == {b"eu", b"us"}
    assert (await sides.command("--conflicts")).stdout == ""


@slow
async def test_nothing_flows_back_from_a_standby_until_the_two_are_swapped(sides):
    eu, us = await sides.start("eu", "us")
    await eu.admin.create("orders", queue())
    await eu.send("orders", message("finished at the standby"), message("waiting"))
    forth = task("eu/orders", "us/orders", pattern="active-passive")
    back = task("us/orders", "eu/orders", pattern="active-passive")
    await sides.converge(forth)
    await settle(us, "orders", "complete")
    await us.send("orders", message("sent to the standby"))
    await eu.send("orders", message("not copied"))
    assert "1 messages that never reached" in (await sides.command("--prepare", tasks=back)).stderr
    await sides.converge(forth)
    assert await eu.ids("orders") == ["finished at the standby", "waiting", "not copied"]

    await sides.converge(back)
    for side in (eu, us):
        assert sorted(await side.ids("orders")) == ["not copied", "sent to the standby", "waiting"]
