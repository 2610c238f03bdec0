"""What a person should know before deleting an entity, or letting it forward."""

from collections.abc import Iterator
from typing import Any

from aiohttp import web

from trunkline.gateway.http.operations.calls import Api, Call
from trunkline.model.admin.pacing import paced
from trunkline.model.catalogue import Catalogue, Entity
from trunkline.servicebus.addresses import resource_path
from trunkline.servicebus.entities import Right

SOURCES_MAX = 100


def routes(api: Api) -> list[web.RouteDef]:
    return [api.route("GET", "forwarding", _forwarding)]


async def _forwarding(call: Call) -> dict[str, Any]:
    """The entity need not exist yet. `forward_to` is by default where it forwards now."""
    path, catalogue = call.path(), call.namespace.catalogue
    call.require(path, Right.MANAGE)
    entity = catalogue.find(path)
    target = call.fields.text("forward_to") or (entity and entity.description.forward_to)
    sources = [
        {"path": source.path, "setting": setting}
        async for source in paced(list(catalogue.entities()))
        for setting, name in source.description.targets.items()
        if resource_path(name).lower() == path.lower() and not _is_part(source, entity)
    ]
    named = [each for each in sources if call.rights(each["path"])][:SOURCES_MAX]
    target = resource_path(target or "")
    # Forwarding there needs Manage too. Without it, a key must not learn where that leads.
    is_allowed = target and call.grant.allows(target, Right.MANAGE)
    loop = _loop(catalogue, path, target) if is_allowed else None
    return {
        "sources": named,
        "hidden": len(sources) - len(named),
        "loop": loop and [each if call.rights(each) else "…" for each in loop],
    }


def _is_part(source: Entity, entity: Entity | None) -> bool:
    return entity is not None and entity.id in (source.id, source.topic_id)


def _loop(catalogue: Catalogue, path: str, target: str) -> list[str] | None:
    """The shortest way from `path` through `target` and back, whatever the rules on it."""
    ends = {path.lower(), path.lower().rpartition("/subscriptions/")[0]} - {""}
    came_from = {target.lower(): path}
    waiting = [target]
    for place in waiting:
        if place.lower() in ends:
            way = [place] if place.lower() == path.lower() else [path, place]
            while (before := came_from[way[-1].lower()]) is not path:
                way.append(before)
            return [path, *reversed(way)]
        for following in _next_stops(catalogue, place):
            if following.lower() not in came_from:
                came_from[following.lower()] = place
                waiting.append(following)
    return None


def _next_stops(catalogue: Catalogue, path: str) -> Iterator[str]:
    if entity := catalogue.find(path):
        yield from (each.path for each in catalogue.subscriptions(entity.id))
        if entity.description.forward_to:
            yield resource_path(entity.description.forward_to)
