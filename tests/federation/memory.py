"""A connector in memory, whose target fails as a test tells it to."""

import asyncio
from collections import defaultdict

from trunkline.federation import Message, Rejected
from trunkline.federation.connectors import Connector, Delivery, Source, Target


class World:
    def __init__(self):
        self.queues = defaultdict(list)  # unsettled messages, taken or not
        self.dead = []
        self.deliveries = 0
        self.held = 0
        self.down = False
        self.before_send = self.after_send = self.before_settle = self._nothing

    async def _nothing(self, messages):
        pass

    def put(self, path, count, sessions=None):
        for n in range(count):
            session = f"s{n % sessions}" if sessions else None
            self.queues[path].append(Message(str(n), session_id=session, origin=f"{path}/{n}"))

    def bodies(self, path):
        return [message.body.decode() for message in self.queues[path]]


WORLDS = {}


class Memory(Connector):
    memory: str

    def has_dead_letters(self, path):
        return True

    async def source(self, reading):
        return _Source(WORLDS[self.memory], reading.path)

    async def target(self, path):
        if WORLDS[self.memory].down:
            raise ConnectionRefusedError(f"no way to {self.memory}")
        return _Target(WORLDS[self.memory], path)

    async def backlog(self, reading):
        return len(WORLDS[self.memory].queues[reading.path])


class _Source(Source):
    def __init__(self, world, path):
        self.world, self.queue, self.taken = world, world.queues[path], set()

    async def receive(self, count_max):
        while not (fresh := [each for each in self.queue if each not in self.taken][:count_max]):
            await asyncio.sleep(0.005)
        self.taken.update(fresh)
        self.world.deliveries += len(fresh)
        self.world.held += len(fresh)
        return [Delivery(each.copy(), each, each.session_id) for each in fresh]

    async def complete(self, deliveries):
        await self.world.before_settle([delivery.message for delivery in deliveries])
        for delivery in deliveries:
            self.queue.remove(delivery.receipt)
            self.world.held -= 1

    async def dead_letter(self, delivery, why):
        await self.complete([delivery])
        self.world.dead.append((delivery.message.body.decode(), why))

    async def close(self):
        self.world.held = 0


class _Target(Target):
    """Takes each origin once, as a Trunkline namespace does."""

    batch_count = 7

    def __init__(self, world, path):
        self.world, self.queue = world, world.queues[path]

    async def send(self, messages):
        if self.world.down:
            raise ConnectionResetError
        await self.world.before_send(messages)
        refusals = {}
        seen = {message.origin for message in self.queue}
        for index, message in enumerate(messages):
            if message.body == b"unwelcome":
                refusals[index] = Rejected("TargetRefused", "Not here.")
            elif message.origin not in seen:
                self.queue.append(message)
        await self.world.after_send(messages)
        return refusals

    async def close(self):
        pass
