"""Requests about an entity as a whole, shared out among its partitions."""

import asyncio
import heapq
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from trunkline.model import lanes
from trunkline.model.catalogue import Entity
from trunkline.model.commands import (
    REPLY_BYTES_MAX,
    Cancel,
    Command,
    DeleteBatch,
    GetSessionState,
    ListSessions,
    LockSession,
    Peek,
    Recall,
    ReleaseSession,
    Renew,
    RenewSession,
    SessionLock,
    SetSessionState,
    TakeDeferred,
    Verdict,
)
from trunkline.model.messages.incoming import Incoming
from trunkline.model.messages.partitioning import index_for, is_partitioned
from trunkline.model.messages.provenance import Provenance
from trunkline.model.messages.rendering import ReceivedMessage
from trunkline.model.operations import (
    BreakLock,
    BreakSessionLock,
    CountDuplicates,
    DescribeSessions,
    FindSessions,
    SessionFacts,
)
from trunkline.model.refusals import deferred_not_found, scheduled_not_found
from trunkline.model.tokens import index_in
from trunkline.routing.dispatch import ignore_failure
from trunkline.routing.migration import MigrationTarget
from trunkline.routing.namespace import Namespace
from trunkline.routing.sending import EntitySender, not_a_target
from trunkline.routing.settlement import EntitySettler
from trunkline.routing.transaction import Transaction
from trunkline.servicebus.errors import BusError, Fault

T = TypeVar("T")

PEEK_MAX = 250
_DEFERRED_BYTES_MAX = 16 << 20  # past this, no further partition is asked
DELETE_BATCH_MAX = 500
SESSION_PAGE_MAX = 1000
_SESSIONS_PER_COMMAND = 8


