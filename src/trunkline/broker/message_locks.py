"""The life of a message lock: granted, checked, renewed, and ended without a completion.

Locks are not stored. `requeue` decides what becomes of a message whose lock has ended: it applies
the delivery count and the retry delay.
"""

from typing import Final

from trunkline.broker.dead_letters import dead_letter_for_delivery_count, is_delivered_too_often
from trunkline.broker.expiry import expire, is_expired
from trunkline.broker.lifecycle import make_available, move
from trunkline.broker.queues import Queue, Session
from trunkline.broker.set_aside import set_aside_after
from trunkline.broker.state import State
from trunkline.broker.write_batch import NEVER
from trunkline.model import lanes
from trunkline.model.commands import Renew
from trunkline.model.operations import BreakLock
from trunkline.model.records import Copy
from trunkline.model.refusals import lock_lost
from trunkline.model.tokens import make_token, sequence_in
from trunkline.servicebus.errors import BusError, Fault

# A queue's locks are searched for expired ones at most this often.
_CHECK_INTERVAL_MS: Final = 50
_RETRY_DELAY_MS_MAX: Final = 24 * 3_600_000
# Locks take memory, and outlast their links. A broker that has `LOCKS_MAX` of them grants more only
# to a queue that has fewer than `LOCKS_ASSURED`.
LOCKS_MAX: Final = 50_000
LOCKS_ASSURED: Final = 1000
PREPARED: Final = b"prepared"  # the token of a copy that only `spanning` may unlock


def lock(
    state: State, queue: Queue, session: Session | None, copies: list[Copy], term: int = 0
) -> int:
    """Returns the end of the locks. A session's messages stay locked for as long as it does."""
    if not copies:
        return 0
    until_ms = state.now_ms + queue.partition.description.lock_duration_ms
    nonce = state.random.randbytes(8)
    queue.lock_count.total += len(copies)
    for copy in copies:
        copy.token = make_token(nonce, copy.sequence)
        copy.locked_until_ms = until_ms if session is None else NEVER
        copy.lock_term = term
        queue.locks[copy.sequence] = copy
        if session is not None:
            session.locks[copy.sequence] = copy
    if session is not None:
        return session.until_ms
    check_locks_at(state, queue, until_ms)
    return until_ms


def locks_left(queue: Queue) -> int:
    return max(LOCKS_MAX - queue.lock_count.total, LOCKS_ASSURED - len(queue.locks), 0)


def announce_locks_left(state: State) -> None:
    """To the queues that had a `Take` cut short for want of locks."""
    for queue in [queue for queue in state.short_of_locks if locks_left(queue)]:
        del state.short_of_locks[queue]
        state.announce(queue)
        for session in queue.sessions.values():
            state.announce_session(queue, session)


def check_locks_at(state: State, queue: Queue, when_ms: int) -> None:
    if when_ms < queue.locks_check_ms:
        queue.locks_check_ms = when_ms
        state.set_timer(when_ms, queue)


def locked_by(state: State, queue: Queue, token: bytes) -> Copy | None:
    copy = queue.locks.get(sequence_in(token))
    if copy is None or copy.token != token or copy.locked_until_ms <= state.now_ms:
        return None
    return copy


def locked_copies(state: State, queue: Queue, tokens: list[bytes]) -> list[Copy]:
    copies = []
    for token in tokens:
        copy = locked_by(state, queue, token)
        if copy is None:
            raise lock_lost(queue.has_sessions)
        copies.append(copy)
    return copies


async def renew(state: State, command: Renew) -> int:
    queue = state.queue(command.queue)
    if queue.has_sessions:
        raise BusError(Fault.NOT_ALLOWED, "Renew the session's lock, which covers its messages.")
    state.budget.spent += len(command.tokens)
    until_ms = state.now_ms + queue.partition.description.lock_duration_ms
    for copy in locked_copies(state, queue, command.tokens):
        copy.locked_until_ms = until_ms
    check_locks_at(state, queue, until_ms)
    state.note_use(queue.partition)
    return until_ms


