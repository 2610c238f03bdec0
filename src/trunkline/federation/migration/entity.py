"""One entity's part in a migration: what it does with its turn in each round."""

import asyncio
import copy
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

from trunkline.amqp.errors import DecodeError
from trunkline.federation.migration import parcels
from trunkline.federation.migration.carrier import HOLDINGS, TURN_S, Carrier
from trunkline.federation.migration.parcels import Parcel
from trunkline.federation.migration.run import PATIENCE_S, Connections, Holding, Run
from trunkline.federation.migration.scheduled import Schedule
from trunkline.federation.migration.sessions import Sessions
from trunkline.federation.migration.target import Standing, TargetEntity
from trunkline.remote.connection import LazyConnection, RemoteConnection
from trunkline.remote.links import Received
from trunkline.remote.receiver import RemoteReceiver
from trunkline.servicebus.addresses import Address, SubQueue
from trunkline.servicebus.atom import EntityReport
from trunkline.servicebus.entities import EntityDescription, Kind, Status
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.migration import ShownState
from trunkline.topology.definitions import Definition

_FORWARDS = {SubQueue.MAIN: "forward_to", SubQueue.DEAD: "forward_dead_letters_to"}
_RECEIVING = {Status.DISABLED: Status.SEND_DISABLED, Status.RECEIVE_DISABLED: Status.ACTIVE}
_CLOSED = (Fault.DISABLED, Fault.NOT_ALLOWED)
_OPENING_S = 30  # for a change of settings to take effect
_REST_S = 5  # between two such changes
_SLACK_S = 5
_REVIVING_MS = 3_600_000  # later, receivers that went back to the source are the likelier cause
_PAGE_SIZE = 250
_SHORT_QUEUE = 1000  # one that is not longer is searched although messages keep coming


def held_by(report: EntityReport) -> dict[Holding, int]:
    """Azure's counts can be negative, and a topic's own messages are only those that wait."""
    counts, is_topic = report.counts, report.description.kind is Kind.TOPIC
    held = {
        Holding.QUEUED: 0 if is_topic else counts.active,
        Holding.SCHEDULED: counts.scheduled,
        Holding.DEAD: 0 if is_topic else counts.dead_letter,
        Holding.TRANSFER_DEAD: counts.transfer_dead_letter,
        Holding.IN_TRANSFER: counts.transfer,
    }
    return {holding: max(count, 0) for holding, count in held.items()}


def is_closed(description: EntityDescription) -> bool:
    """Whether a setting keeps receivers from some of its messages."""
    return any(_closes(description, name) for name in ("status", *_FORWARDS.values()))


def _closes(description: EntityDescription, name: str) -> bool:
    return (
        description.status in _RECEIVING if name == "status" else bool(getattr(description, name))
    )


