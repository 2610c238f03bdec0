"""A store's part in a transaction that spans stores (see `model.spanning`).

A prepared copy stays in its lane, under a lock that does not run out. A checkpoint row lists it, so
that the next broker locks it again before it serves anybody. The home keeps its decision in a row
too, until all have finished. No row means that there is none yet, so `Decide` writes one to refuse
a `Commit` that is late.

Room that is reserved is kept only from other such transactions, and only in memory. So an entity
may be filled meanwhile, and then exceeds its quota by what it had promised.
"""

import json
from typing import Final

from trunkline.broker.forwarding import send_admitted
from trunkline.broker.keeping import complete
from trunkline.broker.message_locks import PREPARED, lock, locked_copies, requeue
from trunkline.broker.send import check_room
from trunkline.broker.settle import check_settle
from trunkline.broker.state import Committed, Prepared, State
from trunkline.broker.transactions import transact
from trunkline.broker.write_batch import NEVER
from trunkline.model import lanes
from trunkline.model.commands import InDoubt, Transact, Unfinished
from trunkline.model.messages.incoming import TIME_MS_MAX
from trunkline.model.records import Copy
from trunkline.model.spanning import (
    AwaitTransfers,
    Commit,
    Decide,
    Finish,
    Forget,
    Prepare,
    ReserveRoom,
)
from trunkline.servicebus.errors import BusError, Fault

DOUBT_MS: Final = 3000
_RESERVED_MS: Final = 30_000  # for a transaction whose node has died
# The subject of these rows is the transaction.
_PREPARED_KEY: Final = "prepared"
_COMMITTED_KEY: Final = "committed"
# A decision that no store waits for has a key of its own, and expires.
_COMMITTED: Final = b"committed"
_ABORTED: Final = b"aborted"
_DECISION_MEMORY_MS: Final = 24 * 3_600_000  # far longer than a command can be on its way


async def prepare(state: State, command: Prepare) -> None:
    for settle in command.completions:
        check_settle(state, settle)
    sequences: dict[int, list[int]] = {}
    for settle in command.completions:
        copies = locked_copies(state, state.queue(settle.queue), settle.tokens)
        state.budget.spent += 2 * len(copies)
        _pin(copies)
        sequences.setdefault(settle.queue, []).extend(copy.sequence for copy in copies)
    by = {settle.queue: settle.by for settle in command.completions}
    row = json.dumps([command.home, list(sequences.items()), list(by.items())]).encode()
    state.batch.set_checkpoint(_PREPARED_KEY, command.transaction, row)
    doubt_ms = state.now_ms + DOUBT_MS
    state.prepared[command.transaction] = Prepared(command.home, sequences, by, doubt_ms)
    state.next_doubt_ms = min(state.next_doubt_ms, doubt_ms)


async def reserve_room(state: State, command: ReserveRoom) -> None:
    state.budget.spent += len(state.reserved)
    state.reserved = {
        transaction: (until_ms, sizes)
        for transaction, (until_ms, sizes) in state.reserved.items()
        if until_ms > state.now_ms and transaction != command.transaction
    }
    for partition, size in command.sizes.items():
        state.budget.spent += len(state.reserved) // 8
        promised = sum(sizes.get(partition, 0) for _, sizes in state.reserved.values())
        check_room(state, partition, promised + size)
    if command.sizes:
        state.reserved[command.transaction] = (state.now_ms + _RESERVED_MS, command.sizes)


async def commit(state: State, command: Commit) -> None:
    if command.prepared and await _decision(state, command.transaction) is not None:
        raise BusError(Fault.TRANSACTION_TIMEOUT, "The commit took too long, and was given up.")
    via = state.partition(command.via)
    stores = [_store_of(state, send.partition) for send in command.onward]
    await transact(state, Transact(command.commands, commit=True))
    for send, store in zip(command.onward, stores, strict=True):
        send_admitted(state, via, send, store)
    if command.prepared:
        row = json.dumps(command.prepared).encode()
        state.batch.set_checkpoint(_COMMITTED_KEY, command.transaction, row)
        doubt_ms = state.now_ms + DOUBT_MS
        state.committed[command.transaction] = Committed(command.prepared, doubt_ms)
        state.next_doubt_ms = min(state.next_doubt_ms, doubt_ms)


async def decide(state: State, command: Decide) -> bool:
    decision = await _decision(state, command.transaction)
    if decision is None:
        _remember(state, command.transaction, _ABORTED)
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
                complete(state, queue, [copy], prepared.by[queue_id])
            else:
                if queue.partition.member is not None:
                    state.batch.rewrite(copy)  # the other side then repeats what was passed over
                requeue(state, queue, copy, counts=True)


async def forget(state: State, command: Forget) -> None:
    if state.committed.pop(command.transaction, None):
        state.batch.set_checkpoint(_COMMITTED_KEY, command.transaction, None)
        if command.may_be_asked:
            _remember(state, command.transaction, _COMMITTED)


async def await_transfers(state: State, command: AwaitTransfers) -> int:
    store, lane = command.target_store, lanes.outgoing_lane(command.target_store)
    first = await state.batch.copies(lane, 0, 1)
    if not first or first[0].sequence > command.through:
        return 0
    through = min(command.through, state.batch.totals_of(lane).last_sequence)
    state.awaited_transfers[store] = max(through, state.awaited_transfers.get(store, 0))
    return through


async def report_doubts(state: State) -> None:
    """A broker's first step calls this before anything else, with `next_doubt_ms` at 0."""
    if not state.next_doubt_ms:
        await _recover(state)
    state.next_doubt_ms = NEVER
    for transaction, prepared in state.prepared.items():
        if _is_due(state, prepared):
            state.events.append(InDoubt(transaction, prepared.home))
    for transaction, committed in state.committed.items():
        if _is_due(state, committed):
            state.events.append(Unfinished(transaction, committed.prepared))


def _is_due(state: State, waiting: Prepared | Committed) -> bool:
    """Also sets the time of its next announcement."""
    is_due = waiting.doubt_ms <= state.now_ms
    if is_due:
        waiting.doubt_ms = state.now_ms + DOUBT_MS
    state.next_doubt_ms = min(state.next_doubt_ms, waiting.doubt_ms)
    return is_due


async def _recover(state: State) -> None:
    rows = await state.batch.checkpoints([_PREPARED_KEY, _COMMITTED_KEY])
    for transaction, row in rows[_COMMITTED_KEY].items():
        state.committed[transaction] = Committed(json.loads(row), state.now_ms)
    for transaction, row in rows[_PREPARED_KEY].items():
        home, listed, by = json.loads(row)
        state.prepared[transaction] = Prepared(home, dict(listed), dict(by), state.now_ms)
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
    if transaction in state.committed:
        return _COMMITTED
    key = _decision_key(transaction)
    return (await state.batch.checkpoints([key]))[key].get(0)


def _remember(state: State, transaction: int, decision: bytes) -> None:
    until_ms = state.now_ms + _DECISION_MEMORY_MS
    state.batch.set_checkpoint(_decision_key(transaction), 0, decision, until_ms)


def _store_of(state: State, partition: int) -> int:
    entity = state.catalogue.get(lanes.entity_of(partition))
    if entity is None:
        raise BusError(Fault.NOT_FOUND, "The messaging entity was deleted.")
    return entity.stores[lanes.index_of(partition)]
