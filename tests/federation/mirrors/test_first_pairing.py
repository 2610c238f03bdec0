"""Two namespaces that have entities and keys of the same names before they are first mirrored."""

import pytest

from tests.federation.mirrors.sides import SUBSCRIPTION, TOPIC, task
from tests.federation.mirrors.test_catalogue import APP, alike
from tests.storage.backup.sample import message, queue
from trunkline.servicebus.entities import Right
from trunkline.servicebus.rule_descriptions import Rule, SqlFilter

pytestmark = pytest.mark.servers


@pytest.mark.parametrize(("used", "winner"), [(["us"], "us"), (["eu", "us"], "eu"), ([], "eu")])
async def test_the_plan_says_what_is_replaced_and_an_unused_side_replaces_nothing(
    sides, used, winner
):
    await sides.start("eu", "us")
    for count, (name, side) in enumerate(sides.items(), 1):
        await side.admin.create("orders", queue(max_delivery_count=count))
        await side.admin.create("same", queue())
        await side.admin.create("news", TOPIC)
        await side.admin.create(APP, SUBSCRIPTION, Rule("own", SqlFilter(f"site = '{name}'")))
        await side.keys.add_key("till", [Right.SEND], secrets=(f"{name}-one", f"{name}-two"))
        await side.keys.add_key("own", [Right.SEND, Right.LISTEN][:count], "orders")
    for name in used:
        await sides[name].send("orders", message(name))
    before = await alike(sides[winner])

    plan = (await sides.command("--plan", tasks=task("eu", "us"))).stdout
    loser, counts = ("us", "2 -> 1") if winner == "eu" else ("eu", "1 -> 2")
    assert [line for line in plan.splitlines() if line.startswith("replace")] == [
        f"replace at {loser}/{APP}, by {winner}'s: its rules",
        f"replace at {loser}/orders, by {winner}'s: max_delivery_count ({counts})",
        f"replace at {loser}, by {winner}'s: the secrets of the key till",
        f"replace at {loser}/orders, by {winner}'s: the rights and secrets of the key own",
    ]
    await sides.converge(task("eu", "us"))
    assert await alike(*sides.values()) == before
    assert sorted(await sides[loser].ids("orders")) == used


async def test_an_unused_topic_does_not_replace_the_rules_of_one_in_use(sides):
    eu, us = await sides.start("eu", "us")
    for name, side in sides.items():
        await side.admin.create("news", TOPIC)
        await side.admin.create(APP, SUBSCRIPTION, Rule(name, SqlFilter("1=1")))
    await us.send("news", message("m"))
    tasks = task("eu/news", "us/news")
    assert f"replace at eu/{APP}" in (await sides.command("--plan", tasks=tasks)).stdout
    await sides.converge(tasks)
    assert [rule.name for rule in await eu.admin.rules(APP)] == ["us"]
    assert await eu.ids(APP) == ["m"]
