"""Carries messages to one target, many sends at a time, until the target has answered for each.

An `order_key` is never in two sends at once, unless the target `keeps_order`. Otherwise it could
refuse the first for a passing reason, accept the second, and so hold them out of order.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from trunkline.federation.closing import close_quietly, on_failure
from trunkline.federation.connectors import Delivery, Failures, Target
from trunkline.federation.errors import Rejected, Throttled, TryAgain, asked_pause_s, describe
from trunkline.federation.flow import Destination
from trunkline.federation.message import Message
from trunkline.federation.status import LegStatus
from trunkline.remote.backoff import Backoff

OPEN_TIMEOUT_S = 30
SEND_TIMEOUT_S = 60
SLOWEST_BYTES_PER_S = 4000  # a send gets longer, the more there is ahead of it on the wire
# A target that stays unreachable this long ends the attempt, so that another runner may try.
GIVE_BACK_AFTER_S = 30


class Outbound(NamedTuple):
    """One message for one target. Steps and routes may make several of one delivery."""

    message: Message
    order_key: Hashable  # those with the same key keep their order; None promises no order
    delivery: Delivery


Rejections = Mapping[int, Rejected]


class Outlet:
    def __init__(
        self,
        destination: Destination,
        status: LegStatus,
        answered: Callable[[Sequence[Outbound], Rejections], None],
        ordered: bool = False,
    ) -> None:
        self._ordered = ordered
        self._destination = destination
        self._status = status
        self._answered = answered
        self._target: Target | None = None
        self._waiting: dict[Hashable, deque[Outbound]] = defaultdict(deque)
        self._busy_keys: set[Hashable] = set()
        self._sends: dict[asyncio.Task[Failures], tuple[list[Outbound], int]] = {}
        self._wake = asyncio.Event()
        self._backoff = Backoff()

    async def open(self) -> Target:
        if self._target is None:
            try:
                async with asyncio.timeout(OPEN_TIMEOUT_S):
                    target = await self._destination.open()
                    async with on_failure(target.close):
                        self._target = await target.in_order() if self._ordered else target
            except Exception as error:
                raise TryAgain(f"{self._destination.name}: {describe(error)}") from error
        return self._target

    def add(self, outbound: Outbound) -> None:
        self._waiting[outbound.order_key].append(outbound)
        self._wake.set()

    async def run(self) -> None:
        while True:
            while not self._waiting:
                self._wake.clear()
                await self._wake.wait()
            target = await self._reopen()
            troubles = await self._carry(target)
            if troubles:
                self._status.failed(self, troubles[0], self._destination.name)
            # To open a target costs a throttled namespace more than the send that it refused.
            is_throttled = troubles and all(isinstance(each, Throttled) for each in troubles)
            if target.ended or not is_throttled:
                await self._drop_target()
            await self._backoff.pause(max(map(asked_pause_s, troubles), default=0))

    async def close(self) -> None:
        for send in self._sends:
            send.cancel()
        await asyncio.gather(*self._sends, return_exceptions=True)
        await self._drop_target()
        self._status.forget(self)

    async def _drop_target(self) -> None:
        target, self._target = self._target, None
        await close_quietly(target)

    async def _reopen(self) -> Target:
        give_back_at = time.monotonic() + GIVE_BACK_AFTER_S
        while True:
            try:
                return await self.open()
            except TryAgain as error:
                if time.monotonic() > give_back_at:
                    raise
                self._status.failed(self, error)
                await self._backoff.pause(asked_pause_s(error))

    async def _carry(self, target: Target) -> list[Exception]:
        """Sends until something fails, and returns why once the unanswered are in `_waiting`.

        Nothing failed if the target ended while it had no send, as Azure's does after ten minutes.
        """
        while True:
            self._wake.clear()
            finished = [send for send in self._sends if send.done()]
            if any(_troubles(send.result()) for send in finished):
                break
            for send in finished:
                self._conclude(send)
                self._status.recovered(self)
            if self._waiting and not self._sends and target.ended:
                return []
            while len(self._sends) < target.sends_max and self._start_send(target):
                pass
            await self._wake.wait()
        await asyncio.wait(self._sends)
        troubles = [error for send in self._sends for error in _troubles(send.result())]
        unanswered = [outbound for send in list(self._sends) for outbound in self._conclude(send)]
        for outbound in reversed(unanswered):
            self._waiting[outbound.order_key].appendleft(outbound)
        return troubles

    def _conclude(self, send: asyncio.Task[Failures]) -> list[Outbound]:
        """Reports the messages that the target has answered for, and returns the others."""
        batch, _ = self._sends.pop(send)
        failures = send.result()
        self._busy_keys.difference_update([outbound.order_key for outbound in batch])
        answered: list[Outbound] = []
        unanswered = []
        refusals = {}
        for index, outbound in enumerate(batch):
            failure = failures.get(index)
            if isinstance(failure, Rejected):
                refusals[len(answered)] = failure
            elif failure is not None:
                unanswered.append(outbound)
                continue
            answered.append(outbound)
        if answered:
            self._backoff.reset()
            self._answered(answered, refusals)
        return unanswered

    def _start_send(self, target: Target) -> bool:
        batch, size = self._take(target)
        if batch:
            ahead = size + sum(size for _, size in self._sends.values())
            send = asyncio.create_task(_send(target, batch, ahead))
            send.add_done_callback(lambda _: self._wake.set())
            self._sends[send] = (batch, size)
        return bool(batch)

    def _take(self, target: Target) -> tuple[list[Outbound], int]:
        batch: list[Outbound] = []
        size = 0
        taken_keys = []
        for order_key, waiting in self._waiting.items():
            if order_key in self._busy_keys:
                continue
            before = len(batch)
            while waiting and len(batch) < target.batch_count:
                more = waiting[0].message.size + target.framing_bytes
                if batch and size + more > target.batch_bytes:
                    break
                size += more
                batch.append(waiting.popleft())
            if len(batch) > before:
                taken_keys.append(order_key)
            if waiting:
                break
        for order_key in taken_keys:
            # A key with more to send goes to the back of `_waiting`, so that it starves no other.
            if rest := self._waiting.pop(order_key):
                self._waiting[order_key] = rest
            if order_key is not None and not target.keeps_order:
                self._busy_keys.add(order_key)
        return batch, size


async def _send(target: Target, batch: list[Outbound], bytes_ahead: int) -> Failures:
    try:
        async with asyncio.timeout(SEND_TIMEOUT_S + bytes_ahead / SLOWEST_BYTES_PER_S):
            return await target.send([outbound.message for outbound in batch])
    except (Exception, asyncio.CancelledError) as error:
        # Some libraries cancel what they were doing when their connection breaks.
        trouble = error if isinstance(error, Exception) else TryAgain("The send was given up.")
        if isinstance(trouble, Rejected) and len(batch) > 1:  # it does not say which
            trouble = TryAgain(str(trouble))
        return dict.fromkeys(range(len(batch)), trouble)


def _troubles(failures: Failures) -> list[Exception]:
    return [error for error in failures.values() if not isinstance(error, Rejected)]
