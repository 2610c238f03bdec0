"""What a failure now would strand, asked of the namespaces: no runner need be there to say."""

import asyncio
import math
from contextlib import suppress
from typing import Any

from trunkline.federation.config import Federation
from trunkline.federation.connectors.servicebus import ServiceBus
from trunkline.federation.errors import describe
from trunkline.federation.patterns.task import Leg
from trunkline.federation.status import Standing, TaskState

TIMEOUT_S = 30


async def read_standings(federation: Federation) -> list[dict[str, Any]]:
    """A row for each direction, since what is stranded depends on which side fails."""
    legs = [leg for task in federation.tasks for leg in task.legs]
    buses = [each for each in federation.endpoints.values() if isinstance(each, ServiceBus)]
    reports, standings = await asyncio.gather(
        asyncio.gather(*map(_reports, buses)), asyncio.gather(*map(_standings, legs))
    )
    running = [task for each in reports for task in each]
    return [
        {
            "task": leg.task.name,
            "pattern": leg.task.pattern,
            "source": standing.ends[0] if standing.ends else leg.name,
            "targets": standing.ends[1] if standing.ends else leg.targets,
            "in_step": standing.in_step,
            "messages": standing.messages,
            "seconds": standing.seconds and math.ceil(standing.seconds * 10) / 10,  # 0 is exact
            "runner": _state_of(leg.task.name, running),
            "remarks": [federation.secrets.hide(remark) for remark in standing.remarks],
        }
        for leg, directions in zip(legs, standings, strict=True)
        for standing in directions
    ]


async def _standings(leg: Leg) -> list[Standing]:
    try:
        async with asyncio.timeout(TIMEOUT_S):
            return await leg.standings()
    except Exception as error:
        return [Standing(remarks=[describe(error)])]


async def _reports(bus: ServiceBus) -> list[dict[str, Any]]:
    with suppress(Exception):  # the legs that need it say that it is away
        async with asyncio.timeout(TIMEOUT_S):
            return await bus.running_tasks()
    return []


def _state_of(task: str, running: list[dict[str, Any]]) -> str | None:
    states = {each["state"] for each in running if each["name"] == task}
    return next((state.value for state in TaskState if state in states), None)
