import time

import pytest
from azure.servicebus import ServiceBusMessage

from tests.support.waiting import DEADLINE_S


class Queue:
    """A queue in the sandbox, through the official SDK without its retries."""

    def __init__(self, sandbox, name, **settings):
        self.name = name
        self.admin = sandbox.admin()
        self.admin.create_queue(name, **settings)
        self.client = sandbox.client(retry_total=0)
        self.sender = self.client.get_queue_sender(name)

    def send(self, body="", **fields):
        self.sender.send_messages(ServiceBusMessage(body, **fields))

    def receiver(self, **options):
        return self.client.get_queue_receiver(self.name, max_wait_time=DEADLINE_S, **options)

    def counts(self):
        return self.admin.get_queue_runtime_properties(self.name)

    @property
    def active(self):
        return self.counts().active_message_count


@pytest.fixture
def make_queue(trunkline, monkeypatch):
    # The SDK sleeps for half a second to open each link, and up to one to close it.
    sleep = time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(seconds / 10))
    return lambda name="q", **settings: Queue(trunkline, name, **settings)


@pytest.fixture
def queue(make_queue):
    return make_queue()
