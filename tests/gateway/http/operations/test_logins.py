"""Logins on several nodes, of which one is cut off for a while."""

import asyncio
from types import SimpleNamespace

import pytest

from trunkline.gateway.http.operations.logins import SCHEME, Logins
from trunkline.routing.nodes import Nodes
from trunkline.servicebus.errors import BusError


class Network:
    def __init__(self):
        self.nodes, self.cut_off = {}, set()

    def join(self, name):
        def servers():
            reached = () if name in self.cut_off else self.nodes.keys() - self.cut_off - {name}
            return dict.fromkeys(reached)

        def ask(node, subject, argument):
            return asyncio.ensure_future(self.nodes[node].reply(subject, argument))

        nodes = self.nodes[name] = Nodes(name)
        nodes.others = SimpleNamespace(servers=servers, ask=ask, tell=ask)
        return Logins(SimpleNamespace(verify_key=lambda name, key: (name, key)), nodes)


async def test_a_node_that_missed_a_sign_out_neither_keeps_nor_revives_the_login():
    network = Network()
    one, other = network.join("one"), network.join("other")
    header = SCHEME + await one.with_key("name", "key")
    assert await network.join("later").grant(header, "") == ("name", "key")
    network.cut_off.add("other")
    await one.end(header)
    network.cut_off.clear()
    for logins in one, other, network.join("latest"):
        with pytest.raises(BusError, match="no longer signed in"):
            await logins.grant(header, "")
