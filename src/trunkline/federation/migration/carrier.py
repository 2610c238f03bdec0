"""Active, deferred and dead-lettered messages: lock at the source, store, and then complete.

After a completion that fails, the message comes again, and the target knows it.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import compress

from trunkline.amqp.errors import DecodeError
from trunkline.federation.migration.parcels import Parcel
from trunkline.federation.migration.run import Holding, Run, side_by_side
from trunkline.federation.migration.target import TargetEntity
from trunkline.remote.links import Received
from trunkline.remote.operations import Operations
from trunkline.remote.receiver import RemoteReceiver
from trunkline.servicebus.addresses import Address, SubQueue
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.migration import ShownState

HOLDINGS = {
    SubQueue.MAIN: Holding.QUEUED,
    SubQueue.DEAD: Holding.DEAD,
    SubQueue.TRANSFER_DEAD: Holding.TRANSFER_DEAD,
}
TURN_S = 20  # after which a receiver makes way for other entities
_IDLE_S = 1.0
_COUNT_FIRST, _COUNT_MAX = 8, 200
_BYTES_AT_ONCE = 16 << 20
_DEFERRED_AT_ONCE = 25
_REFUSED_MAX = 100
_TOKENS_PER_RENEWAL = 100
_MESSAGES_FAULT = (Fault.TOO_LARGE, Fault.ARGUMENT, Fault.OUT_OF_RANGE)


class Carrier:
    """For one sub-queue, or with `session` for one session that is locked."""

    def __init__(
        self,
        run: Run,
        address: Address,
        operations: Operations,
        target: TargetEntity,
        on_stored: Callable[[Sequence[Parcel]], Awaitable[None]],
        lock_s: float,
        session: RemoteReceiver | None = None,
    ) -> None:
        self.refusal: BusError | None = None  # the first
        self.revives_ms = 0  # see `Note.revives_ms`
        self._run = run
        self._address = address
        self._operations = operations
        self._target = target
        self._on_stored = on_stored
        self._lock_s = lock_s
        self._session = session
        self._session_id = session.session_id if session else None
        self._under_way: Sequence[Received] = ()
        self._refused: list[Received] = []  # they stay locked, so that the rest can pass
        self._is_halted = False

    async def drain(self, receiver: RemoteReceiver, expected: int = 0) -> bool:
        """Whether it came to the end. All that it locks is moved: a release may count."""
        count, turn_ends = _COUNT_FIRST, time.monotonic() + TURN_S
        is_drained = False
        try:
            async with self._renewing(receiver):
                while not (is_drained or self._is_halted or self._run.stopping.is_set()):
                    if time.monotonic() > turn_ends and not self._refused:
                        break
                    receiver.prefetch = count
                    is_more_likely = expected > 0 or self._session is not None
                    batch = await receiver.receive(count, _IDLE_S / (1 if is_more_likely else 5))
                    await self._move_from(receiver, batch)
                    expected -= len(batch)
                    is_drained = not batch or await self._ends_session(receiver, batch[-1])
                    largest = max((len(each.payload) for each in batch), default=1)
                    most = self._run.batch_size(_COUNT_MAX)
                    count = max(min(2 * count, most, _BYTES_AT_ONCE // largest), 1)
                await receiver.stop()
                if receiver.prefetched and not self._is_halted:
                    is_drained = False
                    await self._move_from(
                        receiver, await receiver.receive(len(receiver.prefetched))
                    )
        finally:
            receiver.release([*self._under_way, *self._refused])
        return is_drained and not self._is_halted

    async def take_deferred(self, numbers: Sequence[int]) -> None:
        """Singly, since one that is locked or has expired would fail all the others."""
        link_name = self._session.link.name if self._session else None
        receive = self._operations.receive_deferred
        taken: dict[int, list[Received]] = {}

        async def take(number: int) -> None:
            try:
                request = partial(receive, [number], self._session_id, link_name)
                taken[number] = await self._run.unthrottled(request)
                self._under_way = [*self._under_way, *taken[number]]
            except BusError as error:
                if error.fault is not Fault.MESSAGE_NOT_FOUND:
                    self._run.trouble = f"{self._address.node}: {error}"

        for start in range(0, len(numbers), _DEFERRED_AT_ONCE):
            some = numbers[start : start + _DEFERRED_AT_ONCE]
            await self._run.pace(2 * len(some))
            if self._is_halted or self._run.stopping.is_set():
                return
            async with self._renewing(None):
                await side_by_side(map(take, some))
                batch = [each for number in some for each in taken.pop(number, ())]
                stored = await self._store(batch, ShownState.DEFERRED)
                await self._complete_singly(stored, link_name)

    async def _move_from(self, receiver: RemoteReceiver, batch: Sequence[Received]) -> None:
        stored = await self._store(batch, ShownState.ACTIVE)
        errors = await receiver.complete([each.received for each in stored])
        self._note_moved(stored, [error is None for error in errors])
        # Left to their locks, these would cost a delivery each, and a wait of that duration.
        again = compress(stored, (error and error.fault.retryable for error in errors))
        await self._complete_singly(list(again), receiver.link.name)
        await self._run.pace(2 * len(batch))

    async def _complete_singly(self, stored: Sequence[Parcel], link_name: str | None) -> None:
        """By lock token, which also works once the link has ended."""
        settle = self._operations.update_disposition
        self._under_way = waiting = [each.received for each in stored]

        async def complete(received: Received) -> bool:
            tokens = [received.lock_token]
            try:
                request = partial(settle, tokens, "completed", self._session_id, link_name)
                await self._run.unthrottled(request)
            except BusError:
                return False
            finally:
                waiting.remove(received)
            return True

        self._note_moved(stored, await side_by_side(complete(each.received) for each in stored))

    async def _store(self, batch: Sequence[Received], state: ShownState) -> list[Parcel]:
        """Gives those that the target now has."""
        self._under_way, in_order = batch, self._session is not None
        parcels = []
        for received in batch:
            try:
                parcels.append(Parcel(received, self._address.sub_queue, state))
            except DecodeError as error:
                self._refuse(received, BusError(Fault.ARGUMENT, f"It cannot be read: {error}"))
                if in_order:
                    break
        for parcel in parcels if self.revives_ms and state is ShownState.ACTIVE else ():
            parcel.revive(self.revives_ms)
        stored = []
        for parcel, result in zip(
            parcels, await self._target.store(parcels, in_order), strict=True
        ):
            if isinstance(result, BusError):
                self._refuse(parcel.received, result, parcel.number)
            else:
                stored.append(parcel)
        await self._on_stored(stored)
        self._under_way = ()
        return stored

    def _refuse(self, received: Received, error: BusError, number: int | None = None) -> None:
        self._refused.append(received)
        which = "A message" if number is None else f"Message {number}"
        self.refusal = self.refusal or BusError(error.fault, f"{which} was refused. {error}")
        is_one_of_few = error.fault in _MESSAGES_FAULT and len(self._refused) < _REFUSED_MAX
        self._is_halted = self._is_halted or self._session is not None or not is_one_of_few

    def _note_moved(self, stored: Sequence[Parcel], are_completed: Sequence[bool]) -> None:
        moved = Counter(each.sub_queue for each in compress(stored, are_completed))
        for sub_queue, count in moved.items():
            self._run.note_moved(self._address.path, HOLDINGS[sub_queue], count)

    async def _ends_session(self, receiver: RemoteReceiver, last: Received) -> bool:
        """There may be very many sessions, so none is waited on to see whether it has more."""
        if self._session is None or receiver.prefetched or self._is_halted:
            return False
        peek = partial(self._operations.peek, last.sequence_number + 1, 1, self._session_id)
        return not await self._run.unthrottled(peek)

    @asynccontextmanager
    async def _renewing(self, receiver: RemoteReceiver | None) -> AsyncIterator[None]:
        renewing = asyncio.create_task(self._renew(receiver))
        try:
            yield
        finally:
            renewing.cancel()

    async def _renew(self, receiver: RemoteReceiver | None) -> None:
        before: set[Received] = set()
        while self._session is None:  # a session's lock covers its messages
            await asyncio.sleep(self._lock_s / 4)
            now = {*self._under_way, *self._refused, *(receiver.prefetched if receiver else ())}
            tokens, before = [each.lock_token for each in now & before], now
            for start in range(0, len(tokens), _TOKENS_PER_RENEWAL):
                with suppress(BusError):  # one may have been settled meanwhile
                    some = tokens[start : start + _TOKENS_PER_RENEWAL]
                    await self._operations.renew_locks(
                        some, receiver.link.name if receiver else None
                    )
