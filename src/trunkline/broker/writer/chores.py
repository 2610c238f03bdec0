"""What a broker does because time has passed. Each chore is bounded, and resumes next batch."""

import heapq
from typing import Final

from trunkline.broker import lanes
from trunkline.broker.commands import PayloadsReleased
from trunkline.broker.messages.copies import as_incoming
from trunkline.broker.records import Copy
from trunkline.broker.writer.enqueueing import enqueue
from trunkline.broker.writer.history import History
from trunkline.broker.writer.ledger import NEVER
from trunkline.broker.writer.locks import end_session, expire_locks
from trunkline.broker.writer.queues import Queue
from trunkline.broker.writer.selection import first_within
from trunkline.broker.writer.state import State

DUE_MAX: Final = 500
FORGET_MAX: Final = 5000
FORGET_INTERVAL_MS: Final = 5000
PAYLOAD_MEMORY_MS: Final = 3_600_000
_LOCKED_RECHECK_MS: Final = 60_000


def run_timers(state: State) -> None:
    while state.timers and state.timers[0][0] <= state.now_ms:
        when_ms, owner, session_id, queue_id = heapq.heappop(state.timers)
        queue = state.queues.get(queue_id)
        if queue is None:
            continue
        if session_id is None:
            if when_ms == queue.locks_check_ms:
                expire_locks(state, queue)
        elif (session := queue.sessions.get(session_id)) and session.owner == owner:
            if session.until_ms <= state.now_ms:
                end_session(state, queue, session, expired=True)
            else:
                state.announce_session(queue, session)  # a retry delay may have ended


async def handle_due(state: State) -> None:
    """Activate, wake and expire the copies whose time has come."""
    ledger = state.ledger
    store = await ledger.read()
    due = await store.due(state.now_ms, DUE_MAX)
    scheduled = first_within([c for c in due if lanes.state_of(c.lane) == lanes.SCHEDULED])
    await ledger.load_bodies(scheduled)
    for copy in due:
        queue = state.find_queue(lanes.queue_of(copy.lane))
        message_state = lanes.state_of(copy.lane)
        if queue is None:
            ledger.delete(copy)
        elif message_state == lanes.WAITING:
            state.move(copy, queue, lanes.ACTIVE)
        elif message_state == lanes.ACTIVE:
            _expire_unless_locked(state, queue, copy)
        elif copy.body is not None:
            await _activate(state, queue, copy)
    store = await ledger.read()
    ledger.next_due_ms = await store.next_due_ms() or NEVER


def _expire_unless_locked(state: State, queue: Queue, copy: Copy) -> None:
    locked = queue.locks.get(copy.sequence)
    if locked is None:
        state.withdraw(queue, copy)
        state.expire(queue, copy)
    else:
        # It expires when it is unlocked. The new time is for the case that this broker ends first.
        locked.due_ms = state.now_ms + _LOCKED_RECHECK_MS
        state.ledger.rewrite(locked)


async def _activate(state: State, queue: Queue, copy: Copy) -> None:
    message = as_incoming(copy)
    message.origin = copy.origin
    state.ledger.delete(copy)
    state.note_use(queue.partition)
    history = None
    if message.origin is not None:
        history = await History.read(state, queue.partition, [message])
    enqueue(state, queue, message, history)


async def forget_duplicates(state: State) -> None:
    store = await state.ledger.read()
    next_ms = await store.forget(state.now_ms, FORGET_MAX) or NEVER
    if next_ms > state.now_ms:
        next_ms = max(next_ms, state.now_ms + FORGET_INTERVAL_MS)
    state.ledger.next_forget_ms = next_ms


def note_released_payloads(state: State) -> None:
    """A sweep asks the stores one by one, so it must hear of a payload that has just moved on."""
    released = state.payloads_released
    for payload in state.ledger.payloads_released:
        released.pop(payload, None)
        released[payload] = state.now_ms
    state.events.append(PayloadsReleased(state.ledger.payloads_released))
    state.ledger.payloads_released = []
    horizon_ms = state.now_ms - PAYLOAD_MEMORY_MS
    while released and released[oldest := next(iter(released))] < horizon_ms:
        del released[oldest]
    state.payloads_known_since_ms = max(state.payloads_known_since_ms, horizon_ms)
