"""Duplicate detection: by where a message comes from, and then by its id.

A message from another namespace has a position, which `checkpoints` remembers. One that has only
an origin gets a row in the table `seen`, as a message id does. Positions and origins count only
for their `Provenance.sender`. `send.store_messages` drops what `DuplicateHistory.add` has seen.
"""

import hashlib
from functools import lru_cache
from typing import Final

from trunkline.broker.checkpoints import BLOCK_BITS, Arrivals, block_key
from trunkline.broker.queues import Partition
from trunkline.broker.state import State
from trunkline.broker.write_batch import NEVER
from trunkline.model.commands import Recall
from trunkline.model.messages.incoming import Incoming
from trunkline.model.messages.partitioning import is_partitioned
from trunkline.model.messages.provenance import Provenance
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.extensions import ORIGIN_MEMORY_MS, PART_MARK
from trunkline.servicebus.positions import Position

FORGET_MAX: Final = 5000
FORGET_INTERVAL_MS: Final = 5000
# The subject of a remembered key. Rows of format 1 may have others, which nothing reads.
DUPLICATE: Final = 0


class DuplicateHistory:
    """What a partition remembers of the ids, origins and positions of some messages."""

    def __init__(
        self,
        state: State,
        partition: Partition,
        known: set[tuple[str, int]],
        rows: dict[str, dict[int, bytes]],
    ) -> None:
        self._state = state
        self._partition = partition
        self._known = known
        self._rows = rows
        self._received: dict[str, Arrivals] = {}

    @staticmethod
    async def read(
        state: State, partition: Partition, messages: list[Incoming]
    ) -> "DuplicateHistory | None":
        """None if there is nothing to look up."""
        detects = partition.description.requires_duplicate_detection
        keys = [id_key(partition, message) for message in messages] if detects else []
        checkpoints: dict[str, None] = {}
        previous: Provenance | None = None
        for message in messages:
            provenance = message.provenance
            if provenance is not None and provenance.origin is not None:
                keys += _origin_keys(provenance)
                position = provenance.unpacked_position()
                if position is not None and not (previous and _shares_block(previous, provenance)):
                    source = _source_key(partition, provenance, position)
                    checkpoints[source] = checkpoints[block_key(source, position)] = None
                    previous = provenance
        if not keys:
            return None
        rows = await state.batch.checkpoints(list(checkpoints)) if checkpoints else {}
        known = await state.batch.seen(partition.id, keys, state.now_ms)
        return DuplicateHistory(state, partition, known, rows)

    def add(self, message: Incoming) -> bool:
        """Remember the message. False if it is a duplicate, which does not renew the memory."""
        provenance = message.provenance
        if provenance is not None and not self._add_origin(provenance):
            return False
        description = self._partition.description
        if not description.requires_duplicate_detection:
            return True
        key = id_key(self._partition, message)
        if self._has(key, DUPLICATE):
            return provenance is not None and provenance.repeats_id
        self._remember(key, description.duplicate_window_ms)
        if member := self._partition.member:
            member.note_accepted(message, key, self._state.now_ms + description.duplicate_window_ms)
        return True

    def count_repeated_ids(self, messages: list[Incoming]) -> int:
        """How many of them `add` would drop for their ids."""
        keys = {id_key(self._partition, message) for message in messages}
        return len(messages) - len([key for key in keys if not self._has(key, DUPLICATE)])

    def would_lose(self, messages: list[Incoming]) -> bool:
        """Whether `add` would drop a message with `refuse_if_seen` for its id alone."""
        earlier: dict[str, tuple[str, str] | None] = {}  # the origin of the first with each id
        for message in messages:
            key, provenance = id_key(self._partition, message), message.provenance
            origin = None if provenance is None else _origin_keys(provenance)
            is_seen = earlier.setdefault(key, origin) != origin or self._has(key, DUPLICATE)
            if is_seen and provenance and provenance.refuse_if_seen and self._is_new(provenance):
                return True
        return False

    def recalls(self, provenance: Provenance) -> bool:
        """Whether the message has come. Its era may have been forgotten for a later one."""
        position = provenance.unpacked_position()
        if not self._is_new(provenance):
            return True
        if position is None:
            return False
        return self._received_from(provenance, position).has_later(position)

    def _add_origin(self, provenance: Provenance) -> bool:
        if provenance.origin is None:
            return True
        # Even if it has a position: it may have come without one, before an upgrade.
        if self._has_origin(provenance):
            return False
        position = provenance.unpacked_position()
        if position is None:
            self._remember(_origin_keys(provenance)[0], ORIGIN_MEMORY_MS)
            return True
        return self._received_from(provenance, position).add(position, provenance.origin)

    def _has_origin(self, provenance: Provenance) -> bool:
        if not self._known and not self._state.batch.changes.seen:
            return False
        own, of_format_1 = _origin_keys(provenance)
        return self._has(own, DUPLICATE) or self._has(of_format_1, DUPLICATE)

    def _is_new(self, provenance: Provenance) -> bool:
        if self._has_origin(provenance):
            return False
        position = provenance.unpacked_position()
        return position is None or not self._received_from(provenance, position).has(position)

    def _received_from(self, provenance: Provenance, position: Position) -> Arrivals:
        source = _source_key(self._partition, provenance, position)
        received = self._received.get(source)
        if received is None:
            received = self._received[source] = Arrivals(self._state, source, self._rows)
        return received

    def _remember(self, key: str, span_ms: int) -> None:
        state = self._state
        state.batch.remember(self._partition.id, key, DUPLICATE, state.now_ms + span_ms)

    def _has(self, key: str, subject: int) -> bool:
        pending = self._state.batch.changes.seen
        return (key, subject) in self._known or (self._partition.id, key, subject) in pending


