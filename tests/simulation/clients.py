"""Applications. They speak AMQP through `trunkline.remote`, and tell the model all they learn."""

import asyncio
from contextlib import suppress

from tests.remote.support import receive_deferred
from tests.simulation.model import DONE, REFUSED, UNKNOWN, Broken, Delivery
from tests.support.transactions import Controller
from trunkline.amqp.message import Header, Message, Properties, data_body, read_data
from trunkline.amqp.states import ACCEPTED, Modified, Transactional
from trunkline.amqp.termini import Source
from trunkline.amqp.types import Described, Symbol, Timestamp
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.endpoint import Endpoint
from trunkline.remote.errors import OutcomeUnknown, Refused, RemoteError
from trunkline.remote.links import check
from trunkline.servicebus import annotations

TIMEOUT_S = 8
_DEFERRED = 1


def outcome_of(error):
    return DONE if error is None else UNKNOWN if isinstance(error, OutcomeUnknown) else REFUSED


def encoded(message_id, *, session=None, subject=None, ttl_ms=None, marks=None):
    return Message(
        header=Header(ttl=ttl_ms),
        annotations=marks or {},
        properties=Properties(message_id, subject=subject, group_id=session),
        body=data_body(_body(message_id)),
    ).encode()


def _body(message_id):
    return f"the body of {message_id}".encode()


class Client:
    """Connects to any node of its site, and again whenever something fails."""

    def __init__(self, world, site):
        self.world, self.site = world, site
        self.model, self.random = world.model, world.random
        self.finished = False

    async def run(self):
        while not self.finished:
            with suppress(RemoteError):
                endpoint = Endpoint.from_connection_string(self.address())
                async with await RemoteConnection.open(endpoint, TIMEOUT_S, 3 * TIMEOUT_S) as bus:
                    await self.work(bus)
            await self.pause(0.5)

    def address(self):
        return self.random.choice(self.site.nodes).address()

    async def work(self, bus):
        raise NotImplementedError

    async def pause(self, mean_s):
        await asyncio.sleep(self.random.uniform(0, 2 * mean_s))

    def record(self, request, outcomes):
        outcomes.add_done_callback(
            lambda _: self.model.end(request, outcome_of(outcomes.result()[0]))
        )
        return outcomes

    async def attempt(self, request, call):
        try:
            await call
        except RemoteError as error:
            self.model.end(request, outcome_of(error))
            raise
        self.model.end(request, DONE)


class Producer(Client):
    """Sends bursts for as long as there are faults, and never repeats a message."""

    def __init__(self, world, route):
        super().__init__(world, route.site)
        self.route = route

    async def work(self, bus):
        sender = await bus.sender(self.route.entry)
        while not self.world.calm:
            burst = [self._send(sender) for _ in range(self.random.randint(1, 3))]
            await asyncio.gather(*burst)
            if sender.link.ended:
                return
            await self.pause(self.world.pace_s)
        self.finished = True

    def _send(self, sender):
        route, random = self.route, self.random
        ids = [self.world.new_id() for _ in range(random.choice([1, 1, 3]))]
        key = random.choice(route.keys)
        request = self.model.begin(f"send {ids} to {route.entry}, key {key}", sender.link.name)
        messages = []
        for message_id in ids:
            marks = {annotations.PARTITION_KEY: key} if key and not route.sessions else {}
            lane = (route.entry, key) if route.keeps_order(key) else None
            if random.random() < 0.1:
                due_s = self.world.loop.wall_time() + random.uniform(0, 3)
                marks[annotations.SCHEDULED_ENQUEUE_TIME], lane = Timestamp(due_s * 1000), None
            subject = random.choice(["red", "blue"])
            self.model.send(request, message_id, route.places(subject), lane)
            ttl_ms = random.choice([None, 20, 2000]) if route.expires else None
            session = key if route.sessions else None
            messages.append(
                encoded(message_id, session=session, subject=subject, ttl_ms=ttl_ms, marks=marks)
            )
        send = sender.send if len(ids) == 1 else sender.send_batch
        return self.record(request, send(messages))


