"""Receiving from several namespaces, and handing out each message once.

A copy that arrives waits here, still locked in its namespace, until one of three things is true:

- its key has been seen: it is completed, unnoticed;
- no other copy of it is in anyone's hands: it is handed out;
- its lock has ended: it is forgotten, and will be delivered again.

A copy is never abandoned to make it wait, since that would use up its delivery count.
"""

import contextlib
import hashlib
import logging
import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from azure.servicebus import ServiceBusReceivedMessage
from azure.servicebus.exceptions import MessageAlreadySettled, ServiceBusError

from trunkline.client import sdk
from trunkline.client.database import Location, StorageError
from trunkline.client.lane import CLOSE_WAIT_S
from trunkline.client.policy import ReceiverPolicy, Settlement
from trunkline.client.runtime import Runtime
from trunkline.client.seen import SeenRecord
from trunkline.client.source import FETCH_WAIT_MAX_S, Source

Message: TypeAlias = ServiceBusReceivedMessage
Key: TypeAlias = str | Callable[[Message], object]

WAIT_S = 60.0  # The SDK's, when no wait is given.
BRIEF_FETCH_WAIT_S = 0.2
RECHECK_S = 0.1
PURGE_EVERY_S = 60.0
WAITING_COUNT_MAX = 1000  # For each namespace, before it is no longer fetched from.

log = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class _Copy:
    message: Message
    source: Source
    key: bytes | None
    recheck_at: float = 0.0  # Set while another consumer has the key.
    receiver: Any = field(init=False)

    def __post_init__(self) -> None:
        self.receiver = self.source.receiver


@dataclass(slots=True)
class _Origin:
    source: Source
    key: bytes | None
    settled: bool = False
    recorded: bool = False  # In a transaction that may or may not have been committed.


