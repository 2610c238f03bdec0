"""Setting aside a message that is damaged, or that work on it has raised an exception for.

The copy moves to a lane that no receiver, timer or rule reads, so it costs only itself. An
operator can list, export and delete it there.

For this to be possible, work on a message must do all that can raise before it frees the copy or
adds one in its place.
"""

import logging
from contextlib import suppress
from typing import Final

from trunkline.broker.lifecycle import let_go
from trunkline.broker.state import State
from trunkline.model import lanes
from trunkline.model.messages.edits import Edits, SetAside
from trunkline.model.records import ABSENT, Copy

DAMAGED: Final = "Its body is damaged or missing."
_REASON_LENGTH_MAX: Final = 500
_LOG_WORK: Final = 200

_log = logging.getLogger(__name__)


async def with_bodies(state: State, copies: list[Copy]) -> list[Copy]:
    """Load the bodies. Returns the copies that have one, and sets the others aside."""
    if await state.batch.load_bodies(copies):
        return copies
    for copy in copies:
        if copy.body is None:
            set_aside(state, copy, DAMAGED)
    return [copy for copy in copies if copy.body is not None]


def set_aside_after(state: State, copy: Copy, error: Exception) -> None:
    set_aside(state, copy, f"Work on it failed: {type(error).__name__}: {error}", error)


def set_aside(state: State, copy: Copy, reason: str, error: Exception | None = None) -> None:
    """The copy may be locked, in a window, or taken out of its lane but not yet put in another."""
    batch = state.batch
    edits = Edits()
    with suppress(Exception):  # decoding the edits may be what raised
        edits = Edits.decode(copy.edits)
    lane = copy.lane
    itinerary, edits.itinerary = edits.itinerary, None
    is_stored = copy.row != ABSENT
    if queue := state.queues.get(lanes.queue_of(lane)):
        let_go(queue, copy)
        if session := queue.session_of(copy):
            state.announce_session(queue, session)  # its retry delay may have held the others back
    if is_stored:
        batch.remove(copy)
    if itinerary is not None:
        if is_stored:
            gaps = batch.totals_of(
                lanes.outgoing_gap_lane(lanes.index_of(lanes.partition_of(lane)))
            )
            gaps.last_sequence = max(gaps.last_sequence, copy.sequence)
            batch.touch(gaps)
        lane, copy.sequence = lanes.lane_id(itinerary.fallback, lanes.ACTIVE), itinerary.sequence
    partition = state.find_partition(lanes.partition_of(lane))
    if partition is None:
        batch.free(copy)
        return
    if itinerary is not None and is_stored:
        batch.count(lanes.transfer_lane(partition.id), -1, -copy.size)

    reason = reason[:_REASON_LENGTH_MAX].encode(errors="replace").decode()
    edits.set_aside = SetAside(reason, state.now_ms, copy.lane)
    copy.edits = edits.encode()
    copy.lane = lanes.set_aside_lane(partition.id)
    copy.sequence = copy.sequence or state.next_sequence(partition)
    copy.due_ms = copy.ready_ms = copy.expires_ms = 0
    copy.session = copy.origin = copy.body = None
    batch.add(copy)
    state.budget.spent += _LOG_WORK
    fields = {"entity": partition.entity.path, "sequence": copy.sequence, "reason": reason}
    _log.error("message.set_aside", extra=fields, exc_info=error)
