"""What a link's present peer has shown that it had: for each series, the highest number it sent.

A deletion goes by this when the feed cannot say what the peer lacks. The link's token is kept with
each number, so what a former peer sent counts for nothing.
"""

from msgspec import msgpack

from trunkline.broker.members import Member
from trunkline.broker.mirroring.memory import Feed
from trunkline.broker.state import State
from trunkline.model.identities import Identity


async def note(state: State, feed: Feed, member: Member, sent: list[Identity]) -> None:
    latest = dict(sorted(sent))
    for series, before in (await highest(state, feed, member, list(latest))).items():
        if latest[series] > before:
            data = msgpack.encode((feed.link.token, latest[series]))
            state.batch.set_checkpoint(_key(feed, member, series), 0, data)


async def highest(state: State, feed: Feed, member: Member, wanted: list[str]) -> dict[str, int]:
    """By series. 0 if the peer has sent nothing of it."""
    keys = {series: _key(feed, member, series) for series in wanted}
    rows = await state.batch.checkpoints(list(keys.values())) if keys else {}
    found = {}
    for series, key in keys.items():
        token, number = msgpack.decode(rows[key][0]) if rows[key] else (None, 0)
        found[series] = number if token == feed.link.token else 0
    return found


def _key(feed: Feed, member: Member, series: str) -> str:
    return f"{member.prefix}sent/{feed.side}/{series}"
