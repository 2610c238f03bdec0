"""The copies that have been fetched, and which of them may be handed out.

A copy that arrives waits here, still locked in its namespace, until one of three things is true:

- its key has been seen: it is completed, unnoticed;
- no other copy of it is in anyone's hands: it is handed out;
- its lock has ended: it is forgotten, and will be delivered again.

A copy is never abandoned to make it wait, since that would use up its delivery count.
"""

import contextlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from azure.servicebus import ServiceBusReceivedMessage

from trunkline.client.database import StorageError
from trunkline.client.receiving.seen import SeenRecord
from trunkline.client.receiving.source import Source
from trunkline.client.runtime import Runtime

Message: TypeAlias = ServiceBusReceivedMessage

RECHECK_S = 0.1


@dataclass(eq=False, slots=True)
class Copy:
    message: Message
    source: Source
    key: bytes | None
    recheck_at: float = 0.0  # Set while another consumer has the key.
    receiver: Any = field(init=False)  # A source may replace its receiver, and so lose a session.

    def __post_init__(self) -> None:
        self.receiver = self.source.receiver

    @property
    def still_locked(self) -> bool:
        source = self.source
        if source.in_session and (source.ended or source.receiver is not self.receiver):
            return False
        holder = source.receiver.session if source.in_session else self.message
        return holder.locked_until_utc is None or holder.locked_until_utc > datetime.now(UTC)


class Copies:
    """Takes one call at a time: the policy holds a lock around each."""

    def __init__(
        self,
        runtime: Runtime,
        sources: list[Source],
        seen: SeenRecord,
        key_of: Callable[[Message], bytes | None],
    ) -> None:
        #: Set whenever a copy is completed unnoticed.
        self.skipped = False
        self._runtime = runtime
        self._sources = sources
        self._seen = seen
        self._key_of = key_of
        self._waiting: list[Copy] = []
        self._in_hand: dict[bytes, Copy] = {}

    def waiting_from(self, source: Source) -> list[Copy]:
        return [copy for copy in self._waiting if copy.source is source]

    def in_hand_from(self, source: Source) -> bool:
        return any(copy.source is source for copy in self._in_hand.values())

    async def hand_out(self, count: int) -> list[Copy]:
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
                self._in_hand |= {copy.key: copy for copy in chosen if copy.key}
                return chosen
        return []

    async def hand_out_deferred(self, copies: list[Copy]) -> tuple[list[Copy], list[Copy]]:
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
                copy.source.call_later("defer_message", copy.message)
        return chosen, skipped

    async def take_back(self, message: Message, key: bytes, *, completed: bool) -> None:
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
                if until and until < soon and not copy.source.in_session:
                    copy.source.call_later("renew_message_lock", copy.message)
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
        for source in self._sources:
            while source.arrivals:
                message = source.arrivals.popleft()
                self._waiting.append(Copy(message, source, self._key_of(message)))

    def _candidates(self, count: int) -> list[Copy]:
        """The first waiting copies that nothing we know of holds back, no two of one key."""
        now = time.monotonic()
        candidates: dict[object, Copy] = {}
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

    def _drop(self, seen: set[bytes]) -> None:
        if seen:
            for copy in self._waiting:
                if copy.key in seen:
                    self._skip(copy)
            self._waiting = [copy for copy in self._waiting if copy.key not in seen]

    def _skip(self, copy: Copy) -> None:
        self.skipped = True
        copy.source.call_later("complete_message", copy.message)


def _keys(copies: Iterable[Copy]) -> set[bytes]:
    return {copy.key for copy in copies if copy.key}
