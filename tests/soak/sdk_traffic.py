"""The part of the soak that Microsoft's Python SDK drives.

Each function is a client that runs until it fails or is cancelled. A receiver here settles one
message at a time, and needs about a second for a session, so the rates are low.
"""

import asyncio
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from azure.servicebus import NEXT_AVAILABLE_SESSION, ServiceBusMessage, ServiceBusMessageState
from azure.servicebus.aio import ServiceBusClient
from azure.servicebus.exceptions import OperationTimeoutError

from tests.soak.ledger import body_of

LARGE_BYTES = 1_100_000  # just enough for the payload store


async def publish(soak):
    async with _client(soak) as client, client.get_topic_sender("events") as sender:
        async for turn in soak.turns(0.25):
            ids, colour = soak.ledger.new_ids(5), "blue" if turn % 3 else "red"
            wanted = {"all": True, "even": turn % 2 == 0, "red": colour == "red"}
            places = [f"events/Subscriptions/{name}" for name in wanted if wanted[name]]
            messages = _messages(ids, subject=colour, application_properties={"number": turn})
            with soak.ledger.sending(ids, *places):
                await sender.send_messages(messages)


async def send_large(soak):
    async with _client(soak) as client, client.get_queue_sender("large") as sender:
        async for _ in soak.turns(10):
            ids = soak.ledger.new_ids(1, LARGE_BYTES)
            with soak.ledger.sending(ids, "large"):
                await sender.send_messages(_messages(ids)[0])


async def send_twice(soak):
    async with _client(soak) as client, client.get_queue_sender("unique") as sender:
        async for _ in soak.turns(0.5):
            ids, began = soak.ledger.new_ids(10), time.monotonic()
            with soak.ledger.sending(ids, "unique"):
                await sender.send_messages(_messages(ids))
            if time.monotonic() - began < 5:  # well within the window
                await sender.send_messages(_messages(ids))


async def schedule(soak):
    """Some for soon, and one for tomorrow that is then cancelled."""
    async with _client(soak) as client, client.get_queue_sender("scheduled") as sender:
        async for _ in soak.turns(1):
            (cancelled, *ids), now = soak.ledger.new_ids(6), datetime.now(UTC)
            with soak.ledger.sending(ids, "scheduled"):
                await sender.schedule_messages(_messages(ids), now + timedelta(seconds=1))
            numbers = await sender.schedule_messages(
                _messages([cancelled]), now + timedelta(days=1)
            )
            await sender.cancel_scheduled_messages(numbers)


async def start_sessions(soak):
    async with _client(soak) as client, client.get_queue_sender("sessions") as sender:
        async for _ in soak.turns(3):
            ids = soak.ledger.new_ids(3)
            with soak.ledger.sending(ids, "sessions"):
                await sender.send_messages(_messages(ids, session_id=uuid.uuid4().hex))


async def finish_sessions(soak):
    async with _client(soak) as client:
        while True:
            options = {"session_id": NEXT_AVAILABLE_SESSION, "max_wait_time": 5}
            with suppress(OperationTimeoutError):
                async with client.get_queue_receiver("sessions", **options) as receiver:
                    state = receiver.session.session_id.encode() * 30
                    await receiver.session.set_state(state)
                    if await receiver.session.get_state() != state:
                        soak.ledger.faults.append("a session gave another state than was set")
                    await receiver.session.set_state(None)
                    for message in await receiver.receive_messages(3, 1):
                        await _complete(soak, "sessions", receiver, message)


async def consume(soak, path):
    async with _client(soak) as client, client.get_queue_receiver(path) as receiver:
        while True:
            for message in await receiver.receive_messages(20, 1):
                await _complete(soak, path, receiver, message)


async def make_trouble(soak):
    """Abandons each message once, then defers it. `end_trouble` takes it from there."""
    async with _client(soak) as client, client.get_queue_receiver("troubled") as receiver:
        while True:
            for message in await receiver.receive_messages(20, 1):
                if message.delivery_count:
                    await receiver.defer_message(message)
                else:
                    await receiver.abandon_message(message)


async def end_trouble(soak):
    """Finds the deferred messages, and dead-letters them."""
    async with _client(soak) as client, client.get_queue_receiver("troubled") as receiver:
        while True:
            peeked = await receiver.peek_messages(100, sequence_number=1)
            deferred = [each for each in peeked if each.state == ServiceBusMessageState.DEFERRED]
            numbers = [each.sequence_number for each in deferred]
            for message in await receiver.receive_deferred_messages(numbers):
                await receiver.renew_message_lock(message)
                await receiver.dead_letter_message(message, "Troubled")
            await asyncio.sleep(0.5)


def _client(soak):
    """Without retries, which would send a message twice."""
    return ServiceBusClient.from_connection_string(soak.server.connection_string, retry_total=0)


def _messages(ids, **fields):
    return [ServiceBusMessage(body_of(key), message_id=key, **fields) for key in ids]


async def _complete(soak, place, receiver, message):
    contents = [(message.message_id, b"".join(message.body))]
    with soak.ledger.completing(place, contents):
        await receiver.complete_message(message)
