"""Resolves claims before the application sees them.

A payload is fetched on another thread while the caller's own renews the locks, since the SDK's
receivers are not thread-safe. So neither a long download nor a store that is down costs a
delivery: the messages stay locked here until there is an answer.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from azure.servicebus import ServiceBusReceivedMessage
from azure.servicebus.exceptions import MessageLockLostError, ServiceBusError, SessionLockLostError

from trunkline.claims.check_out import Claimant
from trunkline.claims.codec import ClaimCodec
from trunkline.claims.errors import ClaimError
from trunkline.claims.foreign import Blob
from trunkline.claims.payload import Payload
from trunkline.claims.references import Reference
from trunkline.client import sdk
from trunkline.client.claims import messages
from trunkline.client.policy import ReceiverBase, ReceiverPolicy, Settlement
from trunkline.client.runtime import Runtime
from trunkline.payloads import StoreUnavailable
from trunkline.remote.backoff import Backoff, lock_renewal_s

log = logging.getLogger("trunkline.client.claims")

_RETRY_S_MAX = 5.0


@dataclass(eq=False)
class _Pending:
    message: ServiceBusReceivedMessage
    #: What is still to be fetched.
    references: list[Reference] | None = None
    #: None for an ordinary message.
    outcome: list[Payload] | Exception | None = None
    fetching: bool = False
    #: Settled here, or lost with its lock.
    gone: bool = False


class ClaimReceiverPolicy(ReceiverPolicy):
    def __init__(
        self,
        runtime: Runtime,
        codec: ClaimCodec,
        receiver: Any,
        delete_after_complete: bool,
        give_up_after: timedelta | None,
    ) -> None:
        runtime.check(receiver)
        path = getattr(receiver, "entity_path", "").casefold()
        if delete_after_complete and "/subscriptions/" in path:
            raise ValueError(
                "delete_after_complete is for a queue: a topic's other subscriptions would lose"
                " the payload. Use `trunkline claims sweep`."
            )
        self.receivers = [receiver]
        self.max_wait_time = sdk.max_wait_time(receiver)
        self._runtime = runtime
        self._codec = codec
        self.wrapped = receiver
        self._consumer = Claimant(path, delete_after_complete)
        self._patience_s = give_up_after.total_seconds() if give_up_after is not None else None
        self._changed = runtime.signal()
        # Outlives a call that was cancelled or gave up, so that the next one carries on.
        self._pending: list[_Pending] = []
        self._renew_at = 0.0
        self._closed = False

    async def open(self) -> None:
        await self._runtime.enter(self.wrapped)

    async def receive(self, count: int, wait_s: float | None) -> list[ServiceBusReceivedMessage]:
        while True:
            if not self._pending:
                received = await self._runtime.call(self.wrapped.receive_messages, count, wait_s)
                if not received:
                    self.skipped_messages = _skipped(self.wrapped)
                    return []
                self._pending = self._find_claims(received)
            await self._resolve(self._pending)
            ready = [each for each in self._pending if not each.gone]
            self._pending = ready[count:]
            if ready:  # An empty list would tell the caller that the queue is empty.
                return self._hand_over(ready[:count])

    async def receive_deferred(
        self, sequence_numbers: list[int], **options: Any
    ) -> list[ServiceBusReceivedMessage]:
        receive = self.wrapped.receive_deferred_messages
        pending = self._find_claims(await self._runtime.call(receive, sequence_numbers, **options))
        await self._resolve(pending)
        return self._hand_over([each for each in pending if not each.gone])

    async def peek(self, count: int, **options: Any) -> list[ServiceBusReceivedMessage]:
        return list(await self._runtime.call(self.wrapped.peek_messages, count, **options))

    async def settle(
        self, how: Settlement, message: ServiceBusReceivedMessage, **details: Any
    ) -> None:
        await self._runtime.call(getattr(self.wrapped, f"{how}_message"), message, **details)
        if how == "complete":  # The SDK returns only once the broker has confirmed it.
            await self._finish(getattr(message, "payloads", []))

    async def renew(self, message: ServiceBusReceivedMessage, **options: Any) -> datetime:
        until: datetime = await self._runtime.call(
            self.wrapped.renew_message_lock, message, **options
        )
        return until

    async def close(self) -> None:
        self._closed = True
        self._changed.notify()
        await self._runtime.call(self.wrapped.close)

    def _find_claims(self, received: list[ServiceBusReceivedMessage]) -> list[_Pending]:
        pending = [_Pending(message) for message in received]
        announced: set[Blob] = set()
        for each in pending:
            try:
                found = self._codec.receiving.references(
                    messages.body_of(each.message), each.message.application_properties
                )
            except ClaimError as error:
                each.outcome = error
                continue
            if found is not None:
                # A repeat within this batch can go: the first copy stays until it is completed.
                events = [blob for blob in found if isinstance(blob, Blob) and blob.e_tag]
                repeat = len(events) == 1 == len(found) and events[0] in announced
                each.references = [] if repeat else found
                announced.update(events if len(found) == 1 else ())
        self._plan_renewal(pending)
        return pending

    async def _resolve(self, pending: list[_Pending]) -> None:
        for each in pending:
            await self._fetch(each, pending)
            if each.gone:
                continue
            receiver = messages.receiver_of(each.message)
            if sdk.deletes_on_receive(receiver):
                each.gone = each.outcome == []
            elif each.outcome == []:
                await self._dispose(each, "complete")
            elif isinstance(each.outcome, ClaimError) and not _reads_dead_letters(receiver):
                error = each.outcome
                log.warning("Dead-lettering message %r: %s", each.message.message_id, error)
                await self._dispose(
                    each,
                    "dead_letter",
                    reason=str(error.reason),
                    error_description=error.description,
                )

    async def _fetch(self, item: _Pending, pending: list[_Pending]) -> None:
        started, backoff = time.monotonic(), Backoff(_RETRY_S_MAX)
        while item.references is not None and not item.gone:
            if not item.fetching:
                item.fetching = True
                self._runtime.spawn(self._download(item, item.references), "claim check")
            await self._wait(pending, lambda: not item.fetching)
            if item.references is None:
                return
            failure = item.outcome
            assert isinstance(failure, Exception)
            impatient = self._patience_s is not None and (
                time.monotonic() - started >= self._patience_s
            )
            if impatient or not isinstance(failure, StoreUnavailable):
                raise failure
            log.warning("Holding message %r: %s", item.message.message_id, failure)
            await self._wait(pending, lambda: False, backoff.next_s())

    async def _download(self, item: _Pending, references: list[Reference]) -> None:
        try:
            fetch = self._codec.receiving.fetch
            item.outcome = await self._runtime.blocking(fetch, references, self._consumer)
        except Exception as error:
            item.outcome = error
        if isinstance(item.outcome, list | ClaimError):
            item.references = None
        item.fetching = False
        self._changed.notify()

    async def _wait(
        self, pending: list[_Pending], done: Callable[[], bool], timeout_s: float = float("inf")
    ) -> None:
        deadline = time.monotonic() + timeout_s
        while True:
            if self._closed:
                raise sdk.closed_error()
            if time.monotonic() >= self._renew_at:
                await self._renew(pending)
            if done() or time.monotonic() >= deadline:
                return
            wait_s = min(deadline, self._renew_at) - time.monotonic()
            await self._changed.wait_for(lambda: done() or self._closed, max(wait_s, 0))

    async def _renew(self, pending: list[_Pending]) -> None:
        locked = [
            each
            for each in pending
            if not each.gone and not sdk.deletes_on_receive(messages.receiver_of(each.message))
        ]
        session = self.wrapped.session
        for each in locked[:1] if session else locked:
            try:
                if session:
                    await self._runtime.call(session.renew_lock)
                else:
                    await self.renew(each.message)
            except SessionLockLostError:
                pending.clear()
                raise
            except ServiceBusError as error:
                log.warning("Cannot renew message %r: %s", each.message.message_id, error)
                each.gone = isinstance(error, MessageLockLostError)  # It will come again.
        self._plan_renewal(pending)

    def _plan_renewal(self, pending: list[_Pending]) -> None:
        now = datetime.now(UTC)
        ends = (
            (messages.receiver_of(each.message).session or each.message).locked_until_utc
            for each in pending
            if not each.gone
        )
        left_s = min(((end - now).total_seconds() for end in ends if end), default=float("inf"))
        self._renew_at = time.monotonic() + lock_renewal_s(left_s)

    async def _dispose(self, item: _Pending, how: Settlement, **details: Any) -> None:
        item.gone = True
        try:
            await self.settle(how, item.message, **details)
        except ServiceBusError as error:  # It will come again, and meet the same end.
            log.warning("Cannot settle message %r: %s", item.message.message_id, error)

    def _hand_over(self, pending: list[_Pending]) -> list[ServiceBusReceivedMessage]:
        for each in pending:
            assert each.outcome is None or isinstance(each.outcome, list | ClaimError)
            messages.resolve(each.message, each.outcome)
        return [each.message for each in pending]

    async def _finish(self, payloads: list[Payload]) -> None:
        consumer, origins = self._consumer, [each.origin for each in payloads if each.origin]
        if any(consumer.deletes or isinstance(origin, Blob) for origin in origins):
            try:
                await self._runtime.blocking(self._codec.receiving.finish, payloads, consumer)
            except StoreUnavailable as error:  # The completion stands, and must not seem to fail.
                log.warning("A payload is left for the sweep: %s", error)


def _skipped(receiver: Any) -> bool:
    return isinstance(receiver, ReceiverBase) and bool(receiver._policy.skipped_messages)


def _reads_dead_letters(receiver: Any) -> bool:
    return bool(receiver.entity_path.casefold().endswith("deadletterqueue"))
