"""What federation runners report of their tasks. A runner that falls silent is soon forgotten.

What waits here for a task that no runner is working on is measured, since nobody reports it.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aiohttp import web

from trunkline.gateway.http.operations.calls import Api, Call
from trunkline.gateway.http.operations.expiring import Expiring
from trunkline.gateway.http.operations.fields import Fields
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.catalogue import Catalogue, Entity
from trunkline.model.mirrors import is_whole
from trunkline.routing.gauges import read_gauges, total
from trunkline.routing.mirroring import LocalSide
from trunkline.routing.namespace import Namespace
from trunkline.routing.nodes import Nodes
from trunkline.servicebus.entities import Kind, Right
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.task_entities import read_link_name, reading_task

RESOURCE = "$trunkline/federation"
SILENT_AFTER_S = 15
REPORT_LIFE_S = 300
RUNNERS_MAX = 64
TASKS_MAX = 500
PLACES_MAX = 32
REPORT_BYTES_MAX = 512 << 10
_NAME_LENGTH_MAX = 400
_ERROR_LENGTH_MAX = 500
_REMARKS_MAX = 10
_AWAY = ("silent", "stopped")

Task = dict[str, Any]


class Runners:
    def __init__(self, now_s: Callable[[], float] = time.time, nodes: Nodes | None = None) -> None:
        self._nodes = nodes or Nodes()
        self._nodes.answer("runner.report", lambda said: self._keep(*said))
        self._now_s = now_s
        self._reports: Expiring[tuple[float, list[Task]]] = Expiring(
            REPORT_LIFE_S, RUNNERS_MAX, now_s
        )

    def routes(self, api: Api) -> list[web.RouteDef]:
        async def put(call: Call) -> None:
            if not call.rights(RESOURCE):  # a runner's key may only send, or only listen
                call.require(RESOURCE, Right.SEND)
            runner = call.request.match_info["runner"]
            if (
                len(runner) > _NAME_LENGTH_MAX
                or call.request.content.total_bytes > REPORT_BYTES_MAX
            ):
                raise invalid(f"The name is too long, or the report over {REPORT_BYTES_MAX} bytes.")
            self.hear(runner, call.fields)

        async def get(call: Call) -> dict[str, list[Task]]:
            call.require(RESOURCE, Right.MANAGE)
            links = _links(call.namespace.catalogue)
            return {
                "tasks": await self.measured(call.namespace),
                "links": [{"name": name, "scope": scope.path} for name, scope in links],
            }

        return [api.route("PUT", "federation/{runner}", put), api.route("GET", "federation", get)]

    def hear(self, runner: str, report: Fields) -> None:
        known = {"runner": runner, "endpoint": report.text("endpoint", _NAME_LENGTH_MAX)}
        tasks = [_task(each) | known for each in report.objects("tasks", TASKS_MAX)]
        self._keep(runner, tasks)
        self._nodes.tell("runner.report", [runner, tasks])

    def _keep(self, runner: str, tasks: list[Task]) -> None:
        self._reports.put(runner, (self._now_s(), tasks))

    def tasks(self) -> list[Task]:
        """An absent runner's task is left out once another runner reports one of its name."""
        heard: list[Task] = []
        away: list[Task] = []
        for _, (heard_s, tasks) in self._reports.items():
            for task in tasks:
                if task["state"] == "stopped":
                    away.append(task | {"in_step": False})
                elif self._now_s() - heard_s >= SILENT_AFTER_S:
                    away.append(task | {"state": "silent", "in_step": False})
                else:
                    heard.append(task)
        names = {task["name"] for task in heard}
        tasks = heard + [task for task in away if task["name"] not in names]
        return sorted(tasks, key=lambda task: (task["name"], task["runner"]))

    async def measured(self, namespace: Namespace) -> list[Task]:
        """`tasks`, and those that have entities here. Without a runner, figures are our own."""
        tasks = self.tasks()
        intakes = _intakes(namespace.catalogue, tasks)
        links: dict[str, list[tuple[str, Entity]]] = {}
        for link, scope in _links(namespace.catalogue):
            links.setdefault(read_link_name(link)[0], []).append((link, scope))
        for name in (intakes.keys() | links.keys()) - {task["name"].lower() for task in tasks}:
            read = [*intakes.get(name, []), *(scope for _, scope in links.get(name, []))]
            paths = list(dict.fromkeys(entity.path for entity in read))
            tasks.append(_UNREPORTED | {"name": name, "sources": paths[:PLACES_MAX]})
        for at, task in enumerate(tasks):
            name = task["name"].lower()
            if task["state"] in (*_AWAY, "no runner") and name in links:
                tasks[at] = task | await _unmirrored(namespace, links[name])
            elif task["state"] in (*_AWAY, "no runner"):
                tasks[at] = task | await _unmoved(namespace, intakes.get(name, []))
        return sorted(tasks, key=lambda task: (task["name"], task["runner"] or ""))


