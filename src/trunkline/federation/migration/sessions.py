"""One entity's sessions. Each is moved under its lock: its state first, then its messages.

A state is copied, and stays at the source: a receiver there must never find it gone.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from trunkline.federation.migration.carrier import Carrier
from trunkline.federation.migration.run import Holding, Run, side_by_side
from trunkline.federation.migration.target import TargetEntity
from trunkline.remote.connection import LazyConnection, RemoteConnection
from trunkline.remote.receiver import RemoteReceiver, keep_session
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.management import ALL_SESSIONS_MS

_AT_ONCE = 16
_VISIT_CREDITS = 4  # besides those for its messages
_CLOCK_SLACK_MS = 10_000


class Sessions:
    def __init__(self, run: Run, path: str, target: TargetEntity) -> None:
        self.refusals: dict[str, BusError] = {}  # such a session is not tried again
        self.unfinished: dict[str, BusError] = {}  # such a one is
        self._run = run
        self._path = path
        self._target = target
        self._due: set[str] = set()  # listed, and not finished since
        self._copied: set[str] = set()  # finished, and still listed because of their states
        self._listed_ms = 0  # the states that were set before this time have been listed

    async def find(self, source: LazyConnection, has_messages: bool, is_thorough: bool) -> set[str]:
        """Those to visit. For one that has been copied, a peek will show any new messages."""
        now_ms = self._run.source.now_ms()
        self._due |= await self._list(source, self._listed_ms)
        self._listed_ms = now_ms - _CLOCK_SLACK_MS
        if has_messages or is_thorough:
            listed = await self._list(source, ALL_SESSIONS_MS)
            self._due |= listed if has_messages and is_thorough else listed - self._copied
        return self._due | self.unfinished.keys()

    async def move(
        self,
        source: RemoteConnection,
        deferred: Mapping[str, Sequence[int]],
        carrier_for: Callable[[RemoteReceiver], Carrier],
    ) -> None:
        """`deferred` names the sessions, each with the deferred messages that are known of it."""
        waiting = iter([each for each in deferred if each not in self.refusals])

        async def work() -> None:
            for session in waiting:
                await self._run.pace(_VISIT_CREDITS)
                if self._run.stopping.is_set():
                    return
                if source.closed:
                    raise BusError(Fault.DETACH_FORCED, "The connection to the source was lost.")
                try:
                    await self._move_one(source, session, deferred[session], carrier_for)
                    self.unfinished.pop(session, None)
                except BusError as error:
                    self.unfinished[session] = error

        await side_by_side(work() for _ in range(_AT_ONCE))

    async def _list(self, source: LazyConnection, updated_after_ms: int) -> set[str]:
        async def next_page() -> list[str]:
            await self._run.pace(1)
            return (
                await (await source.open()).operations(self._path).sessions(skip, updated_after_ms)
            )

        listed: set[str] = set()
        skip = 0
        while not self._run.stopping.is_set() and (page := await self._run.patiently(next_page)):
            listed.update(page)
            skip += len(page)
        return listed

    async def _move_one(
        self,
        source: RemoteConnection,
        session: str,
        deferred: Sequence[int],
        carrier_for: Callable[[RemoteReceiver], Carrier],
    ) -> None:
        operations, unthrottled = source.operations(self._path), self._run.unthrottled
        receiver = await unthrottled(partial(source.session, self._path, session))
        assert receiver is not None
        async with receiver, keep_session(receiver, operations):
            state = await unthrottled(
                partial(operations.session_state, session, receiver.link.name)
            )
            try:
                if state and await self._target.store_state(session, state):
                    self._run.note_moved(self._path, Holding.SESSION_STATE, 1)
            except BusError as error:
                self.refusals[session] = error  # its messages must not meet another state
                return
            carrier = carrier_for(receiver)
            await carrier.take_deferred(deferred)
            is_empty = not await unthrottled(partial(operations.peek, 0, 1, session))
            is_drained = is_empty or await carrier.drain(receiver)
            if carrier.refusal is not None:
                self.refusals[session] = carrier.refusal
            elif is_drained:
                self._due.discard(session)
                if state:
                    self._copied.add(session)
