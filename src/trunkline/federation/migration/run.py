"""What all the parts of one run share."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from enum import StrEnum
from typing import TypeVar

from trunkline.claims.destinations import name_of
from trunkline.federation.claim_trail import may_be_a_claim, trail_to
from trunkline.federation.message import Message
from trunkline.federation.migration.parcels import Parcel
from trunkline.remote.backoff import BUSY_PAUSE_S, Backoff
from trunkline.remote.connection import LazyConnection
from trunkline.remote.endpoint import Endpoint
from trunkline.remote.topology import RemoteTopology
from trunkline.servicebus.errors import BusError, Fault, ignoring

T = TypeVar("T")

PATIENCE_S = 300  # with a namespace that is away or busy
THROTTLED_S = 60  # with a busy one, while locks are held or the run is stopping
# Below Premium, Azure gives a namespace 1,000 a second. The rest are left to its applications.
CREDITS_PER_S = 700
ADMINISTRATION_CREDITS = 10  # for one such request. A message that is read or settled costs 1
_BURST_S = 0.1
_PACED_BATCH = 50
_REQUEST_TIMEOUT_S = 300  # one request may carry 100 MB


class Holding(StrEnum):
    """What an entity holds, as far as Azure's counts tell it apart."""

    QUEUED = "active or deferred"
    SCHEDULED = "scheduled"
    DEAD = "dead-lettered"
    TRANSFER_DEAD = "transfer dead-lettered"
    IN_TRANSFER = "in transfer"
    SESSION_STATE = "session states"


class GaveUp(Exception):
    """A namespace stayed away, which ends the whole run."""


class Connections:
    """One worker's. They are renewed now and then, since each entity leaves links on them."""

    def __init__(self, source: Endpoint, target: Endpoint) -> None:
        self.source = LazyConnection(source, _REQUEST_TIMEOUT_S)
        self.target = LazyConnection(target, _REQUEST_TIMEOUT_S)

    async def close(self) -> None:
        await asyncio.gather(self.source.close(), self.target.close())


class Run:
    def __init__(self, source: Endpoint, target: Endpoint, tell: Callable[[str], None]) -> None:
        self.source = RemoteTopology(source)
        self.target = RemoteTopology(target, _REQUEST_TIMEOUT_S)
        self.tell = tell
        self.stopping = asyncio.Event()
        self.moved: Counter[tuple[str, Holding]] = Counter()
        self.moved_at = time.monotonic()
        self.trouble: str | None = None  # which may pass
        self.is_paced = False
        self._paid_until = 0.0
        self._trail = trail_to(name_of(target.address))
        self._has_left_trail = False

    def note_moved(self, path: str, holding: Holding, count: int) -> None:
        """They are at the target, and have left the source."""
        if count:
            self.moved[path, holding] += count
            self.moved_at, self.trouble = time.monotonic(), None

    def batch_size(self, most: int) -> int:
        return min(most, _PACED_BATCH) if self.is_paced else most

    async def pace(self, credits: int) -> None:
        """Waits until the source has given that many credits to this run."""
        if self.is_paced:
            now = time.monotonic()
            self._paid_until = max(self._paid_until, now - _BURST_S) + credits / CREDITS_PER_S
            await asyncio.sleep(self._paid_until - now)

    async def patiently(
        self, request: Callable[[], Awaitable[T]], even_if_stopping: bool = False
    ) -> T:
        """For a request that is safe to repeat, and that connects again if it must."""
        backoff, deadline = Backoff(), time.monotonic() + PATIENCE_S
        trouble = None
        while True:
            try:
                result = await self.unthrottled(request)
            except BusError as error:
                if not error.fault.retryable:
                    raise
                is_stopping = self.stopping.is_set() and not even_if_stopping
                if is_stopping or time.monotonic() > deadline:
                    raise GaveUp(error.description) from None
                trouble = self.trouble = error.description
                await backoff.pause()
            else:
                self.trouble = None if trouble else self.trouble
                return result

    async def unthrottled(self, request: Callable[[], Awaitable[T]]) -> T:
        """For a request that is safe to repeat. Throttling passes, so a stop waits for that too."""
        deadline = time.monotonic() + THROTTLED_S
        while True:
            try:
                return await request()
            except BusError as error:
                if error.fault is not Fault.BUSY or time.monotonic() > deadline:
                    raise
                self.trouble = error.description
            await self.after_throttling()

    async def after_throttling(self) -> None:
        """The requests that were refused together do not all come back together."""
        await asyncio.sleep(BUSY_PAUSE_S)
        await self.pace(1)

    async def leave_trail(self, parcels: Iterable[Parcel]) -> None:
        """Before a claim leaves the source, or a sweep there would delete its payload."""
        if self._has_left_trail:
            return
        if any(may_be_a_claim(Message.from_amqp(each.received.message)) for each in parcels):
            with ignoring(Fault.ALREADY_EXISTS):
                await self.patiently(lambda: self.source.create(*self._trail))
            self._has_left_trail = True

    async def close(self) -> None:
        await asyncio.gather(self.source.close(), self.target.close())


async def side_by_side(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but a failure is raised only once the others have ended too."""
    results = await asyncio.gather(*work, return_exceptions=True)
    for each in results:
        if isinstance(each, BaseException):
            raise each
    return [each for each in results if not isinstance(each, BaseException)]
