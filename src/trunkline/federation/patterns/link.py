"""The leg that mirror and active-passive share: one link between two sides.

`feeds` pairs the sides and carries their messages. A subclass keeps their entities in line.
"""

import asyncio
import logging
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from trunkline.federation.connectors import Reading
from trunkline.federation.errors import SetupError, TryAgain, describe
from trunkline.federation.feeds import standing as feeds
from trunkline.federation.feeds.carrier import carry
from trunkline.federation.feeds.pairing import pair, unpair
from trunkline.federation.flow import Flow, Mirroring
from trunkline.federation.patterns.task import Leg, Task
from trunkline.federation.place import Place
from trunkline.federation.provision import Provisioner
from trunkline.federation.status import LegStatus, Standing, TaskState
from trunkline.remote.mirror import RemoteSide
from trunkline.servicebus.addresses import subscription_path
from trunkline.servicebus.entities import EntityDescription, Kind
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.mirroring import WHOLE, Conflict, Describe, Survey
from trunkline.servicebus.task_entities import link_name

FOLLOW_EVERY_S = 1.0
REMARKS_MAX = 10
REACH_TIMEOUT_S = 4  # for a question that a silent side must not hold up

_log = logging.getLogger(__name__)


class Upkeep:
    """What a link does beside carrying messages, for as long as its connections last."""

    problems: Sequence[str] = ()
    remarks: Sequence[str] = ()

    async def refresh(self) -> None:
        """Brings the entities in line now."""

    async def follow(self, standings: Sequence[feeds.Standing]) -> None:
        """Called again and again."""


class LinkLeg(Leg):
    one_way = False

    def __init__(self, task: Task, first: Place, second: Place) -> None:
        super().__init__(task, first, [second])
        self.places = first, second
        # A namespace is paired through the queue that stands for it.
        self.scopes = first.at(first.path or WHOLE), second.at(second.path or WHOLE)
        self.link = link_name(task.name, first.endpoint, second.endpoint)

    @abstractmethod
    async def prepare(self, provisioner: Provisioner) -> None:
        """Sees to it that both scopes exist, and are paired."""

    @abstractmethod
    async def upkeep(self) -> Upkeep: ...

    async def inspect(self) -> Standing:
        """For `--status`: its remarks are on all but messages."""
        return Standing()

    async def intake(self, provisioner: Provisioner) -> Reading:
        return Reading(self.task.name, self.scopes[0].path)

    async def flow(self, provisioner: Provisioner, reading: Reading) -> Flow | Mirroring:
        await self.prepare(provisioner)
        home = min(self.places, key=lambda place: place.endpoint.lower())
        lease = await self.task.lease(provisioner, home.at(self.link), home)
        return Mirroring(self._run, lease)

    async def sides(self) -> tuple[RemoteSide, RemoteSide]:
        first, second = await asyncio.gather(*map(side_at, self.scopes))
        return first, second

    async def describe(self, scope: Place) -> EntityDescription | None:
        try:
            found = await scope.bus.describe(scope.path)
        except BusError as error:
            if error.fault is Fault.UNAUTHORIZED:
                raise scope.wrong("needs a key with the Manage right") from None
            raise
        if found and found.kind not in (Kind.QUEUE, Kind.TOPIC):
            raise scope.wrong(f"is a {found.kind}, not a queue or topic")
        return found

    async def pair(self, provisioner: Provisioner, is_ready: bool) -> None:
        """A plan cannot try the pairing unless all that it needs `is_ready`."""
        first, second = self.places
        text = f"mirror {first} to {second}" if self.one_way else f"mirror {first} and {second}"
        if not (is_ready or provisioner.acts):
            provisioner.changes[text] = None
            return
        try:
            sides = await self.sides()
            async with self.task.pairing_mutex:
                changed = await self._end_stray_half(sides, provisioner.acts)
                if provisioner.acts or not changed:
                    changed |= await pair(self.link, *sides, self.one_way, not provisioner.acts)
        except BusError as error:
            if error.fault is Fault.NOT_ALLOWED:
                raise SetupError(first.named_in, f"cannot {text}. {error.description}") from None
            raise
        if changed:
            provisioner.note(text)

    async def _end_stray_half(self, sides: Sequence[RemoteSide], acts: bool) -> bool:
        """A pairing may have reached one side only, while the other went to another chain."""
        mirrors = [(await side.call(Describe())).mirror for side in sides]
        for side, own, other in zip(sides, mirrors, reversed(mirrors), strict=True):
            if own is None or other is None or own.group == other.group:
                continue
            if [link.name for link in own.links] == [self.link] and not other.link(self.link):
                if acts:
                    await unpair(self.link, side)
                return True
        return False

    async def standings(self, thorough: bool = True) -> list[Standing]:
        first, second = self.places
        directions = [(True, first, second), (False, second, first)][: 1 if self.one_way else 2]
        try:
            async with asyncio.timeout(REACH_TIMEOUT_S):
                sides = await self.sides()
            if thorough and await pair(self.link, *sides, self.one_way, dry_run=True):
                raise TryAgain("No runner has paired the sides as this file has them.")
            found = await feeds.standings(self.link, *sides)
            rest = await self.inspect() if thorough else Standing()
        except Exception as error:
            why = describe(error)
            return list(await asyncio.gather(*(self._alone(*each, why) for each in directions)))
        standings = []
        for from_first, source, target in directions:
            standing = _summed([each for each in found if each.from_first is from_first])
            standings.append(replace(standing, ends=(str(source), [str(target)])))
        standings[0].remarks += rest.remarks
        standings[0].is_whole &= rest.is_whole
        return standings

    async def measure(self, reading: Reading, status: LegStatus) -> None:
        if status.phase is not TaskState.RUNNING:  # or else the carrier reports
            status.show(await self.standings(thorough=False))

    async def conflicts(self, dismiss: bool) -> AsyncIterator[tuple[str, list[Conflict]]]:
        """The session states that lost, by entity. They are dismissed after the caller has them."""
        for scope in self.scopes:
            side = await side_at(scope)
            surveyed = await side.call(Survey(self.link))
            for key, shape in surveyed.shapes.items():
                if not any(feed is None or feed.conflicts for feed in surveyed.feeds[key]):
                    continue
                for member in [
                    name for name, has_sessions in shape.sessions.items() if has_sessions
                ]:
                    path = subscription_path(shape.path, member) if member else shape.path
                    if lost := await side.conflicts(path):
                        yield str(scope.at(path)), lost
                        if dismiss:
                            await side.dismiss(path, [each.session for each in lost])

    async def _alone(self, from_first: bool, source: Place, target: Place, why: str) -> Standing:
        """One side is away, or not paired. The other may still say what only it has."""
        standing = Standing()
        with suppress(Exception):
            async with asyncio.timeout(REACH_TIMEOUT_S):
                side = await side_at(self.scopes[0 if from_first else 1])
                standing = _summed(await side.standing(self.link))
        remarks = [why, *standing.remarks]
        return replace(standing, remarks=remarks, is_whole=False, ends=(str(source), [str(target)]))

    async def _run(self, status: LegStatus) -> None:
        upkeep, watch = await self.upkeep(), _Watch(status)
        await upkeep.follow(())  # keys and entities come before any message
        try:
            async with asyncio.TaskGroup() as group:
                report = partial(watch.report, upkeep)
                group.create_task(carry(self.link, *await self.sides(), upkeep.refresh, report))
                group.create_task(_again_and_again(lambda: upkeep.follow(watch.standings)))
        finally:
            status.forget(watch)
            status.is_whole = False


