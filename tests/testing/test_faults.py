import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from http.client import RemoteDisconnected

import pytest
from azure.servicebus import ServiceBusMessage, TransportType
from azure.servicebus.exceptions import (
    MessageLockLostError,
    ServiceBusConnectionError,
    ServiceBusServerBusyError,
    SessionLockLostError,
)

from tests.broker.bus import message as incoming
from tests.broker.bus import texts
from tests.support.actor import TESTER
from tests.support.waiting import wait_until
from tests.testing.http import request
from trunkline.model.commands import Take, Verdict
from trunkline.routing.entity_requests import EntityRequests
from trunkline.routing.transaction import Transaction
from trunkline.server.config.settings import Settings
from trunkline.server.modes import Mode
from trunkline.server.node import run_node
from trunkline.servicebus.connection_string import ConnectionString
from trunkline.servicebus.entities import EntityDescription, Kind
from trunkline.servicebus.errors import BusError
from trunkline.testing.sandbox import Sandbox

DAY = timedelta(days=1)


def fired(sandbox):
    return [fault["fired"] for fault in sandbox.faults()]


def test_busy_strikes_its_entity_and_operation_as_often_as_asked(trunkline, queue, make_queue):
    other = make_queue("other")
    trunkline.inject("server-busy", count=2, entity="Q", operation="send")
    other.send()
    assert queue.receiver().peek_messages() == []
    for _ in range(2):
        with pytest.raises(ServiceBusServerBusyError):
            queue.send()
    queue.send()
    assert (queue.active, fired(trunkline)) == (1, [2])


def test_a_topic_stands_for_its_subscriptions(trunkline):
    trunkline.admin().create_topic("t")
    trunkline.admin().create_subscription("t", "s")
    trunkline.inject("server-busy", entity="t")
    with pytest.raises(ServiceBusServerBusyError):
        trunkline.client(retry_total=0).get_subscription_receiver("t", "s").peek_messages()


@pytest.mark.parametrize("action", ["complete_message", "defer_message", "renew_message_lock"])
def test_a_lost_lock_is_really_lost(trunkline, queue, action):
    trunkline.inject("lock-lost")
    queue.send()
    receiver = queue.receiver()
    message = next(receiver)
    with pytest.raises(MessageLockLostError):
        getattr(receiver, action)(message)
    again = next(receiver)
    assert again.delivery_count == 1
    receiver.complete_message(again)
    assert queue.active == 0


@pytest.mark.parametrize(
    "action",
    [
        lambda receiver, message: receiver.complete_message(message),
        lambda receiver, message: receiver.session.renew_lock(),
        lambda receiver, message: receiver.session.set_state("x"),
    ],
    ids=["complete", "renew", "state"],
)
def test_in_a_session_the_whole_session_is_lost(trunkline, make_queue, action):
    queue = make_queue(requires_session=True)
    queue.send(session_id="s")
    receiver = queue.receiver(session_id="s")
    message = next(receiver)
    trunkline.inject("lock-lost")
    with pytest.raises(SessionLockLostError):
        action(receiver, message)
    assert next(queue.receiver(session_id="s")).delivery_count == 1


@pytest.mark.parametrize(("kind", "stored"), [("dropped-connection", 0), ("lost-reply", 1)])
def test_a_connection_is_cut_before_or_after_the_work(trunkline, queue, kind, stored):
    bystander = queue.client.get_queue_sender("q")
    bystander.send_messages(ServiceBusMessage(""))
    trunkline.inject(kind)
    with pytest.raises(ServiceBusConnectionError):
        queue.send()
    assert queue.active == 1 + stored
    bystander.send_messages(ServiceBusMessage(""))


@pytest.mark.parametrize(("kind", "stored"), [("dropped-connection", 0), ("lost-reply", 1)])
def test_so_is_an_http_connection(trunkline, queue, kind, stored):
    trunkline.inject(kind)
    with pytest.raises((RemoteDisconnected, ConnectionResetError)):
        request(trunkline.connection_string, "POST", "/q/messages", b"x")
    assert queue.active == stored


@pytest.mark.parametrize("websocket", [False, True])
def test_the_sdk_repeats_a_send_whose_reply_was_lost(trunkline, queue, websocket):
    port = ConnectionString.parse(trunkline.connection_string).port
    tunnel = {
        "transport_type": TransportType.AmqpOverWebsocket,
        "custom_endpoint_address": f"sb://localhost:{port}",
    }
    client = trunkline.client(retry_backoff_factor=0, **tunnel if websocket else {})
    trunkline.inject("lost-reply", operation="send")
    client.get_queue_sender("q").send_messages(ServiceBusMessage(""))
    assert queue.active == 2


