"""An hour's wait and a lost lock, tested without waiting. Run it with `pytest examples/testing`."""

from datetime import timedelta

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import MessageLockLostError


def test_a_reminder_comes_after_an_hour_and_survives_a_lost_lock(trunkline):
    trunkline.admin().create_queue("reminders")
    client = trunkline.client()
    sender = client.get_queue_sender("reminders")
    receiver = client.get_queue_receiver("reminders", max_wait_time=30)

    sender.schedule_messages(ServiceBusMessage("pay"), trunkline.now() + timedelta(hours=1))
    trunkline.advance(minutes=55)
    assert receiver.peek_messages()[0].state.name == "SCHEDULED"

    trunkline.advance(minutes=5)
    first = next(receiver)
    assert str(first) == "pay"

    trunkline.advance(minutes=2)  # the handler is slow, and the lock lasts for one minute
    with pytest.raises(MessageLockLostError):
        receiver.complete_message(first)

    second = next(receiver)
    assert (str(second), second.delivery_count) == ("pay", 1)
    receiver.complete_message(second)
