"""The target's side of a migration: messages that arrive in the state that they had at the source.

A message is known by its origin, not by its position: a backlog may span any number of the eras
that Azure's enqueue times stand for, and only a few of those are remembered.

A scheduled message is *held* at first. Its timer is at the end of time, and a row lists it.

    key                          subject           data
    PARTITION/migration/note     0                 whatever the run left for its successor
    PARTITION/migration/held     sequence number   origin, time, likeness, whether it came twice
    PARTITION/migration/SESSION  0                 a digest of the last state that came

A scheduled or deferred copy has its former number in `Copy.origin`, by which it can still be found.
All this is part of the stored format.
"""

import hashlib
from typing import Final

from trunkline.amqp.decoder import decode
from trunkline.amqp.encoder import encode
from trunkline.broker.duplicates import DUPLICATE, id_key
from trunkline.broker.enqueueing import place_active
from trunkline.broker.lifecycle import place, set_properties
from trunkline.broker.queues import Partition
from trunkline.broker.quota import check_quota
from trunkline.broker.sessions import apply_session_state
from trunkline.broker.state import State
from trunkline.model import bands, lanes
from trunkline.model import migration as commands
from trunkline.model.commands import SessionLock, SetSessionState
from trunkline.model.messages.copies import new_copy
from trunkline.model.messages.edits import Edits
from trunkline.model.messages.incoming import TIME_MS_MAX, Incoming
from trunkline.model.records import Copy
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.migration import (
    CANCELLATION,
    MEMORY_MS,
    PENDING,
    UNKNOWN,
    Ending,
    Facts,
    Held,
    Outcome,
)

HELD_MAX: Final = 1000  # in one partition


class _Hold:
    def __init__(self, sequence: int, held: Held, came_twice: bool) -> None:
        self.sequence = sequence
        self.held = held
        self.came_twice = came_twice

    def save(self, state: State, partition: Partition) -> None:
        row = [self.held.origin, self.held.due_ms, self.held.likeness, self.came_twice]
        state.batch.set_checkpoint(_key(partition.id, "held"), self.sequence, encode(row))


async def describe(state: State, command: commands.DescribeMigration) -> commands.MigrationReport:
    partition = _unpaired(state, command.partition)
    return commands.MigrationReport(
        _has_begun(partition),
        _colliding(state, partition),
        state.batch.messages_in(lanes.session_state_lane(partition.id)),
        (await _rows(state, _key(partition.id, "note"))).get(0, b""),
        [hold.held for hold in (await _holds(state, partition)).values()],
    )


async def begin(state: State, command: commands.BeginMigration) -> None:
    partition = _unpaired(state, command.partition)
    if _colliding(state, partition):
        raise BusError(
            Fault.NOT_ALLOWED,
            f"'{partition.entity.path}' holds scheduled or deferred messages of its own, whose "
            "sequence numbers the source may have given too.",
        )
    totals = partition.totals
    floor = bands.migration_floor(totals.last_sequence, command.above, state.now_ms)
    if floor > totals.last_sequence:
        partition.sequence_at_start += floor - totals.last_sequence
        totals.last_sequence = floor
        state.batch.touch(totals)


async def note(state: State, command: commands.NoteMigration) -> None:
    partition = _begun(state.partition(command.partition))
    state.batch.set_checkpoint(_key(partition.id, "note"), 0, command.note or None)
    state.note_use(partition)


async def store(state: State, command: commands.StoreMigrated) -> list[Outcome]:
    partition = _begun(_unpaired(state, command.partition))
    had = await _remembered(state, partition.id, [_receipt(each.origin) for each in command.facts])
    holds_any = any(each.state == lanes.SCHEDULED for each in command.facts)
    holds = await _holds(state, partition) if holds_any else {}
    outcomes: list[Outcome] = []
    new: dict[str, tuple[Incoming, Facts]] = {}
    for message, facts in zip(command.messages, command.facts, strict=True):
        if _receipt(facts.origin) in had or facts.origin in new:
            outcomes.append(Outcome.REPEAT)
        elif facts.state == lanes.SCHEDULED and facts.origin in holds:
            outcomes.append(Outcome.HELD_BEFORE)
        else:
            outcomes.append(Outcome.NEW)
            new[facts.origin] = message, facts
    if new:
        _check_room(state, partition, sum([message.size for message, _ in new.values()]))
        if len(holds) >= HELD_MAX:
            raise BusError(Fault.QUOTA, f"{HELD_MAX} scheduled messages are held back already.")

    for facts, outcome in zip(command.facts, outcomes, strict=True):
        if outcome is Outcome.HELD_BEFORE:
            holds[facts.origin].came_twice = True
            holds[facts.origin].save(state, partition)
    for message, facts in new.values():
        _place(state, partition, message, facts)
    await _remember_ids(state, state.partition(partition.root), list(new.values()))
    partition.incoming += len(new)
    state.note_use(partition)
    return outcomes


