"""Applications on Microsoft's SDK that use 40 entities, and a ledger of all that they were told."""

import datetime as dt
import itertools
import threading
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusError
from azure.servicebus.management import SqlRuleAction, SqlRuleFilter

LARGE = b"." * 1_200_000
SESSION = "till-7"


@dataclass(frozen=True)
class Entity:
    name: str
    kind: str

    @property
    def subscriptions(self):
        return ("all", "marked") if "topic" in self.kind else (None,)

    @property
    def paths(self):
        return [f"{self.name}/Subscriptions/{s}" if s else self.name for s in self.subscriptions]

    def create(self, admin):
        options = {"enable_partitioning": "partitioned" in self.kind}
        reading = {"requires_session": "sessions" in self.kind, "max_delivery_count": 1000}
        if self.kind == "once":
            options["requires_duplicate_detection"] = True
        if "topic" not in self.kind:
            created = admin.create_queue(self.name, **options, **reading)
            if self.kind == "large":
                admin.update_queue(created, max_message_size_in_kilobytes=2048)
            return
        admin.create_topic(self.name, **options)
        for subscription in self.subscriptions:
            admin.create_subscription(self.name, subscription, **reading)
        admin.delete_rule(self.name, "marked", "$Default")
        rule = {"filter": SqlRuleFilter("1=1"), "action": SqlRuleAction("SET marked = 1")}
        admin.create_rule(self.name, "marked", "mark", **rule)

    def receiver(self, client, subscription):
        options = {"session_id": SESSION} if "sessions" in self.kind else {}
        if subscription:
            return client.get_subscription_receiver(self.name, subscription, **options)
        return client.get_queue_receiver(self.name, **options)


KINDS = [
    *("plain", "partitioned", "sessions", "partitioned sessions", "once", "large"),
    *("fussy", "scheduled", "topic", "partitioned topic sessions"),
]
ENTITIES = [Entity(f"{kind.replace(' ', '-')}-{n}", kind) for n in range(4) for kind in KINDS]


class Ledger:
    """A *copy* is (path, message id). Threads share it, and each change is one step."""

    def __init__(self):
        self.accepted = {}  # copy -> the side that accepted it
        self.tried = {}  # the same, also where the answer was lost
        self.deliveries = []  # (copy, side), in order
        self.finished = set()  # their settlement was confirmed
        self.mirrored = set()  # and the mirror has been in step since
        self.repeats_of_mirrored = []
        self.scheduled = defaultdict(list)  # by entity: numbers of messages for next year

    def delivered(self, copy, side):
        self.deliveries.append((copy, side))
        if copy in self.mirrored:
            self.repeats_of_mirrored.append((copy, side))


class Application:
    """Sends a little more than it receives, to one side at a time. It knows only a host."""

    def __init__(self, entities, ledger):
        self._entities = entities
        self._ledger = ledger
        self._numbers = itertools.count()
        self._links = {}
        self._exits = ExitStack()

    def use(self, name, server):
        with suppress(ServiceBusError):
            self._exits.close()
        self._side, self._links = name, {}
        self._client = self._exits.enter_context(server.client(retry_total=0))

    def close(self):
        with suppress(ServiceBusError):
            self._exits.close()

    def work(self, stop: threading.Event):
        """At least one round."""
        while True:
            for entity in self._entities:
                self._send(entity)
                self._receive(entity, 2)
            if stop.is_set():
                return

    def drain(self, waiting):
        for entity in self._entities:
            while any(waiting(path) for path in entity.paths):
                self._receive(entity, 100)

    def cancel_scheduled(self):
        """By the numbers that they got, from whichever side."""
        for entity in self._entities:
            if numbers := self._ledger.scheduled[entity.name]:
                self._link(entity, "sender").cancel_scheduled_messages(numbers)

    def _link(self, entity, subscription):
        if (entity, subscription) not in self._links:
            is_sender = subscription == "sender"
            client = self._client
            link = (
                client.get_queue_sender(entity.name)
                if is_sender
                else entity.receiver(client, subscription)
            )
            self._links[entity, subscription] = self._exits.enter_context(link)
        return self._links[entity, subscription]

    def _send(self, entity):
        sender, ledger = self._link(entity, "sender"), self._ledger
        ids = [str(next(self._numbers)) for _ in range(3)]
        session = SESSION if "sessions" in entity.kind else None
        messages = [ServiceBusMessage(id, message_id=id, session_id=session) for id in ids]
        copies = dict.fromkeys(itertools.product(entity.paths, ids), self._side)
        ledger.tried.update(copies)
        now = dt.datetime.now(dt.UTC)
        if entity.kind == "scheduled":
            sender.schedule_messages(messages, now + dt.timedelta(seconds=0.5))
            never = ServiceBusMessage("never", message_id="never")
            (number,) = sender.schedule_messages(never, now + dt.timedelta(days=365))
            ledger.scheduled[entity.name].append(number)
        elif entity.kind == "large":
            sender.send_messages(messages[1:])
            is_large = int(ids[0]) % 7 == 0
            sender.send_messages(ServiceBusMessage(LARGE * is_large, message_id=ids[0]))
        else:
            sender.send_messages(messages)
            if entity.kind == "once":
                sender.send_messages(messages)
        ledger.accepted.update(copies)

    def _receive(self, entity, count):
        for subscription, path in zip(entity.subscriptions, entity.paths, strict=True):
            receiver = self._link(entity, subscription)
            received = receiver.receive_messages(count, max_wait_time=0.1)
            for message in received:
                self._ledger.delivered((path, message.message_id), self._side)
            for message in received:
                if entity.kind == "fussy" and int(message.message_id) % 3 == 0:
                    receiver.dead_letter_message(message, reason="Fussy")
                elif entity.kind == "fussy" and int(message.message_id) % 3 == 1:
                    receiver.defer_message(message)
                else:
                    receiver.complete_message(message)
                self._ledger.finished.add((path, message.message_id))
            if received and "sessions" in entity.kind:
                receiver.session.set_state(received[-1].message_id)
