"""What passes from a source to a destination."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from trunkline.broker.catalogue import Change, Identity
from trunkline.broker.records import Changes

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
class Source:
    identity: Identity
    catalogue: Change  # all of it
    credentials: Credentials
    taken_ms: int
    parts: AsyncIterator[Portion | LargeBody]


@dataclass
class Totals:
    entities: int
    messages: int = 0
    large_bodies: int = 0

    def count(self, part: Portion | LargeBody) -> None:
        if isinstance(part, Portion):
            self.messages += len(part.changes.added)
        else:
            self.large_bodies += 1