class _Watch:
    """Turns what the carrier reports into the leg's status."""

    def __init__(self, status: LegStatus) -> None:
        self.standings: Sequence[feeds.Standing] = ()
        self._status = status
        self._problem: str | None = None
        status.is_whole = False

    def report(self, upkeep: Upkeep, standings: Sequence[feeds.Standing], moved: int) -> None:
        status, self.standings = self._status, standings
        status.moved += moved
        summed = _summed(standings)
        summed.remarks = [*_conflicts(standings), *upkeep.remarks][:REMARKS_MAX]
        for remark in summed.remarks:
            if remark not in status.remarks:
                _log.warning("task.remark", extra={"task": status.task, "remark": remark})
        status.show([summed])
        problem = next(iter([*upkeep.problems, *_problems(standings)]), None)
        if problem is None:
            status.recovered(self)
        elif problem != self._problem:
            status.failed(self, TryAgain(problem))
        self._problem = problem


async def side_at(scope: Place) -> RemoteSide:
    return RemoteSide(await scope.bus.writing(), scope.path)


def _summed(standings: Sequence[feeds.Standing]) -> Standing:
    comparing = [f"{each.path} is being compared." for each in standings if each.comparing]
    return Standing(
        sum(each.messages for each in standings),
        max((each.seconds for each in standings), default=0),
        [*_problems(standings), *_conflicts(standings), *comparing][:REMARKS_MAX],
        is_whole=all(map(lacks_only_the_latest, standings)),
    )


def lacks_only_the_latest(standing: feeds.Standing) -> bool:
    """A feed's own `in_step` is exact, so it never holds under load."""
    is_flowing = standing.seconds > 0 and not (standing.comparing or standing.problem)
    return standing.in_step or is_flowing


def _problems(standings: Sequence[feeds.Standing]) -> list[str]:
    return [f"{each.path}: {each.problem}" for each in standings if each.problem]


def _conflicts(standings: Sequence[feeds.Standing]) -> list[str]:
    paths = sorted({each.path for each in standings if each.conflicts})
    if not paths:
        return []
    more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
    return [f"Session states lost a conflict in {paths[0]}{more}: see --conflicts."]


async def _again_and_again(action: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(FOLLOW_EVERY_S)
        await action()
