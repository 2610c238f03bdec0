"""What passes from a source to a destination."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from trunkline.model import lanes
from trunkline.model.catalogue import Change, Identity
from trunkline.model.records import Changes
from trunkline.model.trail_store import Record

Progress = Callable[[str, int, int], None]
"""Hears what is being counted, how many are done, and how many there are."""


class BackupError(Exception):
    """Says what is wrong and what to do about it."""


@dataclass(frozen=True)
class Credentials:
    """What decides who is let in, apart from the keys in the catalogue."""

    authority: bytes = field(repr=False)  # the certificate authority's private PEM
    given_keys: tuple[str, ...] = ()  # digests of the TRUNKLINE_KEY values that have been used up
    is_emulator: bool = False


@dataclass(frozen=True)
class Portion:
    """A few megabytes of one store, as the changes that add them."""

    store: int
    changes: Changes


@dataclass(frozen=True)
class LargeBody:
    """An object of the payload store. Read it to its end before asking for the next part."""

    key: str
    chunks: AsyncIterator[bytes]


@dataclass(frozen=True)
class TrailPortion:
    """The next records of the audit trail."""

    records: list[Record]


Part = Portion | LargeBody | TrailPortion


@dataclass(frozen=True)
class BackupStream:
    identity: Identity
    catalogue: Change  # all of it
    credentials: Credentials
    taken_ms: int
    parts: AsyncIterator[Part]


@dataclass
class Totals:
    entities: int
    messages: int = 0
    large_bodies: int = 0
    set_aside: int = 0  # among the messages
    completed: int = 0  # not among them

    def count(self, part: Part) -> None:
        if isinstance(part, Portion):
            completed = sum(lanes.is_kept(copy.lane) for copy in part.changes.added)
            self.completed += completed
            self.messages += (
                sum(holds_messages(copy.lane) for copy in part.changes.added) - completed
            )
            self.set_aside += sum(lanes.is_set_aside(copy.lane) for copy in part.changes.added)
        elif isinstance(part, LargeBody):
            self.large_bodies += 1


def holds_messages(lane: int) -> bool:
    partition = lanes.partition_of(lane)
    return lane not in (lanes.transfer_lane(partition), lanes.session_state_lane(partition))
