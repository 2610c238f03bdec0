"""What a cluster needs of the place where its stores are: leases, members and shared values.

A *lease* lets one node own one store for a while. Each opening of a store takes a new *epoch*,
after which nothing that an earlier opener began can land. `storage/postgres` implements all this.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from trunkline.model.store import Store, StoreError


class WrongDatabaseError(StoreError):
    """It does not hold this namespace's stores. Trying again would not help."""


@dataclass(frozen=True)
class Member:
    id: str
    address: str  # for other nodes
    catalogue_version: int
    reaches: Sequence[str]  # the nodes that it has a connection to
    leaving: bool


@dataclass(frozen=True)
class Membership:
    members: list[Member]  # the live ones, oldest first
    owners: dict[int, str | None]  # store -> node id, or None if its lease has ended
    epochs: dict[int, int]  # by store


class Protection(StrEnum):
    """What the loss of a database's server would do to the commits that it confirms now."""

    PROTECTED = "protected"  # a synchronous standby has each one
    UNPROTECTED = "unprotected"  # no standby need have them
    WAITING = "waiting"  # it confirms none, for want of its synchronous standby


@dataclass
class DatabaseCondition:
    """What this node knows of a database."""

    protection: Protection | None = None  # None if it does not answer, or has no such thing
    went_back: int = 0  # how often it was found to have lost confirmed commits


class Lease(Protocol):
    @property
    def id(self) -> str:
        """New at each claim, so that a late call about an earlier lease does nothing."""

    @property
    def live(self) -> bool:
        """False as soon as it may have run out, judged without asking the database."""


class Leases(Protocol):
    """The leases of one `StoreGroup`, for one caller at a time. After a StoreError, only close."""

    async def renew(self, member: Member, lease_ids: Sequence[str], duration_s: float) -> set[str]:
        """Prolong a node's membership and leases. Returns the ids of those that it still has."""

    async def membership(self) -> Membership: ...

    async def claim(self, store: int, node: str, lease_id: str, duration_s: float) -> int | None:
        """Returns the catalogue version that the store has seen; None if another node has it."""

    async def release(self, lease_id: str) -> None: ...

    async def leave(self, node: str) -> None: ...

    def close(self) -> None: ...


class LeasedStore(Store, Protocol):
    """Its `commit` raises once the lease is not live, or the store has a later epoch."""

    epoch: int

    @property
    def disconnected(self) -> bool: ...

    def abort(self, why: str) -> None:
        """Fail the call in progress, and all later ones."""


class StoreGroup(Protocol):
    """The stores of one database. They fail together, and their leases are kept beside them."""

    name: str  # safe to show
    stores: Sequence[int]
    condition: DatabaseCondition

    async def open_leases(self, timeout_s: float) -> Leases:
        """From any thread. `timeout_s` is for each later call."""

    async def open_store(self, index: int, lease: Lease) -> LeasedStore: ...


class SharedValues(Protocol):
    """Small named values that all nodes can read."""

    async def shared(self, name: str) -> bytes | None: ...

    async def share(self, name: str, value: bytes, *, replace: bool = False) -> bytes:
        """Returns the value that holds: the first that any node gave, unless it is replaced."""
