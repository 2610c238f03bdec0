"""Applications that move between the sides, an operator, and the runners."""

import asyncio
from contextlib import AsyncExitStack, suppress

from tests.remote.support import cancel_scheduled, receive_deferred, schedule
from tests.simulation.clients import TIMEOUT_S, Client, encoded, outcome_of
from tests.simulation.model import DONE, Broken
from tests.simulation.sites import Program
from trunkline.amqp.message import Message
from trunkline.amqp.types import Timestamp
from trunkline.federation.feeds.carrier import carry
from trunkline.federation.feeds.pairing import pair
from trunkline.federation.feeds.standing import standings
from trunkline.model.operations import MessageState, Purge, Redrive, Search, Selection
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.endpoint import Endpoint
from trunkline.remote.errors import RemoteError
from trunkline.remote.mirror import RemoteSide
from trunkline.routing.scan import LISTING, Scan
from trunkline.servicebus import annotations
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.mirroring import WHOLE

DEAD = "/$DeadLetterQueue"
_HOUR_MS = 3_600_000


def copy_of(message, place):
    return message.properties.message_id, place, message.application_properties.get("RuleName")


async def connections_to(world, exits, sites):
    connections = []
    for site in sites:
        endpoint = Endpoint.from_connection_string(world.random.choice(site.nodes).address())
        connection = await RemoteConnection.open(endpoint, TIMEOUT_S, 3 * TIMEOUT_S)
        connections.append(await exits.enter_async_context(connection))
    return connections


def sides_of(connections):
    return [RemoteSide(connection, WHOLE) for connection in connections]


class Runner(Program):
    def __init__(self, world, name, link, sites, after):
        """`after` is the runner of the link before it in the chain."""
        super().__init__(world.loop, name)
        self.has_paired = False
        self._world, self._link, self._sites, self._after = world, link, sites, after

    async def run(self):
        working = asyncio.create_task(self._work())
        await self.stopping.wait()
        working.cancel()
        await asyncio.wait([working])

    async def _work(self):
        world = self._world
        while True:
            await asyncio.sleep(world.random.uniform(0, 0.5))
            if world.loop.time() < world.paired_at_s or (
                self._after and not self._after.has_paired
            ):
                continue
            try:
                async with AsyncExitStack() as exits:
                    connections = await connections_to(world, exits, self._sites)
                    sides = sides_of(connections)
                    await pair(self._link, *sides, one_way=world.is_one_way)
                    self.has_paired = True
                    world.model.pair()
                    if world.administrators:
                        await world.administrators.carry(self._link, connections, sides)
                    else:
                        await carry(self._link, *sides)
            except BusError as error:
                world.note(f"{self.name}: {error}")


class Witness:
    """Asks whether the links are in step, along the chain and back."""

    def __init__(self, world):
        self.world = world

    async def run(self):
        while True:
            with suppress(BusError):
                async with AsyncExitStack() as exits:
                    sites = self.world.sites.values()
                    sides = sides_of(await connections_to(self.world, exits, sites))
                    while True:
                        await self._look(sides)
                        await asyncio.sleep(self.world.random.uniform(0.1, 1))
            await asyncio.sleep(0.5)

    async def _look(self, sides):
        world, began = self.world, self.world.note("asking whether all is in step")
        links = [(f"link-{at}", sides[at], sides[at + 1]) for at in range(len(sides) - 1)]
        for link in links + links[-2::-1]:
            if not all(each.in_step for each in await standings(*link)):
                return
        world.model.barrier(began)
        world.in_step_since = began


class Roaming(Client):
    """Works at the side that is in use, and goes to another when that changes."""

    def __init__(self, world, route):
        super().__init__(world, None)
        self.route = route

    def address(self):
        self.site = self.world.choose_side()
        return super().address()

    def stays(self):
        self.finished = self.world.calm
        return not self.finished and self.site in self.world.in_use

    def begin(self, what, copies=()):
        return self.model.begin(self.site.name, what, copies)

    def delivered(self, received, place, is_in_order=False):
        copy = copy_of(received.message, place)
        granted = self.world.granted(received.tag)
        sequence = received.sequence_number if is_in_order else None
        self.model.deliver(self.site.name, copy, granted, sequence)
        return copy


class Producer(Roaming):
    async def work(self, bus):
        sender = await bus.sender(self.route.entry)
        while self.stays() and not sender.link.ended:
            await asyncio.gather(*[self._send(sender) for _ in range(self.random.randint(1, 3))])
            await self.pause(self.world.pace_s / 2)

    def _send(self, sender):
        route, random, message_id = self.route, self.random, self.world.new_id()
        key, subject = random.choice(route.keys), random.choice(["red", "blue"])
        marks = {annotations.PARTITION_KEY: key} if key and not route.sessions else {}
        lane = (self.site.name, key) if key or not route.partitioned else None
        if random.random() < 0.2:
            due_s = self.world.loop.wall_time() + random.uniform(0, 3)
            marks[annotations.SCHEDULED_ENQUEUE_TIME], lane = Timestamp(due_s * 1000), None
        request = self.begin(f"send {message_id} to {route.entry}, key {key}")
        self.model.send(request, message_id, route.copies(message_id, subject), lane)
        ttl_ms = random.choice([None, None, 20, 2000]) if route.expires else None
        self.model.sent[message_id].expires = ttl_ms is not None
        session = key if route.sessions else None
        data = encoded(message_id, session=session, subject=subject, ttl_ms=ttl_ms, marks=marks)
        return self.record(request, sender.send([data]))


