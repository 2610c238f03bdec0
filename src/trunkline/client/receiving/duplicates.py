"""The copies that have been fetched, and which of them may be handed out.

A copy that arrives waits here, still locked in its namespace, until one of three things is true:

- its key has been seen: it is completed, unnoticed;
- no other copy of it is in anyone's hands: it is handed out;
- its lock has ended: it is forgotten, and will be delivered again.

A copy is never abandoned to make it wait, since that would use up its delivery count.
"""

import contextlib
import hashlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from azure.servicebus import ServiceBusReceivedMessage

from trunkline.client.database.base import StorageError
from trunkline.client.receiving.seen import SeenRecord
from trunkline.client.receiving.upstream import Upstream
from trunkline.client.runtime import Runtime

RECHECK_S = 0.1


@dataclass(eq=False, slots=True)
class Fetched:
    """One namespace's copy of a message."""

    message: ServiceBusReceivedMessage
    upstream: Upstream
    key: bytes | None
    recheck_at: float = 0.0  # Set while another consumer has the key.
    receiver: Any = field(init=False)  # `upstream` may replace its own, and so lose a session.

    def __post_init__(self) -> None:
        self.receiver = self.upstream.receiver

    @property
    def still_locked(self) -> bool:
        upstream = self.upstream
        if upstream.in_session and (upstream.ended or upstream.receiver is not self.receiver):
            return False
        holder = upstream.receiver.session if upstream.in_session else self.message
        return holder.locked_until_utc is None or holder.locked_until_utc > datetime.now(UTC)


