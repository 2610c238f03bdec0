"""An attach states only what is in force, and what it cannot have is refused."""

from datetime import UTC, datetime, timedelta

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusError

from tests.gateway.by_hand import (
    ABANDONED,
    ACCEPTED,
    DEAD_LETTERED,
    RELEASED,
    Refused,
    Wire,
    described,
    message,
    source,
    stated,
)
from trunkline.amqp import frames
from trunkline.amqp.types import Array, Described, Symbol, UInt

SELECTOR = {Symbol("jms-selector"): Described(Symbol("apache.org:selector-filter:string"), "a = 1")}


@pytest.fixture
def queue(admin, wire, name):
    admin.create_queue(name)
    wire.send_message(wire.sender(name), message("m"))
    return name


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"distribution_mode": Symbol("lend")}, "distribution mode 'lend'"),
        ({"filter": {Symbol("path"): Described(Symbol("example:xpath"), "/a")}}, "filter 'path'"),
        ({"filter": {Symbol("com.microsoft:session-filter"): None} | SELECTOR}, "within a session"),
        ({"default_outcome": ACCEPTED}, "default outcome"),
        ({"default_outcome": DEAD_LETTERED}, "default outcome"),
        ({"default_outcome": described(0x27, True, True)}, "default outcome"),
    ],
)
def test_a_source_that_cannot_be_had_is_refused(wire, queue, fields, named):
    with pytest.raises(Refused, match=f"amqp:not-implemented: .*{named}"):
        wire.receiver(queue, **fields)
    assert wire.receive(wire.receiver(queue)).message.header.delivery_count == 0


def test_so_is_a_resumed_link(wire, queue):
    with pytest.raises(Refused, match="Resuming"):
        wire.sender(queue, unsettled={b"tag": None})
    via = {Symbol("com.microsoft:transfer-destination-address"): "other"}
    with pytest.raises(Refused, match="via another entity"):
        wire.sender(f"{queue}/$management", properties=via)


def test_wishes_that_do_not_hold_are_left_out_of_the_answer(wire, queue):
    receiver = wire.receiver(
        queue,
        durable=UInt(2),
        expiry_policy=Symbol("never"),
        timeout=UInt(9),
        outcomes=Array(Symbol, ["amqp:accepted:list", "example:shredded:list"]),
        capabilities=Symbol("shared"),
    )
    assert stated(wire.answers[receiver][5]) == {
        "address": queue,
        "expiry_policy": "link-detach",
        "distribution_mode": "move",
        "outcomes": ["amqp:accepted:list"],
    }
    target = described(0x29, queue, UInt(2), Symbol("never"), None, None, None, Symbol("topic"))
    answer = wire.answers[wire.attach(source("here"), target, False, modes=(0, 1))]
    assert answer[4] == 0
    assert [field for field in answer[6].value if field] == [queue, "link-detach"]
    [offered] = wire.answers[wire.coordinator(Symbol("amqp:distributed-transactions"))][6].value
    assert "amqp:local-transactions" in offered and "amqp:distributed-transactions" not in offered


@pytest.mark.parametrize(("default", "count"), [(RELEASED, 0), (ABANDONED, 1)])
@pytest.mark.parametrize("ending", ["detach", "settle"])
def test_the_default_outcome_applies_where_none_is_given(wire, queue, default, count, ending):
    receiver = wire.receiver(queue, default_outcome=default)
    received = wire.receive(receiver)
    if ending == "detach":
        wire.write(frames.DETACH, [receiver, True])
    else:
        wire.dispose(received, None, settled=True)
    assert wire.receive(wire.receiver(queue)).message.header.delivery_count == count


def test_an_outcome_that_is_none_for_a_message_is_refused(wire, queue):
    with pytest.raises(Refused, match="accepted, rejected, released or modified"):
        wire.settle(wire.receive(wire.receiver(queue)), described(0x33, b"txn"))


def test_a_resumed_transfer_is_not_taken_for_a_new_message(wire, queue):
    sender = wire.sender(queue)
    wire.transfer(sender, message("again"), resume=True)
    assert wire.detached(sender).condition == "amqp:not-implemented"
    assert [each.text for each in wire.peek(queue)] == ["m"]


def test_credit_cannot_be_given_in_a_transaction(wire, queue):
    receiver = wire.receiver(queue)
    wire.flow(receiver, 1, {Symbol("txn-id"): wire.declare(wire.coordinator())})
    assert wire.detached(receiver).condition == "amqp:not-implemented"
    assert wire.receive(wire.receiver(queue)).text == "m"


@pytest.mark.parametrize("product", [None, "azsdk-net-Messaging.ServiceBus"])
def test_a_receiver_on_a_topic_is_refused_at_the_attach(server, admin, name, product):
    admin.create_topic(name)
    with Wire(server, product) as wire:
        with pytest.raises(Refused, match="not-allowed: Cannot receive from the topic"):
            wire.receiver(f"/{name}")
        assert wire.peek(name) == []


def test_the_python_sdk_peeks_at_a_topic_and_cannot_receive_from_it(server, admin, name):
    admin.create_topic(name)
    with server.client() as client:
        later = datetime.now(UTC) + timedelta(hours=1)
        client.get_topic_sender(name).schedule_messages(ServiceBusMessage("m"), later)
        with client.get_queue_receiver(name) as receiver:
            assert [str(each) for each in receiver.peek_messages()] == ["m"]
            with pytest.raises(ServiceBusError, match="Cannot receive from the topic"):
                receiver.receive_messages(max_wait_time=30)


def test_the_sentences_that_clients_match(wire, admin, name):
    for address in (name, f"{name}/$management"):
        with pytest.raises(Refused) as refusal:
            wire.receiver(address)
        sentence = f"The messaging entity 'sb://bus.example/{name}' could not be found."
        assert sentence in refusal.value.description
    admin.create_queue(name, requires_session=True)
    with pytest.raises(Refused, match=r"non-sessionful message receiver\."):
        wire.receiver(name)
