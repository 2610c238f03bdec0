"""Sending kept messages again, into the queue or subscription in which they were completed.

Like a redriven message, the new copy enters below the topic's rules and below duplicate detection,
under a number past the end of the scan. Unlike one, it is a new message to a mirror, and takes room
in the quota. The kept copy stays, and is marked in the same commit, so that a replay which is run
again can pass it over, and what came of it too (`kept_choice`).
"""

from trunkline.broker.enqueueing import enqueue
from trunkline.broker.operations.scanning import Halt, scan
from trunkline.broker.quota import check_disk, check_quota
from trunkline.broker.state import State
from trunkline.model.kept import note_replay
from trunkline.model.matching import decoding_work
from trunkline.model.messages.copies import as_incoming
from trunkline.model.operations import Replay, ScanResult
from trunkline.model.records import Copy
from trunkline.servicebus.errors import BusError

_REPLAY_WORK = 10


async def replay(state: State, command: Replay) -> ScanResult:
    partition = state.partition(command.chunk.partition)

    def replay_one(kept: Copy, outcome: ScanResult) -> str | None:
        if kept.body is None:
            return "damaged"
        try:
            check_quota(state, partition, kept.size)
            check_disk(state)
        except BusError as error:
            raise Halt(error.description) from None  # a smaller one must not overtake it
        state.budget.spent += _REPLAY_WORK + 2 * decoding_work(kept)
        message = as_incoming(kept)
        message.hops = 0
        enqueue(state, state.main_queue(partition.id), message, kept.sequence)
        note_replay(kept, state.now_ms)
        state.batch.rewrite(kept)
        return None

    return await scan(state, command.chunk, replay_one, True)
