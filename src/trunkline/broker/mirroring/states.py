"""Session states across a mirror.

Each write has an identity, and removes that of the write before it. So two states that are both
not removed were written without knowing of each other. The later one wins on both sides, and the
other is kept as a *conflict*: a session state of the partition's shadow.
"""

import logging
from collections.abc import Callable
from typing import Final

from msgspec import msgpack, structs

from trunkline.broker.budget import BYTES_PER_WORK
from trunkline.broker.members import Member
from trunkline.broker.mirroring.memory import Feed, Mirrored
from trunkline.broker.mirroring.rows import StateWrite, encode
from trunkline.broker.mirroring.writing import remove, section
from trunkline.broker.state import State
from trunkline.model import identities, lanes
from trunkline.model.feeds import DismissConflicts, ReadConflicts
from trunkline.servicebus.mirroring import Conflict

# For this long, an earlier state from a side that was away loses to the clearing of its session.
CLEARED_MEMORY_MS: Final = 30 * 86_400_000

_log = logging.getLogger(__name__)


async def record(state: State, feeds: list[Feed], member: Member) -> None:
    written, member.states = member.states, {}
    for session, value in written.items():
        before = await _last_write(state, member, session)
        write = StateWrite(session, value, max(state.now_ms, before.written_ms + 1))
        if value is not None:
            write.series, write.number = member.fresh()
        _keep(state, member, write)
        send(state, feeds, member, write)
        if before.series is not None:
            await remove(state, feeds, member, {before.series: [before.number]})


async def current(state: State, member: Member, session: str) -> StateWrite:
    """A state from before the pairing gets its identity now."""
    write = await _last_write(state, member, session)
    write.state = await _stored(state, member.id, session)
    if write.state is None:
        write.series = None
    elif write.series is None:
        write.series, write.number = member.fresh()
        _keep(state, member, write)
    return write


async def rename(state: State, member: Member, is_doubtful: Callable[[str, int], bool]) -> None:
    """See `rollbacks`."""
    after = None
    while page := await (await state.batch.flush()).sessions_with_state(member.id, after, 500, -1):
        after = page[-1]
        for session in page:
            write = await _last_write(state, member, session)
            if write.series is not None and is_doubtful(write.series, write.number):
                write.series, write.number = member.fresh()
                _keep(state, member, write)


def send(state: State, feeds: list[Feed], member: Member, write: StateWrite) -> None:
    for feed in feeds:
        section(state, feed, member, size=len(write.state or b"")).states.append(write)


async def apply(
    state: State, mirrored: Mirrored, feed: Feed, member: Member, theirs: StateWrite
) -> None:
    if await is_removed(member, theirs):
        return
    ours = await current(state, member, theirs.session)
    if _order(ours) == _order(theirs):
        return
    wins = _order(theirs) > _order(ours) or await is_removed(member, ours)
    loser, winner = (ours, theirs) if wins else (theirs, ours)
    if wins:
        await store(state, member.id, theirs.session, theirs.state)
        _keep(state, member, theirs)
        send(state, mirrored.outgoing(but=feed), member, theirs)
    if loser.series is None or await is_removed(member, loser):
        return
    if not wins:  # the other side may lack the winner, and must not be left with nothing
        send(state, mirrored.outgoing(), member, ours)
    await remove(state, mirrored.outgoing(), member, {loser.series: [loser.number]})
    if loser.state != winner.state:
        await store(state, lanes.shadow_of(member.id), loser.session, loser.state)
        path = state.partition(member.id).entity.path
        _log.warning("mirror.state_conflict", extra={"entity": path, "session": loser.session})


async def is_removed(member: Member, write: StateWrite) -> bool:
    return write.series is not None and await member.removed.has(write.series, write.number)


async def clear(state: State, member: Member, session: str) -> None:
    await store(state, member.id, session, None)
    state.batch.set_checkpoint(_key(member, session), 0, None)


async def store(state: State, partition: int, session: str, value: bytes | None) -> None:
    old = await _stored(state, partition, session)
    growth = len(value or b"") - len(old or b"")
    state.budget.spent += len(value or b"") // BYTES_PER_WORK
    count = (value is not None) - (old is not None)
    state.batch.count(lanes.session_state_lane(partition), count, growth)
    state.batch.changes.session_states[partition, session] = (value, state.now_ms)


async def read_conflicts(state: State, command: ReadConflicts) -> list[Conflict]:
    shadow = lanes.shadow_of(command.partition)
    sessions = await (await state.batch.flush()).sessions_with_state(shadow, command.after, 1, -1)
    return [Conflict(each, await _stored(state, shadow, each) or b"") for each in sessions]


async def dismiss_conflicts(state: State, command: DismissConflicts) -> None:
    for session in command.sessions:
        await store(state, lanes.shadow_of(command.partition), session, None)


def _order(write: StateWrite) -> tuple[int, str, int]:
    return write.written_ms, write.series or "", write.number if write.series else 0


def _key(member: Member, session: str) -> str:
    return f"{member.prefix}state/{identities.series_from(session)}{session[:20]!a}"


async def _last_write(state: State, member: Member, session: str) -> StateWrite:
    """Without the state itself."""
    key = _key(member, session)
    row = (await state.batch.checkpoints([key]))[key]
    return msgpack.decode(row[0], type=StateWrite) if row else StateWrite(session, None, 0)


def _keep(state: State, member: Member, write: StateWrite) -> None:
    until_ms = 0 if write.series else state.now_ms + CLEARED_MEMORY_MS
    data = encode(structs.replace(write, state=None))
    state.batch.set_checkpoint(_key(member, write.session), 0, data, until_ms)


async def _stored(state: State, partition: int, session: str) -> bytes | None:
    stored = await (await state.batch.flush()).session_state(partition, session)
    state.budget.spent += len(stored or b"") // BYTES_PER_WORK
    return stored
