"""One key's limit, shared by nodes that hear of each other a little late."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest

from trunkline.gateway import key_rates
from trunkline.gateway.key_rates import KeyRate, KeyRates
from trunkline.model.catalogue import Catalogue, Identity
from trunkline.model.clock import Clock
from trunkline.servicebus.errors import BusError

RATE = KeyRate("app", "digest", 100)


def joined(count, clock):
    handlers, nodes = {}, []
    for number in range(count):

        def tell(_, news, own=number):
            for other in handlers.keys() - {own}:
                handlers[other](news)

        def answer(_, handler, own=number):
            handlers[own] = handler

        nodes.append(KeyRates(Catalogue(Identity()), clock))
        nodes[-1].share_with(SimpleNamespace(id=f"n{number}", tell=tell, answer=answer))
    return nodes


def send_all_that_fits(node, batch):
    sent = 0
    with suppress(BusError):
        while True:
            node.spend(RATE, batch)
            sent += batch
    return sent


@pytest.mark.parametrize(("senders", "batch"), [(1, 1), (1, 250), (3, 1), (3, 30)])
async def test_the_nodes_together_let_in_the_limit(monkeypatch, senders, batch):
    monkeypatch.setattr(key_rates, "TELL_EVERY_S", 0)
    clock = Clock(lambda: 1000.0)
    nodes, sent = joined(3, clock), 0
    for _ in range(20 * 30):
        sent += sum(send_all_that_fits(node, batch) for node in nodes[:senders])
        clock.advance(50)
        for _ in range(3):
            await asyncio.sleep(0)
    # 30 seconds and a full bucket. What each took in the last 50 ms may still be a debt.
    assert 3000 <= sent <= 3100 + senders * (5 + batch)


async def test_a_clock_that_is_set_back_stops_no_key():
    clock = Clock(lambda: 10_000.0)
    (node,) = joined(1, clock)
    assert send_all_that_fits(node, 1) == 100
    clock.advance(-3_600_000)
    assert send_all_that_fits(node, 1) == 0
    clock.advance(5000)
    assert send_all_that_fits(node, 1) == 100


def test_no_credential_is_looked_up_while_no_key_has_a_limit():
    assert KeyRates(Catalogue(Identity()), Clock()).find(pytest.fail, "q") is None
