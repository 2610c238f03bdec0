"""Handing out a feed's rows, and deleting those that the other side has applied."""

from typing import Final

from trunkline.broker.budget import Postponed, first_within
from trunkline.broker.mirroring import comparing
from trunkline.broker.mirroring.memory import Feed, feed_for, mirrors_of
from trunkline.broker.mirroring.writing import lose, seal
from trunkline.broker.state import State
from trunkline.model import lanes
from trunkline.model.feeds import GrownFeeds, ReadFeed
from trunkline.model.records import Copy
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.mirroring import FeedPosition, FeedRow

ROWS_MAX: Final = 1000
_TRIMMED_BYTES_MAX: Final = 16 << 20


async def read(state: State, command: ReadFeed) -> list[FeedRow] | None:
    mirrored, feed = feed_for(state, command)
    if not feed.link.sends:
        raise BusError(Fault.NOT_ALLOWED, "This side only receives.")
    await _acknowledge(state, feed, command.acknowledged)
    seal(state, feed)
    after = await _number_at(state, feed, command.after)
    if after is None:
        return None
    rows = await state.batch.copies(feed.lane, after, ROWS_MAX)
    size = sum([row.size for row in rows])
    # A comparison always gets some turn, or a busy feed would starve it.
    if feed.walk and (state.progress is None or (size < command.size and len(rows) < ROWS_MAX)):
        totals = state.batch.totals_of(feed.lane)
        full = totals.size + max(command.size - size, 1)
        while feed.walk and totals.size < full:
            await comparing.advance(state, mirrored, feed)
            if state.budget.is_spent():
                if state.may_postpone:
                    raise Postponed(True)
                break
        seal(state, feed)
        rows = await state.batch.copies(feed.lane, after, ROWS_MAX)
    if feed.kept.is_lost:
        return None
    rows = first_within(rows, command.size)
    last = rows[-1].sequence if rows else feed.head(state)
    if last != after + len(rows) or not await state.batch.load_bodies(rows):
        lose(state, feed)  # a row is damaged, or the store was restored from a backup
        return None
    feed.is_awaited = last == feed.head(state) and not feed.walk
    return [FeedRow(r.first_sequence, r.sequence, r.deliveries, r.body or b"") for r in rows]


async def _row_at(state: State, feed: Feed, position: FeedPosition) -> Copy | None:
    token, number = position
    rows = await state.batch.copies_at(feed.lane, [number]) if number > feed.kept.base else []
    return rows[0] if rows and rows[0].first_sequence == token else None


async def _number_at(state: State, feed: Feed, position: FeedPosition) -> int | None:
    """Of the row that a target at this position has applied last."""
    if feed.kept.is_lost:
        return None
    if position == feed.kept.acknowledged:
        return feed.kept.base
    return position[1] if await _row_at(state, feed, position) else None


async def _acknowledge(state: State, feed: Feed, position: FeedPosition) -> None:
    row = await _row_at(state, feed, position)
    if row is None:
        return
    kept = feed.kept
    kept.acknowledged, kept.base, kept.base_count = position, row.sequence, row.ready_ms
    if not kept.is_comparing:
        following = await state.batch.copies(feed.lane, row.sequence, 1)
        kept.since_ms = following[0].enqueued_ms if following else 0
    mirrors_of(state).trimming[feed.lane] = row.sequence
    feed.save(state)


async def trim(state: State) -> None:
    trimming, batch = mirrors_of(state).trimming, state.batch
    while trimming and not state.budget.is_spent():
        lane, last = next(iter(trimming.items()))
        rows = [row for row in await batch.copies(lane, 0, ROWS_MAX) if row.sequence <= last]
        for row in first_within(rows, _TRIMMED_BYTES_MAX):
            batch.delete(row)
            state.budget.spent += row.size // 4096
        if not rows or not batch.messages_in(lane):
            del trimming[lane]


async def grown_feeds(state: State, command: GrownFeeds) -> list[int]:
    grown = mirrors_of(state).grown
    feeds = [
        feed
        for feed in grown
        if feed.link.name == command.link
        and command.entity in (None, lanes.entity_of(feed.partition))
    ]
    for feed in feeds:
        del grown[feed]
    return [feed.partition for feed in feeds]