class Repeater(Producer):
    """Sends each message until it is accepted, and relies on duplicate detection."""

    _pending = None

    async def work(self, bus):
        sender = await bus.sender(self.route.entry)
        while self._pending or not self.world.calm:
            if self._pending is None:
                message_id = self.world.new_id()
                self._pending = self.model.begin(f"send {message_id} until it is accepted")
                self.model.send(self._pending, message_id, self.route.places(None))
            copies = [encoded(self._pending.messages[0].id)] * self.random.randint(1, 2)
            await check(sender.send(copies))
            self.model.end(self._pending, DONE)
            self._pending = None
            await self.pause(self.world.pace_s / 2)
        self.finished = True


class Trespasser(Client):
    """Has a key that is wrong, or lacks the right."""

    def __init__(self, world, route):
        super().__init__(world, route.site)
        self._route = route
        self._key = self.random.choice([("listen", None), ("send", None), ("root", "wrong")])

    def address(self):
        return self.random.choice(self.site.nodes).address(*self._key)

    async def work(self, bus):
        self.finished = self.world.calm or self.random.random() < 0.5
        if self._key[0] == "send":
            await bus.operations(self._route.entry).peek()
        else:
            await bus.sender(self._route.entry)
        raise Broken("access", f"the key {self._key} was let in")


class Consumer(Client):
    """Never polls, so a wake-up that the broker forgets shows as a lack of progress."""

    def __init__(self, world, site, place, path, verdicts=()):
        super().__init__(world, site)
        self.place, self.path = place, path
        self._verdicts = ["complete"] * 5 + ["abandon", *verdicts]

    async def work(self, bus):
        receiver = await bus.receiver(self.path, self.random.choice([0, 1, 5]))
        while True:
            await self.handle(bus, receiver, await self.receive(receiver))

    async def receive(self, receiver, timeout_s=None, session=None):
        received = await receiver.receive(self.random.randint(1, 4), timeout_s)
        return [(each, self.delivered(each, session)) for each in received]

    def delivered(self, received, session=None):
        message = received.message
        message_id, granted = message.properties.message_id, self.world.granted(received.tag)
        delivery = Delivery(
            message_id, self.place, self.path, received.sequence_number, granted, session
        )
        self.model.deliver(delivery, read_data(message.body) == _body(message_id))
        return delivery

    async def handle(self, bus, receiver, batch):
        await self.pause(self.world.think_s())
        settlements = []
        for received, delivery in batch:
            verdict = "complete" if self.world.calm else self.random.choice(self._verdicts)
            request = self.settling(delivery, verdict)
            settlements.append(self.record(request, getattr(receiver, verdict)([received])))
        await asyncio.gather(*settlements)

    def settling(self, delivery, verdict):
        delivery.verdict = verdict
        delivery.settlement = self.model.begin(f"{verdict} {delivery.id} in {self.path}")
        return delivery.settlement


class SelectingConsumer(Consumer):
    """Takes only the messages of one subject."""

    def __init__(self, world, site, path, subject, verdicts=()):
        super().__init__(world, site, path, path, verdicts)
        self._subject = subject

    async def work(self, bus):
        # Equality passes over an unreadable message undecoded, so one subject must do without it.
        text = "JMSType LIKE 'b%'" if self._subject == "blue" else f"JMSType = '{self._subject}'"
        selector = Described(Symbol("apache.org:selector-filter:string"), text)
        source = Source(self.path, filter={Symbol("jms-selector"): selector})
        receiver = await bus.receiver(self.path, self.random.choice([0, 1, 5]), source=source)
        while True:
            await self.handle(bus, receiver, await self.receive(receiver))

    def delivered(self, received, session=None):
        if received.message.properties.subject != self._subject:
            raise Broken("nothing invented", f"a selector for {self._subject} gave another")
        return super().delivered(received, session)


class DeferredConsumer(Consumer):
    """Finds deferred messages by peeking, and completes them through `$management`."""

    async def work(self, bus):
        operations = bus.operations(self.path)
        while True:
            await self.pause(2)
            for peeked in await operations.peek(0, 100):
                state = peeked.message.annotations.get(annotations.MESSAGE_STATE)
                if state == _DEFERRED:
                    [received] = await receive_deferred(operations, [peeked.sequence_number])
                    request = self.settling(self.delivered(received), "complete")
                    call = operations.update_disposition([received.lock_token], "completed")
                    await self.attempt(request, call)


