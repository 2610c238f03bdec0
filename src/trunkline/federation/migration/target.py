"""The requests about one entity of the target. `servicebus.migration` lists them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from trunkline.federation.migration.parcels import Parcel
from trunkline.federation.migration.run import Run
from trunkline.remote.connection import LazyConnection
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.migration import MESSAGES_MAX, OPERATION, Ending, Held, Outcome
from trunkline.topology.definitions import Definition

_REQUEST_BYTES = 512 * 1024
_FACTS_BYTES = 800  # at most, for each message
_NUMBER_MASK = (1 << 48) - 1  # above these bits is the partition
# The target's numbers start far above this. It hears of higher ones, and then of each such rise.
_USUAL_NUMBERS = 1 << 35
_RISE = 1 << 28


@dataclass
class Note:
    """What a run that dies leaves for the next."""

    has_locks: bool = False
    # Unless 0, they are on active messages that were enqueued before this time, and there were no
    # dead letters when they were taken.
    may_dead_letter_ms: int = 0
    # Such locks were lost. So what is that old and has used up its deliveries is active again.
    revives_ms: int = 0
    restore: dict[str, str] = field(default_factory=dict)  # the settings that it has lifted


@dataclass
class Standing:
    has_begun: bool = False
    colliding: int = 0
    session_states: int = 0
    note: Note = field(default_factory=Note)
    held: list[Held] = field(default_factory=list)


class TargetEntity:
    """Each request is repeated while the target is away. `connection` is its present worker's."""

    connection: LazyConnection

    def __init__(self, run: Run, entity: Definition) -> None:
        self._run = run
        self._root = entity.topic or entity.path
        self._subscription = {"subscription": entity.name} if entity.topic else {}
        self._highest = _USUAL_NUMBERS

    async def describe(self) -> Standing:
        reply = await self._ask("describe")
        note = Note(**json.loads(reply["note"] or "{}"))
        held = [Held(**each) for each in reply["held"]]
        return Standing(reply["begun"], reply["colliding"], reply["session-states"], note, held)

    async def begin(self, above: int = 0) -> None:
        await self._ask("begin", above=above)

    async def save(self, note: Note) -> None:
        await self._ask("note", note=b"" if note == Note() else json.dumps(asdict(note)).encode())

    async def store(self, parcels: Sequence[Parcel], in_order: bool) -> list[Outcome | BusError]:
        """`in_order`, none is stored after one that was refused."""
        await self._run.leave_trail(parcels)
        highest = max((each.number & _NUMBER_MASK for each in parcels), default=0)
        if highest > self._highest + _RISE:
            await self.begin(highest)
            self._highest = highest
        results: list[Outcome | BusError] = []
        waiting = list(_requests(parcels))[::-1]
        while waiting:
            some = waiting.pop()
            items = [vars(each.facts()) | {"message": each.encode()} for each in some]
            try:
                results += map(Outcome, (await self._ask("store", messages=items))["outcomes"])
            except BusError as error:
                if len(some) > 1:
                    waiting += [[each] for each in reversed(some)]
                elif in_order:
                    return results + [error] * (len(parcels) - len(results))
                else:
                    results.append(error)
        return results

    async def end(self, origins: Sequence[str], ending: Ending) -> set[str]:
        """Gives those that stay held."""
        staying = set()
        for start in range(0, len(origins), MESSAGES_MAX):
            some = list(origins[start : start + MESSAGES_MAX])
            staying.update((await self._ask("end", origins=some, ending=ending.value))["stay"])
        return staying

    async def store_state(self, session: str, state: bytes) -> bool:
        """Whether it was new to the target."""
        return bool((await self._ask("state", session=session, state=state))["new"])

    async def _ask(self, step: str, **fields: object) -> dict[Any, Any]:
        async def request() -> dict[Any, Any]:
            operations = (await self.connection.open()).operations(self._root)
            return await operations.request(OPERATION, {"step": step} | self._subscription | fields)

        return await self._run.patiently(request)


def _requests(parcels: Sequence[Parcel]) -> Iterator[Sequence[Parcel]]:
    start = size = 0
    for at, parcel in enumerate(parcels):
        own = len(parcel.received.payload) + _FACTS_BYTES
        if at > start and (size + own > _REQUEST_BYTES or at - start == MESSAGES_MAX):
            yield parcels[start:at]
            start, size = at, 0
        size += own
    if parcels:
        yield parcels[start:]
