"""Handing out a feed's rows, and deleting those that the other side has applied."""

from typing import Final

from trunkline.broker.budget import Postponed, first_within
from trunkline.broker.mirroring import comparing, rollbacks
from trunkline.broker.mirroring.memory import Feed, Mirrored, feed_for, mirrors_of
from trunkline.broker.mirroring.rows import decode_row, encode
from trunkline.broker.mirroring.writing import lose, seal
from trunkline.broker.state import State
from trunkline.model import lanes
from trunkline.model.feeds import GrownFeeds, ReadFeed
from trunkline.model.identities import Identity
from trunkline.model.records import Copy
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.mirroring import FeedPosition, FeedRow

ROWS_MAX: Final = 1000
_LOOK_UP_WORK: Final = 8  # for the body of one entry
_TRIMMED_BYTES_MAX: Final = 16 << 20


async def read(state: State, command: ReadFeed) -> list[FeedRow] | None:
    mirrored, feed = feed_for(state, command)
    if not feed.link.sends:
        raise BusError(Fault.NOT_ALLOWED, "This side only receives.")
    await rollbacks.notice(state, mirrored, feed, command.after)
    await _acknowledge(state, mirrored, feed, command.acknowledged)
    seal(state, feed)
    after = await _number_at(state, feed, command.after)
    if after is None:
        return None
    feed.read_ms = state.now_ms
    rows = await _rows_after(state, feed, after, command.size)
    # A comparison always gets some turn, or a busy feed would starve it.
    if feed.walk and (state.progress is None or after + len(rows) == feed.head(state)):
        await _compare_on(state, mirrored, feed, command.size - sum(map(_size_of, rows)))
        rows = await _rows_after(state, feed, after, command.size)
    if feed.kept.is_lost:
        return None
    last = rows[-1].sequence if rows else feed.head(state)
    stored = [row for row in rows if row.body is None]
    if last != after + len(rows) or not await state.batch.load_bodies(stored):
        lose(state, feed)  # a row is damaged, or the store was restored from a backup
        return None
    await _add_bodies(state, mirrored, [row for row in stored if row.expires_ms])
    feed.handed = max(feed.handed, last)
    feed.is_awaited = last == feed.head(state) and not feed.walk
    return [FeedRow(r.first_sequence, r.sequence, r.deliveries, r.body or b"") for r in rows]


def _size_of(row: Copy) -> int:
    return row.expires_ms or row.size


async def _rows_after(state: State, feed: Feed, after: int, size: int) -> list[Copy]:
    """As many as fit, and at least one. Only those that are cached have their data."""
    is_cached = after + 1 in feed.cached or after >= feed.head(state)
    stored = [] if is_cached else await state.batch.copies(feed.lane, after, ROWS_MAX)
    by_number = {row.sequence: row for row in stored}
    rows: list[Copy] = []
    entries = max(state.budget.left() // _LOOK_UP_WORK, 1)
    for number in range(after + 1, after + 1 + ROWS_MAX):
        row = feed.cached.get(number) or by_number.get(number)
        if row is None:
            break
        size -= _size_of(row)
        entries -= row.deliveries if row.body is None else 0
        if rows and (size < 0 or entries < 0):
            break
        rows.append(row)
    return rows


async def _compare_on(state: State, mirrored: Mirrored, feed: Feed, size: int) -> None:
    """Until it has written about `size` more, in as many steps as that takes."""
    while feed.walk:
        head = feed.head(state)
        await comparing.advance(state, mirrored, feed)
        seal(state, feed)
        size -= sum(map(_size_of, await _rows_after(state, feed, head, size)))
        if size <= 0:
            return
        if state.budget.is_spent():
            if state.may_postpone:
                raise Postponed(True)
            return


async def _add_bodies(state: State, mirrored: Mirrored, rows: list[Copy]) -> None:
    """To rows that were stored without them. An entry whose copy has gone does nothing."""
    decoded = [decode_row(row.body or b"") for row in rows]
    wanted: dict[str, list[Identity]] = {}
    for row in decoded:
        for name, section in row.sections.items():
            wanted.setdefault(name, []).extend([(e.series, e.number) for e in section.entries])
    held: dict[tuple[str, Identity], Copy] = {}
    for name, member in [(name, mirrored.members.get(name)) for name in wanted]:
        for identity, copy in await member.find(wanted[name]) if member else ():
            held[name, identity] = copy
    await state.batch.load_bodies(list(held.values()))
    for stored, row in zip(rows, decoded, strict=True):
        places: dict[int, int] = {}
        for name, section in row.sections.items():
            for entry in section.entries:
                found = held.get((name, (entry.series, entry.number)))
                entry.body = found.body if found else None
                if found is not None and found.shared and found.body is not None:
                    entry.body = places.setdefault(found.body_id, len(row.shared))
                    row.shared += [found.body] * (entry.body == len(row.shared))
        stored.body = encode(row)


async def _number_at(state: State, feed: Feed, position: FeedPosition) -> int | None:
    """Of the row that a target at this position has applied last."""
    if feed.kept.is_lost:
        return None
    if position == feed.kept.acknowledged:
        return feed.kept.base
    row = await feed.row_at(state, position[1])
    return row.sequence if row is not None and row.first_sequence == position[0] else None


async def _acknowledge(
    state: State, mirrored: Mirrored, feed: Feed, position: FeedPosition
) -> None:
    row = await feed.row_at(state, position[1])
    if row is None or row.first_sequence != position[0]:
        return
    kept, mirrors = feed.kept, mirrors_of(state)
    done = [cached for number, cached in feed.cached.items() if number <= row.sequence]
    for cached in done:
        del feed.cached[cached.sequence]
        mirrors.cached_bytes -= len(cached.body or b"")
        state.batch.delete(cached)
    if len(done) < row.sequence - kept.base:
        mirrors.trimming[feed.lane] = row.sequence
    kept.acknowledged, kept.base, kept.base_count = position, row.sequence, row.ready_ms
    if not kept.is_comparing:
        following = await feed.row_at(state, row.sequence + 1)
        kept.since_ms = following.enqueued_ms if following else 0
    feed.save(state)
    rollbacks.note_acknowledged(state, mirrored, feed)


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