async def end_held(state: State, command: commands.EndHeld) -> list[str]:
    partition, batch = state.partition(command.partition), state.batch
    holds = await _holds(state, partition)
    ending: dict[int, _Hold] = {}
    staying = []
    for hold in filter(None, map(holds.get, command.origins)):
        if command.ending is Ending.WITHDRAWN and hold.came_twice:
            staying.append(hold.held.origin)  # whoever brought it again may have cancelled it
        else:
            ending[hold.sequence] = hold
    lane = state.main_queue(partition.id).lane(lanes.SCHEDULED)
    for copy in await batch.copies_at(lane, list(ending)) if ending else ():
        if command.ending in (Ending.WITHDRAWN, Ending.ACTIVATED):
            batch.delete(copy)
            continue
        edits = Edits.decode(copy.edits)
        edits.application = {CANCELLATION: UNKNOWN} if command.ending is Ending.UNKNOWN else {}
        edits.revision += 1  # or a mirror that was paired meanwhile might keep it held
        copy.edits = edits.encode()
        copy.due_ms = max(ending[copy.sequence].held.due_ms, state.now_ms)
        batch.rewrite(copy)
    for sequence, hold in ending.items():
        batch.set_checkpoint(_key(partition.id, "held"), sequence, None)
        if command.ending is not Ending.WITHDRAWN:
            _note_receipt(state, partition, hold.held.origin)
    return staying


async def store_state(state: State, command: commands.StoreMigratedState) -> bool:
    """A state that comes again changes nothing, whatever receivers have made of it since."""
    partition = _unpaired(state, command.partition)
    key = _key(partition.id, _digest(command.session.encode()).hex())
    last = (await _rows(state, key)).get(0)
    if last == _digest(command.state):
        state.batch.set_checkpoint(key, 0, last, state.now_ms + MEMORY_MS)
        return False
    present = await (await state.batch.flush()).session_state(partition.id, command.session)
    if present not in (None, command.state) and _digest(present or b"") != last:
        raise BusError(Fault.NOT_ALLOWED, "The session has another state at the target.")
    _check_room(state, partition, len(command.state))
    lock = SessionLock(partition.queue_id(lanes.MAIN), command.session, 0, 0)
    await apply_session_state(state, SetSessionState(lock, command.state))
    state.batch.set_checkpoint(key, 0, _digest(command.state), state.now_ms + MEMORY_MS)
    return True


async def find(state: State, command: commands.FindMigrated) -> list[tuple[int, int]] | None:
    partition = state.partition(lanes.partition_of(command.lane))
    if not _has_begun(partition):
        return None
    if not state.batch.messages_in(command.lane):
        return []
    numbers = {_former(partition, number): number for number in command.numbers}
    state.budget.spent += 2 * len(numbers)
    copies = await (await state.batch.flush()).copies_from(list(numbers), partition.id)
    found = [(numbers[c.origin or ""], c.sequence) for c in copies if c.lane == command.lane]
    if partition.member is not None:  # a mirror knows former numbers as aliases, on all its sides
        own = await partition.member.own_numbers(command.lane, command.numbers)
        found += [pair for pair in zip(command.numbers, own, strict=True) if pair[0] != pair[1]]
    return list(dict.fromkeys(found))


def former_number(partition: Partition, copy: Copy) -> int | None:
    """The number that a scheduled or deferred copy had at the source of its migration."""
    number = (copy.origin or "").rpartition("/")[2]
    is_former = number.isdecimal() and copy.origin == _former(partition, int(number))
    return int(number) if is_former else None


async def drop(state: State, partition_id: int) -> None:
    """Deletes the rows of a deleted partition that would not expire."""
    totals = state.batch.totals.get(lanes.first_lane(partition_id))
    if totals is not None and totals.last_sequence >= bands.MIGRATED_MIN:
        keys = [_key(partition_id, "note"), _key(partition_id, "held")]
        for key, rows in (await state.batch.checkpoints(keys)).items():
            for subject in rows:
                state.batch.set_checkpoint(key, subject, None)


