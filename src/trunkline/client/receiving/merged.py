"""The policy of `MergedReceiver`: it keeps each namespace fetching, and settles where it must."""

import functools
import logging
import time
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from azure.servicebus import ServiceBusReceivedMessage
from azure.servicebus.exceptions import MessageAlreadySettled, ServiceBusError

from trunkline.client import sdk
from trunkline.client.call_queue import CLOSE_WAIT_S
from trunkline.client.database.base import Location
from trunkline.client.policy import ReceiverPolicy, Settlement
from trunkline.client.receiving.duplicates import RECHECK_S, Deduplicator, Fetched, Key, key_of
from trunkline.client.receiving.seen import SeenRecord
from trunkline.client.receiving.upstream import FETCH_WAIT_MAX_S, Deferrals, Upstream
from trunkline.client.runtime import Runtime

WAIT_S = 60.0  # The SDK's, when no wait is given.
BRIEF_FETCH_WAIT_S = 0.2
PURGE_EVERY_S = 60.0
WAITING_COUNT_MAX = 1000  # For each namespace, before it is no longer fetched from.

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Origin:
    """A value of `_origins`. It must not refer to its message, which is a weak key there."""

    upstream: Upstream
    key: bytes | None
    settled: bool = False
    recorded: bool = False  # In a transaction that may or may not have been committed.