class EntityRequests:
    """With `transaction`, these join it: send, schedule, cancel, settle and set_session_state."""

    def __init__(
        self,
        namespace: Namespace,
        entity: Entity,
        sub_queue: int = lanes.MAIN,
        transaction: Transaction | None = None,
    ) -> None:
        self._namespace = namespace
        self._entity = entity
        self._sub_queue = int(sub_queue)
        self._transaction = transaction
        self._settler = EntitySettler(namespace, entity, self._sub_queue)

    async def send(self, messages: list[Incoming]) -> None:
        await self._sender_for(messages).send(messages, self._transaction)

    async def count_duplicates(self, messages: list[Incoming]) -> int:
        """How many of them would be dropped if they were sent now, one by one."""
        if not self._entity.description.requires_duplicate_detection:
            return 0
        sender = EntitySender(self._namespace, self._entity)
        by_index: dict[int, list[Incoming]] = {}
        for message in messages:
            index = sender.index_for(sender.key_of([message], False), None)
            by_index.setdefault(index, []).append(message)
        counts = [
            self._submit(index, CountDuplicates(self._partition(index), group))
            for index, group in by_index.items()
        ]
        return sum(await asyncio.gather(*counts))

    async def schedule(self, messages: list[Incoming]) -> list[int]:
        return await self._sender_for(messages).schedule(messages, self._transaction)

    async def cancel(self, sequences: list[int]) -> None:
        await self._by_any_number(lanes.SCHEDULED, sequences, self._cancel)

    async def _cancel(self, sequences: list[int]) -> None:
        groups = self._by_partition(sequences, lanes.index_in_sequence, scheduled_not_found)
        for index, group in groups.items():
            await self._submit_or_enlist(index, Cancel(self._partition(index), group))

    async def peek(
        self, first_sequence: int, count: int, session: str | None
    ) -> list[ReceivedMessage]:
        """Sequence numbers order the partitions too, so paging by them reaches every message."""
        count = min(count, PEEK_MAX)
        first_sequence = max(first_sequence, 1)
        indexes: Iterable[int] = range(
            lanes.index_in_sequence(first_sequence), len(self._entity.stores)
        )
        if not (self._entity.description.requires_session and self._sub_queue == lanes.MAIN):
            session = None
        if session is not None:
            indexes = [self.index_of_session(session)]
        found: list[ReceivedMessage] = []
        for index in indexes:
            peek = Peek(self.queue(index), first_sequence, count - len(found), session)
            page = await self._submit(index, peek)
            found += page.items
            size = sum(REPLY_BYTES_MAX if item.payload else len(item.data) for item in found)
            if page.more or len(found) >= count or size >= REPLY_BYTES_MAX:
                break
        return found

    async def take_deferred(
        self, sequences: list[int], consume: bool, lock: SessionLock | None, by: str = ""
    ) -> list[ReceivedMessage]:
        return await self._by_any_number(
            lanes.DEFERRED, sequences, lambda own: self._take_deferred(own, consume, lock, by)
        )

    async def _take_deferred(
        self, sequences: list[int], consume: bool, lock: SessionLock | None, by: str
    ) -> list[ReceivedMessage]:
        groups = self._by_partition(sequences, lanes.index_in_sequence, deferred_not_found)
        taken: list[ReceivedMessage] = []
        for index, group in groups.items():
            command = TakeDeferred(self.queue(index), group, consume, lock, by)
            try:
                if sum(len(each.data) for each in taken) > _DEFERRED_BYTES_MAX:
                    size = f"{_DEFERRED_BYTES_MAX >> 20} MiB"
                    raise BusError(Fault.QUOTA, f"These messages pass {size}. Ask for fewer.")
                taken += await self._submit(index, command)
            except BusError:
                if not (consume and taken):  # what was deleted must reach the receiver
                    raise
        return taken

    async def settle(
        self,
        tokens: list[bytes],
        verdict: Verdict,
        properties: dict[str, Any] | None = None,
        by: str = "",
    ) -> None:
        for group in self._by_token(tokens).values():
            if await self._settler.settle(
                group, verdict, properties or {}, self._transaction, by=by
            ):
                raise self._settler.lock_lost()

    async def renew(self, tokens: list[bytes]) -> list[int]:
        ends: dict[bytes, int] = {}
        for index, group in self._by_token(tokens).items():
            ends |= dict.fromkeys(group, await self._submit(index, Renew(self.queue(index), group)))
        return [ends[token] for token in tokens]

    def lock_session(self, session: str) -> asyncio.Future[SessionLock]:
        queue = self.queue(self.index_of_session(session))
        return self._to_session(session, LockSession(queue, session))

    def release_session(self, lock: SessionLock) -> None:
        ignore_failure(self._to_session(lock.session, ReleaseSession(lock)))

    async def renew_session(self, lock: SessionLock) -> int:
        return await self._to_session(lock.session, RenewSession(lock))

    async def session_state(self, lock: SessionLock) -> bytes | None:
        return await self._to_session(lock.session, GetSessionState(lock))

    async def set_session_state(self, lock: SessionLock, state: bytes | None) -> None:
        size_max = min(
            self._namespace.catalogue.root_of(self._entity).message_bytes_max, REPLY_BYTES_MAX
        )
        if len(state or b"") > size_max:
            raise BusError(Fault.TOO_LARGE, f"A session's state may have {size_max} bytes.")
        await self._submit_or_enlist(
            self.index_of_session(lock.session), SetSessionState(lock, state)
        )

    async def sessions(
        self, after: str | None, count: int, updated_after_ms: int | None = None
    ) -> list[str]:
        count = min(count, SESSION_PAGE_MAX)
        pages = await self._each(
            lambda index: ListSessions(self.queue(index), after, count, updated_after_ms)
        )
        return sorted(session for page in pages for session in page)[:count]

    async def find_sessions(self, after: str | None, count: int) -> list[str]:
        """The listing of the console. `sessions` is the one of the SDKs."""
        pages = await self._each(lambda index: FindSessions(self._partition(index), after, count))
        return heapq.nsmallest(count, set(chain(*pages)))

    async def describe_sessions(self, sessions: list[str]) -> list[SessionFacts]:
        by_index: dict[int, list[str]] = {}
        for session in sessions:
            by_index.setdefault(self.index_of_session(session), []).append(session)
        described: list[SessionFacts] = []
        for index, group in by_index.items():
            for start in range(0, len(group), _SESSIONS_PER_COMMAND):
                some = group[start : start + _SESSIONS_PER_COMMAND]
                command = DescribeSessions(self._partition(index), some)
                described += await self._submit(index, command)
        return described

    async def break_session_lock(self, session: str) -> None:
        partition = self._partition(self.index_of_session(session))
        await self._to_session(session, BreakSessionLock(partition, session))

    async def break_lock(self, sequence: int) -> None:
        index = min(lanes.index_in_sequence(sequence), len(self._entity.stores) - 1)
        await self._submit(index, BreakLock(self._partition(index), sequence))

    async def delete_batch(self, count: int, before_ms: int, lock: SessionLock | None) -> int:
        if is_partitioned(self._entity):
            raise BusError(Fault.NOT_ALLOWED, "Batch delete does not work on partitioned entities.")
        command = DeleteBatch(self.queue(0), min(count, DELETE_BATCH_MAX), before_ms, lock)
        return await self._submit(0, command)

    async def recall(self, provenance: Provenance) -> bool:
        return any(await self._each(lambda index: Recall(self._partition(index), provenance)))

    def queue(self, index: int) -> int:
        return lanes.queue_id(self._partition(index), self._sub_queue)

    def index_of_session(self, session: str) -> int:
        return index_for(session, len(self._entity.stores))

    def _partition(self, index: int) -> int:
        return lanes.partition_id(self._entity.id, index)

    async def _by_any_number(
        self, state: int, sequences: list[int], act: Callable[[list[int]], Awaitable[T]]
    ) -> T:
        """A message that was migrated also answers to the number that it had at its source."""
        target = MigrationTarget(self._namespace, self._entity)
        own_numbers = partial(target.own_numbers, self._sub_queue, state, sequences)
        # These cannot be tried twice: a refusal spoils the one, and may follow a part of the other.
        if self._transaction is not None or len(set(map(lanes.index_in_sequence, sequences))) > 1:
            return await act(await own_numbers())
        try:
            return await act(sequences)
        except BusError as error:
            if error.fault is not Fault.MESSAGE_NOT_FOUND:
                raise
            if (own := await own_numbers()) == sequences:
                raise
        return await act(own)

    def _sender_for(self, messages: list[Incoming]) -> EntitySender:
        if self._sub_queue != lanes.MAIN or self._entity.topic_id is not None:
            raise not_a_target(self._entity)
        sender = EntitySender(self._namespace, self._entity)
        sender.check(messages)
        return sender

    def _submit(self, index: int, command: Command[T]) -> asyncio.Future[T]:
        return self._namespace.submit(self._entity, index, command)

    def _to_session(self, session: str, command: Command[T]) -> asyncio.Future[T]:
        return self._submit(self.index_of_session(session), command)

    async def _submit_or_enlist(self, index: int, command: Cancel | SetSessionState) -> None:
        if self._transaction is None:
            await self._submit(index, command)
        else:
            await self._transaction.add(self._entity, index, command)

    async def _each(self, command: Callable[[int], Command[T]]) -> list[T]:
        indexes = range(len(self._entity.stores))
        return await asyncio.gather(*[self._submit(index, command(index)) for index in indexes])

    def _by_token(self, tokens: list[bytes]) -> dict[int, list[bytes]]:
        return self._by_partition(tokens, index_in, lambda _: self._settler.lock_lost())

    def _by_partition(
        self, items: list[T], index_of: Callable[[T], int], missing: Callable[[T], BusError]
    ) -> dict[int, list[T]]:
        groups: dict[int, list[T]] = {}
        for item in items:
            index = index_of(item)
            if not 0 <= index < len(self._entity.stores):
                raise missing(item)
            groups.setdefault(index, []).append(item)
        return groups
