"""Deferral: a receiver defers a message, and later asks for it by its sequence number.

A deferred copy has no timer (`lifecycle.place`), so only `take_deferred` finds it expired.
"""

from trunkline.broker.dead_letters import dead_letter_for_delivery_count, is_delivered_too_often
from trunkline.broker.expiry import expire, is_expired
from trunkline.broker.keeping import complete
from trunkline.broker.lifecycle import move
from trunkline.broker.message_locks import lock
from trunkline.broker.queues import Queue
from trunkline.broker.receive import render, without_set_aside
from trunkline.broker.session_locks import session_of_receiver
from trunkline.broker.set_aside import with_bodies
from trunkline.broker.state import State
from trunkline.model import lanes
from trunkline.model.commands import SessionLock, TakeDeferred
from trunkline.model.messages.rendering import ReceivedMessage
from trunkline.model.records import Copy
from trunkline.model.refusals import deferred_not_found
from trunkline.servicebus.errors import BusError, Fault

DEFERRED_BYTES_MAX = 32 << 20


def defer(state: State, queue: Queue, copy: Copy) -> None:
    """Defer a copy that was just unlocked. As on Azure, that delivery counts."""
    copy.deliveries += queue.is_main
    if lanes.state_of(copy.lane) == lanes.ACTIVE and is_expired(state, queue, copy):
        expire(state, queue, copy)  # JMS disposes of an expired message so, and never asks for it
    elif is_delivered_too_often(queue, copy):
        dead_letter_for_delivery_count(state, queue, copy)
    else:
        move(state, copy, queue, lanes.DEFERRED)


async def take_deferred(state: State, command: TakeDeferred) -> list[ReceivedMessage]:
    queue = state.open_queue(command.queue)
    session = session_of_receiver(queue, command.lock)
    copies = await _deferred(state, queue, command.sequences, command.lock)
    expired = [copy for copy in copies if is_expired(state, queue, copy)]
    if expired:
        # Unlike other handlers, this changes state and then raises: asking is what expires it.
        for copy in expired:
            expire(state, queue, copy)
        raise deferred_not_found(expired[0].sequence)
    copies = await with_bodies(state, copies)
    until_ms = 0 if command.consume else lock(state, queue, session, copies)
    deliveries = render(state, queue, copies, until_ms)
    if command.sequences and not deliveries:
        raise deferred_not_found(command.sequences[0])
    copies = without_set_aside(copies)
    for copy in copies:
        copy.body = None
    if command.consume:
        complete(state, queue, copies, command.by)
    return deliveries


async def _deferred(
    state: State, queue: Queue, sequences: list[int], held: SessionLock | None
) -> list[Copy]:
    if member := queue.partition.member:
        sequences = await member.own_numbers(queue.lane(lanes.DEFERRED), sequences)
    found = {
        copy.sequence: copy
        for copy in await state.batch.copies_at(queue.lane(lanes.DEFERRED), sequences)
        if copy.sequence not in queue.locks and (held is None or copy.session == held.session)
    }
    for sequence in sequences:
        if sequence not in found:
            raise deferred_not_found(sequence)
    copies = [found[sequence] for sequence in dict.fromkeys(sequences)]
    if sum([copy.size for copy in copies if copy.payload is None]) > DEFERRED_BYTES_MAX:
        raise BusError(
            Fault.OUT_OF_RANGE,
            f"These messages exceed {DEFERRED_BYTES_MAX >> 20} MB together. Ask for fewer.",
        )
    return copies
