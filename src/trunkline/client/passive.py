"""Sending to one namespace at a time."""

import functools
import logging
import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from azure.servicebus import ServiceBusMessage

from trunkline.client.runtime import Runtime
from trunkline.client.sdk import Sendable, as_messages, is_message_fault, snapshot, transmit
from trunkline.client.sending import MultiSenderPolicy, SequenceNumber

FAILOVER_AFTER_S = 4.0

log = logging.getLogger(__name__)


class PassivePolicy(MultiSenderPolicy):
    def __init__(self, runtime: Runtime, senders: Iterable[Any], failover_after_s: float) -> None:
        super().__init__(runtime, senders)
        if failover_after_s <= 0:
            raise ValueError("failover_after must be greater than 0.")
        self.roles = list(range(len(self.senders)))  # The active one first.
        self._failover_after_s = failover_after_s
        self._turn = runtime.lock()
        self._outage: Exception | None = None  # From the last send that failed everywhere.

    async def send(self, sendable: Sendable, **options: Any) -> None:
        await self._deliver("send_messages", as_messages(sendable), (), options)

    async def schedule(self, sendable: Sendable, when: datetime, **options: Any) -> list[int]:
        messages = as_messages(sendable)
        index, numbers = await self._deliver("schedule_messages", messages, (when,), options)
        return [SequenceNumber.of({index: number}.copy) for number in numbers]

    async def _deliver(
        self,
        method: str,
        messages: list[ServiceBusMessage],
        arguments: tuple[Any, ...],
        options: dict[str, Any],
    ) -> tuple[int, Any]:
        timeout_s = self._timeout(options)
        if not messages:
            return self.roles[0], []
        outage_before = self._outage
        # One at a time, or a caller would take its wait behind the others for an outage.
        async with self._turn:
            if self._outage is not outage_before and self._outage:
                raise self._outage
            deadline = time.monotonic() + timeout_s if timeout_s else None
            errors: list[Exception] = []
            for place, index in enumerate(self.roles):
                limit_s = self._failover_after_s
                if deadline:
                    share_s = (deadline - time.monotonic()) / (len(self.roles) - place)
                    limit_s = min(limit_s, max(share_s, 0.001))
                try:
                    result = await self._try(index, method, messages, arguments, limit_s, options)
                except Exception as error:
                    if is_message_fault(error, messages):
                        raise
                    errors.append(error)
                else:
                    if errors:
                        self._promote(place, errors[0])
                    return index, result
            for index, other in zip(self.roles[1:], errors[1:], strict=True):
                errors[0].add_note(f"The backup {self._lanes[index].name} failed too: {other}")
            self._outage = errors[0]
            raise errors[0]

    async def _try(
        self,
        index: int,
        method: str,
        messages: list[ServiceBusMessage],
        arguments: tuple[Any, ...],
        limit_s: float,
        options: dict[str, Any],
    ) -> Any:
        # The call may outlive our wait for it, and the caller may then reuse its messages.
        work = functools.partial(
            transmit,
            self._runtime,
            self.senders[index],
            method,
            [snapshot(message) for message in messages],
            *arguments,
            timeout=limit_s,
            **options,
        )
        return await self._lanes[index].call(work, limit_s)

    def _promote(self, place: int, cause: Exception) -> None:
        roles = self.roles.copy()
        roles[0], roles[place] = roles[place], roles[0]
        self.roles = roles
        old, new = self._lanes[roles[place]], self._lanes[roles[0]]
        log.warning("Sending to %s now, because %s failed: %s", new.name, old.name, cause)