def _place(state: State, partition: Partition, message: Incoming, facts: Facts) -> None:
    queue = state.queue(partition.queue_id(facts.sub_queue))
    message.dead_letter_source = facts.dead_letter_source
    message.was_scheduled = facts.was_scheduled
    sequence = state.next_sequence(partition)
    enqueued_ms = min(facts.enqueued_ms or state.now_ms, state.now_ms)
    copy = new_copy(message, sequence, state.batch.add_body(message.data), enqueued_ms)
    copy.deliveries = facts.deliveries
    if queue.has_sessions:
        copy.session = message.session
    if facts.state != lanes.ACTIVE:
        copy.origin = _former(partition, facts.number)
    if facts.state == lanes.SCHEDULED:
        copy.due_ms = TIME_MS_MAX
        set_properties(copy, {CANCELLATION: PENDING})
        place(state, queue, lanes.SCHEDULED, copy)
        held = Held(facts.origin, message.scheduled_ms, facts.likeness or "")
        _Hold(sequence, held, False).save(state, partition)
        return
    copy.expires_ms = facts.expires_ms and max(facts.expires_ms, enqueued_ms + 1)
    if facts.state == lanes.DEFERRED:
        place(state, queue, lanes.DEFERRED, copy)
    else:
        place_active(state, queue, copy, message.session)
    _note_receipt(state, partition, facts.origin)


async def _remember_ids(state: State, root: Partition, new: list[tuple[Incoming, Facts]]) -> None:
    """For what is left of their windows: a sender may repeat here what it sent to the source."""
    if not root.description.requires_duplicate_detection:
        return
    window_ms = root.description.duplicate_window_ms
    ends = {id_key(root, m): min(facts.enqueued_ms, state.now_ms) + window_ms for m, facts in new}
    keys = [key for key, until_ms in ends.items() if until_ms > state.now_ms]
    known = await _remembered(state, root.id, keys)
    for key in keys:
        if key not in known:
            state.batch.remember(root.id, key, DUPLICATE, ends[key])


async def _remembered(state: State, partition: int, keys: list[str]) -> set[str]:
    stored = await state.batch.seen(partition, keys, state.now_ms) if keys else set()
    pending = state.batch.changes.seen
    return {k for k in keys if (k, DUPLICATE) in stored or (partition, k, DUPLICATE) in pending}


async def _holds(state: State, partition: Partition) -> dict[str, _Hold]:
    """By origin. One whose copy has been cancelled or purged here is among them."""
    holds = {}
    for sequence, data in (await _rows(state, _key(partition.id, "held"))).items():
        origin, due_ms, likeness, came_twice = decode(data)[0]
        holds[origin] = _Hold(sequence, Held(origin, due_ms, likeness), came_twice)
    return holds


async def _rows(state: State, key: str) -> dict[int, bytes]:
    return (await state.batch.checkpoints([key]))[key]


def _unpaired(state: State, partition_id: int) -> Partition:
    partition = state.partition(partition_id)
    if partition.member is not None:
        raise BusError(
            Fault.NOT_ALLOWED,
            f"'{partition.entity.path}' is mirrored at the target. Migrate first, and then pair.",
        )
    return partition


def _begun(partition: Partition) -> Partition:
    if not _has_begun(partition):
        raise BusError(Fault.NOT_ALLOWED, f"No migration into '{partition.entity.path}' has begun.")
    return partition


def _has_begun(partition: Partition) -> bool:
    return partition.totals.last_sequence >= bands.MIGRATED_MIN


def _colliding(state: State, partition: Partition) -> int:
    if _has_begun(partition):
        return 0
    queue = state.main_queue(partition.id)
    return sum([state.batch.messages_in(queue.lane(s)) for s in (lanes.DEFERRED, lanes.SCHEDULED)])


def _check_room(state: State, partition: Partition, size: int) -> None:
    check_quota(state, partition, size)
    if state.batch.store.low_on_space:
        raise BusError(Fault.QUOTA, "The server's disk is nearly full.")


def _note_receipt(state: State, partition: Partition, origin: str) -> None:
    state.batch.remember(partition.id, _receipt(origin), DUPLICATE, state.now_ms + MEMORY_MS)


def _receipt(origin: str) -> str:
    return "m" + origin


def _former(partition: Partition, number: int) -> str:
    """With the entity, since a topic's message hands its origin down to the subscriptions."""
    return f"moved:{partition.entity.id}/{number}"


def _key(partition_id: int, name: str) -> str:
    return f"{partition_id}/migration/{name}"


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]
