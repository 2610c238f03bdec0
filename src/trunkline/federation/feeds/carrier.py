"""Carries all the feeds of one link, in the directions in which it is paired.

A pump runs only while its feed has something. The source says when one grows. A regular survey of
both sides finds the rest: new entities, a side that has gone back, and news that was lost.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Final

from trunkline.federation.feeds.pump import Direction, Pump
from trunkline.federation.feeds.standing import judge, needs_carrying
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.mirroring import WAIT_S_MAX, Side, Standing, Survey, Surveyed, Wait

SURVEY_S_MIN: Final = 1.0
SURVEY_S_MAX: Final = 10.0
_FEEDS_PER_S: Final = 500  # that are surveyed

Refresh = Callable[[], Awaitable[None]]
Report = Callable[[list[Standing], int], None]
Uses = dict[str, list[dict[str, int]]]


async def carry(
    name: str,
    first: Side,
    second: Side,
    refresh: Refresh | None = None,
    report: Report | None = None,
) -> None:
    """Until it is cancelled, a side cannot be reached, or the two are no longer paired.

    `refresh` brings the catalogues in line. It is awaited before any comparison, and before changes
    to a subscription that the target lacks are passed over.
    """
    tasks = _Tasks()
    refreshing = _Refreshing(tasks, refresh)
    there = _OneWay(tasks, Direction(name, first, second, refreshing.refresh))
    back = _OneWay(tasks, Direction(name, second, first, refreshing.refresh))
    tasks.start(_survey(there, back, report))
    await tasks.until_one_fails()


async def _survey(there: "_OneWay", back: "_OneWay", report: Report | None) -> None:
    name, first, second = there.direction.link, there.direction.source, there.direction.target
    of_first: Uses = {}
    of_second: Uses = {}
    while True:
        one, other = (
            await first.call(Survey(name, of_second)),
            await second.call(Survey(name, of_first)),
        )
        if (one.link.sends, one.link.receives) != (other.link.receives, other.link.sends):
            raise BusError(Fault.NOT_ALLOWED, "The two sides are paired in different directions.")
        judged = [there.follow(one, other, True), back.follow(other, one, False)]
        behind = {key for each in judged for key, standing in each.items() if not standing.in_step}
        of_first, of_second = _uses(one, behind), _uses(other, behind)
        if report is not None:
            moved = there.direction.moved + back.direction.moved
            there.direction.moved = back.direction.moved = 0
            report([standing for each in judged for standing in each.values()], moved)
        feeds = sum(len(shape.sessions) * shape.partitions for shape in one.shapes.values())
        await asyncio.sleep(min(max(feeds / _FEEDS_PER_S, SURVEY_S_MIN), SURVEY_S_MAX))


def _uses(side: Surveyed, behind: set[str]) -> Uses:
    """For the other side to hear, which deletes an idle entity only on such news."""
    return {
        key: [feed.uses for feed in feeds if feed]
        for key, feeds in side.feeds.items()
        if key not in behind and all(feeds) and any(feed and feed.uses for feed in feeds)
    }


class _OneWay:
    def __init__(self, tasks: "_Tasks", direction: Direction) -> None:
        self.direction = direction
        self._tasks = tasks
        self._pumps: dict[tuple[str, int], Pump] = {}  # of the feeds that can be carried
        self._running: dict[Pump, bool] = {}  # whether it has to run again
        self._problems: dict[tuple[str, int], str] = {}
        self._is_listening = False

    def follow(self, source: Surveyed, target: Surveyed, from_first: bool) -> dict[str, Standing]:
        judged = judge(source, target, from_first)
        before, self._pumps = self._pumps, {}
        for key, standing in judged.items():
            shape, twin = source.shapes[key], target.shapes.get(key)
            if twin is None or shape.difference(twin):
                continue
            for index, ends in enumerate(zip(source.feeds[key], target.feeds[key], strict=True)):
                pump = before.get((key, index)) or Pump(self.direction, key, index)
                self._pumps[key, index] = pump
                pump.missing -= twin.sessions.keys()
                if ends[0] and ends[1] and needs_carrying(ends[0], ends[1], shape.sessions):
                    standing.problem = standing.problem or self._problems.get((key, index))
                    if pump not in self._running or ends[1].unfilled:
                        pump.doubt(shape.sessions)
                    self._stir((key, index))
        self._problems = {
            feed: text for feed, text in self._problems.items() if feed in self._pumps
        }
        if source.link.sends and not self._is_listening:
            self._is_listening = True
            self._tasks.start(self._listen())
        return judged

    async def _listen(self) -> None:
        while True:
            for feed in await self.direction.source.call(Wait(self.direction.link, WAIT_S_MAX)):
                if feed not in self._problems:  # the next survey tries it again
                    self._stir(feed)

    def _stir(self, feed: tuple[str, int]) -> None:
        if pump := self._pumps.get(feed):
            if pump not in self._running:
                self._tasks.start(self._run(feed, pump))
            self._running[pump] = True

    async def _run(self, feed: tuple[str, int], pump: Pump) -> None:
        self.direction.running += 1
        try:
            while self._running[pump]:
                self._running[pump] = False
                self._problems.pop(feed, None)
                await pump.run()
        except BusError as error:  # if a whole side is away, the survey fails too
            self._problems[feed] = error.description
        finally:
            self.direction.running -= 1
            del self._running[pump]


class _Refreshing:
    """Lets many pumps share a refresh, as long as it begins after they have asked."""

    def __init__(self, tasks: "_Tasks", refresh: Refresh | None) -> None:
        self._tasks = tasks
        self._refresh = refresh
        self._mutex = asyncio.Lock()
        self._next: asyncio.Event | None = None

    async def refresh(self) -> None:
        if self._refresh is not None:
            if self._next is None:
                self._next = asyncio.Event()
                self._tasks.start(self._run(self._refresh, self._next))
            await self._next.wait()

    async def _run(self, refresh: Refresh, done: asyncio.Event) -> None:
        async with self._mutex:
            self._next = None
            await refresh()
        done.set()


class _Tasks:
    """Like a task group, but the first failure is raised as it is."""

    def __init__(self) -> None:
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks[task] = None
        task.add_done_callback(self._ended)

    async def until_one_fails(self) -> None:
        try:
            await self._failure
        finally:
            while self._tasks:
                for task in self._tasks:
                    task.cancel()
                await asyncio.wait(list(self._tasks))

    def _ended(self, task: asyncio.Task[None]) -> None:
        del self._tasks[task]
        error = None if task.cancelled() else task.exception()
        if error is not None and not self._failure.done():
            self._failure.set_exception(error)
