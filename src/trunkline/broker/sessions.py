"""Session state, and listing sessions. `session_locks` has who may receive from one."""

import heapq
from typing import Final

from trunkline.broker.budget import BYTES_PER_WORK, QUERY_WORK
from trunkline.broker.queues import Queue
from trunkline.broker.quota import check_quota
from trunkline.broker.session_locks import require_session
from trunkline.broker.state import State
from trunkline.model import lanes
from trunkline.model.commands import GetSessionState, ListSessions, SetSessionState
from trunkline.model.operations import (
    SESSION_MESSAGES_COUNTED,
    DescribeSessions,
    FindSessions,
    SessionFacts,
)

SESSION_STATE_BYTES_SHOWN: Final = 4096


async def get_session_state(state: State, command: GetSessionState) -> bytes | None:
    queue = state.queue(command.lock.queue)
    require_session(queue, command.lock)
    return await _stored_state(state, queue, command.lock.session)


async def set_session_state(state: State, command: SetSessionState) -> None:
    await check_session_state(state, command)
    await apply_session_state(state, command)


async def check_session_state(state: State, command: SetSessionState) -> None:
    queue = state.queue(command.lock.queue)
    require_session(queue, command.lock)
    old = await _stored_state(state, queue, command.lock.session)
    growth = len(command.state or b"") - len(old or b"")
    if growth > 0:
        check_quota(state, queue.partition, growth)


async def apply_session_state(state: State, command: SetSessionState) -> None:
    queue = state.queue(command.lock.queue)
    old, new = await _stored_state(state, queue, command.lock.session), command.state
    partition_id = queue.partition.id
    state.budget.spent += len(new or b"") // BYTES_PER_WORK
    state.batch.count(
        lanes.session_state_lane(partition_id),
        (new is not None) - (old is not None),
        len(new or b"") - len(old or b""),
    )
    state.batch.changes.session_states[partition_id, command.lock.session] = (new, state.now_ms)
    if member := queue.partition.member:
        member.note_session_state(command.lock.session, new)


async def _stored_state(state: State, queue: Queue, session_id: str) -> bytes | None:
    store = await state.batch.flush()
    stored = await store.session_state(queue.partition.id, session_id)
    state.budget.spent += len(stored or b"") // BYTES_PER_WORK
    return stored


async def list_sessions(state: State, command: ListSessions) -> list[str]:
    queue = state.queue(command.queue)
    state.note_use(queue.partition)
    store = await state.batch.flush()
    ids = await store.sessions_with_state(
        queue.partition.id, command.after, command.count, command.updated_after_ms or 0
    )
    if command.updated_after_ms is None:
        ids += await store.sessions_in(queue.lane(lanes.ACTIVE), command.after, command.count)
    return sorted(set(ids))[: command.count]


async def find_sessions(state: State, command: FindSessions) -> list[str]:
    queue = state.main_queue(command.partition)
    after, count = command.after, command.count
    store = await state.batch.flush()
    ids = {each for each in queue.sessions if after is None or each > after}
    ids.update(await store.sessions_with_state(command.partition, after, count, 0))
    for lane in map(queue.lane, (lanes.ACTIVE, lanes.DEFERRED, lanes.SCHEDULED)):
        if state.batch.messages_in(lane):
            ids.update(await store.sessions_in(lane, after, count))
    state.budget.spent += 5 * len(ids)
    return heapq.nsmallest(count, ids)


async def describe_sessions(state: State, command: DescribeSessions) -> list[SessionFacts]:
    queue = state.main_queue(command.partition)
    store = await state.batch.flush()
    described = []
    for session_id in command.sessions:
        lane = queue.lane(lanes.ACTIVE)
        copies = await state.batch.copies(lane, 0, SESSION_MESSAGES_COUNTED, session_id)
        stored = await store.session_state(command.partition, session_id)
        state.budget.spent += QUERY_WORK + len(stored or b"") // BYTES_PER_WORK
        session = queue.sessions.get(session_id)
        if not (copies or session or stored is not None or await _waits(state, queue, session_id)):
            continue
        described.append(
            SessionFacts(
                session_id,
                active=len(copies),
                oldest_ms=copies[0].enqueued_ms if copies else 0,
                locked_until_ms=session.until_ms if session else 0,
                retry_ms=max((c.ready_ms for c in copies if c.ready_ms > state.now_ms), default=0),
                state=stored and stored[:SESSION_STATE_BYTES_SHOWN],
                state_size=len(stored or b""),
                owner=session.owner if session else 0,
            )
        )
    return described


async def _waits(state: State, queue: Queue, session_id: str) -> bool:
    """Whether it has a deferred or a scheduled message."""
    for lane in map(queue.lane, (lanes.DEFERRED, lanes.SCHEDULED)):
        if state.batch.messages_in(lane) and await state.batch.copies(lane, 0, 1, session_id):
            return True
    return False