_UNREPORTED: Task = {
    **dict.fromkeys(("pattern", "runner", "endpoint", "moved", "dead_lettered", "last_error")),
    "state": "no runner",
    "in_step": False,
    "targets": [],
    "remarks": [],
}


async def _unmoved(namespace: Namespace, intakes: list[Entity]) -> Task:
    if not intakes:
        return {"backlog": None, "lag_s": None}
    levels = total(each.levels for each in await read_gauges(namespace, intakes))
    waited_ms = namespace.clock.now_ms() - levels.oldest_ms if levels.oldest_ms else 0
    return {"backlog": levels.active, "lag_s": round(waited_ms / 1000, 1)}


async def _unmirrored(namespace: Namespace, links: list[tuple[str, Entity]]) -> Task:
    standings = []
    for link, scope in links:
        with suppress(BusError):  # it has just been unpaired
            standings += await LocalSide(namespace, scope).standing(link)
    if not standings:  # a standby, which sends nothing
        return {"backlog": None, "lag_s": None}
    return {
        "backlog": sum(each.messages for each in standings),
        "lag_s": round(max(each.seconds for each in standings), 1),
    }


def _links(catalogue: Catalogue) -> list[tuple[str, Entity]]:
    """Each mirror's link, with its scope."""
    return [
        (link.name, entity)
        for entity in catalogue.entities()
        if entity.mirror and entity.mirror.whole == is_whole(entity)
        for link in entity.mirror.links
    ]


def _intakes(catalogue: Catalogue, tasks: list[Task]) -> dict[str, list[Entity]]:
    """The entities of this namespace that each task reads, by its name in lower case."""
    intakes: dict[str, dict[int, Entity]] = {}
    for entity in catalogue.entities():
        if name := reading_task(entity.name, entity.description):
            intakes.setdefault(name.lower(), {})[entity.id] = entity
    for task in tasks:
        for endpoint, _, path in (source.partition("/") for source in task["sources"]):
            found = catalogue.find(path) if endpoint == task["endpoint"] else None
            if found and found.kind in (Kind.QUEUE, Kind.SUBSCRIPTION):
                intakes.setdefault(task["name"].lower(), {})[found.id] = found
    return {name: list(entities.values()) for name, entities in intakes.items()}


def _task(given: Fields) -> Task:
    remarks = given.texts("remarks", TASKS_MAX) or []
    places = {side: given.texts(side, TASKS_MAX) or [] for side in ("sources", "targets")}
    return {
        **{name: given.required(name, _NAME_LENGTH_MAX) for name in ("name", "pattern", "state")},
        **{name: given.number(name) for name in ("backlog", "moved", "dead_lettered")},
        **{
            side: [p[:_NAME_LENGTH_MAX] for p in each[:PLACES_MAX]] for side, each in places.items()
        },
        "in_step": given.flag("in_step"),
        "remarks": [each[:_ERROR_LENGTH_MAX] for each in remarks[:_REMARKS_MAX]],
        "lag_s": given.fraction("lag_s"),
        "last_error": (given.text("last_error", REPORT_BYTES_MAX) or "")[:_ERROR_LENGTH_MAX]
        or None,
    }
