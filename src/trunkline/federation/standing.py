"""What a failure now would strand, asked of the namespaces: no runner need be there to say."""

import asyncio
from contextlib import suppress
from typing import Any

from trunkline.federation.config import Federation
from trunkline.federation.connectors.servicebus import ServiceBus
from trunkline.federation.errors import describe
from trunkline.federation.patterns.task import Leg
from trunkline.federation.status import Standing, TaskState

TIMEOUT_S = 20


async def read_standings(federation: Federation) -> list[dict[str, Any]]:
    """A row for each leg, since what is stranded depends on which side fails."""
    legs = [leg for task in federation.tasks for leg in task.legs]
    buses = [each for each in federation.endpoints.values() if isinstance(each, ServiceBus)]
    reports, standings = await asyncio.gather(
        asyncio.gather(*map(_reports, buses)), asyncio.gather(*map(_standing, legs))
    )
    running = [task for each in reports for task in each]
    return [
        {
            "task": leg.task.name,
            "pattern": leg.task.pattern,
            "source": leg.name,
            "targets": leg.targets,
            "in_step": standing.in_step,
            "messages": standing.messages,
            "seconds": None if standing.seconds is None else round(standing.seconds, 1),
            "runner": _state_of(leg.task.name, running),
            "remarks": [federation.secrets.hide(remark) for remark in standing.remarks],
        }
        for leg, standing in zip(legs, standings, strict=True)
    ]


async def _standing(leg: Leg) -> Standing:
    try:
        async with asyncio.timeout(TIMEOUT_S):
            return await leg.standing()
    except Exception as error:
        return Standing(remarks=[describe(error)])


async def _reports(bus: ServiceBus) -> list[dict[str, Any]]:
    with suppress(Exception):  # the legs that need it say that it is away
        async with asyncio.timeout(TIMEOUT_S):
            return await bus.running_tasks()
    return []


def _state_of(task: str, running: list[dict[str, Any]]) -> str | None:
    states = {each["state"] for each in running if each["name"] == task}
    return next((state.value for state in TaskState if state in states), None)
