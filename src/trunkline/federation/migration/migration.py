"""A whole run: rounds in which each entity has a turn, until the source is quiet."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

from trunkline.federation.migration.entity import EntityMigration, held_by, is_closed
from trunkline.federation.migration.plan import check_fit, plan_for
from trunkline.federation.migration.run import (
    ADMINISTRATION_CREDITS,
    Connections,
    Holding,
    Run,
    side_by_side,
)
from trunkline.remote.endpoint import Endpoint
from trunkline.remote.topology import RemoteTopology
from trunkline.servicebus.addresses import resource_path, subscription_path
from trunkline.servicebus.atom import EntityReport
from trunkline.servicebus.entities import Kind
from trunkline.servicebus.errors import BusError, Fault, ignoring
from trunkline.servicebus.extensions import NAMESPACE_ID
from trunkline.topology import documents
from trunkline.topology.definitions import FEDERATION, maker_of
from trunkline.topology.planning import Plan

T = TypeVar("T")

QUIET_S = 5.0
PAUSE_S = 1.0  # after a round that moved nothing
_WORKERS = 8
_PAGE_SIZE = 100  # of a list of entities
_TURNS_PER_CONNECTION = 50

Census = dict[str, EntityReport]  # by path


class Row(NamedTuple):
    """None: nobody counts them."""

    path: str
    holding: Holding
    before: int | None
    moved: int
    source: int | None
    target: int


@dataclass
class Result:
    rows: list[Row]
    problems: list[str]


class Migration:
    """First `plan`, which changes nothing, and then `carry_out`."""

    def __init__(self, source: Endpoint, target: Endpoint, tell: Callable[[str], None]) -> None:
        self.run = Run(source, target, tell)
        self.before: Census = {}
        self.waiting_for = ""  # in words
        self._total = 0  # the messages that had been moved at the last count, and those it found
        self._workers = [Connections(source, target) for _ in range(_WORKERS)]
        self._turns = dict.fromkeys(self._workers, 0)
        self._entities: dict[str, EntityMigration] = {}  # by path in lower case

    async def close(self) -> None:
        await asyncio.gather(self.run.close(), *(each.close() for each in self._workers))

    async def plan(self) -> Plan:
        source = await _at("source", self.run.source.read_by_atom())
        target = await _at("target", self.run.target.read())
        if target.traits.is_azure:
            raise BusError(Fault.NOT_ALLOWED, "The target must be a namespace of Trunkline's.")
        source_id, target_id = await self._namespace_ids()
        if source_id is not None and source_id == target_id:
            raise BusError(Fault.ARGUMENT, "The source and the target are the same namespace.")
        self.run.is_paced = source_id is None and not source.traits.premium
        present = []
        for entity in documents.exported(source):
            if found := target.find(entity.path):
                check_fit(entity, found)
            if entity.kind is not Kind.HYBRID_CONNECTION:
                self._entities[entity.path.lower()] = each = EntityMigration(self.run, entity)
                present += [each] if found else []
        self._find_upstream()
        await self._each(present, EntityMigration.look)
        for each in present:
            if each.standing.colliding:
                raise BusError(
                    Fault.NOT_ALLOWED,
                    f"At the target, '{each.path}' holds scheduled or deferred messages of its "
                    "own, whose numbers the source may have given too. Finish or purge them.",
                )
        self.before = await self._count(self.run.source)
        self._total = _messages_in(self.before)
        return plan_for(source, target, {each.path for each in present if each.standing.has_begun})

    def closed_entities(self) -> list[str]:
        """Those whose status or forwarding may have to be lifted at the source."""
        return [
            path
            for path, report in self.before.items()
            if is_closed(report.description)
            and (any(held_by(report).values()) or report.description.requires_session)
        ]

    def loose_ends(self) -> list[str]:
        """What this run or an earlier one has left half done."""
        return [text for each in self._entities.values() for text in each.loose_ends()]

    def progress(self) -> tuple[int, int]:
        """How many messages have been moved, and about how many are left."""
        moved = sum(
            n for (_, what), n in self.run.moved.items() if what is not Holding.SESSION_STATE
        )
        return moved, max(self._total - moved, 0)

    async def carry_out(self, plan: Plan) -> Result:
        if not plan.is_empty:
            await _at("target", self.run.target.carry_out(plan))
        await self._each(list(self._entities.values()), EntityMigration.begin)
        await self._follow()
        return await self._result()

    async def _follow(self) -> None:
        run = self.run
        is_thorough, is_still = True, False
        run.moved_at = time.monotonic()
        while not run.stopping.is_set():
            counted_at, moved_at = time.monotonic(), run.moved_at
            census = await self._count(run.source)
            self._total = self.progress()[0] + _messages_in(census)
            known = [path for path in census if path.lower() in self._entities]
            reports = {self._entities[path.lower()]: census[path] for path in known}
            entities = list(reports)

            await self._each(entities, partial(_turn, reports, counted_at, is_thorough, is_still))
            was_last = is_thorough and is_still
            is_still, is_thorough = run.moved_at == moved_at, False
            if not is_still:
                self.waiting_for = ""
                continue
            quiet_s = time.monotonic() - run.moved_at
            waits = [e.path for e in entities if e.is_worth_waiting_for(reports[e], quiet_s)]
            self.waiting_for = "Following until the source is quiet."
            if waits:
                self.waiting_for = f"Waiting for what is locked or nearly due in {waits[0]}."
            if waits or quiet_s < QUIET_S:
                with suppress(TimeoutError):
                    await asyncio.wait_for(run.stopping.wait(), PAUSE_S)
            elif was_last:
                # What stays behind may be the activated self of a copy that is held back.
                fed = [each for each in entities if _has_unscheduled(reports[each])]
                unsure = {feeder for each in fed for feeder in each.upstream}
                sure = [each for each in entities if each not in unsure]
                await self._each(sure, lambda each: each.schedule.release_overdue())
                return
            else:
                is_thorough = True

    async def _result(self) -> Result:
        run, entities = self.run, list(self._entities.values())
        problems = [text for each in entities for text in each.problems()]
        source, target = await side_by_side([self._count(run.source), self._count(run.target)])
        states: dict[str, int] = {}

        async def count_states(entity: EntityMigration) -> None:
            states[entity.path] = (await entity.target.describe()).session_states

        with_sessions = [each for each in entities if each.entity.description.requires_session]
        await self._each(with_sessions, count_states, even_if_stopping=True)
        problems += self._remains(source)
        sides = [_lowered(each) for each in (self.before, source, target)]
        rows = []
        for key, each in self._entities.items():
            before, left, arrived = (held_by(side[key]) if key in side else {} for side in sides)
            for holding in Holding:
                moved = run.moved[each.path, holding]
                if holding is Holding.SESSION_STATE:
                    row = Row(each.path, holding, None, moved, None, states.get(each.path, 0))
                else:
                    counts = (side.get(holding, 0) for side in (before, left, arrived))
                    row = Row(each.path, holding, next(counts), moved, *counts)
                rows += [row] if any(row[2:]) else []
        return Result(rows, problems)

    def _remains(self, source: Census) -> Iterator[str]:
        for path, report in source.items():
            if path.lower() not in self._entities:
                yield f"{path}: it was created at the source after this run had begun."
            elif report.counts.limited:
                yield f"{path}: a partition of the source does not answer."
            elif count := sum(held_by(report).values()):
                yield f"{path}: the source still counts {count:,}."

    async def _count(self, side: RemoteTopology) -> Census:
        async def listed(request: Callable[[], Awaitable[list[T]]]) -> list[T]:
            found = await self.run.patiently(request)
            if side is self.run.source:
                await self.run.pace(ADMINISTRATION_CREDITS * (1 + len(found) // _PAGE_SIZE))
            return found

        reports = [*await listed(side.queues), *await listed(side.topics)]
        census = {each.name: each for each in reports if _is_users(each.name, each)}
        topics = iter(
            [path for path, each in census.items() if each.description.kind is Kind.TOPIC]
        )

        async def count_subscriptions() -> None:
            for topic in topics:
                with ignoring(Fault.NOT_FOUND):  # it has just gone
                    for each in await listed(partial(side.subscriptions, topic)):
                        if _is_users(path := subscription_path(topic, each.name), each):
                            census[path] = each

        await side_by_side(count_subscriptions() for _ in range(_WORKERS))
        return dict(sorted(census.items(), key=lambda item: item[0].lower()))

    async def _each(
        self,
        entities: Sequence[EntityMigration],
        work: Callable[[EntityMigration], Awaitable[None]],
        even_if_stopping: bool = False,
    ) -> None:
        """After a failure, the other workers finish what they have in hand."""
        waiting, stopping = iter(entities), self.run.stopping

        async def worker(connections: Connections) -> None:
            for entity in waiting:
                if stopping.is_set() and not even_if_stopping:
                    return
                self._turns[connections] += 1
                if self._turns[connections] % _TURNS_PER_CONNECTION == 0:
                    await connections.close()
                entity.use(connections)
                try:
                    await work(entity)
                except Exception:
                    stopping.set()
                    raise

        await side_by_side(map(worker, self._workers))

    async def _namespace_ids(self) -> tuple[object, object]:
        """Only Trunkline has one."""
        connections = self._workers[0]
        source = await _at("source", self.run.unthrottled(connections.source.open))
        target = await _at("target", connections.target.open())
        return source.properties.get(NAMESPACE_ID), target.properties.get(NAMESPACE_ID)

    def _find_upstream(self) -> None:
        feeders: dict[str, list[EntityMigration]] = {}
        for key, each in self._entities.items():
            if topic := self._entities.get((each.entity.topic or "").lower()):
                feeders.setdefault(key, []).append(topic)
            for name in each.entity.description.targets.values():
                feeders.setdefault(resource_path(name).lower(), []).append(each)
        for each in self._entities.values():
            known = {each}
            for nearer in each.upstream:  # it grows meanwhile
                for feeder in feeders.get(nearer.path.lower(), ()):
                    if feeder not in known:
                        known.add(feeder)
                        each.upstream.append(feeder)


async def _turn(
    reports: dict[EntityMigration, EntityReport],
    counted_at: float,
    is_thorough: bool,
    is_still: bool,
    entity: EntityMigration,
) -> None:
    await entity.take_turn(reports[entity], counted_at, is_thorough, is_still)


async def _at(side: str, request: Awaitable[T]) -> T:
    try:
        return await request
    except BusError as error:
        raise BusError(error.fault, f"At the {side}: {error}") from None


def _is_users(path: str, report: EntityReport) -> bool:
    return maker_of(path, report.description) != FEDERATION


def _has_unscheduled(report: EntityReport) -> bool:
    held = held_by(report) | {Holding.SCHEDULED: 0}
    return any(held.values()) or report.counts.limited


def _lowered(census: Census) -> Census:
    return {path.lower(): report for path, report in census.items()}


def _messages_in(census: Census) -> int:
    return sum(sum(held_by(each).values()) for each in census.values())
