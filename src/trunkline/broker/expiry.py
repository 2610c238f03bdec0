"""Expiry: a message's time to live, and what happens when that ends. Dead letters never expire.

`set_expiry` fixes `Copy.expires_ms` when a copy becomes active. The copy is then found expired:

active    on time: `lifecycle.place` copies `expires_ms` to `due_ms`, and `timers.handle_due` calls
          `expire_when_due`. `receive.select` also checks, in case that is behind
locked    when it is unlocked, by `message_locks.requeue`. Until then it can be completed.
          One that was deferred is not checked, and goes back to being deferred
waiting   when its retry delay has ended, and it is active again
deferred  only when a receiver asks for it (`deferral.take_deferred`): it has no `due_ms`

For the expiry of locks, see `message_locks` and `session_locks`.
"""

from typing import Final

from trunkline.broker.dead_letters import EXPIRED, dead_letter
from trunkline.broker.queues import Queue
from trunkline.broker.set_aside import set_aside_after
from trunkline.broker.state import State
from trunkline.model import lanes
from trunkline.model.messages.incoming import TIME_MS_MAX
from trunkline.model.records import Copy

_LOCKED_RECHECK_MS: Final = 60_000


def set_expiry(copy: Copy, *ttls_ms: int) -> None:
    """Set `expires_ms` to the enqueue time plus the shortest of `ttls_ms`. 0 is no limit."""
    limits = [ttl_ms for ttl_ms in ttls_ms if ttl_ms]
    if limits and copy.enqueued_ms + min(limits) < TIME_MS_MAX:
        copy.expires_ms = copy.enqueued_ms + min(limits)


def is_expired(state: State, queue: Queue, copy: Copy) -> bool:
    return 0 < copy.expires_ms <= state.now_ms and queue.is_main


def expire(state: State, queue: Queue, copy: Copy) -> None:
    """Dead-letter or delete a copy that is neither locked nor in a window."""
    try:
        if queue.partition.description.dead_letter_on_expiry:
            dead_letter(state, queue, copy, EXPIRED)
        else:
            state.batch.delete(copy)
            if (member := queue.partition.member) and lanes.state_of(copy.lane) == lanes.ACTIVE:
                member.expired.add(copy)
    except Exception as error:
        set_aside_after(state, copy, error)


def expire_when_due(state: State, queue: Queue, copy: Copy) -> None:
    locked = queue.locks.get(copy.sequence)
    if locked is None:
        queue.drop_from_window(copy)
        expire(state, queue, copy)
    else:
        # It expires when it is unlocked. It keeps a `due_ms` in case a restart drops the lock.
        locked.due_ms = state.now_ms + _LOCKED_RECHECK_MS
        state.batch.rewrite(locked)
