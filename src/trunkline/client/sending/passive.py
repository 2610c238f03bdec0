"""Sending to one namespace at a time.

A send normally goes through a CallQueue, because the SDK can hang while it connects. Handing over
between threads costs a tenth of a quick send, though. So a small send on a link that has just
answered is made directly, as a single try, for which the SDK does keep to its timeout.
"""

import functools
import logging
import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from azure.servicebus.exceptions import ServiceBusError

from trunkline.client import sdk
from trunkline.client.runtime import Runtime
from trunkline.client.sending.multi import MultiSenderPolicy, SequenceNumber

FAILOVER_AFTER_S = 3.0
LAST_RESORT_FACTOR = 3
WARM_S = 1.0
NEVER = float("-inf")
DIRECT_BYTES_MAX = 48 * 1024  # Fits asyncio's write buffer, so that writing cannot block.

log = logging.getLogger(__name__)


class PassivePolicy(MultiSenderPolicy):
    def __init__(self, runtime: Runtime, senders: Iterable[Any], failover_after_s: float) -> None:
        super().__init__(runtime, senders)
        if failover_after_s <= 0:
            raise ValueError("failover_after must be greater than 0.")
        self.roles = list(range(len(self.senders)))  # The active one first.
        self._failover_after_s = failover_after_s
        self._mutex = runtime.lock()
        self._answered_at = [NEVER] * len(self.senders)
        self._outage: Exception | None = None  # From the last send that failed everywhere.

    async def send(self, sendable: sdk.Sendable, **options: Any) -> None:
        await self._deliver("send_messages", sdk.Outgoing(sendable), (), options)

    async def schedule(self, sendable: sdk.Sendable, when: datetime, **options: Any) -> list[int]:
        outgoing = sdk.Outgoing(sdk.as_messages(sendable))
        index, numbers = await self._deliver("schedule_messages", outgoing, (when,), options)
        return [SequenceNumber.of({index: number}.copy) for number in numbers]

    async def cancel(self, sequence_numbers: list[int], **options: Any) -> None:
        async with self._mutex:
            await super().cancel(sequence_numbers, **options)

    async def close(self) -> None:
        self._closed = True
        async with self._mutex:
            await super().close()

    async def _deliver(
        self,
        method: str,
        outgoing: sdk.Outgoing,
        arguments: tuple[Any, ...],
        options: dict[str, Any],
    ) -> tuple[int, Any]:
        timeout_s = self._timeout(options)
        if not outgoing.messages:
            return self.roles[0], []
        outage_before = self._outage
        # Without `_mutex`, time spent queued behind other callers would look like an outage.
        async with self._mutex:
            if self._outage is not outage_before and self._outage:
                raise self._outage
            deadline = time.monotonic() + timeout_s if timeout_s else None
            errors: list[Exception] = []
            for place, index in enumerate(self.roles):
                limit_s = self._limit(len(self.roles) - place, deadline)
                try:
                    result = await self._try(index, method, outgoing, arguments, limit_s, options)
                except Exception as error:
                    self._answered_at[index] = NEVER
                    if sdk.is_message_fault(error, outgoing.messages):
                        raise
                    errors.append(error)
                else:
                    self._answered_at[index] = time.monotonic()
                    if errors:
                        self._promote(place, errors[0])
                    return index, result
            for index, other in zip(self.roles[1:], errors[1:], strict=True):
                errors[0].add_note(
                    f"The backup {self._call_queues[index].name} failed too: {other}"
                )
            self._outage = errors[0]
            raise errors[0]

    def _limit(self, tries_left: int, deadline: float | None) -> float:
        """The last namespace gets longer: the fault may be our own slow link."""
        if deadline is None:
            return self._failover_after_s * (1 if tries_left > 1 else LAST_RESORT_FACTOR)
        share_s = max((deadline - time.monotonic()) / tries_left, 0.001)
        return min(share_s, self._failover_after_s) if tries_left > 1 else share_s

    async def _try(
        self,
        index: int,
        method: str,
        outgoing: sdk.Outgoing,
        arguments: tuple[Any, ...],
        limit_s: float,
        options: dict[str, Any],
    ) -> Any:
        sender, calls = self.senders[index], self._call_queues[index]
        began, left_s = time.monotonic(), limit_s
        if (
            began - self._answered_at[index] < WARM_S
            and calls.idle
            and method == "send_messages"
            and sdk.SingleTry.suits(sender)
            and sum(map(sdk.body_bytes, outgoing.messages)) <= DIRECT_BYTES_MAX
        ):
            try:
                with sdk.SingleTry(sender):
                    sendable = outgoing.shared()
                    return await sdk.transmit(
                        self._runtime, sender, method, sendable, timeout=limit_s, **options
                    )
            except ServiceBusError as error:
                left_s -= time.monotonic() - began
                if left_s <= 0 or sdk.is_message_fault(error, outgoing.messages):
                    raise
        send = functools.partial(sdk.transmit, self._runtime, sender, method, outgoing.detached())
        return await calls.call(lambda: send(*arguments, timeout=left_s, **options), left_s)

    def _promote(self, place: int, cause: Exception) -> None:
        roles = self.roles.copy()
        roles[0], roles[place] = roles[place], roles[0]
        self.roles = roles
        old, new = self._call_queues[roles[place]], self._call_queues[roles[0]]
        log.warning("Sending to %s now, because %s failed: %s", new.name, old.name, cause)
