"""Sending to every namespace at once."""

import functools
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from typing import Any

from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusError, ServiceBusServerBusyError

from trunkline.client.call_queue import CallQueue, Job
from trunkline.client.runtime import Runtime, Signal
from trunkline.client.sdk import (
    Outgoing,
    Sendable,
    as_messages,
    body_bytes,
    is_message_fault,
    transmit,
)
from trunkline.client.sending.multi import TIMEOUT_S, MultiSenderPolicy, SequenceNumber

# How far one namespace may lag behind. Past this it slows the caller, or, if stalled, is left out.
BACKLOG_BYTES_MAX = 32 * 1024 * 1024
MESSAGE_OVERHEAD_BYTES = 2048
STALLED_AFTER_S = 1.0
RETRY_PAUSE_S = 0.25
# How long `close` waits for one more answer from a namespace that lags.
CLOSE_PATIENCE_S = 4.0

log = logging.getLogger(__name__)


class Acceptance:
    """What became of one send, by each sender's index. It keeps changing while any is pending."""

    def __init__(self, jobs: list[Job], changed: Signal) -> None:
        self._jobs = jobs
        self._changed = changed

    @property
    def accepted(self) -> list[int]:
        return [index for index, job in enumerate(self._jobs) if job.done and not job.error]

    @property
    def failed(self) -> dict[int, Exception]:
        """After a timeout or a broken link, the namespace may have the message nevertheless."""
        return {index: job.error for index, job in enumerate(self._jobs) if job.error}

    @property
    def pending(self) -> list[int]:
        return [index for index, job in enumerate(self._jobs) if not job.done]

    def __repr__(self) -> str:
        failed = list(self.failed)
        return f"Acceptance(accepted={self.accepted}, failed={failed}, pending={self.pending})"

    def _numbers(self, position: int) -> dict[int, int]:
        results = {index: self._jobs[index].result for index in self.accepted}
        # An outbox gives no numbers. It is listed all the same, so that it refuses a cancellation.
        return {index: numbers[position] if numbers else 0 for index, numbers in results.items()}


class TooFewAcceptsError(ServiceBusError):
    """Fewer than `min_accepts` namespaces took the message. Some may have: see `acceptance`."""

    def __init__(self, message: str, acceptance: Acceptance) -> None:
        super().__init__(message, retryable=True)
        self.acceptance = acceptance