class MergedPolicy(ReceiverPolicy):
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
        self.sources = [
            Source(runtime, self._changed, index, given, timeout)
            for index, given in enumerate(receivers)
        ]
        self.receivers = [source.receiver for source in self.sources]
        if not self.receivers or len(set(map(id, self.receivers))) < len(self.receivers):
            raise ValueError("Give at least one receiver, and none twice.")
        self.max_wait_time = max_wait_time or sdk.max_wait_time(self.receivers[0])
        # Two subscriptions that share a record must each get their copy of a message.
        paths = {getattr(receiver, "entity_path", "").lower() for receiver in self.receivers}
        self._scope = " ".join(sorted(paths)) if scope is None else scope
        self._identify = key if callable(key) else _reader(key)
        self._seen = SeenRecord(seen, retention.total_seconds(), lease)
        self._lease_s = lease
        self._turn = runtime.lock()  # Over `_waiting`, `_in_hand` and the reservations.
        self._waiting: list[_Copy] = []
        self._in_hand: dict[bytes, _Copy] = {}
        self._origins: weakref.WeakKeyDictionary[Message, _Origin] = weakref.WeakKeyDictionary()
        # The key of each copy that was deferred here. Namespaces use the same numbers.
        self._deferred: dict[int | None, dict[Source, bytes | None]] = {}
        self._asked_at = 0.0
        self._started = False
        self._closed = False

    async def open(self) -> None:
        if self._closed:
            raise sdk.closed_error()
        if not self._started:
            self._started = True
            self._runtime.spawn(self._keep_house(), "merged receiver")

    async def receive(self, count: int, wait_s: float | None) -> list[Message]:
        began = time.monotonic()
        deadline = began + (wait_s or WAIT_S)
        self.skipped_messages = False
        while True:
            await self.open()
            async with self._turn:
                self._asked_at = time.monotonic()
                if messages := await self._hand_out(count):
                    return messages
                for source in self.sources:
                    source.watch()
                left_s = deadline - time.monotonic()
                self._raise_if_all_down(began if left_s > 0 else 0.0)
                if left_s <= 0:
                    return []
                fetching = self._fetch(count, left_s)
            await self._await_answer(fetching, min(left_s, RECHECK_S))

    async def settle(self, how: Settlement, message: Message, **details: Any) -> None:
        origin = self._unsettled(message, how)
        source, key = origin.source, origin.key
        if how == "complete" and key:
            # Once recorded it is complete: if the namespace sends it again, it is a second copy.
            await self._runtime.blocking(self._seen.complete, key, origin.recorded)
            self._forget_deferred(message, source)
            await self._let_go(message, origin, release=False)
            try:
                await source.call("complete_message", message)
            except (ServiceBusError, ValueError) as error:
                log.info("%s keeps a copy of %r: %s", source.lane.name, message.message_id, error)
            return
        try:
            await source.call(f"{how}_message", message, **details)
            if how == "defer":
                self._deferred.setdefault(message.sequence_number, {})[source] = key
            elif how != "abandon":
                self._forget_deferred(message, source)
        finally:
            await self._let_go(message, origin, release=True)

    async def record(self, message: Message, connection: Any) -> bool:
        origin = self._unsettled(message, "record")
        if origin.key is None:
            raise ValueError("This message has no value for the receiver's key.")
        origin.recorded = True
        return await self._seen.record(self._runtime, connection, origin.key)

    async def renew(self, message: Message, **options: Any) -> datetime:
        source = self._unsettled(message, "renew").source
        until: datetime = await source.call("renew_message_lock", message, **options)
        return until

    async def receive_deferred(self, sequence_numbers: list[int], **options: Any) -> list[Message]:
        await self.open()
        named = self._named(options)
        by_source: dict[Source, list[int]] = {}
        for number in sequence_numbers:
            source = named[0] if len(named) == 1 else self._deferred_in(number)
            by_source.setdefault(source, []).append(number)
        copies = [
            _Copy(message, source, self._key(message))
            for source, numbers in by_source.items()
            for message in await source.call("receive_deferred_messages", numbers, **options)
        ]
        async with self._turn:
            seen, ours = await self._runtime.blocking(self._seen.reserve, _keys(copies))
            messages = []
            for copy in copies:
                if copy.key in seen:
                    self._skip([copy])
                    self._forget_deferred(copy.message, copy.source)
                elif copy.key is None or (copy.key in ours and copy.key not in self._in_hand):
                    messages.append(self._give(copy))
                else:  # Another copy is being processed.
                    copy.source.call_later("defer_message", copy.message)
            return messages

    async def peek(self, count: int, **options: Any) -> list[Message]:
        await self.open()
        messages: list[Message] = []
        errors = []
        sources = self._named(options)
        for source in sources:
            if len(messages) < count:
                try:
                    messages += await source.call("peek_messages", count - len(messages), **options)
                except ServiceBusError as error:
                    errors.append(error)
        if len(errors) == len(sources):
            raise errors[0]
        return messages

    def source_of(self, message: Message) -> Source:
        if message not in self._origins:
            raise ValueError("This message was not received through this receiver.")
        return self._origins[message].source

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._changed.notify()
        await self._quiet_down()
        async with self._turn:
            with contextlib.suppress(StorageError):
                self._collect()
                self._drop(await self._runtime.blocking(self._seen.seen, _keys(self._waiting)))
                await self._runtime.blocking(self._seen.release, set(self._in_hand))
            await self._quiet_down()
            for source in self.sources:
                source.close([c.message for c in self._waiting if c.source is source])
            for source in self.sources:
                await source.lane.wait_closed()
            await self._runtime.blocking(self._seen.close)

    def wanted(self) -> list[Source]:
        """The namespaces to fetch from now."""
        return self.sources

    def noticed(self, source: Source, message: Message) -> None:
        """Called for each message that is handed out."""

    def _fetch(self, count: int, left_s: float) -> list[Source]:
        """Returns the sources whose answer is worth waking for."""
        for source in self.wanted():
            mine = [copy for copy in self._waiting if copy.source is source]
            blocked = source.in_session and any(copy.recheck_at for copy in mine)
            if len(mine) < WAITING_COUNT_MAX and not blocked and not source.arrivals:
                settles_soon = mine or any(c.source is source for c in self._in_hand.values())
                wait_s = 0.0 if settles_soon else min(left_s, FETCH_WAIT_MAX_S)
                source.fetch(count, max(wait_s, BRIEF_FETCH_WAIT_S), probe=self.probes)
        return [source for source in self.sources if source.fetching or source.arrivals]

    async def _await_answer(self, sources: list[Source], timeout_s: float) -> None:
        await self._changed.wait_for(lambda: not all(s.fetching for s in sources), timeout_s)

    async def _hand_out(self, count: int) -> list[Message]:
        self._collect()
        while candidates := self._candidates(count):
            seen, ours = await self._runtime.blocking(self._seen.reserve, _keys(candidates))
            self._drop(seen)
            chosen = []
            blocked: set[Source] = set()
            for copy in candidates:
                if copy.key in seen or copy.source in blocked:
                    continue
                if copy.key is None or copy.key in ours:
                    chosen.append(copy)
                else:
                    copy.recheck_at = time.monotonic() + RECHECK_S
                    if copy.source.in_session:
                        blocked.add(copy.source)
            if unused := ours - _keys(chosen):
                await self._runtime.blocking(self._seen.release, unused)
            if chosen:
                given = set(chosen)
                self._waiting = [copy for copy in self._waiting if copy not in given]
                return [self._give(copy) for copy in chosen]
        return []

    def _collect(self) -> None:
        self._waiting = [copy for copy in self._waiting if _still_locked(copy)]
        for source in self.sources:
            while source.arrivals:
                message = source.arrivals.popleft()
                self._waiting.append(_Copy(message, source, self._key(message)))

    def _candidates(self, count: int) -> list[_Copy]:
        """The first waiting copies that nothing we know of holds back, no two of one key."""
        now = time.monotonic()
        candidates: dict[object, _Copy] = {}
        blocked: set[Source] = set()
        for copy in self._waiting:
            if copy.source in blocked or copy.key in self._in_hand:
                continue
            if copy.recheck_at > now:
                if copy.source.in_session:
                    blocked.add(copy.source)  # Later messages must not overtake it.
            elif len(candidates) < count:
                candidates.setdefault(copy.key or copy, copy)
        return list(candidates.values())

    def _give(self, copy: _Copy) -> Message:
        if copy.key:
            self._in_hand[copy.key] = copy
        self._origins[copy.message] = _Origin(copy.source, copy.key)
        self.noticed(copy.source, copy.message)
        return copy.message

    def _drop(self, seen: set[bytes]) -> None:
        if seen:
            self._skip(copy for copy in self._waiting if copy.key in seen)
            self._waiting = [copy for copy in self._waiting if copy.key not in seen]

    def _skip(self, copies: Iterable[_Copy]) -> None:
        for copy in copies:
            self.skipped_messages = True
            copy.source.call_later("complete_message", copy.message)

    async def _let_go(self, message: Message, origin: _Origin, *, release: bool) -> None:
        origin.settled = True
        if (key := origin.key) is None:
            return
        async with self._turn:
            if key in self._in_hand and self._in_hand[key].message is message:
                del self._in_hand[key]
                if release:
                    with contextlib.suppress(StorageError):  # It will lapse.
                        await self._runtime.blocking(self._seen.release, {key})
            if not release:
                self._drop({key})

    def _deferred_in(self, number: int) -> Source:
        places = self._deferred.get(number, {})
        if len({key or source for source, key in places.items()}) != 1:
            raise ValueError(
                f"Each namespace numbers its own messages: say which one has {number},"
                " with namespace=. namespace_of(message) gives it."
            )
        return min(places, key=lambda source: not source.up)

    def _forget_deferred(self, message: Message, source: Source) -> None:
        places = self._deferred.get(message.sequence_number, {})
        places.pop(source, None)
        if not places:
            self._deferred.pop(message.sequence_number, None)

    def _unsettled(self, message: Message, action: str) -> _Origin:
        if self._closed:
            raise sdk.closed_error()
        self.source_of(message)
        if self._origins[message].settled:
            raise MessageAlreadySettled(action=action)
        return self._origins[message]

    def _key(self, message: Message) -> bytes | None:
        value = self._identify(message)
        if value is None or value in ("", b""):
            return None
        parts = [self._scope, message.session_id or "", value]
        encoded = [part if isinstance(part, bytes) else str(part).encode() for part in parts]
        return hashlib.sha256(b"".join(b"%d:%b" % (len(part), part) for part in encoded)).digest()

    def _named(self, options: dict[str, Any]) -> list[Source]:
        index = options.pop("namespace", None)
        return self.sources if index is None else [self.sources[index]]

    def _raise_if_all_down(self, since: float) -> None:
        errors = [s.error for s in self.sources if s.error and (s.ended or s.failed_at >= since)]
        if len(errors) == len(self.sources):
            raise errors[0].with_traceback(None)

    async def _quiet_down(self) -> None:
        await self._changed.wait_for(
            lambda: all(source.lane.idle or source.error for source in self.sources), CLOSE_WAIT_S
        )

    async def _keep_house(self) -> None:
        purge_at = 0.0
        while not await self._changed.wait_for(lambda: self._closed, self._lease_s / 4):
            try:
                async with self._turn:
                    if self._closed:
                        return
                    await self._keep_holds()
                if time.monotonic() >= purge_at:
                    purge_at = time.monotonic() + PURGE_EVERY_S
                    await self._runtime.blocking(self._seen.purge)
            except Exception as error:
                if not self._closed:
                    log.warning("Could not keep up the record of seen messages: %s", error)

    async def _keep_holds(self) -> None:
        """Renews the reservations of messages in hand, and the locks of the copies behind them."""
        lapsed = {key for key, copy in self._in_hand.items() if not _still_locked(copy)}
        for key in lapsed:
            del self._in_hand[key]
        self._collect()
        # An application that has stopped working must not keep messages from the others.
        if self._in_hand or time.monotonic() - self._asked_at < self._lease_s:
            soon = datetime.now(UTC) + timedelta(seconds=2 * self._lease_s)
            for copy in self._waiting:
                until = copy.message.locked_until_utc
                if until and until < soon and not copy.source.in_session:
                    copy.source.call_later("renew_message_lock", copy.message)
        if lapsed:
            await self._runtime.blocking(self._seen.release, lapsed)
        if self._in_hand:
            await self._runtime.blocking(self._seen.reserve, set(self._in_hand))


def _reader(name: str) -> Callable[[Message], object]:
    if name in ("message_id", "subject", "correlation_id"):
        return lambda message: getattr(message, name)

    def read(message: Message) -> object:
        properties = message.application_properties or {}
        return properties.get(name.encode(), properties.get(name))

    return read


def _keys(copies: Iterable[_Copy]) -> set[bytes]:
    return {copy.key for copy in copies if copy.key}


def _still_locked(copy: _Copy) -> bool:
    source = copy.source
    if source.in_session and (source.ended or source.receiver is not copy.receiver):
        return False
    holder = source.receiver.session if source.in_session else copy.message
    return holder.locked_until_utc is None or holder.locked_until_utc > datetime.now(UTC)
