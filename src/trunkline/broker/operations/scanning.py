"""Going through one stretch of a partition, to show, count or delete what matches.

A partition's lanes share one series of sequence numbers and are read merged, so a message that
changes its state between two stretches is met at most once.
"""

from collections.abc import Callable
from typing import Final

from trunkline.broker import lanes
from trunkline.broker.messages.rendering import show
from trunkline.broker.operations.commands import (
    CountMatches,
    Extent,
    Found,
    Outcome,
    Purge,
    Search,
    Standing,
    Stretch,
    Survey,
)
from trunkline.broker.operations.matching import Matcher, reason_of
from trunkline.broker.records import Copy
from trunkline.broker.writer.queues import Queue
from trunkline.broker.writer.selection import first_within
from trunkline.broker.writer.state import State

STRETCH_BYTES_MAX: Final = 256 << 10
LOCKED: Final = "locked by a receiver"

_LANES: Final = {
    Standing.ACTIVE: [(lanes.MAIN, lanes.ACTIVE), (lanes.MAIN, lanes.WAITING)],
    Standing.SCHEDULED: [(lanes.MAIN, lanes.SCHEDULED)],
    Standing.DEFERRED: [(lanes.MAIN, lanes.DEFERRED)],
    Standing.DEAD: [(lanes.DEAD, lanes.ACTIVE), (lanes.DEAD, lanes.DEFERRED)],
    Standing.TRANSFER_DEAD: [
        (lanes.TRANSFER_DEAD, lanes.ACTIVE),
        (lanes.TRANSFER_DEAD, lanes.DEFERRED),
    ],
}
_STANDINGS: Final = {place: standing for standing, places in _LANES.items() for place in places}

# Acts on a match. Returns None, or why it was left as it is.
Action = Callable[[Queue, Copy, Outcome], str | None]


def lanes_of(partition: int, *states: Standing) -> list[int]:
    return [
        lanes.lane_id(lanes.queue_id(partition, sub_queue), message_state)
        for standing in dict.fromkeys(states)
        for sub_queue, message_state in _LANES[standing]
    ]


async def survey(state: State, command: Survey) -> Extent:
    partition = state.partition(command.partition)
    messages = sum(map(state.ledger.messages_in, lanes_of(partition.id, *command.states)))
    return Extent(partition.index << lanes.SEQUENCE_BITS | partition.tally.last_sequence, messages)


async def search(state: State, command: Search) -> Outcome:
    matches: list[tuple[Queue, Copy]] = []
    outcome = await scan(
        state, command.stretch, lambda queue, copy, _: matches.append((queue, copy)), True
    )
    outcome.found = [_found(state, queue, copy) for queue, copy in matches]
    return outcome


async def count_matches(state: State, command: CountMatches) -> Outcome:
    def count(queue: Queue, copy: Copy, outcome: Outcome) -> None:
        if command.by_reason:
            reason = reason_of(copy)
            outcome.reasons[reason] = outcome.reasons.get(reason, 0) + 1

    return await scan(state, command.stretch, count, command.by_reason)


async def purge(state: State, command: Purge) -> Outcome:
    def delete(queue: Queue, copy: Copy, outcome: Outcome) -> str | None:
        if copy.sequence in queue.locks:
            return LOCKED
        state.withdraw(queue, copy)
        state.finish(queue, copy)
        if copy.ready_ms and (session := queue.session_of(copy)):
            state.announce_session(queue, session)  # its retry delay held the others back
        return None

    return await scan(state, command.stretch, delete, False)


async def scan(state: State, stretch: Stretch, act: Action, needs_bodies: bool) -> Outcome:
    matcher = Matcher(stretch.selection)
    state.partition(stretch.partition)
    copies, is_all = await _next_copies(state, stretch)
    reads_content = stretch.selection.reads_content()
    if needs_bodies or reads_content:
        fitting = first_within(copies, STRETCH_BYTES_MAX)
        copies, is_all = fitting, is_all and len(fitting) == len(copies)
        await state.ledger.load_bodies(copies)

    outcome = Outcome()
    for copy in copies:
        outcome.examined += 1
        outcome.last = copy.sequence
        if reads_content:
            if not matcher.accepts(copy):
                continue
            if matcher.is_undecided(copy):
                outcome.undecided = copy.payload
                return outcome
        cause = act(state.queue(lanes.queue_of(copy.lane)), copy, outcome)
        if cause is not None:
            outcome.left[cause] = outcome.left.get(cause, 0) + 1
            continue
        outcome.matched += 1
        if outcome.matched == stretch.match_max:
            return outcome
    if is_all:
        outcome.last = stretch.through
    return outcome


async def _next_copies(state: State, stretch: Stretch) -> tuple[list[Copy], bool]:
    """The stretch's first copies, and whether there are no others."""
    selection, count = stretch.selection, stretch.examine_max
    wanted = sorted(each for each in selection.sequences or () if each > stretch.after)
    copies: list[Copy] = []
    for lane in lanes_of(stretch.partition, *selection.states):
        if not state.ledger.messages_in(lane):
            continue
        if selection.sequences is not None:
            copies += await state.ledger.copies_at(lane, wanted)
        else:
            session = selection.session if state.queue(lanes.queue_of(lane)).has_sessions else None
            copies += await state.ledger.copies(lane, stretch.after, count, session)
    copies = [copy for copy in copies if copy.sequence <= stretch.through]
    copies.sort(key=lambda copy: copy.sequence)
    return copies[:count], len(copies) < count


def _found(state: State, queue: Queue, copy: Copy) -> Found:
    locked_until_ms = 0
    if locked := queue.locks.get(copy.sequence):
        session = queue.session_of(copy)
        locked_until_ms = session.until_ms if session else locked.locked_until_ms
    return Found(
        show(copy),
        _STANDINGS[queue.sub_queue, lanes.state_of(copy.lane)],
        copy.size,
        copy.expires_ms if queue.is_main else 0,
        locked_until_ms,
        copy.ready_ms if queue.is_main and copy.ready_ms > state.now_ms else 0,
    )
