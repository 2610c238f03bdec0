"""Duplicate detection, by message id or by the origin that another namespace gave."""

from typing import Final

from trunkline.broker.messages.incoming import Incoming
from trunkline.broker.partitioning import is_partitioned
from trunkline.broker.writer.queues import Partition
from trunkline.broker.writer.state import State
from trunkline.servicebus.extensions import ORIGIN_MEMORY_MS, PART_MARK

# The subject of a remembered key is this, or the id of a subscription that retired the origin.
DUPLICATE: Final = 0


class History:
    """What a partition remembers of the ids and origins of some messages."""

    def __init__(self, state: State, partition: Partition, known: set[tuple[str, int]]) -> None:
        self._state = state
        self._partition = partition
        self._known = known

    @staticmethod
    async def read(
        state: State, partition: Partition, messages: list[Incoming]
    ) -> "History | None":
        """None if there is nothing to look up."""
        detects = partition.description.requires_duplicate_detection
        keys = [_key(partition, m) for m in messages if detects or m.origin is not None]
        if not keys:
            return None
        keys += [_whole_key(m.origin) for m in messages if m.origin and PART_MARK in m.origin]
        return History(state, partition, await state.ledger.seen(partition.id, keys, state.now_ms))

    def record(self, message: Incoming) -> bool:
        """Remember the message. False if it is a duplicate, which does not renew the memory."""
        description = self._partition.description
        if message.origin is None and not description.requires_duplicate_detection:
            return True
        key = _key(self._partition, message)
        if self._has(key, DUPLICATE):
            return False
        span_ms = description.duplicate_window_ms if message.origin is None else ORIGIN_MEMORY_MS
        self._state.ledger.remember(
            self._partition.id, key, DUPLICATE, self._state.now_ms + span_ms
        )
        return True

    def is_retired(self, origin: str, subscription: int) -> bool:
        return self._has(_whole_key(origin), subscription)

    def _has(self, key: str, subject: int) -> bool:
        pending = self._state.ledger.changes.seen
        return (key, subject) in self._known or (self._partition.id, key, subject) in pending


def origin_key(origin: str) -> str:
    return "o" + origin


def stored_origin(origin: str | None) -> str | None:
    """A part's is without its number, so that one lookup finds all the parts of a message."""
    if origin is None or PART_MARK not in origin:
        return origin
    return origin[: origin.index(PART_MARK) + 1]


def _whole_key(origin: str) -> str:
    return origin_key(origin.partition(PART_MARK)[0])


def _key(partition: Partition, message: Incoming) -> str:
    if message.origin is not None:
        return origin_key(message.origin)
    scope = message.session or message.partition_key if is_partitioned(partition.entity) else None
    # ascii() keeps the two apart, and leaves no null character for a database to refuse.
    return f"i{message.message_id!a}{scope or ''!a}"
