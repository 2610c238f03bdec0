"""A source that throttles, and one whose applications go on or come back."""

import asyncio
import time

import pytest
from azure.servicebus import ServiceBusMessage

from tests.federation.migration.conftest import Died, body, later
from trunkline.federation.migration import migration as rounds
from trunkline.federation.migration import run
from trunkline.federation.migration.target import TargetEntity
from trunkline.remote.errors import Unavailable
from trunkline.remote.topology import RemoteTopology
from trunkline.servicebus.errors import BusError, Fault

pytestmark = pytest.mark.servers

THROTTLED = ["peek", "complete", "cancel", "receive-deferred", "accept-session", "session-state"]


def test_throttling_costs_no_delivery_and_no_wait_for_a_lock(azure, own, migrate):
    """A lock that was left would outlast this test."""
    texts = list(map(str, range(12)))
    settings = {"lock_duration": "PT5M", "max_delivery_count": 2}
    azure.admin.create_queue("pay", **settings)
    azure.admin.create_queue("tills", requires_session=True, **settings)
    azure.admin.create_queue("aside", **settings)
    azure.send("pay", *texts)
    azure.schedule("pay", "rent", later(days=1))
    azure.send("tills", *texts, session_id="a")
    azure.set_state("tills", "a", b"open")
    azure.send("aside", "deferred")
    azure.settle("aside", "defer")
    for operation in THROTTLED:
        for entity in ("pay", "tills", "aside"):
            azure.kit.inject("server-busy", count=6, entity=entity, operation=operation)

    migrate()
    assert {each["operation"] for each in azure.kit.faults() if each["fired"]} == set(THROTTLED)
    arrived = own.peek("pay")
    assert list(map(body, arrived)) == [*texts, "rent"]
    assert not any(each.delivery_count or each.application_properties for each in arrived)
    assert own.bodies("tills", session_id="a") == texts
    assert (own.state("tills", "a"), own.bodies("aside")) == (b"open", ["deferred"])


def test_a_run_leaves_credits_to_the_senders(azure, own, migrate, monkeypatch):
    azure.admin.create_queue("pay")
    with azure.client.get_queue_sender("pay") as sender:
        sender.send_messages([ServiceBusMessage("") for _ in range(500)])
    monkeypatch.setattr(run, "CREDITS_PER_S", 700)
    began = time.monotonic()
    migrate()
    assert time.monotonic() - began > 2 * 500 / 700
    assert len(own.peek("pay")) == 500


@pytest.mark.parametrize(
    "error", [BusError(Fault.BUSY, "Busy."), Unavailable(Fault.TIMEOUT, "Away.")]
)
def test_a_stop_sets_a_status_back_through_a_refusal(azure, migrate, monkeypatch, error):
    azure.admin.create_queue("off")
    azure.send("off", "one")
    azure.change("off", status="ReceiveDisabled")
    change, errors = RemoteTopology.change, [error, error]

    async def stop_once_lifted(self, path, settings):
        if migrate.running.run.stopping.is_set() and errors:
            raise errors.pop()
        await change(self, path, settings)
        migrate.running.run.stopping.set()

    monkeypatch.setattr(RemoteTopology, "change", stop_once_lifted)
    migrate(whole=False)
    assert not errors
    assert azure.admin.get_queue("off").status == "ReceiveDisabled"


def test_a_receiver_at_the_source_keeps_its_state_and_the_target_follows(
    azure, own, migrate, monkeypatch
):
    azure.admin.create_queue("tills", requires_session=True)
    azure.set_state("tills", "a", b"1")
    found = []

    def add_one():
        found.append(azure.state("tills", "a"))
        azure.set_state("tills", "a", found[-1] + b"+1")
        azure.send("tills", "next", session_id="a")

    async def between_rounds(self, side):
        if self.run.moved and not found:
            await asyncio.to_thread(add_one)
        return await count(self, side)

    count = rounds.Migration._count
    monkeypatch.setattr(rounds.Migration, "_count", between_rounds)
    migrate()
    assert found == [b"1"]
    assert (own.state("tills", "a"), own.bodies("tills", session_id="a")) == (b"1+1", ["next"])


def test_what_fails_after_a_return_to_the_source_is_not_revived(
    azure, own, migrate, advance, monkeypatch
):
    azure.admin.create_queue("pay", lock_duration="PT5S", max_delivery_count=1)
    azure.send("pay", "poison")

    async def die(*_):
        raise Died

    with monkeypatch.context() as patch, pytest.raises(Died):
        patch.setattr(TargetEntity, "store", die)
        migrate()
    azure.settle("pay", "abandon")
    advance(days=7)
    migrate()
    assert (own.bodies("pay"), own.bodies("pay", sub_queue="deadletter")) == ([], ["poison"])
