"""Finds what a task has created, by asking the namespaces: the task may have left the file."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from trunkline.federation.config import Federation
from trunkline.federation.connectors.servicebus import ServiceBus
from trunkline.federation.errors import SetupError, describe
from trunkline.federation.feeds.pairing import unpair
from trunkline.federation.patterns.link import side_at
from trunkline.federation.place import Place, own_name
from trunkline.federation.provision import Provisioner
from trunkline.servicebus.addresses import subscription_path
from trunkline.servicebus.atom import EntityReport
from trunkline.servicebus.mirroring import WHOLE
from trunkline.servicebus.task_entities import read_link_name, reading_task


@dataclass
class Removal:
    steps: dict[str, Callable[[], Awaitable[object]]] = field(default_factory=dict)  # by their text
    kept: list[str] = field(default_factory=list)
    unreachable: list[str] = field(default_factory=list)


async def plan_removal(federation: Federation, what: str) -> Removal:
    """`what` is TASK, or TASK.ENDPOINT for one region of it. Raises SetupError while it runs."""
    finder = _Finder(*what.lower().partition(".")[::2])

    async def search(name: str, bus: ServiceBus) -> None:
        try:
            await finder.search(Place(name, "", bus, "--remove"))
        except SetupError:
            raise
        except Exception as error:
            text = federation.secrets.hide(f"endpoints.{name}: {describe(error)}")
            finder.removal.unreachable.append(text)

    buses = {n: each for n, each in federation.endpoints.items() if isinstance(each, ServiceBus)}
    for result in await asyncio.gather(*map(search, buses, buses.values()), return_exceptions=True):
        if result is not None:
            raise result
    return finder.removal


class _Finder:
    def __init__(self, task: str, region: str) -> None:
        self.removal = Removal()
        self._task = task
        self._region = region

    async def search(self, namespace: Place) -> None:
        await self._refuse_if_running(namespace)
        await self._search_links(namespace)
        admin = namespace.bus.admin
        for queue in await admin.queues():
            self._consider(namespace.at(queue.name), queue)
        for topic in await admin.topics():
            for each in await admin.subscriptions(topic.name):
                self._consider(namespace.at(subscription_path(topic.name, each.name)), each)

    async def _search_links(self, namespace: Place) -> None:
        for link in await namespace.bus.mirror_links():
            task, endpoints = read_link_name(link["name"])
            if task == self._task and self._region in ("", *endpoints):
                scope = namespace.at(link["scope"])
                what = namespace if scope.path == WHOLE else scope
                text = f"stop mirroring {what} ({' and '.join(endpoints)}), which keeps all it has"
                self.removal.steps[text] = partial(_unpair, link["name"], scope)

    async def _refuse_if_running(self, namespace: Place) -> None:
        for task in await namespace.bus.running_tasks():
            regions = {each.partition("/")[0].lower() for each in task["sources"] + task["targets"]}
            if task["name"].lower() == self._task and self._region in ("", *regions):
                problem = f"the runner {task['runner']} would create it again. Stop that first"
                raise SetupError("--remove", problem)

    def _consider(self, place: Place, found: EntityReport) -> None:
        name, held = found.name.lower(), found.counts.total
        is_dead_letters = name == own_name(self._task, "dead-letters")
        reader = reading_task(name, found.description) or ""
        if not is_dead_letters and reader.lower() != self._task:
            return
        leaves = self._region in ("", place.endpoint.lower())
        if not leaves and name != own_name(self._task, self._region):
            return
        if is_dead_letters and held:
            self.removal.kept.append(f"{place} is kept: it holds {held:,} dead letters")
            return
        text = f"delete {place}" + (f", with {held:,} messages that were not moved" if held else "")
        self.removal.steps[text] = partial(Provisioner(acts=True).delete, place)


async def _unpair(link: str, scope: Place) -> None:
    await unpair(link, await side_at(scope))
    if scope.path == WHOLE and all(
        each["scope"] != WHOLE for each in await scope.bus.mirror_links()
    ):
        await Provisioner(acts=True).delete(scope)