class Deduplicator:
    """Takes one call at a time: the policy holds a lock around each."""

    def __init__(
        self,
        runtime: Runtime,
        upstreams: list[Upstream],
        seen: SeenRecord,
        key_of: Callable[[ServiceBusReceivedMessage], bytes | None],
    ) -> None:
        #: Set whenever a copy is completed unnoticed.
        self.skipped = False
        self._runtime = runtime
        self._upstreams = upstreams
        self._seen = seen
        self._key_of = key_of
        self._waiting: list[Fetched] = []
        self._in_hand: dict[bytes, Fetched] = {}

    def waiting_from(self, upstream: Upstream) -> list[Fetched]:
        return [copy for copy in self._waiting if copy.upstream is upstream]

    def in_hand_from(self, upstream: Upstream) -> bool:
        return any(copy.upstream is upstream for copy in self._in_hand.values())

    async def hand_out(self, count: int) -> list[Fetched]:
        self._collect()
        while candidates := self._candidates(count):
            seen, ours = await self._runtime.blocking(self._seen.reserve, _keys(candidates))
            self._drop(seen)
            chosen = []
            blocked: set[Upstream] = set()
            for copy in candidates:
                if copy.key in seen or copy.upstream in blocked:
                    continue
                if copy.key is None or copy.key in ours:
                    chosen.append(copy)
                else:
                    copy.recheck_at = time.monotonic() + RECHECK_S
                    if copy.upstream.in_session:
                        blocked.add(copy.upstream)
            if unused := ours - _keys(chosen):
                await self._runtime.blocking(self._seen.release, unused)
            if chosen:
                given = set(chosen)
                self._waiting = [copy for copy in self._waiting if copy not in given]
                self._in_hand |= {copy.key: copy for copy in chosen if copy.key}
                return chosen
        return []

    async def hand_out_deferred(self, copies: list[Fetched]) -> tuple[list[Fetched], list[Fetched]]:
        """Those that are handed out, and those that were seen. The rest are deferred again."""
        seen, ours = await self._runtime.blocking(self._seen.reserve, _keys(copies))
        chosen, skipped = [], []
        for copy in copies:
            if copy.key in seen:
                self._skip(copy)
                skipped.append(copy)
            elif copy.key is None:
                chosen.append(copy)
            elif copy.key in ours and copy.key not in self._in_hand:
                self._in_hand[copy.key] = copy
                chosen.append(copy)
            else:  # Another copy is being processed.
                copy.upstream.call_later("defer_message", copy.message)
        return chosen, skipped

    async def take_back(
        self, message: ServiceBusReceivedMessage, key: bytes, *, completed: bool
    ) -> None:
        """Once it is settled. Unless it was completed, the next copy gets its turn."""
        if key in self._in_hand and self._in_hand[key].message is message:
            del self._in_hand[key]
            if not completed:
                with contextlib.suppress(StorageError):  # The reservation will lapse.
                    await self._runtime.blocking(self._seen.release, {key})
        if completed:
            self._drop({key})

    async def renew(self, ending_within_s: float, *, asked_lately: bool) -> None:
        """Renews the reservations of messages in hand, and the locks of the copies behind them."""
        lapsed = {key for key, copy in self._in_hand.items() if not copy.still_locked}
        for key in lapsed:
            del self._in_hand[key]
        self._collect()
        # An application that has stopped working must not keep messages from the others.
        if self._in_hand or asked_lately:
            soon = datetime.now(UTC) + timedelta(seconds=ending_within_s)
            for copy in self._waiting:
                until = copy.message.locked_until_utc
                if until and until < soon and not copy.upstream.in_session:
                    copy.upstream.call_later("renew_message_lock", copy.message)
        if lapsed:
            await self._runtime.blocking(self._seen.release, lapsed)
        if self._in_hand:
            await self._runtime.blocking(self._seen.reserve, set(self._in_hand))

    async def wind_up(self) -> None:
        """Completes the waiting copies that were seen, and gives up every reservation."""
        with contextlib.suppress(StorageError):
            self._collect()
            self._drop(await self._runtime.blocking(self._seen.seen, _keys(self._waiting)))
            await self._runtime.blocking(self._seen.release, set(self._in_hand))

    def _collect(self) -> None:
        self._waiting = [copy for copy in self._waiting if copy.still_locked]
        for upstream in self._upstreams:
            while upstream.arrivals:
                message = upstream.arrivals.popleft()
                self._waiting.append(Fetched(message, upstream, self._key_of(message)))

    def _candidates(self, count: int) -> list[Fetched]:
        """The first of `_waiting` whose key is not in `_in_hand` or known to be reserved."""
        now = time.monotonic()
        candidates: dict[object, Fetched] = {}
        blocked: set[Upstream] = set()
        for copy in self._waiting:
            if copy.upstream in blocked or copy.key in self._in_hand:
                continue
            if copy.recheck_at > now:
                if copy.upstream.in_session:
                    blocked.add(copy.upstream)  # Later messages must not overtake it.
            elif len(candidates) < count:
                candidates.setdefault(copy.key or copy, copy)
        return list(candidates.values())

    def _drop(self, seen: set[bytes]) -> None:
        if seen:
            for copy in self._waiting:
                if copy.key in seen:
                    self._skip(copy)
            self._waiting = [copy for copy in self._waiting if copy.key not in seen]

    def _skip(self, copy: Fetched) -> None:
        self.skipped = True
        copy.upstream.call_later("complete_message", copy.message)


def _keys(copies: Iterable[Fetched]) -> set[bytes]:
    return {copy.key for copy in copies if copy.key}


# The name of a field or an application property, or a function of the message.
Key: TypeAlias = str | Callable[[ServiceBusReceivedMessage], object]


def key_of(message: ServiceBusReceivedMessage, key: Key, scope: str) -> bytes | None:
    """What the record of seen messages knows it by. None if it has no value for `key`."""
    value = _value(message, key)
    if value is None or value in ("", b""):
        return None
    parts = [scope, message.session_id or "", value]
    encoded = [part if isinstance(part, bytes) else str(part).encode() for part in parts]
    return hashlib.sha256(b"".join(b"%d:%b" % (len(part), part) for part in encoded)).digest()


def _value(message: ServiceBusReceivedMessage, key: Key) -> object:
    if callable(key):
        return key(message)
    if key in ("message_id", "subject", "correlation_id"):
        return getattr(message, key)
    properties = message.application_properties or {}
    return properties.get(key.encode(), properties.get(key))
