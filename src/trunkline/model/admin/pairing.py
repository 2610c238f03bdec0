"""Recording a mirror's links in the catalogue. The runner has chosen the group and the places."""

import secrets
from dataclasses import replace

from trunkline.model.admin.draft import Draft
from trunkline.model.admin.pacing import paced
from trunkline.model.catalogue import Catalogue, Entity
from trunkline.model.mirrors import (
    check_forward,
    forwarding_targets,
    in_scope,
    is_paired,
    is_whole,
    may_forward,
)
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.mirroring import WHOLE, Link, Mirror


def least_place(catalogue: Catalogue, scope: Entity) -> int:
    mirrors = [entity.mirror for entity in in_scope(catalogue, scope).values()]
    return max((mirror.place for mirror in mirrors if mirror is not None), default=0)


def joined(catalogue: Catalogue, scope: Entity, group: str, place: int, link: Link) -> Mirror:
    """The scope's record with the link. Raises BusError if it cannot have that."""
    mirror = scope.mirror
    if mirror is None or not mirror.links:
        _check_unpaired(catalogue, scope, place)
        mirror = Mirror(group, place, is_whole(scope))
    elif mirror.whole != is_whole(scope):
        raise _refusal(f"'{scope.path}' is mirrored already, with its whole namespace.")
    others = [other for other in mirror.links if other.name != link.name]
    is_free = abs(link.place - place) == 1 and all(link.place != each.place for each in others)
    if (mirror.group, mirror.place) != (group, place) or not is_free:
        raise BusError(Fault.BUSY, f"'{scope.path}' has been paired otherwise meanwhile.")
    old = mirror.link(link.name)
    is_same = old is not None and replace(link, token=old.token, peer=old.peer) == old
    # A namespace that was restored or salvaged has another id, and may lack anything.
    is_intact = is_same and old is not None and old.peer == link.peer
    link = replace(link, token=old.token if old and is_intact else secrets.randbits(60))
    mirror = replace(mirror, links=tuple(sorted([*others, link], key=lambda each: each.place)))
    if not is_same:
        _check_forwards(catalogue, scope, mirror)
    if old is not None and not is_same:
        _check_forwards_into(catalogue, scope, mirror)
    return mirror


def without(catalogue: Catalogue, scope: Entity, name: str) -> Mirror | None:
    mirror = scope.mirror
    if mirror is None or mirror.whole != is_whole(scope):
        return mirror
    links = tuple(link for link in mirror.links if link.name != name)
    if links != mirror.links:
        _check_forwards_into(catalogue, scope, replace(mirror, links=links))
    return replace(mirror, links=links)


async def record(draft: Draft, catalogue: Catalogue, scope: Entity, mirror: Mirror | None) -> None:
    if mirror != scope.mirror:
        async for entity in paced([scope, *in_scope(catalogue, scope).values()]):
            draft.set_mirror(entity, mirror)


def _check_unpaired(catalogue: Catalogue, scope: Entity, place: int) -> None:
    for entity in in_scope(catalogue, scope).values():
        if is_paired(entity):
            raise _refusal(f"'{entity.path}' is mirrored by itself. Remove that task first.")
    if place < least_place(catalogue, scope):
        raise _refusal(
            f"'{scope.path}' was a side of another mirror, and its sequence numbers would collide "
            "at this place in the chain. Put it at the other end."
        )


def _check_forwards(catalogue: Catalogue, scope: Entity, mirror: Mirror) -> None:
    roots = in_scope(catalogue, scope).values()
    ids = {root.id for root in roots}

    def as_paired(entity: Entity) -> Entity:
        return replace(entity, mirror=mirror) if entity.id in ids else entity

    for root in roots:
        for entity in (root, *catalogue.subscriptions(root.id)):
            for target in forwarding_targets(catalogue, entity):
                check_forward(entity, as_paired(root), as_paired(target))


def _check_forwards_into(catalogue: Catalogue, scope: Entity, mirror: Mirror) -> None:
    """For a link that ends or changes its direction. A whole namespace has nothing outside it."""
    for entity in () if is_whole(scope) else catalogue.entities():
        root = catalogue.root_of(entity)
        targets = [each.id for each in forwarding_targets(catalogue, entity)]
        if root.id != scope.id and scope.id in targets:
            was_allowed = may_forward(entity, root, scope)
            if was_allowed and not may_forward(entity, root, replace(scope, mirror=mirror)):
                raise _refusal(
                    f"'{entity.path}' is mirrored and forwards to '{scope.path}', so that must "
                    "stay mirrored both ways. First end the forwarding, or remove the task that "
                    f"mirrors '{root.path}'."
                )


def _refusal(description: str) -> BusError:
    return BusError(Fault.NOT_ALLOWED, description.replace(f"'{WHOLE}'", "The namespace"))
