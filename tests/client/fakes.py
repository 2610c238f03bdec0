"""A queue in memory that fails on cue, for tests of policy. Others use real namespaces."""

import itertools
import threading
import time
from datetime import UTC, datetime, timedelta

from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import (
    MessageLockLostError,
    MessageSizeExceededError,
    ServiceBusConnectionError,
)

from trunkline.client.sdk import as_messages, body_bytes

_numbers = itertools.count(1)


class FakeQueue:
    def __init__(self, name="orders"):
        self.name = name
        self.host = f"fake-{next(_numbers)}"
        self.messages = []
        self.locked = {}  # of delivery -> message
        self.sends = []  # The size of each send that was tried.
        self.abandons = 0
        self.error = None
        self.size_max = 256 * 1024
        self.lock_s = 60
        self.answering = threading.Event()
        self.answering.set()
        self.guard = threading.Lock()

    def fail(self, error=None):
        self.error = error or ServiceBusConnectionError(message=f"{self.host} is down.")

    def hang(self):
        self.answering.clear()

    def heal(self):
        self.error = None
        self.answering.set()

    def reach(self):
        self.answering.wait()
        if self.error:
            raise self.error

    def put(self, *ids, **fields):
        self.messages += [ServiceBusMessage(id, message_id=id, **fields) for id in ids]

    def ids(self):
        return [message.message_id for message in self.messages]


class FakeSender:
    def __init__(self, queue):
        self.queue = queue
        self.entity_name = queue.name
        self.fully_qualified_namespace = queue.host

    def send_messages(self, message, timeout=None):
        messages = as_messages(message)
        self.queue.sends.append(len(messages))
        self.queue.reach()
        if sum(map(body_bytes, messages)) > self.queue.size_max:
            raise MessageSizeExceededError()
        self.queue.messages += messages

    def close(self):
        pass


class Delivery:
    def __init__(self, message, lock_s):
        self._message = message
        self.sequence_number = next(_numbers)
        self.enqueued_time_utc = None
        self.locked_until_utc = datetime.now(UTC) + timedelta(seconds=lock_s)

    def __getattr__(self, name):
        return getattr(self._message, name)


class FakeReceiver:
    session = None

    def __init__(self, queue):
        self.queue = queue
        self.entity_path = queue.name
        self.fully_qualified_namespace = queue.host

    def __enter__(self):
        self.queue.reach()

    def receive_messages(self, max_message_count, max_wait_time):
        queue = self.queue
        queue.reach()
        with queue.guard:
            now = datetime.now(UTC)
            queue.locked = {d: m for d, m in queue.locked.items() if d.locked_until_utc > now}
            free = [m for m in queue.messages if m not in queue.locked.values()]
            taken = {Delivery(m, queue.lock_s): m for m in free[:max_message_count]}
            queue.locked |= taken
        if not taken:
            time.sleep(0.01)
        return list(taken)

    def peek_messages(self, sequence_number, timeout):
        self.queue.reach()
        return []

    def complete_message(self, delivery):
        self.queue.reach()
        with self.queue.guard:
            self.queue.messages.remove(self._unlock(delivery))

    def dead_letter_message(self, delivery, **_):
        self.complete_message(delivery)

    def abandon_message(self, delivery):
        self.queue.reach()
        with self.queue.guard:
            self._unlock(delivery)
            self.queue.abandons += 1

    def renew_message_lock(self, delivery):
        self.queue.reach()
        delivery.locked_until_utc = datetime.now(UTC) + timedelta(seconds=self.queue.lock_s)
        return delivery.locked_until_utc

    def close(self):
        pass

    def _unlock(self, delivery):
        if delivery not in self.queue.locked:
            raise MessageLockLostError()
        return self.queue.locked.pop(delivery)