class MergedPolicy(ReceiverPolicy):
    #: Whether a quiet link is checked with a peek.
    probes = False

    def __init__(
        self,
        runtime: Runtime,
        receivers: Iterable[Any],
        seen: Location,
        *,
        key: Key = "message_id",
        scope: str | None = None,
        retention: timedelta = timedelta(days=14),
        lease: float = 10.0,
        timeout: float = 4.0,
        max_wait_time: float | None = None,
    ) -> None:
        if min(retention.total_seconds(), lease, timeout) <= 0:
            raise ValueError("retention, lease and timeout must be greater than 0.")
        self._runtime = runtime
        self._changed = runtime.signal()
        self.upstreams = [
            Upstream(runtime, self._changed, index, given, timeout)
            for index, given in enumerate(receivers)
        ]
        self.receivers = [upstream.receiver for upstream in self.upstreams]
        if not self.receivers or len(set(map(id, self.receivers))) < len(self.receivers):
            raise ValueError("Give at least one receiver, and none twice.")
        self.max_wait_time = max_wait_time or sdk.max_wait_time(self.receivers[0])
        # Two subscriptions that share a record must each get their copy of a message.
        paths = {getattr(receiver, "entity_path", "").lower() for receiver in self.receivers}
        scope = " ".join(sorted(paths)) if scope is None else scope
        self._key_of = functools.partial(key_of, key=key, scope=scope)
        self._seen = SeenRecord(seen, retention.total_seconds(), lease)
        self._lease_s = lease
        self._deduplicator = Deduplicator(runtime, self.upstreams, self._seen, self._key_of)
        self._mutex = runtime.lock()  # Over `_deduplicator`.
        self._origins: weakref.WeakKeyDictionary[ServiceBusReceivedMessage, _Origin] = (
            weakref.WeakKeyDictionary()
        )
        self._deferrals = Deferrals()
        self._asked_at = 0.0
        self._started = False
        self._closed = False

    async def open(self) -> None:
        if self._closed:
            raise sdk.closed_error()
        if not self._started:
            self._started = True
            self._runtime.spawn(self._keep_house(), "merged receiver")

    async def receive(self, count: int, wait_s: float | None) -> list[ServiceBusReceivedMessage]:
        began = time.monotonic()
        deadline = began + (wait_s or WAIT_S)
        self._deduplicator.skipped = False
        while True:
            await self.open()
            async with self._mutex:
                self._asked_at = time.monotonic()
                if copies := await self._deduplicator.hand_out(count):
                    return [self._give(copy) for copy in copies]
                for upstream in self.upstreams:
                    upstream.watch()
                left_s = deadline - time.monotonic()
                self._raise_if_all_down(began if left_s > 0 else 0.0)
                if left_s <= 0:
                    self.skipped_messages = self._deduplicator.skipped
                    return []
                fetching = self._fetch(count, left_s)
            await self._await_answer(fetching, min(left_s, RECHECK_S))

    async def settle(
        self, how: Settlement, message: ServiceBusReceivedMessage, **details: Any
    ) -> None:
        origin = self._unsettled(message, how)
        upstream, key = origin.upstream, origin.key
        if how == "complete" and key:
            # Once recorded it is complete: if the namespace sends it again, it is a second copy.
            await self._runtime.blocking(self._seen.complete, key, origin.recorded)
            self._deferrals.forget(message.sequence_number, upstream)
            await self._take_back(message, origin, completed=True)
            try:
                await upstream.call("complete_message", message)
            except (ServiceBusError, ValueError) as error:
                log.info(
                    "%s keeps a copy of %r: %s", upstream.calls.name, message.message_id, error
                )
            return
        try:
            await upstream.call(f"{how}_message", message, **details)
            if how == "defer":
                self._deferrals.add(message.sequence_number, upstream, key)
            elif how != "abandon":
                self._deferrals.forget(message.sequence_number, upstream)
        finally:
            await self._take_back(message, origin, completed=False)

    async def record(self, message: ServiceBusReceivedMessage, connection: Any) -> bool:
        origin = self._unsettled(message, "record")
        if origin.key is None:
            raise ValueError("This message has no value for the receiver's key.")
        origin.recorded = True
        return await self._seen.record(self._runtime, connection, origin.key)

    async def renew(self, message: ServiceBusReceivedMessage, **options: Any) -> datetime:
        upstream = self._unsettled(message, "renew").upstream
        until: datetime = await upstream.call("renew_message_lock", message, **options)
        return until

    async def receive_deferred(
        self, sequence_numbers: list[int], **options: Any
    ) -> list[ServiceBusReceivedMessage]:
        await self.open()
        named = self._named(options)
        by_upstream: dict[Upstream, list[int]] = {}
        for number in sequence_numbers:
            upstream = named[0] if len(named) == 1 else self._deferrals.upstream_of(number)
            by_upstream.setdefault(upstream, []).append(number)
        copies = [
            Fetched(message, upstream, self._key_of(message))
            for upstream, numbers in by_upstream.items()
            for message in await upstream.call("receive_deferred_messages", numbers, **options)
        ]
        async with self._mutex:
            chosen, skipped = await self._deduplicator.hand_out_deferred(copies)
            for copy in skipped:
                self._deferrals.forget(copy.message.sequence_number, copy.upstream)
            return [self._give(copy) for copy in chosen]

    async def peek(self, count: int, **options: Any) -> list[ServiceBusReceivedMessage]:
        await self.open()
        messages: list[ServiceBusReceivedMessage] = []
        errors = []
        upstreams = self._named(options)
        for upstream in upstreams:
            if len(messages) < count:
                try:
                    messages += await upstream.call(
                        "peek_messages", count - len(messages), **options
                    )
                except ServiceBusError as error:
                    errors.append(error)
        if len(errors) == len(upstreams):
            raise errors[0]
        return messages

    def upstream_of(self, message: ServiceBusReceivedMessage) -> Upstream:
        if message not in self._origins:
            raise ValueError("This message was not received through this receiver.")
        return self._origins[message].upstream

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._changed.notify()
        await self._quiet_down()
        async with self._mutex:
            await self._deduplicator.wind_up()
            await self._quiet_down()
            for upstream in self.upstreams:
                upstream.close([copy.message for copy in self._deduplicator.waiting_from(upstream)])
            for upstream in self.upstreams:
                await upstream.calls.wait_closed()
            await self._runtime.blocking(self._seen.close)

    def wanted(self) -> list[Upstream]:
        """The namespaces to fetch from now."""
        return self.upstreams

    def noticed(self, upstream: Upstream, message: ServiceBusReceivedMessage) -> None:
        """Called for each message that is handed out."""

    def _fetch(self, count: int, left_s: float) -> list[Upstream]:
        """Returns the upstreams whose answer is worth waking for."""
        for upstream in self.wanted():
            mine = self._deduplicator.waiting_from(upstream)
            blocked = upstream.in_session and any(copy.recheck_at for copy in mine)
            if len(mine) < WAITING_COUNT_MAX and not blocked and not upstream.arrivals:
                settles_soon = mine or self._deduplicator.in_hand_from(upstream)
                wait_s = 0.0 if settles_soon else min(left_s, FETCH_WAIT_MAX_S)
                upstream.fetch(count, max(wait_s, BRIEF_FETCH_WAIT_S), probe=self.probes)
        return [upstream for upstream in self.upstreams if upstream.fetching or upstream.arrivals]

    async def _await_answer(self, upstreams: list[Upstream], timeout_s: float) -> None:
        await self._changed.wait_for(lambda: not all(s.fetching for s in upstreams), timeout_s)

    def _give(self, copy: Fetched) -> ServiceBusReceivedMessage:
        self._origins[copy.message] = _Origin(copy.upstream, copy.key)
        self.noticed(copy.upstream, copy.message)
        return copy.message

    async def _take_back(
        self, message: ServiceBusReceivedMessage, origin: _Origin, *, completed: bool
    ) -> None:
        origin.settled = True
        if origin.key is not None:
            async with self._mutex:
                await self._deduplicator.take_back(message, origin.key, completed=completed)

    def _unsettled(self, message: ServiceBusReceivedMessage, action: str) -> _Origin:
        if self._closed:
            raise sdk.closed_error()
        self.upstream_of(message)
        if self._origins[message].settled:
            raise MessageAlreadySettled(action=action)
        return self._origins[message]

    def _named(self, options: dict[str, Any]) -> list[Upstream]:
        """Takes `namespace=` out of the options. Without it, all are meant."""
        index = options.pop("namespace", None)
        return self.upstreams if index is None else [self.upstreams[index]]

    def _raise_if_all_down(self, since: float) -> None:
        """A failure from before `since` does not count: that namespace gets another try first."""
        errors = [s.error for s in self.upstreams if s.error and (s.ended or s.failed_at >= since)]
        if len(errors) == len(self.upstreams):
            raise errors[0].with_traceback(None)

    async def _quiet_down(self) -> None:
        await self._changed.wait_for(
            lambda: all(upstream.calls.idle or upstream.error for upstream in self.upstreams),
            CLOSE_WAIT_S,
        )

    async def _keep_house(self) -> None:
        purge_at = 0.0
        while not await self._changed.wait_for(lambda: self._closed, self._lease_s / 4):
            try:
                async with self._mutex:
                    if self._closed:
                        return
                    asked_lately = time.monotonic() - self._asked_at < self._lease_s
                    await self._deduplicator.renew(2 * self._lease_s, asked_lately=asked_lately)
                if time.monotonic() >= purge_at:
                    purge_at = time.monotonic() + PURGE_EVERY_S
                    await self._runtime.blocking(self._seen.purge)
            except Exception as error:
                if not self._closed:
                    log.warning("Could not keep up the record of seen messages: %s", error)
