"""The port between the gateway and one store's broker, where injected faults strike."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from trunkline.cluster.port import copy_result
from trunkline.model import commands
from trunkline.model.catalogue import Catalogue, Entity
from trunkline.model.clock import Alarm
from trunkline.model.commands import Command, Event, Offer, OnEvents, Reply
from trunkline.model.refusals import store_unavailable
from trunkline.model.store import Store
from trunkline.servicebus.errors import BusError, Fault
from trunkline.testing.clock import ResettableClock
from trunkline.testing.connections import current_connection
from trunkline.testing.faults import FaultKind, Injections, LockBreaker, Operation, classify
from trunkline.testing.switchable import SwitchableBroker, refused

_BETWEEN_STORES = (commands.ReadTransfers, commands.AcceptTransfers, commands.AckTransfers)


class FaultyPort:
    """Commands still reach the broker in order: a delay holds back only the reply."""

    def __init__(
        self,
        index: int,
        open_store: Callable[[], Awaitable[Store]],
        catalogue: Catalogue,
        clock: ResettableClock,
        injections: Injections,
    ) -> None:
        self.index = index
        self.broker = SwitchableBroker(index, open_store, catalogue, clock)
        self.transfer_steps = 0  # counts each transfer command's start and end
        self.transfers_open = 0
        self._catalogue = catalogue
        self._clock = clock
        self._injections = injections
        self._locks = LockBreaker()
        self._paused: list[tuple[Command[Any], asyncio.Future[Any]]] | None = None
        self._waits: dict[asyncio.Event, Alarm] = {}
        self._deliveries: dict[int, asyncio.Task[Any]] = {}  # queue -> its latest `deliver`
        self._tasks: set[asyncio.Task[Any]] = set()
        self._outages: dict[asyncio.Task[None], int] = {}  # task -> its end, in ms
        self._kept_down = False
        self.broker.subscribe(self._on_events)

    @property
    def available(self) -> bool:
        return self.broker.available

    def subscribe(self, listener: OnEvents) -> Callable[[], None]:
        return self.broker.subscribe(listener)

    async def start(self) -> None:
        await self.broker.switch(on=True)

    async def stop(self) -> None:
        await self.take_down()
        await self._end_waits()

    async def take_down(self) -> None:
        self._kept_down = True
        await self.broker.switch(on=False)

    async def heal(self) -> None:
        """End the delays and the outage."""
        await self._end_waits()
        self._kept_down = False
        await self.start()

    async def end_outages_due(self) -> None:
        now_ms = self._clock.now_ms()
        if due := [task for task, end_ms in self._outages.items() if end_ms <= now_ms]:
            await asyncio.wait(due)

    def pause(self) -> None:
        """Keep clients' commands from the broker until `resume`."""
        self._paused = []

    def resume(self) -> None:
        paused, self._paused = self._paused or [], None
        for command, future in paused:
            self.broker.submit(command).add_done_callback(partial(copy_result, future))

    def submit(self, command: Command[Reply]) -> asyncio.Future[Reply]:
        if isinstance(command, _BETWEEN_STORES):
            return self._transfer(command)
        if isinstance(command, commands.PayloadsInUse) and self._clock.ahead_ms:
            # Files are dated by the real clock, so a body being uploaded would seem an old orphan.
            in_use: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
            in_use.set_result(command.payloads)
            return in_use
        if isinstance(command, commands.ReleaseSession):
            self._locks.note_session_end(command.lock.owner)
        operation, entity_id = classify(command) or (None, 0)
        entity = self._catalogue.get(entity_id)
        if operation is None or entity is None or not self.available:
            return self._submit(command)
        if isinstance(command, commands.Take | commands.Consume):
            return self._receive(command, entity)
        return self._request(command, entity, operation)

    def _request(
        self, command: Command[Reply], entity: Entity, operation: Operation
    ) -> asyncio.Future[Reply]:
        injection = self._injections.fire(entity, operation)
        match injection and injection.kind:
            case FaultKind.BUSY:
                return refused(BusError(Fault.BUSY, "The server is busy (an injected fault)."))
            case FaultKind.LOCK_LOST:
                for each in self._locks.breaking(command):
                    self._submit(each).add_done_callback(asyncio.Future.exception)
            case FaultKind.DROPPED_CONNECTION:
                _drop(current_connection())
                return refused(BusError(Fault.BUSY, "The connection was dropped."))
            case FaultKind.LOST_REPLY:
                reply, connection = self._submit(command), current_connection()
                reply.add_done_callback(lambda _: _drop(connection))  # before the gateway replies
                return reply
            case FaultKind.DELAY if injection:
                over = self._wait(injection.duration_ms)
                return self._spawn(_after(over, self._submit(command)))
            case FaultKind.STORE_DOWN if injection:
                self._begin_outage(injection.duration_ms)
                return refused(store_unavailable(self.index))
        return self._submit(command)

    def _receive(
        self, command: commands.Take | commands.Consume, entity: Entity
    ) -> asyncio.Future[Any]:
        reply: asyncio.Future[Any] = self._submit(command)
        earlier = self._deliveries.get(command.queue)

        async def deliver() -> Offer[Any]:
            if earlier is not None:  # it may be delayed, and messages must not overtake it
                await asyncio.wait([earlier])
            offer: Offer[Any] = await reply
            if not offer.items:
                return offer
            if isinstance(command, commands.Take) and command.lock is not None:
                self._locks.note_taken(command.lock, [item.token for item in offer.items])
            injection = self._injections.fire(entity, Operation.RECEIVE)
            if injection is None:
                return offer
            if injection.kind is FaultKind.LOST_REPLY:
                return Offer([], offer.more)
            await self._wait(injection.duration_ms).wait()
            return offer

        def forget(task: asyncio.Task[Any]) -> None:
            if self._deliveries.get(command.queue) is task:
                del self._deliveries[command.queue]

        task = self._deliveries[command.queue] = self._spawn(deliver())
        task.add_done_callback(forget)
        return task

    def _transfer(self, command: Command[Any]) -> asyncio.Future[Any]:
        def count(change: int, _: object = None) -> None:
            self.transfer_steps += 1
            self.transfers_open += change

        count(+1)
        reply = self.broker.submit(command)
        reply.add_done_callback(partial(count, -1))
        return reply

    def _submit(self, command: Command[Reply]) -> asyncio.Future[Reply]:
        if self._paused is None:
            return self.broker.submit(command)
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._paused.append((command, future))
        return future

    def _begin_outage(self, duration_ms: int) -> None:
        stopping, over = self.broker.switch(on=False), self._wait(duration_ms)

        async def outage() -> None:
            await stopping
            await over.wait()
            if not self._kept_down:
                await self.start()

        task = self._spawn(outage())
        self._outages[task] = self._waits[over].when_ms
        task.add_done_callback(self._outages.pop)

    def _wait(self, duration_ms: int) -> asyncio.Event:
        """By the broker's clock, so that a test can end it by advancing."""
        over = asyncio.Event()

        def end() -> None:
            del self._waits[over]
            over.set()

        self._waits[over] = self._clock.call_at(self._clock.now_ms() + duration_ms, end)
        return over

    async def _end_waits(self) -> None:
        while self._waits:
            over, alarm = self._waits.popitem()
            alarm.cancel()
            over.set()
        if self._outages:
            await asyncio.wait(self._outages)

    def _spawn(self, work: Coroutine[Any, Any, Reply]) -> asyncio.Task[Reply]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _on_events(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, commands.SessionLost):
                self._locks.note_session_end(event.owner)
            elif isinstance(event, commands.Availability):
                self._locks.clear()


async def _after(over: asyncio.Event, reply: asyncio.Future[Reply]) -> Reply:
    await over.wait()
    return await reply


def _drop(connection: asyncio.Transport | None) -> None:
    if connection is not None:
        connection.abort()
