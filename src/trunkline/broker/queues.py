"""What a broker keeps in memory for a partition, each of its queues and each locked session."""

import heapq
from typing import Final

from trunkline.broker.members import Member
from trunkline.broker.window import Window
from trunkline.broker.write_batch import NEVER
from trunkline.model import lanes
from trunkline.model.catalogue import Entity
from trunkline.model.records import Copy, LaneTotals
from trunkline.servicebus.entities import Kind

_PASSED_MAX: Final = 10_000
_LENT_MS: Final = 600_000  # longer than a transaction lasts, or a download that may be given back


class Partition:
    def __init__(self, partition_id: int, entity: Entity, totals: LaneTotals) -> None:
        self.id = partition_id
        self.index = lanes.index_of(partition_id)
        self.root = lanes.partition_id(entity.root_id, self.index)  # its topic's, or its own id
        self.totals = totals
        self.is_topic = entity.kind is Kind.TOPIC
        self.entity = entity
        self.description = entity.description
        self.default_ttl_ms = entity.description.default_ttl_ms or 0
        self.member: Member | None = None  # while it is mirrored
        self.lent_until_ms = 0  # see `lend_numbers`
        # For the gauges, since this broker began.
        self.sequence_at_start = totals.last_sequence
        self.incoming = 0
        self.outgoing = 0
        self.dead_lettered = 0
        self.forwarded_in = 0
        self.forwarded_out = 0
        self.oldest_ms = 0
        self.oldest_signature = (0, 0)

    def update(self, entity: Entity) -> None:
        self.entity = entity
        self.description = entity.description
        self.default_ttl_ms = entity.description.default_ttl_ms or 0

    def lend_numbers(self, now_ms: int) -> None:
        """After `Reserve` or `Consume`: a copy may yet be stored under a number that is unused."""
        self.lent_until_ms = now_ms + _LENT_MS

    def origin_of(self, copy: Copy) -> str | None:
        """For what takes the copy's place. In a mirror, that keeps its identity."""
        return copy.origin if self.member is None else self.member.origin_of(copy)

    def queue_id(self, sub_queue: int) -> int:
        return lanes.queue_id(self.id, sub_queue)


class Session:
    """A session exists in memory only while it is locked."""

    def __init__(self, session_id: str, owner: int, until_ms: int, window: Window) -> None:
        self.id = session_id
        self.owner = owner  # a random id of this lock, which `SessionLock.owner` must match
        self.until_ms = until_ms
        self.window = window
        self.locks: dict[int, Copy] = {}
        self.wanted = False


class LockCount:
    """Of the messages that are locked in all the queues of a broker."""

    def __init__(self) -> None:
        self.total = 0


class Queue:
    """One sub-queue (main, dead-letter or transfer dead-letter) of one partition."""

    def __init__(
        self, queue_id: int, partition: Partition, window: Window, lock_count: LockCount
    ) -> None:
        self.id = queue_id
        self.partition = partition
        self.sub_queue = lanes.sub_queue_of(queue_id)
        self.is_main = self.sub_queue == lanes.MAIN
        self.has_sessions = self.is_main and partition.description.requires_session
        self.window = window
        self.locks: dict[int, Copy] = {}  # by sequence number; these copies have no body
        self.lock_count = lock_count
        self.locks_check_ms = NEVER
        self.terms: dict[str | None, int] = {}  # of each principal's latest exclusive receiver
        self.wanted = False  # a receiver found nothing, and waits for `Ready`
        self.sessions: dict[str, Session] = {}
        self.free_sessions = FreeSessions()

    def lane(self, state: int) -> int:
        return lanes.lane_id(self.id, state)

    def forward_target(self) -> str | None:
        description = self.partition.description
        if self.is_main:
            return description.forward_to
        return description.forward_dead_letters_to if self.sub_queue == lanes.DEAD else None

    def unlock(self, copy: Copy) -> None:
        del self.locks[copy.sequence]
        self.lock_count.total -= 1
        if self.has_sessions and (session := self.session_of(copy)):
            del session.locks[copy.sequence]

    def session_of(self, copy: Copy) -> Session | None:
        return self.sessions.get(copy.session) if copy.session is not None else None

    def drop_from_window(self, copy: Copy) -> None:
        """For an unlocked copy that was read from the store, of which a window may have another."""
        if lanes.state_of(copy.lane) != lanes.ACTIVE:
            return
        if not self.has_sessions:
            self.window.withdraw(copy.sequence)
        elif session := self.session_of(copy):
            session.window.withdraw(copy.sequence)


class FreeSessions:
    """Finds the unlocked session with the oldest message, however many are locked.

    A cursor moves through the queue's messages and passes each only once. Invariant: an unlocked
    session with messages has one past the cursor, or is listed in `_passed`.
    """

    def __init__(self) -> None:
        self.cursor = 0
        self._passed: list[tuple[int, str]] = []
        self._listed: set[str] = set()

    def add(self, session: str, head: int) -> None:
        """The session is unlocked, and may have messages from `head` on."""
        if head > self.cursor or session in self._listed:
            return
        heapq.heappush(self._passed, (head, session))
        self._listed.add(session)
        if len(self._passed) > _PASSED_MAX:
            self.cursor = self._passed[0][0] - 1
            self._passed.clear()
            self._listed.clear()

    def pop_passed(self) -> str | None:
        if not self._passed:
            return None
        session = heapq.heappop(self._passed)[1]
        self._listed.remove(session)
        return session