class EntityMigration:
    def __init__(self, run: Run, entity: Definition) -> None:
        self.entity = entity
        self.path = entity.path
        self.target = TargetEntity(run, entity)
        self.standing = Standing()
        self.schedule = Schedule(run, entity.path, self.target)
        self.upstream: list[EntityMigration] = [self]  # whose scheduled messages may end up here
        self._run = run
        self._source: LazyConnection
        self._sessions = Sessions(run, entity.path, self.target)
        self._lock_s = entity.description.lock_duration_ms / 1000
        self._refusals: dict[SubQueue, BusError] = {}  # such a sub-queue is not tried again
        self._trouble: BusError | None = None  # of the last turn
        self._locks_end_at = 0.0
        self._awaits_locks = False
        self._has_dead_letters = False
        self._has_drained = False  # the main queue, since locks were lost
        self._rests_until = 0.0
        self._told_of: set[str] = set()  # the settings that it has lifted
        self._cancelling_needs_sends = False

    def use(self, connections: Connections) -> None:
        self._source, self.target.connection = connections.source, connections.target

    async def look(self) -> None:
        self.standing = await self.target.describe()
        self.schedule.take_over(self.standing.held)

    async def begin(self) -> None:
        """Also takes over from a run that died."""
        if not self.standing.has_begun:
            await self.target.begin()
        if self.standing.note.has_locks:
            self._outwait_locks()
        note = self.standing.note
        if (lifted := self._still_lifted()) != note.restore:
            note.restore = lifted
            await self.target.save(note)
        with self._noting_trouble():
            await self._restore()

    def is_worth_waiting_for(self, report: EntityReport, quiet_s: float) -> bool:
        """What remains may be locked, nearly due, or on its way."""
        if self.schedule.awaits_activation():
            return True
        if self._refusals or self._sessions.refusals:
            return False
        remains = any(held_by(report).values()) or report.counts.limited
        remains = remains or bool(self._trouble or self._sessions.unfinished)
        now = time.monotonic()
        if now < self._locks_end_at + _SLACK_S and quiet_s < self._lock_s + PATIENCE_S:
            return remains
        return remains and min(quiet_s, now - self.schedule.due_at) < self._lock_s + _SLACK_S

    def problems(self) -> Iterator[str]:
        for sub_queue, error in self._refusals.items():
            yield f"{self.path}{sub_queue.suffix}: {error}"
        for session, error in (self._sessions.unfinished | self._sessions.refusals).items():
            yield f"{self.path}, session {session!r}: {error}"
        if self._trouble is not None:
            yield f"{self.path}: {self._trouble}"
        yield from self.loose_ends()

    def loose_ends(self) -> Iterator[str]:
        """What someone who gives up on the migration must know."""
        if count := len(self.schedule.doubts):
            yield f"{self.path}: {count} scheduled messages are still held back at the target."
        for name, value in self._still_lifted().items():
            yield f"{self.path}: its {name} at the source has yet to be set back to {value}."

    def _still_lifted(self) -> dict[str, str]:
        """Without what an earlier run had lifted and someone has set since, to whatever value."""
        return {
            name: value
            for name, value in self.standing.note.restore.items()
            if name in self._told_of or not _closes(self.entity.description, name)
        }

    async def take_turn(
        self, report: EntityReport, counted_at: float, is_thorough: bool, is_still: bool
    ) -> None:
        """A thorough turn does not go by the counts. `is_still`: the last round moved nothing."""
        doubted = list(self.schedule.doubts)
        held, description = held_by(report), report.description
        shown = None
        with self._noting_trouble():
            await self._forget_locks(held)
            self._has_dead_letters = held[Holding.DEAD] > 0
            # Locks may end during the turn, after its counts were taken.
            self._awaits_locks = counted_at < self._locks_end_at
            if self.entity.description.auto_delete_on_idle_ms:
                await self.target.save(self.standing.note)  # a use, until its receivers come
            wanted = self._wanted(description, held, is_thorough, is_still)
            lifted = self._in_the_way(description, wanted)
            if lifted and time.monotonic() < self._rests_until and not is_thorough:
                return
            self._trouble = None
            async with self._lifting(description, lifted, wanted):
                for sub_queue in wanted:
                    # What a forwarding entity holds would overtake what it has forwarded.
                    takes_active = is_still or _FORWARDS.get(sub_queue) not in lifted
                    with self._noting_trouble():
                        found = await self._empty(sub_queue, held, takes_active, is_thorough)
                        shown = found if sub_queue is SubQueue.MAIN else shown
            # A peek may miss some of a partitioned entity's messages.
            is_whole = shown is not None and not description.enable_partitioning
            if is_whole or not (held[Holding.SCHEDULED] or report.counts.limited):
                await self.schedule.note_gone([e for e in doubted if e not in (shown or ())])

    @contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except BusError as error:
            self._trouble, self._run.trouble = error, f"{self.path}: {error}"

    def _wanted(
        self,
        description: EntityDescription,
        held: dict[Holding, int],
        is_thorough: bool,
        is_still: bool,
    ) -> list[SubQueue]:
        """Dead letters come first, so that those which lost locks make can be told from them."""
        wanted = []
        for sub_queue in (SubQueue.DEAD, SubQueue.TRANSFER_DEAD, SubQueue.MAIN):
            count, is_main = held[HOLDINGS[sub_queue]], sub_queue is SubQueue.MAIN
            is_open = not self._in_the_way(description, [sub_queue])
            if getattr(description, _FORWARDS.get(sub_queue, ""), None) and not is_still:
                count = 0  # they will move on by themselves
            if is_main:
                count += held[Holding.SCHEDULED]
            is_possible = is_main or description.kind is not Kind.TOPIC
            has_states = is_main and description.requires_session and (is_open or is_thorough)
            is_wanted = count or has_states or (is_thorough and is_open and is_possible)
            if is_wanted and sub_queue not in self._refusals:
                wanted.append(sub_queue)
        return wanted

    def _in_the_way(
        self, description: EntityDescription, wanted: Sequence[SubQueue]
    ) -> dict[str, Any]:
        """The settings to change, with the values that let a receiver in."""
        names = [_FORWARDS[each] for each in wanted if each in _FORWARDS]
        changes: dict[str, Any] = {name: None for name in names if getattr(description, name)}
        status = _RECEIVING.get(description.status, description.status)
        if description.kind is Kind.SUBSCRIPTION or self._cancelling_needs_sends:
            status = Status.ACTIVE
        if wanted and status is not description.status:
            changes["status"] = status
        return changes

    @asynccontextmanager
    async def _lifting(
        self, description: EntityDescription, changes: dict[str, Any], wanted: Sequence[SubQueue]
    ) -> AsyncIterator[None]:
        try:
            if changes:
                is_dead = _FORWARDS[SubQueue.DEAD] in changes
                await self._lift(description, changes, SubQueue.DEAD if is_dead else min(wanted))
            yield
        finally:
            await self._restore()

    async def _lift(
        self, description: EntityDescription, changes: dict[str, Any], first: SubQueue
    ) -> None:
        for name in changes.keys() - {"status"}:
            # It could not be set again.
            await self._run.patiently(partial(self._run.source.get, getattr(description, name)))
        note = self.standing.note
        note.restore = {name: str(getattr(description, name)) for name in changes} | note.restore
        await self.target.save(note)
        for name in sorted(changes.keys() - self._told_of):
            self._told_of.add(name)
            was = note.restore[name]
            self._run.tell(f"{self.path}: lifting its {name} at the source, which is {was}.")
        await self._run.patiently(partial(self._run.source.change, self.path, changes))
        deadline = time.monotonic() + _OPENING_S
        while not self._run.stopping.is_set():
            try:
                await self._peek(first, 0, 1)
                return
            except BusError as error:
                if error.fault not in _CLOSED or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(1)

    async def _restore(self) -> None:
        note = self.standing.note
        if note.restore:
            former = {k: Status(v) if k == "status" else v for k, v in note.restore.items()}
            change = partial(self._run.source.change, self.path, former)
            await self._run.patiently(change, even_if_stopping=True)
            note.restore, self._rests_until = {}, time.monotonic() + _REST_S
            await self.target.save(note)

    async def _empty(
        self, sub_queue: SubQueue, held: dict[Holding, int], takes_active: bool, is_thorough: bool
    ) -> set[str] | None:
        """Gives the origins of the scheduled messages that it saw, if it looked at all of them."""
        if self._run.stopping.is_set():
            return None
        is_main, count = sub_queue is SubQueue.MAIN, held[HOLDINGS[sub_queue]]
        if is_main and self.entity.description.requires_session:
            found = await self._sessions.find(self._source, count > 0, is_thorough)
            await self._move_sessions(dict.fromkeys(sorted(found), ()))
        elif not (count or (is_main and held[Holding.SCHEDULED])):
            try:
                operations = (await self._source.open()).operations(self.path + sub_queue.suffix)
                await self._run.pace(1)
                if not await self._run.unthrottled(operations.peek):
                    return set()
            except BusError as error:
                if error.fault is Fault.BUSY:
                    raise
                return None  # the count says that it is empty, and there is no more to be learnt
            count = 1
        if count and takes_active and self._has_plain_receivers(sub_queue):
            if self._awaits_locks:
                return None
            if not await self._drain(sub_queue, count) and count > _SHORT_QUEUE:
                return None
        return await self._search(sub_queue)

    def _has_plain_receivers(self, sub_queue: SubQueue) -> bool:
        is_special = self.entity.kind is Kind.TOPIC or self.entity.description.requires_session
        return sub_queue is not SubQueue.MAIN or not is_special

    def _outwait_locks(self) -> None:
        """Locks outlive their connection, and later messages would overtake those under them."""
        self._locks_end_at = time.monotonic() + self._lock_s + 1
        self._awaits_locks = True
        note, self._has_drained = self.standing.note, False
        note.revives_ms = max(note.revives_ms, note.may_dead_letter_ms)

    async def _forget_locks(self, held: dict[Holding, int]) -> None:
        """Once those that were lost can have no more effect."""
        note = self.standing.note
        if note.has_locks and not any(held.values()):
            note.has_locks, note.may_dead_letter_ms, note.revives_ms = False, 0, 0
            self._locks_end_at = 0.0
        elif (
            note.revives_ms
            and not held[Holding.DEAD]
            and (self._has_drained or not any(held.values()))
        ):
            note.revives_ms = 0
        else:
            return
        await self.target.save(note)

    async def _drain(self, sub_queue: SubQueue, count: int) -> bool:
        source, note = await self._source.open(), self.standing.note
        is_main = sub_queue is SubQueue.MAIN
        attach = partial(source.receiver, self.path + sub_queue.suffix)
        receiver, now_ms = await self._run.unthrottled(attach), self._run.source.now_ms()
        carrier = self._carrier(source, sub_queue)
        if sub_queue is SubQueue.DEAD and now_ms < note.revives_ms + _REVIVING_MS:
            carrier.revives_ms = note.revives_ms
        note.has_locks, note.may_dead_letter_ms = True, 0
        if is_main and not self._has_dead_letters:
            note.may_dead_letter_ms = now_ms + (TURN_S + _SLACK_S) * 1000
        try:
            async with receiver:
                await self.target.save(note)
                is_drained = await carrier.drain(receiver, count)
                if receiver.link.ended:
                    raise receiver.unavailable()
        except BusError:
            self._outwait_locks()
            raise
        finally:
            self._note_refusal(sub_queue, carrier.refusal)
        note.has_locks, note.may_dead_letter_ms = False, 0
        if is_drained and carrier.refusal is None:
            self._has_drained = self._has_drained or is_main
            self._has_dead_letters = self._has_dead_letters and sub_queue is not SubQueue.DEAD
        await self.target.save(note)
        return is_drained

    async def _move_sessions(self, deferred: dict[str, Sequence[int]]) -> None:
        source = await self._source.open()
        await self._sessions.move(source, deferred, partial(self._carrier, source, SubQueue.MAIN))

    async def _search(self, sub_queue: SubQueue) -> set[str] | None:
        """For what no receiver is given. It moves what it finds, so a later pass sees further."""
        shown: set[str] = set()
        first = 0
        while not self._run.stopping.is_set():
            page = await self._peek(sub_queue, first, self._run.batch_size(_PAGE_SIZE))
            if not page:
                return shown
            first = max(each.sequence_number for each in page) + 1
            waiting = [
                Parcel(each, sub_queue, ShownState.SCHEDULED)
                for each in page
                if sub_queue is SubQueue.MAIN
                and parcels.shown_state(each.message) == ShownState.SCHEDULED
            ]
            shown.update(each.origin for each in waiting)
            await self.schedule.hand_over(self._source, waiting, self._note_uncancelled)
            await self._take_found(sub_queue, page)
            if (refusal := self._refusals.get(sub_queue)) and refusal.fault is Fault.QUOTA:
                break
        return None

    async def _take_found(self, sub_queue: SubQueue, page: Sequence[Received]) -> None:
        by_session: dict[str, list[int]] = {}
        deferred, now_ms = [], self._run.source.now_ms()
        for each in page:
            state, session = parcels.shown_state(each.message), parcels.session_of(each.message)
            is_due = state == ShownState.ACTIVE or parcels.due_ms(each.message) < now_ms
            if state == ShownState.DEFERRED:
                deferred.append(each.sequence_number)
                by_session.setdefault(session or "", []).append(each.sequence_number)
            elif is_due and session not in self._sessions.unfinished:
                by_session.setdefault(session or "", [])  # the listing may have missed it
        if sub_queue is SubQueue.MAIN and self.entity.description.requires_session:
            await self._move_sessions(dict(by_session))
        elif deferred:
            carrier = self._carrier(await self._source.open(), sub_queue)
            await carrier.take_deferred(deferred)
            self._note_refusal(sub_queue, carrier.refusal)

    async def _peek(self, sub_queue: SubQueue, first: int, count: int) -> list[Received]:
        async def peek() -> list[Received]:
            operations = (await self._source.open()).operations(self.path + sub_queue.suffix)
            return await operations.peek(first, count)

        page, readable = await self._run.patiently(peek), []
        await self._run.pace(len(page) or 1)
        for each in page:
            with suppress(DecodeError):  # the counts will show that it stays
                readable += [each] if each.sequence_number >= first else []
        return readable

    def _carrier(
        self, source: RemoteConnection, sub_queue: SubQueue, session: RemoteReceiver | None = None
    ) -> Carrier:
        address = Address(self.path, sub_queue)
        operations = source.operations(address.node)
        return Carrier(
            self._run, address, operations, self.target, self._on_stored, self._lock_s, session
        )

    async def _on_stored(self, stored: Sequence[Parcel]) -> None:
        for each in self.upstream:
            if each.schedule.doubts:
                through = copy.copy(each.target)  # its own worker may be anywhere
                through.connection = self.target.connection
                await each.schedule.drop_activated(stored, through)

    def _note_refusal(self, sub_queue: SubQueue, error: BusError | None) -> None:
        if error is not None:
            self._refusals.setdefault(sub_queue, error)

    def _note_uncancelled(self, error: BusError) -> None:
        if error.fault is Fault.DISABLED and not self._cancelling_needs_sends:
            self._cancelling_needs_sends = True
        elif error.fault is Fault.DISABLED:
            self._trouble = error
        else:
            text = f"A scheduled message was refused. {error}"
            self._note_refusal(SubQueue.MAIN, BusError(error.fault, text))
