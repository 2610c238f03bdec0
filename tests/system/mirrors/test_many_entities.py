"""Thousands of entities are mirrored to a cluster of two nodes."""

from contextlib import AsyncExitStack

import pytest

from tests.federation.mirrors.sides import SUBSCRIPTION, TOPIC, Sides, holds, task
from tests.storage.backup.sample import connected, message, queue
from tests.support.actor import TESTER
from tests.support.cluster import Cluster
from tests.support.postgres import Postgres
from tests.support.waiting import eventually
from trunkline.servicebus.entities import Right

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]

QUEUES, SUBSCRIPTIONS = 1100, 1000
DEADLINE_S = 200


async def test_a_cluster_takes_them_all_and_follows_their_deletion(tmp_path):
    def declare(draft):
        draft.create("news", TOPIC)
        for number in range(QUEUES):
            draft.create(f"q{number}", queue())
        for number in range(SUBSCRIPTIONS):
            draft.create(f"news/Subscriptions/s{number}", SUBSCRIPTION)

    async def in_step():
        return all(row["in_step"] and not row["seconds"] for row in await sides.status())

    sides = Sides(tmp_path)
    async with AsyncExitStack() as exits:
        postgres = exits.enter_context(Postgres(fsync="off"))
        cluster = exits.enter_context(Cluster(tmp_path, [postgres.new_database()], size=2))
        (eu,) = await sides.start("eu")
        exits.push_async_callback(sides.stop, "eu")
        # The runner reaches one node, and applications the other.
        sides.endpoints["us"] = cluster.nodes[0].connection_string
        editor = eu.node.namespace.administration.by(TESTER)
        await editor.edit(declare)
        for path in ("q0", "news"):
            await eu.send(path, message("old"))
        async with sides.running(task("eu", "us"), settle=False):
            await eventually(in_step, DEADLINE_S, interval_s=3)
            us = await exits.enter_async_context(connected(cluster.nodes[1].connection_string))
            await holds(us, f"news/Subscriptions/s{SUBSCRIPTIONS - 1}", "old")
            await us.keys.add_key("till", [Right.SEND])
            await us.admin.delete("q1")
        await us.send("q2", message("unseen"))
        await editor.edit(lambda d: [d.delete(f"q{n}") for n in (0, *range(2, QUEUES - 1))])
        async with sides.running(settle=False):
            await eventually(in_step, DEADLINE_S, interval_s=3)
        for side in (eu, us):
            names = [each.name for each in await side.admin.queues()]
            assert [name for name in names if name[0] == "q"] == [f"q{QUEUES - 1}", "q2"]
            assert await side.ids("q2") == ["unseen"]
            assert "till" in [key.name for key in await side.keys.keys()]
