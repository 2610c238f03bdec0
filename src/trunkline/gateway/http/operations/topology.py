"""The map: how messages flow between entities, and through federation tasks to other places."""

from collections.abc import Iterator
from typing import Any

from trunkline.gateway.http.operations.runners import Task
from trunkline.model.catalogue import Catalogue
from trunkline.servicebus.addresses import parse_address, resource_path

NODES_MAX = 150

Node = dict[str, Any]
Edge = tuple[str, str, str]  # from, to, and its kind


class NameQuery:
    """A part of a name, in any letter case. `orders/big` finds `orders/Subscriptions/big`."""

    def __init__(self, text: str) -> None:
        self._text = "/".join(part.strip() for part in text.lower().split("/"))

    def finds(self, path: str) -> bool:
        return any(self._text in each for each in _spellings(path))

    def distance(self, path: str) -> tuple[bool, ...]:
        """Least for the whole name, then for its last part, and then for how it begins."""
        text, spellings = self._text, _spellings(path)
        last = spellings[0].rpartition("/")[2]
        begins = any(each.startswith(text) for each in (*spellings, last))
        return text not in spellings, text != last, not begins


def _spellings(path: str) -> tuple[str, str]:
    return path.lower(), path.lower().replace("/subscriptions/", "/")


def draw(catalogue: Catalogue, tasks: list[Task], query: str) -> dict[str, Any]:
    """The nodes whose names hold `query`, and all that is connected to them, nearest first.

    An entity that nothing leads to or from is not on the map.
    """
    others: dict[str, Node] = {}
    edges = list(
        dict.fromkeys([*_task_edges(catalogue, tasks, others), *_edges(catalogue, others)])
    )
    neighbours: dict[str, list[str]] = {}
    for source, target, _ in edges:
        neighbours.setdefault(source, []).append(target)
        neighbours.setdefault(target, []).append(source)

    shown: dict[str, None] = {}
    wanted = NameQuery(query)
    for start in neighbours:
        label = others[start]["label"] if start in others else start
        if start not in shown and wanted.finds(label):
            _spread(start, neighbours, shown)
    return {
        "nodes": [others.get(each) or _entity_node(catalogue, each) for each in shown],
        "edges": [
            {"from": source, "to": target, "kind": kind}
            for source, target, kind in edges
            if source in shown and target in shown
        ],
        "is_cut": len(shown) >= NODES_MAX,
        "total": len(neighbours),
    }


def _spread(start: str, neighbours: dict[str, list[str]], shown: dict[str, None]) -> None:
    waiting = [start]
    for node in waiting:
        if len(shown) >= NODES_MAX:
            return
        if node not in shown:
            shown[node] = None
            waiting += neighbours[node]


def _edges(catalogue: Catalogue, others: dict[str, Node]) -> Iterator[Edge]:
    for entity in catalogue.entities():
        if topic := catalogue.get(entity.topic_id or 0):
            yield topic.path, entity.path, "subscription"
        description = entity.description
        for kind, target in (
            ("forward", description.forward_to),
            ("dead-letter", description.forward_dead_letters_to),
        ):
            if target is not None:
                path = resource_path(target)
                yield entity.path, _local(catalogue, path) or _other(others, "missing", path), kind


def _task_edges(catalogue: Catalogue, tasks: list[Task], others: dict[str, Node]) -> Iterator[Edge]:
    def place(task: Task, name: str) -> str:
        endpoint, _, path = name.partition("/")
        local = endpoint == task["endpoint"] and _local(catalogue, parse_address(path).path)
        return local or _other(others, "remote", name)

    # Several runners may share a task. The state shown is that of the one at work.
    for task in sorted(tasks, key=lambda task: task["state"] == "standby"):
        node = _other(others, "task", task["name"])
        others[node].setdefault("task", task)
        yield from ((place(task, name), node, "task") for name in task["sources"])
        yield from ((node, place(task, name), "task") for name in task["targets"])


def _local(catalogue: Catalogue, path: str) -> str | None:
    entity = catalogue.find(path)
    return entity.path if entity and entity.stores else None


def _other(others: dict[str, Node], kind: str, label: str) -> str:
    node = f"{kind}:{label}"  # no entity has a colon in its name
    others.setdefault(node, {"id": node, "kind": kind, "label": label})
    return node


def _entity_node(catalogue: Catalogue, path: str) -> Node:
    entity = catalogue.find(path)
    if entity is None:
        raise RuntimeError(f"'{path}' is on the map but not in the catalogue.")
    return {"id": path, "kind": entity.kind, "label": entity.name, "entity": entity}
