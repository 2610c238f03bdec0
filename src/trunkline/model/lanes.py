"""How stored messages are addressed. These numbers are part of the stored format.

A *partition* of an entity has three *queues*: the main one and two for dead letters. A queue has
one *lane* for each state that a message can be in, and a lane is ordered by sequence number. So a
change of state is a move between lanes, and no reader ever steps over messages in other states.

    lane = entity | partition index (10 bits) | sub-queue (2 bits) | state (2 bits)
"""

from typing import Final

# States. The first three are also Azure's values for x-opt-message-state.
ACTIVE: Final = 0
DEFERRED: Final = 1
SCHEDULED: Final = 2
WAITING: Final = 3  # abandoned, and serving its retry delay

MAIN: Final = 0
DEAD: Final = 1
TRANSFER_DEAD: Final = 2

LANES_PER_PARTITION: Final = 16
SEQUENCE_BITS: Final = 48  # the partition's index is in the bits above
NUMBER_MASK: Final = (1 << 48) - 1
# Added to an index. No partition has one this high.
_KEPT: Final = 256
_SHADOW: Final = 512


def partition_id(entity_id: int, index: int) -> int:
    return entity_id << 10 | index


def entity_of(partition: int) -> int:
    return partition >> 10


def index_of(partition: int) -> int:
    return partition & 0x3FF


def queue_id(partition: int, sub_queue: int) -> int:
    return partition << 2 | sub_queue


def partition_of_queue(queue: int) -> int:
    return queue >> 2


def sub_queue_of(queue: int) -> int:
    return queue & 3


def lane_id(queue: int, state: int) -> int:
    return queue << 2 | state


def queue_of(lane: int) -> int:
    return lane >> 2


def state_of(lane: int) -> int:
    return lane & 3


def partition_of(lane: int) -> int:
    return lane >> 4


def first_lane(partition: int) -> int:
    return partition << 4


def all_of(partition: int) -> list[int]:
    return list(range(first_lane(partition), first_lane(partition + 1)))


def transfer_lane(partition: int) -> int:
    """Only totals, for TransferMessageCount. The copies themselves are in an `outgoing_lane`."""
    return partition << 4 | 12


def session_state_lane(partition: int) -> int:
    """Holds no messages. Its totals count the partition's session states."""
    return partition << 4 | 13


def saved_rules_lane(topic: int) -> int:
    """The rules that its publications wait with. A topic has no session states to count there."""
    return session_state_lane(topic)


def publication_lane(topic: int) -> int:
    """Messages that the topic has accepted, and whose fan-out is not yet complete."""
    return topic << 4 | 14


def moving_lanes(partition: int) -> list[int]:
    """These count the messages that are on their way to another entity or to subscriptions."""
    return [transfer_lane(partition), publication_lane(partition)]


def set_aside_lane(partition: int) -> int:
    return partition << 4 | 15


def is_set_aside(lane: int) -> bool:
    return lane == set_aside_lane(partition_of(lane))


def outgoing_lane(target_store: int) -> int:
    """All entities' transfers to one store. Entity 0 does not exist, so its lanes are free."""
    return first_lane(partition_id(0, target_store))


def outgoing_gap_lane(target_store: int) -> int:
    """Holds no messages. Its `last_sequence` is the last outgoing position that was set aside."""
    return outgoing_lane(target_store) + 1


def shadow_of(partition: int) -> int:
    """Where a mirrored partition keeps what is no message of its own. And back again."""
    return partition ^ _SHADOW


def is_shadow(partition: int) -> bool:
    return bool(partition & _SHADOW) and entity_of(partition) > 0


def feed_lane(partition: int, side: int) -> int:
    """The rows of its change feed for the link on one side of it, 0 or 1."""
    return first_lane(shadow_of(partition)) + 4 + side


def kept_lane(partition: int) -> int:
    """Its completed messages, apart from all its other lanes. It is no first lane: those count."""
    return first_lane(partition | _KEPT) + 4


def is_kept(lane: int) -> bool:
    return bool(partition_of(lane) & _KEPT)


def owner_of(lane: int) -> int:
    """As `partition_of`, but for a kept lane the partition in which its messages were completed."""
    return partition_of(lane) & ~_KEPT


def index_in_sequence(sequence: int) -> int:
    return sequence >> SEQUENCE_BITS
