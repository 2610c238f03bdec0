"""Keeps this node's share of one `StoreGroup`: claims, renews and releases their leases."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

from trunkline.cluster.lease import LocalLease, renew
from trunkline.cluster.ownership import LocalBrokers, OwnedStore
from trunkline.cluster.timing import LEASE_MARGIN_S, LEASE_S, RENEWAL_S, now_s
from trunkline.model.leases import Leases, Member, Membership, StoreGroup
from trunkline.model.store import StoreError

# Moving a store ends its locks, so a node must have too many for this long before it gives one up.
SURPLUS_S = 1.0
# A store that stays unclaimed for this long is taken even by a node that has its share.
ORPHAN_S = 2.0

_log = logging.getLogger(__name__)


class LeaseManager:
    def __init__(
        self,
        group: StoreGroup,
        stores_before: int,
        brokers: LocalBrokers,
        describe_node: Callable[[], Member],
        on_membership: Callable[[], None],
        on_release: Callable[[], None],
    ) -> None:
        """Calls `on_membership` when `membership` is set, and `on_release` when a store is free."""
        self.group = group
        self.membership: Membership | None = None  # None while the database is away
        self.error: Exception | None = None
        self.owned: dict[int, OwnedStore] = {}
        self.last_round: tuple[float, Member] | None = None  # (start, the node as renewed)
        self._stores_before = stores_before
        self._brokers = brokers
        self._describe_node = describe_node
        self._on_membership = on_membership
        self._on_release = on_release
        self._leases: Leases | None = None
        self._tasks: set[asyncio.Task[None]] = set()  # of `owned`, and of stores that are closing
        self._wakeup = asyncio.Event()
        self._balanced_s = now_s()
        self._free_since_s: dict[int, float] = {}

    async def connect(self) -> Leases:
        if self._leases is None:
            self._leases = await self.open_leases()
        return self._leases

    async def open_leases(self) -> Leases:
        return await self.group.open_leases(LEASE_S - LEASE_MARGIN_S)

    def live_leases(self) -> list[LocalLease]:
        """From any thread."""
        return [owned.lease for owned in list(self.owned.values()) if owned.lease.live]

    def is_balanced(self, nodes_min: int) -> bool:
        """Whether that many nodes have joined, and each has its share."""
        if self.membership is None:
            return True
        members, owners = self.membership.members, list(self.membership.owners.values())
        shares = quotas(members, len(self.group.stores), self._stores_before)
        return len(members) >= nodes_min and all(owners.count(n) == shares[n] for n in shares)

    def wake(self) -> None:
        self._wakeup.set()

    async def run(self) -> None:
        """Returns once this node is leaving, and has handed over all that it could."""
        while True:
            self._wakeup.clear()
            member = self._describe_node()
            self.last_round = (now_s(), member)
            if member.leaving:
                for owned in self.owned.values():
                    owned.hand_over()
            try:
                leases = await self.connect()
                await self._round(leases, member)
                if member.leaving and not self.owned:
                    await leases.leave(member.id)
                    return
            except Exception as error:
                self._lose_database(error)
                if member.leaving:
                    return
            with suppress(TimeoutError):
                async with asyncio.timeout(RENEWAL_S):
                    await self._wakeup.wait()

    async def close(self) -> None:
        for owned in self.owned.values():
            owned.lease.end()
        if self._leases is not None:
            self._leases.close()
        await asyncio.gather(*self._tasks)

    async def _round(self, leases: Leases, member: Member) -> None:
        for lost in await renew(leases, member, self.live_leases()):
            lost.end()
        for store, owned in list(self.owned.items()):
            if owned.task.done() or not owned.lease.live:
                await self._release(leases, store)
            else:
                owned.check_connection()
        self.membership = membership = await leases.membership()
        if self.error is not None:
            _log.info("database.recovered", extra={"database": self.group.name})
            self.error = None
        self._on_membership()
        shares = quotas(membership.members, len(self.group.stores), self._stores_before)
        quota = shares.get(member.id, 0)
        self._shed(quota)
        await self._claim(leases, member, membership, quota)

    async def _release(self, leases: Leases, store: int) -> None:
        lease = self.owned.pop(store).lease
        if lease.live:
            _log.info("store.released", extra={"store": store})
        else:
            _log.warning("store.lease_lost", extra={"store": store})
        lease.end()
        await leases.release(lease.id)
        self._on_release()

    def _shed(self, quota: int) -> None:
        staying = [owned for owned in self.owned.values() if not owned.ending]
        if len(staying) <= quota:
            self._balanced_s = now_s()
        elif now_s() - self._balanced_s >= SURPLUS_S:
            for owned in staying[quota:]:
                owned.hand_over()

    async def _claim(
        self, leases: Leases, member: Member, membership: Membership, quota: int
    ) -> None:
        free = [s for s, owner in membership.owners.items() if owner in (None, member.id)]
        since_s = self._free_since_s = {
            store: self._free_since_s.get(store, now_s())
            for store in free
            if store not in self.owned
        }
        for store in [] if member.leaving else since_s:
            if len(self.owned) >= quota and now_s() - since_s[store] < ORPHAN_S:
                continue
            lease = LocalLease()
            version = await leases.claim(store, member.id, lease.id, LEASE_S)
            if version is not None:
                _log.info("store.claimed", extra={"store": store})
                owned = OwnedStore(self._brokers, self.group, store, lease, version)
                self.owned[store] = owned
                self._tasks.add(owned.task)
                owned.task.add_done_callback(self._store_closed)

    def _store_closed(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self.wake()

    def _lose_database(self, error: Exception) -> None:
        if str(error) != str(self.error):
            is_bug = not isinstance(error, StoreError)
            fields = {"database": self.group.name, "reason": str(error)}
            _log.error("database.unavailable", extra=fields, exc_info=is_bug)
        if self._leases is not None:
            self._leases.close()
        self._leases, self.membership, self.error = None, None, error
        self._on_membership()


def quotas(members: Sequence[Member], store_count: int, stores_before: int = 0) -> dict[str, int]:
    """How many of a group's stores each node should own. `members` are oldest first.

    The stores are dealt out like cards, going on after the `stores_before` of earlier groups. Every
    node reads the same members from the group's own database, so they agree without talking, and
    whatever happens to the other databases.
    """
    staying = [member for member in members if not member.leaving]
    owners = [member for member in staying if not _is_cut_off(member, members)] or staying
    shares = dict.fromkeys((member.id for member in members), 0)
    for turn in range(stores_before, stores_before + store_count) if owners else ():
        shares[owners[turn % len(owners)].id] += 1
    return shares


def _is_cut_off(member: Member, members: Sequence[Member]) -> bool:
    """Whether most nodes could not get to a store that it owned."""
    without = [other for other in members if other is not member and member.id not in other.reaches]
    return 2 * len(without) > len(members)
