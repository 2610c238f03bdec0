"""Lets a sweep know the namespaces that a leg carries claims to. See `claims.destinations`."""

import re
import time
from collections.abc import Sequence

from trunkline.claims.claim import MEMBER, PROPERTY
from trunkline.claims.destinations import COPIED_TO, RENEW_S, name_of
from trunkline.federation.connectors import Delivery
from trunkline.federation.errors import TryAgain
from trunkline.federation.message import Message
from trunkline.federation.patterns.task import Leg
from trunkline.federation.place import Place, own_name
from trunkline.federation.provision import Provisioner
from trunkline.federation.status import LegStatus
from trunkline.federation.steps.claims import CheckIn, CheckOut, CopyPayload
from trunkline.remote.backoff import Backoff, when_not_busy
from trunkline.servicebus.entities import EntityDescription, Kind
from trunkline.servicebus.errors import Fault, ignoring

_MEMBER, _PROPERTY = f'"{MEMBER}"'.encode(), PROPERTY.encode()
_IN_BOTH = b"claim"
_UNRECORDED = (
    "A claim is held back, since a sweep could delete its payload: the queue {queue} is missing, "
    "or this key cannot see it. Run `trunkline federate --prepare` once with the Manage right. "
    "If this key is for one entity only, then also set `claims_prepared = true` in the task."
)


class ClaimTrail:
    def __init__(self, leg: Leg, backwards: bool = False) -> None:
        """`backwards` is for the other direction of a mirror."""

        def namespaces(*places: Place | None) -> set[str]:
            return {name_of(place.bus.address) for place in places if place and place.on_bus}

        source, *others = (
            (leg.target_places[0], leg.source) if backwards else (leg.source, *leg.target_places)
        )
        task, targets = leg.task, namespaces(*others)
        for step in task.steps:
            if isinstance(step, CheckIn | CopyPayload):
                step.sends_to(targets)
        # After these steps a message no longer needs its old store. A dead letter still does.
        if any(isinstance(step, CheckOut | CopyPayload) for step in task.steps):
            targets = set()
        self._source = source
        self._is_prepared = task.claims_prepared
        reached = (targets | namespaces(task.dead_letters)) - namespaces(source)
        self._others = sorted(reached) if source.on_bus else []
        self._renew_at = 0.0

    async def leave(self, deliveries: Sequence[Delivery], status: LegStatus) -> None:
        """Before these are passed on. Waits for as long as a claim would leave no record."""
        if not self._others or time.monotonic() < self._renew_at:
            return
        if not any(may_be_a_claim(each.message) for each in deliveries):
            return
        # To fail here would give back all that the leg holds, and some of it would come twice.
        backoff = Backoff()
        try:
            while missing := await when_not_busy(self._unrecorded):
                status.failed(self, TryAgain(_UNRECORDED.format(queue=missing)))
                await backoff.pause()
            status.recovered(self)
        finally:
            status.forget(self)
        self._renew_at = time.monotonic() + RENEW_S

    async def make(self, provisioner: Provisioner) -> None:
        for name in self._others:
            await provisioner.queue(self._queue(name), trail_to(name)[1])

    async def _unrecorded(self) -> Place | None:
        provisioner = Provisioner(acts=True)
        await self.make(provisioner)
        if self._is_prepared:
            return None
        for queue in map(self._queue, self._others):
            if str(queue) in provisioner.unseen and not await _can_peek(queue):
                return queue
        return None

    def _queue(self, name: str) -> Place:
        return self._source.at(trail_to(name)[0])


def trail_to(namespace: str) -> tuple[str, EntityDescription]:
    """The queue that tells a sweep of this namespace."""
    path = own_name("claims-to", re.sub(r"[^a-z0-9.]+", "-", namespace))
    return path, EntityDescription(Kind.QUEUE, user_metadata=COPIED_TO + namespace)


async def _can_peek(queue: Place) -> bool:
    """How a key without Manage learns that a queue exists."""
    with ignoring(Fault.NOT_FOUND, Fault.UNAUTHORIZED):
        await (await queue.bus.reading()).operations(queue.path).peek()
        return True
    return False


def may_be_a_claim(message: Message) -> bool:
    """Decodes as few as it can, since every message of the leg is asked."""
    spliced = message.spliced
    if spliced and _IN_BOTH not in spliced.rest:
        return False
    if spliced and _MEMBER not in spliced.rest and _PROPERTY not in spliced.rest:
        return False
    return PROPERTY in message.properties or _MEMBER in message.amqp.body
