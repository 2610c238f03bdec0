"""Moves messages from an open source to a flow's destinations.

A delivery is settled only once each Outbound of it is accepted, or it has been dead-lettered.
Whatever goes wrong before that leaves it with the source, to come again.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from trunkline.federation.chain import Chain, Outcome
from trunkline.federation.claim_trail import ClaimTrail
from trunkline.federation.connectors import Delivery, Source
from trunkline.federation.errors import Rejected
from trunkline.federation.flow import Destination, Flow
from trunkline.federation.in_flight import InFlight
from trunkline.federation.message import Message
from trunkline.federation.outlet import Outbound, Outlet, Rejections
from trunkline.federation.status import LegStatus
from trunkline.remote.backoff import LONGEST_S
from trunkline.servicebus.annotations import DEAD_LETTER_DESCRIPTION as DESCRIPTION
from trunkline.servicebus.annotations import DEAD_LETTER_REASON as REASON
from trunkline.servicebus.extensions import DEAD_LETTERED_AT

FINISH_TIMEOUT_S = 5
_WRAPPED = "message/x-amqp"
_ONE_ORDER_KEY = "all"


class Pump:
    def __init__(self, flow: Flow, status: LegStatus, trail: ClaimTrail) -> None:
        self._trail = trail
        self._flow = flow
        self._status = status
        self._in_flight = InFlight()
        self._outlets = {
            each: Outlet(each, status, partial(self._answered, each), flow.ordered)
            for each in flow.destinations
        }
        self._dead_letters = None
        if flow.dead_letters:
            self._dead_letters = Outlet(flow.dead_letters, status, self._dead_letters_answered)
        self._unanswered: dict[Delivery, int] = {}  # how many Outbounds of it
        self._refused: dict[Delivery, Rejected] = {}
        self._to_complete: list[Delivery] = []
        self._to_dead_letter: list[tuple[Delivery, Rejected]] = []
        self._settleable = asyncio.Event()

    async def open(self) -> None:
        """Before the source is opened, so that nothing is taken while a target is away."""
        for outlet in self._outlets.values():
            await outlet.open()

    async def run(self, source: Source, stopping: asyncio.Event) -> None:
        """Returns when told to stop, after a moment to finish with what it holds."""
        async with asyncio.TaskGroup() as group:
            intake = group.create_task(self._take_in(source))
            rest = [group.create_task(outlet.run()) for outlet in self._all_outlets()]
            rest += [group.create_task(self._settle(source)), group.create_task(source.watch())]
            await stopping.wait()
            intake.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._in_flight.emptied(), FINISH_TIMEOUT_S)
            for task in rest:
                task.cancel()

    async def close(self) -> None:
        status = self._status
        status.stalled_at, status.oldest_at = status.oldest_at or status.stalled_at, None
        await asyncio.gather(*(outlet.close() for outlet in self._all_outlets()))
        self._status.forget(self)

    def _all_outlets(self) -> list[Outlet]:
        return [*self._outlets.values(), *filter(None, [self._dead_letters])]

    async def _take_in(self, source: Source) -> None:
        chain = Chain(self._flow.steps, self._status)
        while True:
            deliveries = await source.receive(await self._in_flight.room())
            self._in_flight.take(deliveries)
            self._status.oldest_at = self._in_flight.oldest_at
            await self._trail.leave(deliveries, self._status)
            await chain.run(deliveries, self._dispatch)

    def _dispatch(self, delivery: Delivery, outcome: Outcome) -> None:
        if isinstance(outcome, Rejected):
            self._reject(delivery, outcome)
            return
        try:
            routed = [(each, to) for each in outcome for to in self._destinations(each)]
        except Rejected as why:
            self._reject(delivery, why)
            return
        if not routed:
            self._status.dropped += 1
            self._complete(delivery)
            return
        self._unanswered[delivery] = len(routed)
        order_key = _ONE_ORDER_KEY if self._flow.ordered else delivery.lane
        for message, destination in routed:
            self._outlets[destination].add(Outbound(message, order_key, delivery))

    def _destinations(self, message: Message) -> Sequence[Destination]:
        if self._flow.route is None:
            return self._flow.destinations
        if chosen := self._flow.route(message):
            return chosen
        raise Rejected("NoRoute", f"No route of task {self._status.task} takes this message.")

    def _answered(self, by: Destination, batch: Sequence[Outbound], refusals: Rejections) -> None:
        for index, why in refusals.items():
            named = Rejected(why.reason, f"{by.name}: {why.description}")
            self._refused[batch[index].delivery] = named
        for _, _, delivery in batch:
            if left := self._unanswered.pop(delivery) - 1:
                self._unanswered[delivery] = left
            elif refusal := self._refused.pop(delivery, None):
                self._reject(delivery, refusal)
            else:
                self._status.moved += 1
                self._complete(delivery)

    def _complete(self, delivery: Delivery) -> None:
        self._to_complete.append(delivery)
        self._settleable.set()

    def _reject(self, delivery: Delivery, why: Rejected) -> None:
        self._status.dead_lettered += 1
        if self._dead_letters:
            letter = delivery.message.copy()
            letter.ttl_ms = None
            letter.properties |= {REASON: why.reason, DESCRIPTION: why.description}
            letter.properties[DEAD_LETTERED_AT] = self._status.source
            letter.repeats_id = True
            if why.reason == "TargetRefused":  # shown even if `_dead_letters` is unreachable
                self._status.report(why)
            self._dead_letters.add(Outbound(letter, None, delivery))
        else:
            self._to_dead_letter.append((delivery, why))
            self._settleable.set()

    def _dead_letters_answered(self, batch: Sequence[Outbound], refusals: Rejections) -> None:
        assert self._dead_letters
        for index, outbound in enumerate(batch):
            if index not in refusals:
                self._status.recovered(self)
                self._complete(outbound.delivery)
            elif outbound.message.content_type != _WRAPPED:
                self._dead_letters.add(outbound._replace(message=_wrapped(outbound.message)))
            else:
                self._status.failed(self, refusals[index], "A dead letter was refused")
                asyncio.get_running_loop().call_later(LONGEST_S, self._dead_letters.add, outbound)

    async def _settle(self, source: Source) -> None:
        while True:
            await self._settleable.wait()
            self._settleable.clear()
            completed, self._to_complete = self._to_complete, []
            rejected, self._to_dead_letter = self._to_dead_letter, []
            if completed:
                await source.complete(completed)
            for delivery, why in rejected:
                await source.dead_letter(delivery, why)
            self._in_flight.release(completed + [delivery for delivery, _ in rejected])
            self._status.oldest_at = self._in_flight.oldest_at


def _wrapped(letter: Message) -> Message:
    """The whole message as a body, for when its ids or properties are what is refused."""
    properties = {name: letter.properties[name] for name in (REASON, DESCRIPTION)}
    wrapped = Message(letter.amqp.encode(), content_type=_WRAPPED, properties=properties)
    return wrapped.in_place_of(letter)