async def check_repeated_ids(state: State, partition: Partition, messages: list[Incoming]) -> None:
    """Refuse a returning dead letter that would be dropped as a duplicate of its first try."""
    if not any(m.provenance is not None and m.provenance.refuse_if_seen for m in messages):
        return
    history = await DuplicateHistory.read(state, partition, messages)
    if history is not None and history.would_lose(messages):
        raise BusError(
            Fault.NOT_ALLOWED,
            f"'{partition.entity.path}' has seen this message's id. To return a dead letter past "
            "duplicate detection, a task needs 'Listen' here and in any queue that collected it.",
        )


async def recall(state: State, command: Recall) -> bool:
    message = Incoming(b"")
    message.provenance = command.provenance
    history = await DuplicateHistory.read(state, state.partition(command.partition), [message])
    return history is not None and history.recalls(command.provenance)


async def forget_duplicates(state: State) -> None:
    store = await state.batch.flush()
    next_ms = await store.forget(state.now_ms, FORGET_MAX) or NEVER
    if next_ms > state.now_ms:
        next_ms = max(next_ms, state.now_ms + FORGET_INTERVAL_MS)
    state.batch.next_forget_ms = next_ms


def _shares_block(one: Provenance, other: Provenance) -> bool:
    """Whether two positions are in the same rows, as those of one send nearly always are."""
    first, second = one.unpacked_position(), other.unpacked_position()
    return (
        first is not None
        and second is not None
        and first.number >> BLOCK_BITS == second.number >> BLOCK_BITS
        and first.era == second.era
        and first.source == second.source
        and one.sender == other.sender
        and PART_MARK not in (one.origin or "")
        and PART_MARK not in (other.origin or "")
    )


def _source_key(partition: Partition, provenance: Provenance, position: Position) -> str:
    """The first parts of all messages count as one source, the second parts as another."""
    part = (provenance.origin or "").partition(PART_MARK)[2]
    return f"{partition.id}/{_digest(provenance.sender, position.source, part)}"


def _origin_keys(provenance: Provenance) -> tuple[str, str]:
    origin = provenance.origin or ""
    return f"s{_digest(provenance.sender)}{origin}", _format_1_key(origin)


def _format_1_key(origin: str) -> str:
    """Keys of format 1 name no sender. They are read until they expire, and never written."""
    return "o" + origin


def id_key(partition: Partition, message: Incoming) -> str:
    scope = message.session or message.partition_key if is_partitioned(partition.entity) else None
    # ascii() keeps the two apart, and leaves no null character for a database to refuse.
    return f"i{message.message_id!a}{scope or ''!a}"


@lru_cache(maxsize=256)
def _digest(*parts: str | bytes | None) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]
