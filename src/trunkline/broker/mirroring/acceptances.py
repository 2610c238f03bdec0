"""Duplicate history across a mirror.

If two sides accepted one message id within a window, the later message wins on both: it is the
retry whose answer the sender got. The other is *superseded*. In a queue the two count as one, so
the winner goes too if the loser had been finished. In a topic the loser stays in the subscriptions
that the winner may have missed.

An acceptance is kept for a second window, so that the next one of its id can name it. Without that,
a retry on another side would join two messages that are more than a window apart.
"""

from collections.abc import Callable

from msgspec import msgpack

from trunkline.broker.duplicates import DUPLICATE
from trunkline.broker.members import Member
from trunkline.broker.mirroring import reaches
from trunkline.broker.mirroring.memory import Feed, Mirrored, Phase
from trunkline.broker.mirroring.rows import Acceptance
from trunkline.broker.mirroring.writing import remove_ranges, section
from trunkline.broker.removals import edges_of
from trunkline.broker.state import State
from trunkline.model import identities
from trunkline.model.records import Copy


async def record(state: State, mirrored: Mirrored, born: list[Copy]) -> None:
    root, feeds = mirrored.root, mirrored.outgoing()
    accepted, root.accepted = root.accepted, []
    stored = {copy.origin for copy in born}
    passed, due = [], _due(feeds, root)
    earlier = await _kept(state, root, [each[0] for each in accepted])
    reach = reaches.reach_of(state, mirrored)
    for key, until_ms, (series, number), is_sent in accepted:
        # Each side accepts a transfer at its own time, so that cannot give its precedence.
        precedence = until_ms if is_sent else 0
        follows_ms = earlier[key].until_ms if key in earlier else 0
        acceptance = Acceptance(key, until_ms, series, number, precedence, follows_ms, reach)
        _keep(state, due, mirrored, acceptance)
        if is_sent and identities.text_of(series, number) not in stored:
            passed.append(number)
    if mirrored.partition.is_topic:  # they were fanned out at once
        await remove_ranges(state, feeds, root, root.fresh_series, edges_of(passed))


async def apply(
    state: State, mirrored: Mirrored, feed: Feed, accepted: list[Acceptance]
) -> dict[str, list[int]]:
    """Returns what has to be removed, on every side."""
    batch, root = state.batch, mirrored.root
    onward = _due(mirrored.outgoing(but=feed), root)
    mine = await _kept(state, root, [each.key for each in accepted])
    remembered = await batch.seen(root.id, [each.key for each in accepted], state.now_ms)
    window_ms = mirrored.partition.description.duplicate_window_ms
    removed: dict[str, list[int]] = {}
    for theirs in accepted:
        ours = mine.get(theirs.key)
        is_known = (theirs.key, DUPLICATE) in remembered
        is_later = theirs.until_ms > ours.until_ms if ours else not is_known or theirs.series
        if is_later and theirs.until_ms > state.now_ms:
            batch.remember(root.id, theirs.key, DUPLICATE, theirs.until_ms)
        if theirs.series is None:
            for other in onward if not is_known else ():
                section(state, other, root).accepted.append(theirs)
            continue
        if ours is not None and _order(ours)[1:] == _order(theirs)[1:]:
            continue
        if ours is not None and _are_one(ours, theirs, window_ms):
            loser, winner = sorted((ours, theirs), key=_order)
            await _supersede(mirrored, loser, winner, removed)
            is_later = winner is theirs
        if is_later:
            mine[theirs.key] = theirs
            _keep(state, onward, mirrored, theirs)
    return removed


async def forget(state: State, root: Member, is_doubtful: Callable[[str, int], bool]) -> None:
    """Which message brought an id: see `rollbacks`. The id itself stays in the history."""
    after = prefix = f"{root.prefix}id/"
    while rows := await (await state.batch.flush()).checkpoints_from(after, 1, f"{prefix}~", 500):
        after = rows[-1][0]
        for key, _, data in rows:
            _, series, number = _order(msgpack.decode(data, type=Acceptance))
            if is_doubtful(series, number):
                state.batch.set_checkpoint(key, 0, None)


def _are_one(one: Acceptance, other: Acceptance, window_ms: int) -> bool:
    """Not if the earlier is itself a retry of the message that the later one followed."""
    earlier, later = (one, other) if one.until_ms < other.until_ms else (other, one)
    is_taken = abs(earlier.until_ms - later.follows_ms) < window_ms
    return later.until_ms - earlier.until_ms < window_ms and not is_taken


async def _supersede(
    mirrored: Mirrored, loser: Acceptance, winner: Acceptance, removed: dict[str, list[int]]
) -> None:
    _, series, number = _order(loser)
    groups = reaches.covered(loser.reach, winner.reach)
    if len(groups) < len(loser.reach):
        for group in groups:
            removed.setdefault(series + identities.SUPERSEDED_IN[group], []).append(number)
        return
    gone, mark = mirrored.root.removed, series + identities.SUPERSEDED
    is_superseded = number in removed.get(mark, ()) or await gone.has(mark, number)
    if not (mirrored.partition.is_topic or is_superseded) and await gone.has(series, number):
        removed.setdefault(winner.series or "", []).append(winner.number)
    removed.setdefault(mark, []).append(number)
    removed.setdefault(series, []).append(number)


def _due(feeds: list[Feed], root: Member) -> list[Feed]:
    """Not those whose comparison will send the history later. It holds the messages back too, and
    an id that is remembered without its message would lose a retry."""
    return [each for each in feeds if (Phase.ACCEPTANCES, root, None) not in each.walk]


def _order(acceptance: Acceptance) -> tuple[int, str, int]:
    return acceptance.precedence, acceptance.series or "", acceptance.number


def _key(root: Member, id_key: str) -> str:
    return f"{root.prefix}id/{identities.series_from(id_key)}{id_key[:200]}"


async def _kept(state: State, root: Member, id_keys: list[str]) -> dict[str, Acceptance]:
    rows = await state.batch.checkpoints([_key(root, each) for each in id_keys])
    kept = [msgpack.decode(row[0], type=Acceptance) for row in rows.values() if row]
    return {each.key: each for each in kept}


def _keep(state: State, feeds: list[Feed], mirrored: Mirrored, acceptance: Acceptance) -> None:
    root, data = mirrored.root, msgpack.encode(acceptance)
    until_ms = acceptance.until_ms + mirrored.partition.description.duplicate_window_ms
    state.batch.set_checkpoint(_key(root, acceptance.key), 0, data, until_ms)
    for feed in feeds:
        section(state, feed, root, size=len(data)).accepted.append(acceptance)
