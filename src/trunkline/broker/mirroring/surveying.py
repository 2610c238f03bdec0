"""What a runner wants to know of a link, and what it tells of the other side's use."""

from typing import Final

from trunkline.broker.members import Member, Naming
from trunkline.broker.mirroring.applying import unfilled
from trunkline.broker.mirroring.comparing import next_copies
from trunkline.broker.mirroring.memory import Feed, Mirrored, mirrors_of, naming_of
from trunkline.broker.state import State
from trunkline.model import identities, lanes
from trunkline.model.commands import Touch, Uses
from trunkline.model.feeds import ListReserved, MatchReserved, SurveyFeeds
from trunkline.model.records import Copy
from trunkline.servicebus.mirroring import FeedState

HEARD_MS_MAX: Final = 20_000  # for how long the other side counts as in step and as it said
_RESERVED_MAX: Final = 1000
_RESERVING: Final = (1, 2, 5, 9)  # the offsets of the lanes whose copies are asked for by number


async def survey(state: State, command: SurveyFeeds) -> dict[int, FeedState]:
    surveyed = {}
    for partition, uses in command.uses.items():
        mirrored = mirrors_of(state).by_root.get(partition)
        feed = mirrored.feeds.get(command.link) if mirrored else None
        if mirrored is not None and feed is not None:
            state.budget.spent += 10 + 2 * len(mirrored.members)
            if uses is not None:
                _hear(state, mirrored, feed, uses)
            surveyed[partition] = _state_of(state, mirrored, feed)
    return surveyed


def _state_of(state: State, mirrored: Mirrored, feed: Feed) -> FeedState:
    kept, members = feed.kept, mirrored.members.values()
    found = FeedState(kept.applied, kept.acknowledged, last_unpaired=mirrored.last_unpaired)
    if feed.link.receives:
        found.unfilled = unfilled(mirrored, feed)
    for member in members:
        shadow = lanes.shadow_of(member.id)
        found.conflicts += state.batch.messages_in(lanes.session_state_lane(shadow))
        if _can_go_idle(state, mirrored, member):
            found.uses[member.name] = _last_use(state, mirrored, member, but=feed)
    if is_behind(state, feed):
        found.is_behind = True
        found.is_comparing = kept.is_lost or kept.is_comparing or kept.base < kept.compared
        found.waited_ms = max(state.now_ms - (kept.since_ms or state.now_ms), 1)  # 0 is in step
        found.messages = sum([held(state, member) for member in members])
        if kept.is_counted or not kept.is_lost:
            unwalked = sum([held(state, each) for each in members if each.id in feed.walked])
            found.messages = min(found.messages, feed.count(state) - kept.base_count + unwalked)
    return found


def is_behind(state: State, feed: Feed) -> bool:
    kept = feed.kept
    is_waiting = bool(feed.row.sections) or feed.head(state) > kept.base
    return feed.link.sends and (kept.is_lost or kept.is_comparing or is_waiting)


def held(state: State, member: Member) -> int:
    return sum(map(state.batch.messages_in, [*member.lanes(), lanes.transfer_lane(member.id)]))


def _can_go_idle(state: State, mirrored: Mirrored, member: Member) -> bool:
    descriptions = (mirrored.partition.description, state.partition(member.id).description)
    return any(each.auto_delete_on_idle_ms for each in descriptions)


def _hear(state: State, mirrored: Mirrored, feed: Feed, uses: dict[str, int]) -> None:
    feed.heard_ms = state.now_ms
    before = feed.uses
    feed.uses = {
        name: before[name] if name in before and before[name][0] == use else (use, state.now_ms)
        for name, use in uses.items()
        if name in mirrored.members
    }


def _is_sure(state: State, feed: Feed) -> bool:
    return 0 <= state.now_ms - feed.heard_ms < HEARD_MS_MAX and not is_behind(state, feed)


def _last_use(state: State, mirrored: Mirrored, member: Member, but: Feed) -> int:
    """Here, or further along the chain. It only has to change whenever there is a use."""
    use = state.started_ms + member.totals.accessed_ms
    for feed in mirrored.feeds.values():
        if feed is not but:
            is_heard = _is_sure(state, feed) and member.name in feed.uses
            use += feed.uses[member.name][1] if is_heard else state.now_ms
    return use


def add_other_sides(state: State, command: Touch, uses: Uses) -> None:
    """A mirrored partition is idle only while the other sides are, and they are in step."""
    for partition_id in command.watched:
        partition = state.partitions.get(partition_id)
        mirrored = partition and mirrors_of(state).by_root.get(partition.root)
        if partition and partition.member and mirrored and partition_id in uses.last_ms:
            for feed in mirrored.feeds.values():
                heard = feed.uses.get(partition.member.name)
                uses.last_ms[partition_id] += heard[1] if heard else 0
                if heard is None or not _is_sure(state, feed):
                    uses.unsure.append(partition_id)


async def list_reserved(state: State, command: ListReserved) -> list[tuple[int, bool, str]]:
    first = lanes.first_lane(command.partition)
    among = [first + offset for offset in _RESERVING]
    copies = await next_copies(state, among, command.after, _RESERVED_MAX)
    if not copies:
        return []
    naming = await naming_of(state, command.partition)
    return [
        (copy.sequence, lanes.state_of(copy.lane) == lanes.DEFERRED, _text(naming, copy))
        for copy in copies
    ]


async def match_reserved(state: State, command: MatchReserved) -> list[int]:
    """A deferred number also collides with an active copy's, which may yet be deferred."""
    state.partition(command.partition)
    first, naming = lanes.first_lane(command.partition), await naming_of(state, command.partition)
    theirs = {sequence: identity for sequence, _, identity in command.numbers}
    deferred = [sequence for sequence, is_deferred, _ in command.numbers if is_deferred]
    copies = []
    for offset in (*_RESERVING, lanes.ACTIVE, lanes.WAITING):
        sequences = list(theirs) if offset in _RESERVING else deferred
        copies += await state.batch.copies_at(first + offset, sequences)
    return [copy.sequence for copy in copies if _text(naming, copy) != theirs[copy.sequence]]


def _text(naming: Naming, copy: Copy) -> str:
    return identities.text_of(*naming.identity(copy.sequence, copy.origin))