class SessionConsumer(Consumer):
    async def work(self, bus):
        while True:
            receiver = await bus.session(self.path, None, self.random.choice([0, 2]), wait_s=1000)
            if receiver is not None:
                async with receiver:
                    await self._hold(bus, receiver)

    async def _hold(self, bus, receiver):
        session, operations = receiver.session_id, bus.operations(self.path)
        name = f"{self.path}/{session}"
        if self.random.random() < 0.5:
            request = self.model.begin(f"get {name}")
            self.model.read_state(name, request, await operations.session_state(session))
        wait_s = self.random.choice([0.1, 1.5])
        while batch := await self.receive(receiver, wait_s, (session, receiver.link.name)):
            await self.handle(bus, receiver, batch)
            if self.random.random() < 0.3:
                state = self.world.new_id().encode()
                request = self.model.write_state(name, state)
                await self.attempt(request, operations.set_session_state(session, state))


class Transactor(Consumer):
    """Completes each message and sends two to another queue, in one transaction."""

    def __init__(self, world, site, path, target):
        super().__init__(world, site, path, path)
        self._target = target

    async def work(self, bus):
        receiver = await bus.receiver(self.path)
        controller = await Controller.open(bus, receiver, self.path, self._target)
        while True:
            for received, delivery in await self.receive(receiver):
                await self.pause(self.world.think_s())
                await self._transact(controller, receiver, received, delivery)

    async def _transact(self, controller, receiver, received, delivery):
        txn_id = await controller.declare()
        ids = [self.world.new_id(), self.world.new_id()]
        request = self.settling(delivery, "complete")
        self.world.note(f"#{request.began} is a transaction that also sends {ids}")
        for message_id in ids:
            self.model.send(request, message_id, [self._target])
        request.outcome = REFUSED  # until a commit is asked for
        steps = [receiver.settle([received], Transactional(txn_id, ACCEPTED))]
        steps += [controller.send(txn_id, encoded(message_id)) for message_id in ids]
        if self.random.random() < 0.7:  # otherwise the commit follows its steps unanswered
            await asyncio.wait(steps)
            await self.pause(self.world.think_s())
        if receiver.link.ended or controller.ended:
            raise receiver.unavailable()
        if not self.world.calm and self.random.random() < 0.15:
            await controller.discharge(txn_id, fail=True)
        else:
            request.outcome = UNKNOWN
            await self.attempt(request, controller.discharge(txn_id, fail=False))


class JmsSession(Consumer):
    """Completes a few messages and sends to any of its routes, in one transaction, as Qpid does."""

    def __init__(self, world, site, path, routes):
        super().__init__(world, site, path, path)
        self._routes = routes

    async def work(self, bus):
        source = Source(self.path, default_outcome=Modified(True))
        receiver = await bus.receiver(self.path, self.random.choice([0, 4]), source=source)
        targets = [route.entry for route in self._routes]
        controller = await Controller.open_as_jms(bus, receiver, targets)
        while True:
            txn_id = await controller.declare()
            batch = await self.receive(receiver)
            with suppress(Refused):  # the session goes on after a rollback
                await self._transact(controller, txn_id, receiver, batch)

    async def _transact(self, controller, txn_id, receiver, batch):
        request = self.model.begin(f"transact {[delivery.id for _, delivery in batch]}")
        request.outcome = REFUSED  # until a commit is asked for
        for _, delivery in batch:
            delivery.verdict, delivery.settlement = "complete", request
        ids = [received.delivery_id for received, _ in batch]
        receiver.link.settle(ids, Transactional(txn_id, ACCEPTED))
        steps = [
            self._send(controller, txn_id, request, receiver.link.name)
            for _ in range(self.random.randint(1, 4))
        ]
        if self.random.random() < 0.5:
            await asyncio.wait(steps)
            await self.pause(self.world.think_s())
        if receiver.link.ended or controller.ended:
            raise receiver.unavailable()
        if not self.world.calm and self.random.random() < 0.1:
            await controller.discharge(txn_id, fail=True)
        else:
            request.outcome = UNKNOWN
            await self.attempt(request, controller.discharge(txn_id, fail=False))

    def _send(self, controller, txn_id, request, session):
        route, message_id = self.random.choice(self._routes), self.world.new_id()
        key = self.random.choice(route.keys)
        self.world.note(f"#{request.began} sends {message_id} to {route.entry}, key {key}")
        lane = (session, key) if route.keeps_order(key) else None
        self.model.send(request, message_id, route.places(None), lane)
        return controller.send(txn_id, encoded(message_id, session=key), route.entry)
