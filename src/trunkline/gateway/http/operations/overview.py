"""What the console shows of the namespace: its totals, its entities, its map."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from aiohttp import web

from trunkline.gateway.http.operations import topology
from trunkline.gateway.http.operations.calls import Api, Call
from trunkline.gateway.http.operations.connections import count_connections
from trunkline.gateway.http.operations.entity_json import rule_json, settings_json
from trunkline.gateway.http.operations.monitor import Monitor
from trunkline.gateway.http.operations.runners import Runners
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.admin.pacing import paced
from trunkline.model.admin.versions import version_of
from trunkline.model.catalogue import Entity
from trunkline.model.operations import Levels
from trunkline.routing.gauges import EntityGauges
from trunkline.servicebus.entities import Kind, Right

PAGE_DEFAULT = 50
PAGE_MAX = 500
ATTENTION_MAX = 6

_ORDERS: dict[str, Callable[[Levels], float]] = {
    "active": lambda levels: -levels.active,
    "dead_letter": lambda levels: -levels.dead_letter - levels.transfer_dead_letter,
    "scheduled": lambda levels: -levels.scheduled,
    "size_bytes": lambda levels: -levels.size_bytes,
    "oldest": lambda levels: levels.oldest_ms or float("inf"),
}


class Views:
    """A key sees the names of the entities on which it has a right, and the counts with Listen."""

    def __init__(self, monitor: Monitor, runners: Runners) -> None:
        self._monitor = monitor
        self._runners = runners

    def routes(self, api: Api) -> list[web.RouteDef]:
        return [
            api.route("GET", "overview", self._overview),
            api.route("GET", "entities", self._entities),
            api.route("GET", "names", self._names),
            api.route("GET", "entity", self._entity),
            api.route("GET", "map", self._map),
        ]

    async def _overview(self, call: Call) -> dict[str, Any]:
        monitor = self._monitor
        await monitor.freshen()
        named, entities = _permitted(call, *Right), _permitted(call, Right.LISTEN)
        sees_all = call.grant.allows("", Right.LISTEN)
        ports = call.namespace.ports
        dead = [each for each in entities if _ORDERS["dead_letter"](monitor.latest(each))]
        waiting = [each for each in entities if monitor.latest(each).oldest_ms]
        return {
            "now_ms": call.namespace.clock.now_ms(),
            "kinds": {kind: sum(each.kind is kind for each in named) for kind in Kind},
            "uncounted": len(named) - len(entities),
            "levels": vars(monitor.sum_of(entities)) if entities or sees_all else None,
            "history": await monitor.history(None) if sees_all else None,
            "connections": await count_connections(call.namespace.nodes) if sees_all else None,
            "stores_down": sum(not port.available for port in ports),
            "dead_letters": await self._rows(
                call, self._sorted(dead, "dead_letter")[:ATTENTION_MAX]
            ),
            "oldest": await self._rows(call, self._sorted(waiting, "oldest")[:ATTENTION_MAX]),
        }

    async def _entities(self, call: Call) -> dict[str, Any]:
        fields = call.fields
        query, kind = fields.text("query") or "", fields.text("kind")
        topic = fields.text("topic")
        order = fields.text("sort") or "name"
        skip, top = fields.number("skip") or 0, fields.number("top", 1, PAGE_MAX) or PAGE_DEFAULT
        fields.finish()
        if order not in ("name", "match", *_ORDERS):
            raise invalid(f"'sort' must be one of name, match, {', '.join(_ORDERS)}.")
        if order in _ORDERS:
            await self._monitor.freshen()
        parent, wanted = call.namespace.catalogue.find(topic or ""), topology.NameQuery(query)
        entities = [
            each
            for each in _permitted(call, *Right)
            if wanted.finds(each.path)
            and (not kind or each.kind == kind)
            and (not topic or (parent is not None and each.topic_id == parent.id))
        ]
        entities = self._sorted(entities, "name")
        if order == "match":
            entities.sort(key=lambda each: wanted.distance(each.path))
        elif order in _ORDERS:  # those whose counts the key may not know go last, by name
            counted = {each.id for each in _permitted(call, Right.LISTEN)}
            ranked = self._sorted([each for each in entities if each.id in counted], order)
            entities = ranked + [each for each in entities if each.id not in counted]
        return {
            "now_ms": call.namespace.clock.now_ms(),
            "total": len(entities),
            "entities": await self._rows(call, entities[skip : skip + top]),
        }

    async def _names(self, call: Call) -> dict[str, list[str]]:
        prefix = (call.fields.text("prefix") or "").lower()
        paths = (each.path for each in _permitted(call, *Right))
        return {"names": sorted(p for p in paths if p.lower().startswith(prefix))[:PAGE_MAX]}

    async def _entity(self, call: Call) -> dict[str, Any]:
        rights = call.rights(call.path())
        entity = await call.entity(rights[0] if rights else Right.LISTEN)
        (reading,) = await self._monitor.read([entity])
        shown = self._row(call, reading)
        shown |= {"now_ms": call.namespace.clock.now_ms(), "rights": rights}
        if Right.LISTEN in rights:
            shown["history"] = await self._monitor.history(entity)
            shown["rules"] = [rule_json(rule) async for rule in paced(entity.rules)]
            shown["partitions"] = [
                {"store": store, "levels": levels and asdict(levels)}
                for store, levels in zip(entity.stores, reading.partitions, strict=True)
            ]
        if Right.MANAGE in rights:
            shown["settings"] = settings_json(entity.description)
            shown["version"] = version_of(entity)
            shown["configured"] = call.namespace.configured.get(entity.path.lower())
        return shown

    async def _map(self, call: Call) -> dict[str, Any]:
        call.require("", Right.MANAGE)
        catalogue = call.namespace.catalogue
        drawn = topology.draw(catalogue, self._runners.tasks(), call.fields.text("query") or "")
        nodes = [node for node in drawn["nodes"] if "entity" in node]
        rows = await self._rows(call, [node.pop("entity") for node in nodes])
        for node, row in zip(nodes, rows, strict=True):
            node["levels"] = row.get("levels")
        return drawn | {"now_ms": call.namespace.clock.now_ms()}

    def _sorted(self, entities: list[Entity], order: str) -> list[Entity]:
        # With the separator lowest, a topic's subscriptions follow it directly.
        entities.sort(key=lambda each: each.path.lower().replace("/", "\0"))
        if order in _ORDERS:
            entities.sort(key=lambda each: _ORDERS[order](self._monitor.latest(each)))
        return entities

    async def _rows(self, call: Call, entities: list[Entity]) -> list[dict[str, Any]]:
        return [self._row(call, reading) for reading in await self._monitor.read(entities)]

    def _row(self, call: Call, reading: EntityGauges) -> dict[str, Any]:
        entity, description = reading.entity, reading.entity.description
        row: dict[str, Any] = {
            "path": entity.path,
            "kind": entity.kind,
            "status": description.status,
            "requires_session": description.requires_session,
        }
        if call.grant.allows(entity.path, Right.LISTEN):
            row["rate_in"], row["rate_out"] = self._monitor.series(entity).rates()
            row |= {
                "levels": vars(reading.levels),
                "complete": reading.complete,
                "partition_count": len(entity.stores),
                "subscriptions": len(call.namespace.catalogue.subscriptions(entity.id)),
                "forward_to": description.forward_to,
                "keep_completed_ms": description.keep_completed_ms,
            }
        return row


def _permitted(call: Call, *rights: Right) -> list[Entity]:
    """The queues, topics and subscriptions on which the caller has any of the rights."""
    allows = call.grant.allows
    entities = [each for each in call.namespace.catalogue.entities() if each.stores]
    if any(allows("", right) for right in rights):
        return entities
    return [each for each in entities if any(allows(each.path, right) for right in rights)]
