"""A topic's *reach*: digests of the subscriptions and rules that a message meets on one side.

While the sides' catalogues differ, a retry can miss a subscription that the first try went to. So
a message is superseded only in the groups of subscriptions that were alike for the two.
"""

import hashlib
from typing import Final

from trunkline.broker.mirroring.memory import Mirrored
from trunkline.broker.state import State
from trunkline.model.catalogue import Entity

Reach = dict[int, int]  # by group, for those that have a subscription

_UNKNOWN: Final = 0  # the digest of a group whose rules have yet to be read
_RULES_MAX: Final = 2000  # that are read at a time
_DIGEST_BYTES: Final = 6


def reach_of(state: State, mirrored: Mirrored) -> Reach:
    if mirrored.reach is not None:
        return mirrored.reach
    reach: Reach = {}
    unread, room = set(), _RULES_MAX
    for name, member in mirrored.members.items():
        partition = state.partitions.get(member.id)
        if member is mirrored.root or partition is None:
            continue
        if name not in mirrored.digests and room > 0:
            mirrored.digests[name] = _digest(name, partition.entity)
            room -= len(partition.entity.rules)
        if name in mirrored.digests:
            reach[member.group] = reach.get(member.group, 0) ^ mirrored.digests[name]
        else:
            unread.add(member.group)
    state.budget.spent += len(mirrored.members) // 4 + _RULES_MAX - room
    mirrored.reach = None if unread else reach
    return reach | dict.fromkeys(unread, _UNKNOWN)


def covered(loser: Reach, winner: Reach) -> list[int]:
    return [group for group, digest in loser.items() if _UNKNOWN != digest == winner.get(group)]


def _digest(name: str, subscription: Entity) -> int:
    rules = sorted([ascii((r.name.lower(), r.filter, r.action)) for r in subscription.rules])
    text = ascii((name, subscription.description.dead_letter_on_filter_error, rules))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:_DIGEST_BYTES])
