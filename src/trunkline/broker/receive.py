"""Handing out the first messages of a queue or session: under a lock, or deleted."""

from trunkline.broker.budget import first_within
from trunkline.broker.eras import in_use, stamp
from trunkline.broker.expiry import expire, is_expired
from trunkline.broker.keeping import complete, take_back
from trunkline.broker.lifecycle import place
from trunkline.broker.message_locks import enter_term, lock, locks_left
from trunkline.broker.queues import Queue, Session
from trunkline.broker.selecting import select_matching
from trunkline.broker.session_locks import session_of_receiver
from trunkline.broker.set_aside import set_aside_after, with_bodies
from trunkline.broker.state import State
from trunkline.broker.window import Window
from trunkline.model import lanes
from trunkline.model.commands import Consume, DeleteBatch, Offer, Restore, Take
from trunkline.model.messages.edits import Edits
from trunkline.model.messages.rendering import ReceivedMessage, body_of, deliver
from trunkline.model.records import Copy
from trunkline.model.refusals import not_from_a_topic


async def take(state: State, command: Take) -> Offer[ReceivedMessage]:
    queue = state.open_queue(command.queue)
    session = session_of_receiver(queue, command.lock)
    if command.term:
        enter_term(state, queue, command.term, command.principal)
    count = min(command.count, locks_left(queue))
    if not count:
        state.short_of_locks[queue] = None
        if session is None:
            queue.wanted = True
        else:
            session.wanted = True
        return Offer([], False)
    copies, more = await _next(state, queue, session, count, command.selector)
    deliveries = render(state, queue, copies, lock(state, queue, session, copies, command.term))
    if command.stamped and deliveries:
        await stamp(state, queue, deliveries)
    for copy in copies:
        copy.body = None
    return Offer(deliveries, more)


async def consume(state: State, command: Consume) -> Offer[Copy]:
    queue = state.open_queue(command.queue)
    copies, more = await _next(
        state, queue, session_of_receiver(queue, command.lock), command.count, command.selector
    )
    # The gateway will render them, and by then they are deleted.
    render(state, queue, [copy for copy in copies if copy.edits is not None], 0)
    copies = without_set_aside(copies)
    complete(state, queue, copies, command.by)
    if copies:
        queue.partition.lend_numbers(state.now_ms)  # see `restore`
    return Offer(copies, more)


async def restore(state: State, command: Restore) -> None:
    queue = state.queue(command.queue)
    taken = await in_use(state, queue.partition, [copy.sequence for copy in command.copies])
    for sequence in await take_back(state, queue.partition.id, command.copies):
        taken[sequence] = 0
    for copy in command.copies:
        if copy.sequence in taken:
            if taken[copy.sequence] == copy.body_id:
                continue  # the store went back to before it was deleted
            copy.sequence = state.next_sequence(queue.partition)
        copy.body_id = state.batch.add_body(body_of(copy))
        copy.shared = False
        edits = Edits.decode(copy.edits)
        edits.restored = True
        copy.edits = edits.encode()
        place(state, queue, lanes.ACTIVE, copy)


async def delete_batch(state: State, command: DeleteBatch) -> int:
    queue = state.open_queue(command.queue)
    session = session_of_receiver(queue, command.lock)
    window = queue.window if session is None else session.window
    await window.fill(state.batch, command.count, queue.locks)
    head = window.copies[: command.count]
    window.copies[: command.count] = [
        copy for copy in head if copy.enqueued_ms >= command.enqueued_before_ms
    ]
    old = [copy for copy in head if copy.enqueued_ms < command.enqueued_before_ms]
    for copy in old:
        state.batch.delete(copy)
    return len(old)


async def _next(
    state: State, queue: Queue, session: Session | None, count: int, selector: str | None
) -> tuple[list[Copy], bool]:
    if queue.partition.is_topic and queue.is_main:
        # Refused only now: the Python SDK opens a receiver to peek at scheduled messages.
        raise not_from_a_topic(queue.partition.entity)
    if selector is not None:
        return await select_matching(state, queue, selector, count)
    window = queue.window if session is None else session.window
    copies = await with_bodies(state, await select(state, queue, window, count))
    more = not window.is_empty()
    if session is None:
        queue.wanted = queue.wanted or not more
        return copies, more
    if window.copies and window.copies[0].ready_ms > state.now_ms:
        state.set_timer(window.copies[0].ready_ms, queue, session)
        more = False
    session.wanted = not more
    return copies, more


async def select(state: State, queue: Queue, window: Window, count: int) -> list[Copy]:
    """Take up to `count` copies off the head of a window, and expire those that are too old."""
    await window.fill(state.batch, count, queue.locks)
    selected = []
    expired = []
    for copy in first_within(window.copies[:count]):
        if is_expired(state, queue, copy):
            expired.append(copy)
        elif copy.ready_ms > state.now_ms and window.session is not None:
            break  # the session waits out its first message's retry delay
        else:
            selected.append(copy)
    del window.copies[: len(selected) + len(expired)]
    if window.session is None and queue.has_sessions:
        for copy in selected + expired:
            queue.drop_from_window(copy)
    for copy in expired:
        expire(state, queue, copy)
    return selected


def render(
    state: State, queue: Queue, copies: list[Copy], locked_until_ms: int
) -> list[ReceivedMessage]:
    """The copies as a receiver sees them. Those for which that fails are set aside."""
    for copy in copies:
        if copy.edits is not None or copy.expires_ms:
            state.charge_rebuilding(copy)
    state.budget.spent += 2 * len(copies)
    try:
        return deliver(copies, locked_until_ms, len(queue.partition.entity.stores))
    except Exception as error:
        if len(copies) == 1:
            set_aside_after(state, copies[0], error)
            return []
    return [each for copy in copies for each in render(state, queue, [copy], locked_until_ms)]


def without_set_aside(copies: list[Copy]) -> list[Copy]:
    return [copy for copy in copies if copy.body is not None]
