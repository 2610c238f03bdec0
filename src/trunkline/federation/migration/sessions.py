"""One entity's sessions. Each is moved under its lock: its state first, then its messages."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from trunkline.federation.migration.carrier import Carrier
from trunkline.federation.migration.run import Holding, Run, side_by_side
from trunkline.federation.migration.target import TargetEntity
from trunkline.remote.backoff import BUSY_PAUSE_S
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.receiver import RemoteReceiver, keep_session
from trunkline.servicebus.errors import BusError, Fault

_AT_ONCE = 16


class Sessions:
    def __init__(self, run: Run, path: str, target: TargetEntity) -> None:
        self.refusals: dict[str, BusError] = {}  # such a session is not tried again
        self.unfinished: dict[str, BusError] = {}  # such a one is
        self._run = run
        self._path = path
        self._target = target

    async def move(
        self,
        source: RemoteConnection,
        deferred: Mapping[str, Sequence[int]],
        carrier_for: Callable[[RemoteReceiver], Carrier],
    ) -> None:
        """`deferred` names the sessions, each with the deferred messages that are known of it."""
        waiting = iter([each for each in deferred if each not in self.refusals])

        async def work() -> None:
            while not (source.closed or self._run.stopping.is_set()):
                if (session := next(waiting, None)) is None:
                    return
                try:
                    await self._move_one(source, session, deferred[session], carrier_for)
                    self.unfinished.pop(session, None)
                except BusError as error:
                    self.unfinished[session] = error
                    if error.fault is Fault.BUSY:
                        await asyncio.sleep(BUSY_PAUSE_S)

        await side_by_side(work() for _ in range(_AT_ONCE))

    async def _move_one(
        self,
        source: RemoteConnection,
        session: str,
        deferred: Sequence[int],
        carrier_for: Callable[[RemoteReceiver], Carrier],
    ) -> None:
        operations = source.operations(self._path)
        receiver = await source.session(self._path, session)
        assert receiver is not None
        async with receiver, keep_session(receiver, operations):
            if state := await operations.session_state(session, receiver.link.name):
                try:
                    await self._target.store_state(session, state)
                except BusError as error:
                    self.refusals[session] = error  # its messages must not meet another state
                    return
            carrier = carrier_for(receiver)
            await carrier.take_deferred(deferred)
            is_empty = not await operations.peek(0, 1, session)
            is_drained = is_empty or await carrier.drain(receiver)
            if carrier.refusal is not None:
                self.refusals[session] = carrier.refusal
            elif state and is_drained:
                await operations.set_session_state(session, None, receiver.link.name)
                self._run.note_moved(self._path, Holding.SESSION_STATE, 1)
