"""Duplicate history across a mirror.

If two sides accepted one message id within a window, the later message wins on both: it is the
retry whose answer the sender got. The other is *superseded*. In a queue the two count as one, so
the winner goes too if the loser had been finished.
"""

from collections.abc import Callable

from msgspec import msgpack

from trunkline.broker.duplicates import DUPLICATE
from trunkline.broker.members import Member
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
    for key, until_ms, (series, number), is_sent in accepted:
        # Each side accepts a transfer at its own time, so that cannot give its precedence.
        acceptance = Acceptance(key, until_ms, series, number, until_ms if is_sent else 0)
        _keep(state, due, root, acceptance)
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
    rows = await batch.checkpoints([_key(root, each) for each in accepted])
    mine = {key: msgpack.decode(row[0], type=Acceptance) for key, row in rows.items() if row}
    remembered = await batch.seen(root.id, [each.key for each in accepted], state.now_ms)
    window_ms = mirrored.partition.description.duplicate_window_ms
    removed: dict[str, list[int]] = {}
    for theirs in accepted:
        ours = mine.get(_key(root, theirs))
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
        if ours is not None and abs(ours.until_ms - theirs.until_ms) < window_ms:
            loser, winner = sorted((ours, theirs), key=_order)
            await _supersede(mirrored, loser, winner, removed)
            is_later = winner is theirs
        if is_later:
            mine[_key(root, theirs)] = theirs
            _keep(state, onward, root, theirs)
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


async def _supersede(
    mirrored: Mirrored, loser: Acceptance, winner: Acceptance, removed: dict[str, list[int]]
) -> None:
    _, series, number = _order(loser)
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


def _key(root: Member, acceptance: Acceptance) -> str:
    return f"{root.prefix}id/{identities.series_from(acceptance.key)}{acceptance.key[:200]}"


def _keep(state: State, feeds: list[Feed], root: Member, acceptance: Acceptance) -> None:
    data = msgpack.encode(acceptance)
    state.batch.set_checkpoint(_key(root, acceptance), 0, data, max(acceptance.until_ms, 1))
    for feed in feeds:
        section(state, feed, root, size=len(data)).accepted.append(acceptance)
