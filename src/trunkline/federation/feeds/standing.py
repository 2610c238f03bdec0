"""Whether a link is in step, from what its two sides say."""

import asyncio

from trunkline.servicebus.mirroring import FeedState, Side, Standing, Survey, Surveyed, standing_of

__all__ = ["Standing", "judge", "needs_carrying", "standings"]


async def standings(name: str, first: Side, second: Side) -> list[Standing]:
    one, other = await asyncio.gather(first.call(Survey(name)), second.call(Survey(name)))
    return [*judge(one, other, True).values(), *judge(other, one, False).values()]


def judge(source: Surveyed, target: Surveyed, from_first: bool) -> dict[str, Standing]:
    """One direction, by key. Empty if nothing goes that way."""
    judged = {}
    for key, shape in source.shapes.items() if source.link.sends else ():
        standing = judged[key] = standing_of(source, key, from_first)
        twin = target.shapes.get(key)
        if twin is None:
            problem: str | None = f"The other side lacks '{shape.path}'."
        elif not (problem := shape.difference(twin)):
            feeds = list(zip(source.feeds[key], target.feeds[key], strict=True))
            if missing := [name for name in shape.sessions if name not in twin.sessions]:
                problem = f"The other side lacks the subscription '{missing[0]}'."
            elif None in target.feeds[key]:
                problem = "A store of the target does not answer."
            if any(a and b and needs_carrying(a, b, shape.sessions) for a, b in feeds):
                standing.in_step = False
        standing.problem = standing.problem or problem
        standing.in_step = standing.in_step and standing.problem is None
    return judged


def needs_carrying(source: FeedState, target: FeedState, members: dict[str, bool]) -> bool:
    is_unfilled = any(name in members for name in target.unfilled)
    return source.is_behind or source.acknowledged != target.applied or is_unfilled
