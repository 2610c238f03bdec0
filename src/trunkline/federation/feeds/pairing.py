"""Pairing two sides. A pairing that was cut short is completed by the next try.

The sides of a chain have one group, and neighbouring places. So two sides that are in one group
and not linked would close a ring.
"""

import uuid

from trunkline.federation.provision import side_by_side
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.mirroring import (
    PLACES,
    WHOLE,
    Adopt,
    Describe,
    Description,
    FindCollisions,
    Join,
    Leave,
    Link,
    ListNumbers,
    Mirror,
    Side,
    Survey,
)

_FIRST_PLACE = len(PLACES) // 2  # so that the chain can grow at both ends


async def pair(
    name: str, first: Side, second: Side, one_way: bool = False, dry_run: bool = False
) -> bool:
    """Returns whether anything has changed, or would have."""
    one, other = await first.call(Describe()), await second.call(Describe())
    if (one.namespace, one.path.lower()) == (other.namespace, other.path.lower()):
        raise _refusal(f"{_named(one)} cannot be its own mirror.")
    if (one.path.lower() == WHOLE) != (other.path.lower() == WHOLE):
        raise _refusal("A whole namespace can be paired only with another.")
    group, place, other_place = _arrange(name, one, other)
    if not all(each.mirror and each.mirror.link(name) for each in (one, other)):
        await _check_entities(first, second, one, other, one_way)
    joins = [
        (second, other_place, Link(name, place, one.namespace, not one_way, True)),
        (first, place, Link(name, other_place, other.namespace, True, not one_way)),
    ]
    changes = [await side.call(Join(group, at, link, commit=False)) for side, at, link in joins]
    for side, at, link in joins if any(changes) and not dry_run else ():
        await side.call(Join(group, at, link, commit=True))
    return any(changes)


async def unpair(name: str, side: Side) -> None:
    """The messages stay. The feeds go, and with the side's last link all that it remembers."""
    await side.call(Leave(name))


async def adopt(name: str, primary: Side, standby: Side) -> int:
    """Delete the standby's copies from before mirrors. Returns about how many there were.

    Call it only once the link is in step: mirrored copies have then taken their place.
    """
    surveyed, deleted = await primary.call(Survey(name)), 0
    for key, feeds in surveyed.feeds.items():
        lasts = [feed.last_unpaired for feed in feeds if feed and not feed.is_comparing]
        if len(lasts) < len(feeds):
            raise BusError(Fault.BUSY, f"'{surveyed.shapes[key].path}' is not in step yet.")
        request = Adopt(name, key, surveyed.shapes[key].origin_prefix, lasts)
        while (count := await standby.call(request)) is None:
            pass
        deleted += count
    return deleted


def _arrange(name: str, one: Description, other: Description) -> tuple[str, int, int]:
    """The group, and the places of the two."""
    if one.mirror and other.mirror:
        _check_neighbours(name, one.mirror, other.mirror, one)
        return one.mirror.group, one.mirror.place, other.mirror.place
    if one.mirror:
        return one.mirror.group, one.mirror.place, _beside(name, one.mirror, one, other)
    if other.mirror:
        return other.mirror.group, _beside(name, other.mirror, other, one), other.mirror.place
    lower = max(_FIRST_PLACE, min(one.least_place, other.least_place))
    lower = max(lower, max(one.least_place, other.least_place) - 1)
    if lower + 1 not in PLACES:
        raise _refusal(f"{_named(one)} has no sequence numbers left for another pairing.")
    is_swapped = one.least_place > other.least_place
    return uuid.uuid4().hex, lower + is_swapped, lower + 1 - is_swapped


def _check_neighbours(name: str, one: Mirror, other: Mirror, described: Description) -> None:
    if one.group != other.group:
        raise _refusal(
            f"{_named(described)} and the other side each belong to a mirror already. A chain "
            "grows by one side at a time: remove one of the other tasks, and add it again later."
        )
    links = [(link, them) for me, them in ((one, other), (other, one)) for link in me.links]
    is_consistent = all((link.name == name) == (link.place == them.place) for link, them in links)
    if abs(one.place - other.place) != 1 or not is_consistent:
        raise _refusal(
            f"{_named(described)} and the other side mirror each other already, through other "
            "tasks. This one would close a ring."
        )


def _beside(name: str, mirror: Mirror, paired: Description, joining: Description) -> int:
    if link := mirror.link(name):  # the side is new, or was never told
        return link.place
    taken = [link.place for link in mirror.links]
    free = [at for at in (mirror.place + 1, mirror.place - 1) if at in PLACES and at not in taken]
    if not free:
        raise _refusal(
            f"{_named(paired)} cannot have another mirror. Sides form a chain, so pair "
            f"{_named(joining, 'the new namespace')} with one of its ends."
        )
    return free[0]


async def _check_entities(
    first: Side, second: Side, one: Description, other: Description, one_way: bool
) -> None:
    shared = []
    for key, shape in one.shapes.items():
        if twin := other.shapes.get(key):
            if difference := shape.difference(twin):
                raise _refusal(difference)
            shared += [(key, name) for name in shape.sessions if name in twin.sessions]

    async def check_numbers(key_and_member: tuple[str, str]) -> None:
        (key, member), after = key_and_member, 0
        while page := await second.call(ListNumbers(key, member, after)):
            after = page[-1][0]
            # A standby's deferrals stay with it, so they cannot be mistaken at the primary.
            asked = [(n, is_deferred and not one_way, id_) for n, is_deferred, id_ in page]
            if found := await first.call(FindCollisions(key, member, asked)):
                raise _refusal(
                    f"The sequence number {found[0]} names different messages on the two sides of "
                    f"'{one.shapes[key].path}'. Cancel or receive the scheduled and deferred "
                    "messages of one side, and pair them then."
                )

    await side_by_side(check_numbers, shared)


def _named(side: Description, whole: str = "The namespace") -> str:
    return whole if side.path.lower() == WHOLE else f"'{side.path}'"


def _refusal(description: str) -> BusError:
    return BusError(Fault.NOT_ALLOWED, description)