class Repeater(Roaming):
    """Relies on duplicate detection: it sends again after a failure, and now and then anyway."""

    _id = None

    async def work(self, bus):
        sender = await bus.sender(self.route.entry)
        while self.stays():
            message_id = self._id = self._id or self.world.new_id()
            request = self.begin(f"send {message_id} to {self.route.entry}")
            self.model.send(request, message_id, self.route.copies(message_id, "blue"))
            [error] = await self.record(request, sender.send([encoded(message_id, subject="blue")]))
            if error or self.world.chance(0.4):
                return
            self._id = None
            await self.pause(self.world.pace_s / 4)


class Scheduler(Roaming):
    """Cancels, at whichever side, by the number that another gave."""

    def __init__(self, world, route):
        super().__init__(world, route)
        self._waiting = []

    async def work(self, bus):
        operations, route = bus.operations(self.route.entry), self.route
        while self.stays() and self.world.chance(0.8):
            await self.pause(self.world.pace_s / 2)
            if self._waiting and self.world.chance(0.5):
                number, copies, request = self._waiting.pop(0)
                if self.world.is_certain(request):
                    call = cancel_scheduled(operations, [number])
                    await self.attempt(self.begin("cancel", copies), call)
                continue
            message_id = self.world.new_id()
            request, copies = self.begin(f"schedule {message_id}"), route.copies(message_id, "blue")
            self.model.send(request, message_id, copies)
            due_ms = int(self.world.loop.wall_time() * 1000) + self.random.choice([2000, _HOUR_MS])
            data = encoded(message_id, subject="blue", session="a" if route.sessions else None)
            try:
                [number] = await schedule(operations, [data], due_ms)
            except RemoteError as error:
                self.model.end(request, outcome_of(error))
                raise
            self.model.end(request, DONE)
            self._waiting.append((number, copies, request))


class Consumer(Roaming):
    def __init__(self, world, route, place, path=None, verdicts=()):
        super().__init__(world, route)
        self.place, self.path = place, path or place
        self._verdicts = ["complete"] * 3 + ["abandon", *verdicts]

    async def work(self, bus):
        receiver = await bus.receiver(self.path, 0)
        while self.stays():
            await self.handle(receiver, await receiver.receive(self.random.randint(1, 3), 1))
            await self.pause(self.world.pace_s / 2)
            await self.fetch_deferred(bus)

    async def handle(self, receiver, batch):
        is_in_order = self.path == self.place and self.place not in self.route.unordered
        copies = [self.delivered(received, self.place, is_in_order) for received in batch]
        await self.pause(self.world.think_s())
        settlements = []
        for received, copy in zip(batch, copies, strict=True):
            verdict = self.random.choice(self._verdicts)
            request = self.begin(verdict, [copy])
            settlements.append(self.record(request, getattr(receiver, verdict)([received])))
            if verdict == "defer":
                self.world.deferred.append((self.path, received.sequence_number, copy, request))
        await asyncio.gather(*settlements)

    async def fetch_deferred(self, bus):
        known = [each for each in self.world.deferred if each[0] == self.path]
        if not known or self.world.chance(0.6):
            return
        _, number, copy, deferral = self.random.choice(known)
        operations = bus.operations(self.path)
        try:
            [received] = await receive_deferred(operations, [number])
        except RemoteError as error:
            if error.fault is Fault.MESSAGE_NOT_FOUND:
                return
            raise
        if self.delivered(received, self.place) != copy and self.world.is_certain(deferral):
            raise Broken("numbers", f"{number:#x} was {copy}, and {self.site.name} gave another")
        call = operations.update_disposition([received.lock_token], "completed")
        await self.attempt(self.begin("complete", [copy_of(received.message, self.place)]), call)


class SessionConsumer(Consumer):
    async def work(self, bus):
        while self.stays():
            receiver = await bus.session(self.path, self.random.choice("abc"), 0)
            async with receiver:
                await self.handle(receiver, await receiver.receive(2, 0.2))
                value = self.random.choice([b"", b"", b"clear"]) + self.world.new_id().encode()
                request = self.model.write_state(self.site.name, receiver.session_id, value)
                state = None if value.startswith(b"clear") else value
                call = bus.operations(self.path).set_session_state(receiver.session_id, state)
                await self.attempt(request, call)
            await self.pause(self.world.pace_s / 2)


class Operator:
    """Purges and redrives, on a node itself since the simulation has no HTTP."""

    def __init__(self, world, path):
        self.world, self._path = world, path

    async def run(self):
        world = self.world
        while True:
            await asyncio.sleep(world.random.uniform(0, 3))
            site = world.choose_side()
            node = world.random.choice(site.nodes)
            if world.calm:
                return
            if node.namespace and node.process.alive:
                node.process.spawn(self._act(site, node.namespace))

    async def _act(self, site, namespace):
        world, entity = self.world, namespace.find(self._path)
        what = world.random.choice(["purge", "redrive", "redrive"])
        states = [MessageState.DEAD] if what == "redrive" else list(MessageState)[:4]
        with suppress(BusError):
            found = (await scan(namespace, entity, Selection(states), Search)).found
            for each in world.random.sample(found, min(len(found), 2)):
                copy = copy_of(Message.decode(each.delivery.data), self._path)
                request = world.model.begin(site.name, what, [copy])
                selection = Selection([each.state], sequences=[each.delivery.sequence])
                command = Purge if what == "purge" else lambda chunk: Redrive(chunk, None)
                if (await scan(namespace, entity, selection, command)).matched:
                    world.model.end(request, DONE)


async def scan(namespace, entity, selection, command):
    walk = Scan(namespace, entity, selection)
    cursor, _ = await walk.begin()
    total, cursor = await walk.advance(cursor, command, LISTING, 10_000)
    while cursor.next_index() is not None:
        more, cursor = await walk.advance(cursor, command, LISTING, 10_000)
        total.found += more.found
        total.matched += more.matched
    return total
