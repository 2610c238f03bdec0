"""Settlement: what a receiver does with a locked message."""

from dataclasses import replace
from typing import Final

from trunkline.amqp.encoder import encode
from trunkline.broker.budget import Postponed
from trunkline.broker.dead_letters import HEADER_TOO_LARGE, check_may_dead_letter, dead_letter
from trunkline.broker.deferral import defer
from trunkline.broker.keeping import complete
from trunkline.broker.lifecycle import set_properties
from trunkline.broker.message_locks import locked_by, locked_copies, requeue
from trunkline.broker.queues import Queue
from trunkline.broker.set_aside import set_aside_after
from trunkline.broker.state import State
from trunkline.model.commands import Settle, Verdict
from trunkline.model.messages.edits import Edits
from trunkline.model.messages.incoming import PROPERTIES_BYTES_MAX
from trunkline.model.records import Copy
from trunkline.model.tokens import sequence_in
from trunkline.servicebus.dotnet_values import is_simple
from trunkline.servicebus.errors import BusError, Fault

_PIECE_TOKENS: Final = 1000
_PIECE_PROPERTY_BYTES: Final = 64 << 10  # to modify, in all the messages of a piece together


async def settle(state: State, command: Settle) -> list[bytes]:
    """Many messages are settled in pieces. Progress is (tokens done, tokens lost)."""
    queue = state.queue(command.queue)
    count = _PIECE_TOKENS
    if command.properties:
        count = min(count, _PIECE_PROPERTY_BYTES // len(encode(command.properties)) + 1)
    if len(command.tokens) <= count:
        _check_verdict(queue, command)
        return apply_settle(state, command)
    done, lost = state.progress or (0, [])
    while done < len(command.tokens):
        if state.budget.is_spent():
            raise Postponed((done, lost))
        piece = replace(command, tokens=command.tokens[done : done + count])
        _check_verdict(queue, piece)
        lost += apply_settle(state, piece)
        done += count
    return list(lost)


def check_settle(state: State, command: Settle) -> None:
    """For a transaction, in which a lost lock fails everything."""
    queue = state.queue(command.queue)
    _check_verdict(queue, command)
    locked_copies(state, queue, command.tokens)


def apply_settle(state: State, command: Settle) -> list[bytes]:
    queue = state.queue(command.queue)
    state.note_use(queue.partition)
    completes = command.verdict is Verdict.COMPLETE
    completed: list[Copy] = []
    lost = []
    state.budget.spent += len(command.tokens)
    for token in command.tokens:
        copy = locked_by(state, queue, token)
        if copy is None:
            lost.append(token)
            continue
        queue.unlock(copy)
        if completes:
            completed.append(copy)
            continue
        try:
            _apply_verdict(state, queue, copy, command)
        except Exception as error:
            set_aside_after(state, copy, error)
    if completes:
        complete(state, queue, completed, command.by)
    return lost


def _apply_verdict(state: State, queue: Queue, copy: Copy, command: Settle) -> None:
    set_properties(copy, command.properties)
    if copy.edits is not None:
        state.budget.charge_decoding(len(copy.edits))
    if queue.is_main and len(copy.edits or b"") > PROPERTIES_BYTES_MAX:
        dead_letter(state, queue, copy, HEADER_TOO_LARGE)
    elif command.verdict is Verdict.DEAD_LETTER:
        dead_letter(state, queue, copy, None)
    elif command.verdict is Verdict.DEFER:
        defer(state, queue, copy)
    else:
        if command.properties:
            state.batch.rewrite(copy)
        abandons = command.verdict is Verdict.ABANDON
        requeue(state, queue, copy, counts=abandons, delay=abandons)


def _check_verdict(queue: Queue, command: Settle) -> None:
    if command.verdict is Verdict.DEAD_LETTER:
        check_may_dead_letter(queue)
    if not command.properties:
        return
    if not all(map(is_simple, command.properties.values())):
        raise BusError(Fault.ARGUMENT, "A property to modify cannot be a list, map or array.")
    # A message in the main queue that outgrows the limit is dead-lettered. A dead letter cannot be.
    for token in command.tokens:
        copy = queue.locks.get(sequence_in(token)) if not queue.is_main else None
        edits = Edits.decode(copy.edits if copy else None)
        edits.application.update(command.properties)
        if len(edits.encode() or b"") > PROPERTIES_BYTES_MAX * (2 if copy else 1):
            raise BusError(
                Fault.TOO_LARGE,
                f"The properties to modify exceed the limit of {PROPERTIES_BYTES_MAX} bytes.",
            )