class ActivePolicy(MultiSenderPolicy):
    def __init__(
        self,
        runtime: Runtime,
        senders: Iterable[Any],
        min_accepts: int,
        acceptance_type: type[Acceptance],
    ) -> None:
        super().__init__(runtime, senders)
        if not 1 <= min_accepts <= len(self.senders):
            raise ValueError(f"min_accepts must be from 1 to {len(self.senders)}.")
        self._min_accepts = min_accepts
        self._acceptance_type = acceptance_type
        self._failed_at: dict[int, float] = {}  # Of the namespaces whose last send failed.
        self._order = runtime.lock()

    async def send(self, sendable: Sendable, **options: Any) -> Acceptance:
        return await self._deliver("send_messages", Outgoing(sendable), (), options)

    async def schedule(self, sendable: Sendable, when: datetime, **options: Any) -> list[int]:
        messages = as_messages(sendable)
        acceptance = await self._deliver("schedule_messages", Outgoing(messages), (when,), options)
        return [
            SequenceNumber.of(functools.partial(acceptance._numbers, position))
            for position in range(len(messages))
        ]

    async def close(self) -> None:
        for index in range(len(self._call_queues)):
            await self._await_calls(index, lambda calls: calls.idle, CLOSE_PATIENCE_S)
        await super().close()

    def _may_have(self, numbers: list[SequenceNumber]) -> Iterable[int]:
        known = super()._may_have(numbers)
        return [i for i in range(len(self.senders)) if i in known or i not in self._failed_at]

    async def _deliver(
        self,
        method: str,
        outgoing: Outgoing,
        arguments: tuple[Any, ...],
        options: dict[str, Any],
    ) -> Acceptance:
        messages = outgoing.messages
        timeout_s = self._timeout(options)
        if not messages:
            return self._acceptance_type(
                [Job(None, done=True) for _ in self._call_queues], self._changed
            )
        options["timeout"] = timeout_s or TIMEOUT_S
        size = sum(body_bytes(message) + MESSAGE_OVERHEAD_BYTES for message in messages)
        jobs = []
        async with self._order:  # Every namespace gets the messages in the same order.
            for index in range(len(self.senders)):
                copies = outgoing.detached()
                work = functools.partial(self._send_to, index, method, copies, arguments, options)
                jobs.append(await self._submit(index, work, size))
        acceptance = self._acceptance_type(jobs, self._changed)
        spare = len(jobs) - self._min_accepts
        try:
            await self._changed.wait_for(
                lambda: (
                    len(acceptance.accepted) >= self._min_accepts
                    or len(acceptance.failed) > spare
                    or (self._refusal(acceptance, ()) and self._only_dead_pending(acceptance))
                ),
                options["timeout"],
            )
        finally:
            for job in jobs:
                job.awaited = False
        if len(acceptance.accepted) >= self._min_accepts:
            return acceptance
        raise self._refusal(acceptance, messages) or self._too_few(acceptance)

    async def _submit(self, index: int, work: Callable[[], Awaitable[Any]], size: int) -> Job:
        calls = self._call_queues[index]

        def has_room(calls: CallQueue) -> bool:
            return not calls.queued_size or calls.queued_size + size <= BACKLOG_BYTES_MAX

        if await self._await_calls(index, has_room, STALLED_AFTER_S):
            return calls.submit(work, size)
        error = ServiceBusServerBusyError(message=f"{calls.name} is too far behind.")
        return Job(None, done=True, error=error)

    async def _await_calls(
        self, index: int, ready: Callable[[CallQueue], bool], patience_s: float
    ) -> bool:
        """Waits only while the namespace is making progress."""
        calls = self._call_queues[index]
        while not ready(calls):
            if index in self._failed_at or calls.busy_s >= patience_s:
                return False
            await self._changed.wait_for(lambda: ready(calls), 0.1)
        return True

    async def _send_to(
        self,
        index: int,
        method: str,
        copies: Sendable,
        arguments: tuple[Any, ...],
        options: dict[str, Any],
    ) -> Any:
        calls = self._call_queues[index]
        if index in self._failed_at:
            pause_s = self._failed_at[index] + RETRY_PAUSE_S - time.monotonic()
            await self._runtime.sleep(max(0.0, pause_s))
        sender = self.senders[index]
        try:
            result = await transmit(self._runtime, sender, method, copies, *arguments, **options)
        except Exception as error:
            if not is_message_fault(error, as_messages(copies)):
                if index not in self._failed_at:
                    log.warning("%s is missing messages: %s", calls.name, error)
                self._failed_at[index] = time.monotonic()
                # Queued jobs would each fail as slowly, so only those still `awaited` are tried.
                calls.drop(error, lambda job: not job.awaited)
            raise
        if self._failed_at.pop(index, None):
            log.info("%s is taking messages again.", calls.name)
        return result

    def _only_dead_pending(self, acceptance: Acceptance) -> bool:
        return all(index in self._failed_at for index in acceptance.pending)

    @staticmethod
    def _refusal(acceptance: Acceptance, messages: Iterable[ServiceBusMessage]) -> Exception | None:
        errors = acceptance.failed.values()
        return next((error for error in errors if is_message_fault(error, messages)), None)

    def _too_few(self, acceptance: Acceptance) -> TooFewAcceptsError:
        reasons = dict.fromkeys(acceptance.pending, "No answer yet.") | {
            index: str(error) for index, error in acceptance.failed.items()
        }
        error = TooFewAcceptsError(
            f"{len(acceptance.accepted)} of the {self._min_accepts} needed namespaces accepted."
            + "".join(f" {self._call_queues[index].name}: {why}" for index, why in reasons.items()),
            acceptance,
        )
        error.__cause__ = next(iter(acceptance.failed.values()), None)
        return error
