"""Microsoft's SDK at work through every site, and a record of what was confirmed to it.

Each sender puts every message into two queues. `flowing` is received at once. `kept` is received
only at the end, so each of its messages has to outlast all the faults that follow it.
"""

import itertools
import random
import threading
import time
from contextlib import suppress

from azure.servicebus import ServiceBusClient, ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusError

from tests.support.waiting import DEADLINE_S, wait_until

LARGE_BYTES = 1_200_000
_LARGE_EVERY = 50
_PAUSE_S = 0.15
_PATIENCE_S = 3


def body_of(message_id):
    is_large = message_id.startswith("kept") and int(message_id.split("/")[2]) % _LARGE_EVERY == 0
    return random.Random(message_id).randbytes(LARGE_BYTES if is_large else 100)


class Ledger:
    def __init__(self, connection_strings, ca_file):
        """`connection_strings` has one for each site."""
        self.accepted, self.completed = {}, {}  # when each message's was confirmed
        self._attempted, self._delivered, self._violations = set(), set(), []
        self._connection_strings, self._ca_file = connection_strings, ca_file
        self._is_sending = True
        self._senders = [self._repeat(self._send, site) for site in connection_strings]
        for site in connection_strings:
            self._repeat(self._receive, site)

    def serves(self):
        """Waits until messages have been accepted and completed after this call."""
        now_s = time.monotonic()
        wait_until(
            lambda: all(
                sum(at_s > now_s for at_s in list(times.values())) >= 10
                for times in (self.accepted, self.completed)
            ),
            what="the bus to serve",
            interval_s=0.2,
        )

    def longest_pause_s(self, since_s):
        """In which no send was confirmed, or no completion."""
        return max(
            later - earlier
            for times in (self.accepted, self.completed)
            for earlier, later in itertools.pairwise(
                [since_s, *sorted(t for t in list(times.values()) if t > since_s), time.monotonic()]
            )
        )

    def confirmed(self):
        return len(self.accepted) + len(self.completed)

    def close(self):
        """Receives all that is left, and judges."""
        self._is_sending = False
        for sender in self._senders:
            sender.join(DEADLINE_S)
        with (
            self._client(next(iter(self._connection_strings))) as client,
            client.get_queue_receiver("kept", receive_mode="receiveanddelete") as receiver,
        ):
            while messages := receiver.receive_messages(100, max_wait_time=2 * _PATIENCE_S):
                for message in messages:
                    self._note_delivery(message, opened_s=0)
        with suppress(AssertionError):
            wait_until(lambda: self._delivered.issuperset(self.accepted), interval_s=0.2)
        assert not self.accepted.keys() - self._delivered, "Accepted messages were lost."
        assert self._delivered <= self._attempted
        assert not self._violations, self._violations
        large = sum(len(body_of(each)) == LARGE_BYTES for each in self.accepted)
        assert large
        print(f"{len(self.accepted)} accepted, {large} large, {len(self.completed)} completed")

    def _client(self, site):
        return ServiceBusClient.from_connection_string(
            self._connection_strings[site], connection_verify=str(self._ca_file), retry_total=0
        )

    def _repeat(self, work, site):
        numbers = itertools.count()

        def run():
            while self._is_sending or work == self._receive:
                try:
                    with suppress(ServiceBusError), self._client(site) as client:
                        work(client, site, numbers)
                except Exception as error:
                    print(f"The SDK raised {error!r} through {site}.")
                time.sleep(0.3)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def _send(self, client, site, numbers):
        with client.get_queue_sender("flowing") as flowing, client.get_queue_sender("kept") as kept:
            while self._is_sending:
                number = next(numbers)
                for queue, sender in (("flowing", flowing), ("kept", kept)):
                    self._attempted.add(name := f"{queue}/{site}/{number}")
                    message = ServiceBusMessage(body_of(name), message_id=name)
                    sender.send_messages(message, timeout=_PATIENCE_S)
                    self.accepted[name] = time.monotonic()
                time.sleep(_PAUSE_S)

    def _receive(self, client, site, _):
        opened_s = time.monotonic()
        with client.get_queue_receiver("flowing") as receiver:
            # A connection to a dead site is silent, and so is replaced.
            while messages := receiver.receive_messages(max_wait_time=_PATIENCE_S):
                self._note_delivery(messages[0], opened_s)
                receiver.complete_message(messages[0])
                if messages[0].message_id in self.completed:
                    self._violations.append(f"{messages[0].message_id} was completed twice")
                self.completed[messages[0].message_id] = time.monotonic()

    def _note_delivery(self, message, opened_s):
        name = message.message_id
        self._delivered.add(name)
        if b"".join(message.body) != body_of(name):
            self._violations.append(f"{name} has another body")
        if self.completed.get(name, opened_s) < opened_s:
            self._violations.append(f"{name} came back after its completion")