async def break_lock(state: State, command: BreakLock) -> None:
    """`trunkline unlock`. It counts no delivery, so it cannot exceed MaxDeliveryCount."""
    for sub_queue in (lanes.MAIN, lanes.DEAD, lanes.TRANSFER_DEAD):
        queue = state.queue(lanes.queue_id(command.partition, sub_queue))
        if copy := queue.locks.get(command.sequence):
            if copy.token == PREPARED:
                text = f"Message {copy.sequence} waits for the outcome of a transaction."
                raise BusError(Fault.NOT_ALLOWED, text)
            if queue.has_sessions:
                raise BusError(
                    Fault.NOT_ALLOWED,
                    f"Message {copy.sequence} is locked with its session, '{copy.session}'. "
                    "Break the session's lock.",
                )
            queue.unlock(copy)
            requeue(state, queue, copy, counts=False)
            return
    raise BusError(Fault.MESSAGE_NOT_FOUND, f"No locked message has the number {command.sequence}.")


def requeue(state: State, queue: Queue, copy: Copy, counts: bool, delay: bool = False) -> None:
    """Return a copy that was just unlocked to the state that it was taken from."""
    try:
        _requeue(state, queue, copy, counts, delay)
    except Exception as error:
        set_aside_after(state, copy, error)


def _requeue(state: State, queue: Queue, copy: Copy, counts: bool, delay: bool) -> None:
    description = queue.partition.description
    is_active = lanes.state_of(copy.lane) == lanes.ACTIVE
    counts = counts and queue.is_main  # as on Azure, a dead letter's count stands still
    copy.deliveries += counts
    if is_active and is_expired(state, queue, copy):
        expire(state, queue, copy)
    elif counts and is_delivered_too_often(queue, copy):
        dead_letter_for_delivery_count(state, queue, copy)
    elif delay and is_active and queue.is_main and description.retry_delay_ms:
        delay_ms = description.retry_delay_ms << min(copy.deliveries - 1, 32)
        delay_ms_max = description.retry_delay_max_ms or _RETRY_DELAY_MS_MAX
        copy.ready_ms = state.now_ms + min(delay_ms, delay_ms_max)
        # In a session it stays at the head and holds the others back, to keep their order.
        move(state, copy, queue, lanes.ACTIVE if queue.has_sessions else lanes.WAITING)
    else:
        if counts:
            state.batch.rewrite(copy)
        if is_active:
            make_available(state, queue, copy)


def expire_locks(state: State, queue: Queue) -> None:
    queue.locks_check_ms = NEVER
    next_ms = NEVER
    for copy in list(queue.locks.values()):
        if copy.locked_until_ms > state.now_ms:
            next_ms = min(next_ms, copy.locked_until_ms)
            continue
        queue.unlock(copy)
        requeue(state, queue, copy, counts=True)
        if state.budget.is_spent():
            check_locks_at(state, queue, state.now_ms)
            return
    state.budget.spent += len(queue.locks) // 32
    check_locks_at(state, queue, max(next_ms, state.now_ms + _CHECK_INTERVAL_MS))


def enter_term(state: State, queue: Queue, term: int, principal: str | None) -> None:
    """An exclusive receiver with a higher `term` ends the locks of the one before it.

    Ending another principal's locks needs Manage, for which `principal` is None.
    """
    own = queue.terms.get(principal, 0)
    if term < max(own, queue.terms.get(None, 0)):
        raise BusError(Fault.LINK_STOLEN, "A later exclusive receiver has taken over.")
    if term == own:
        return
    held = [copy for copy in queue.locks.values() if copy.lock_term]
    if principal is not None and any(copy.lock_term != own for copy in held):
        raise BusError(
            Fault.UNAUTHORIZED,
            "Unauthorized access. An exclusive receiver with another credential holds locks on "
            f"'{queue.partition.entity.path}'. 'Manage' claim(s) are required to end them.",
        )
    queue.terms[principal] = term
    for copy in held:
        queue.unlock(copy)
        requeue(state, queue, copy, counts=False)
