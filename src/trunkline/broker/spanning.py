"""A store's part in a transaction that spans stores (see `model.spanning`).

A prepared copy stays in its lane, under a lock that does not run out. A checkpoint row lists it, so
that the next broker locks it again before it serves anybody. The home keeps its decision in a row
too. No row means that there is none yet, so `Decide` writes one to refuse a `Commit` that is late.
"""

import json
from typing import Final

from trunkline.broker.message_locks import PREPARED, lock, locked_copies, requeue
from trunkline.broker.send import apply_send
from trunkline.broker.settle import check_settle
from trunkline.broker.state import Prepared, State
from trunkline.broker.transactions import transact
from trunkline.broker.write_batch import NEVER
from trunkline.model import lanes
from trunkline.model.commands import InDoubt, Send, Transact
from trunkline.model.messages.incoming import TIME_MS_MAX
from trunkline.model.records import Copy
from trunkline.model.spanning import Commit, Decide, Finish, Forget, Prepare
from trunkline.servicebus.errors import BusError, Fault

DOUBT_MS: Final = 3000
_PREPARED_KEY: Final = "prepared"  # a row's subject is the transaction
_COMMITTED: Final = b"committed"
_ABORTED: Final = b"aborted"
_ABORT_MEMORY_MS: Final = 24 * 3_600_000  # far longer than a `Commit` can be on its way


async def prepare(state: State, command: Prepare) -> None:
    for settle in command.completions:
        check_settle(state, settle)
    sequences: dict[int, list[int]] = {}
    for settle in command.completions:
        copies = locked_copies(state, state.queue(settle.queue), settle.tokens)
        state.budget.spent += 2 * len(copies)
        _pin(copies)
        sequences.setdefault(settle.queue, []).extend(copy.sequence for copy in copies)
    row = json.dumps([command.home, list(sequences.items())]).encode()
    state.batch.set_checkpoint(_PREPARED_KEY, command.transaction, row)
    doubt_ms = state.now_ms + DOUBT_MS
    state.prepared[command.transaction] = Prepared(command.home, sequences, doubt_ms)
    state.next_doubt_ms = min(state.next_doubt_ms, doubt_ms)


async def commit(state: State, command: Commit) -> dict[int, int]:
    if command.transaction and await _decision(state, command.transaction) is not None:
        raise BusError(Fault.TRANSACTION_TIMEOUT, "The commit took too long, and was given up.")
    # These only pass through, so the quota and status of the partition that lends its name do not
    # apply. Their targets have been asked.
    onward = [each for each in command.commands if isinstance(each, Send) and each.destination]
    for send in onward:
        state.partition(send.partition)
    own = [each for each in command.commands if not (isinstance(each, Send) and each.destination)]
    await transact(state, Transact(own, commit=True))
    if command.transaction:
        state.batch.set_checkpoint(_decision_key(command.transaction), 0, _COMMITTED)
    if not onward:
        return {}
    before = _last_positions(state)
    for send in onward:
        await apply_send(state, send)
    added = {store: last for store, last in _last_positions(state).items() if last > before[store]}
    state.awaited_transfers |= added
    return added


async def decide(state: State, command: Decide) -> bool:
    decision = await _decision(state, command.transaction)
    if decision is None:
        key = _decision_key(command.transaction)
        state.batch.set_checkpoint(key, 0, _ABORTED, state.now_ms + _ABORT_MEMORY_MS)
    return decision == _COMMITTED


async def finish(state: State, command: Finish) -> None:
    prepared = state.prepared.pop(command.transaction, None)
    if prepared is None:
        return
    state.batch.set_checkpoint(_PREPARED_KEY, command.transaction, None)
    for queue_id, sequences in prepared.sequences.items():
        queue = state.find_queue(queue_id)
        for sequence in sequences:
            state.budget.spent += 1
            copy = None if queue is None else queue.locks.get(sequence)
            if queue is None or copy is None or copy.token != PREPARED:
                continue  # it was deleted meanwhile
            queue.unlock(copy)
            if command.committed:
                state.batch.delete(copy)
                queue.partition.outgoing += 1
            else:
                requeue(state, queue, copy, counts=True)


async def forget(state: State, command: Forget) -> None:
    state.batch.set_checkpoint(_decision_key(command.transaction), 0, None)


async def report_doubts(state: State) -> None:
    """A broker's first step calls this before anything else, with `next_doubt_ms` at 0."""
    if not state.next_doubt_ms:
        await _lock_again(state)
    for transaction, prepared in state.prepared.items():
        if prepared.doubt_ms <= state.now_ms:
            prepared.doubt_ms = state.now_ms + DOUBT_MS
            state.events.append(InDoubt(transaction, prepared.home))
    state.next_doubt_ms = min((each.doubt_ms for each in state.prepared.values()), default=NEVER)


async def _lock_again(state: State) -> None:
    rows = (await state.batch.checkpoints([_PREPARED_KEY]))[_PREPARED_KEY]
    for transaction, row in rows.items():
        home, listed = json.loads(row)
        state.prepared[transaction] = Prepared(home, dict(listed), state.now_ms)
        for queue_id, sequences in listed:
            if queue := state.find_queue(queue_id):
                for lane in (queue.lane(lanes.ACTIVE), queue.lane(lanes.DEFERRED)):
                    copies = await state.batch.copies_at(lane, sequences)
                    lock(state, queue, None, copies)
                    _pin(copies)


def _pin(copies: list[Copy]) -> None:
    for copy in copies:
        copy.token, copy.locked_until_ms, copy.lock_term = PREPARED, TIME_MS_MAX, 0


def _decision_key(transaction: int) -> str:
    return f"decided/{transaction}"


async def _decision(state: State, transaction: int) -> bytes | None:
    key = _decision_key(transaction)
    return (await state.batch.checkpoints([key]))[key].get(0)


def _last_positions(state: State) -> dict[int, int]:
    return {
        store: state.batch.totals_of(lanes.outgoing_lane(store)).last_sequence
        for store in range(state.catalogue.store_count)
    }