def test_a_lost_delivery_stays_locked(trunkline, queue):
    trunkline.inject("lost-reply", operation="receive")
    queue.send("lost")
    queue.send("next")
    receiver = queue.receiver()
    receiver.complete_message(message := next(receiver))
    assert str(message) == "next"
    trunkline.advance(minutes=2)
    message = next(receiver)
    assert (str(message), message.delivery_count) == ("lost", 1)


def test_a_delay_holds_one_reply_until_its_time(trunkline, queue):
    trunkline.inject("delay", seconds=3600)
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(queue.send)
        wait_until(lambda: queue.active)
        trunkline.client().get_queue_sender("q").send_messages(ServiceBusMessage(""))
        was_done = sending.done()
        trunkline.advance(hours=1)
        sending.result()
    assert not was_done


def test_no_message_overtakes_a_delayed_one(trunkline, queue):
    queue.send("first")
    trunkline.inject("delay", operation="receive", seconds=3600)
    receiver = queue.receiver(prefetch_count=2000)
    with ThreadPoolExecutor() as pool:
        receiving = pool.submit(lambda: [str(next(receiver)) for _ in range(2)])
        wait_until(lambda: fired(trunkline) == [1])
        queue.send("second")
        trunkline.clear_faults()
        assert receiving.result() == ["first", "second"]


def test_a_store_fails_for_a_time_and_its_locks_end(trunkline, queue):
    queue.send()
    receiver = queue.receiver()
    message = next(receiver)
    trunkline.inject("store-down", operation="send", seconds=3600)
    for _ in range(2):
        with pytest.raises(ServiceBusServerBusyError, match="unavailable"):
            queue.send()
    trunkline.advance(hours=1)
    with pytest.raises(MessageLockLostError):
        receiver.complete_message(message)
    assert queue.active == 1


def test_a_store_that_fails_without_a_time_comes_straight_back(trunkline, queue):
    trunkline.inject("store-down", count=2)
    client = trunkline.client(retry_total=100, retry_backoff_factor=0.01, retry_backoff_max=0.1)
    client.get_queue_sender("q").send_messages(ServiceBusMessage(""))
    assert (queue.active, fired(trunkline)) == (1, [2])


def test_a_partitioned_queue_outlasts_a_store_that_is_taken_down(trunkline, make_queue):
    plain, spread = make_queue("plain"), make_queue("spread", enable_partitioning=True)
    trunkline.take_down("plain")
    trunkline.advance(hours=1)
    for _ in range(16):
        spread.send()
    with pytest.raises(ServiceBusServerBusyError):
        plain.send()
    trunkline.clear_faults()
    plain.send()
    assert (plain.active, spread.active) == (1, 16)


def test_all_connections_can_be_dropped(trunkline, queue):
    queue.send()
    trunkline.drop_connections()
    with pytest.raises(ServiceBusConnectionError):
        queue.send()
    queue.send()
    assert queue.active == 2


def test_each_operation_is_told_from_the_others(trunkline, queue, make_queue):
    sessions = make_queue("sessions", requires_session=True)
    names = [
        "schedule",
        "cancel",
        "abandon",
        "defer",
        "receive-deferred",
        "dead-letter",
        "accept-session",
    ]
    for name in names:
        trunkline.inject("delay", operation=name, count=9, seconds=0.001)
    numbers = queue.sender.schedule_messages(ServiceBusMessage(""), trunkline.now() + DAY)
    queue.sender.cancel_scheduled_messages(numbers)
    queue.send()
    receiver = queue.receiver()
    receiver.abandon_message(next(receiver))
    receiver.defer_message(message := next(receiver))
    receiver.dead_letter_message(*receiver.receive_deferred_messages(message.sequence_number))
    with sessions.receiver(session_id="s"):
        assert fired(trunkline) == [1] * len(names)


async def test_a_lock_lost_at_the_commit_undoes_the_transaction(tmp_path):
    """Without an SDK, since Python's has no transactions."""
    settings = Settings(data=tmp_path / "data", ports=(0,))
    async with run_node(settings, mode=Mode(is_testing=True)) as node:
        namespace = node.namespace
        entity = await namespace.administration.by(TESTER).create(
            "q", EntityDescription(Kind.QUEUE)
        )
        plain = EntityRequests(namespace, entity)
        await plain.send([incoming("old")])
        (taken,) = (await namespace.submit(entity, 0, Take(plain.queue(0), 1))).items
        sandbox = Sandbox(node.connection.text())
        await asyncio.to_thread(sandbox.inject, "lock-lost", operation="commit")

        together = EntityRequests(
            namespace, entity, transaction=(transaction := Transaction(namespace))
        )
        await together.send([incoming("new")])
        await together.settle([taken.token], Verdict.COMPLETE)
        with pytest.raises(BusError, match="lock supplied is invalid"):
            await transaction.commit()
        offer = await namespace.submit(entity, 0, Take(plain.queue(0), 9))
        assert texts(offer.items) == ["old"]
