"""Leases for the workers of one server, whose stores are files in its data folder.

A lease is a lock on a file beside the store, so it ends with its process and needs no fencing. It
is kept until the store is closed, even if the owner has given it up for late. Members are listed on
the `Board`.

Each store has a *home* worker, and is kept for that one while it starts. So a start, or a killed
worker's replacement, moves no store twice.
"""

import threading
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any, Self, cast

from trunkline.cluster.board import Board, Stage
from trunkline.cluster.file_lock import FileLock
from trunkline.model.leases import DatabaseCondition, Lease, LeasedStore, Member, Membership
from trunkline.model.store import Store, StoreError


class FileLeases:
    """Implements `StoreGroup`, and its `Leases` too."""

    def __init__(
        self,
        name: str,
        locks: Sequence[FileLock],
        open_store: Callable[[int], Awaitable[Store]],
        board: Board,
        worker: int,
    ) -> None:
        self.name = name
        self.stores: Sequence[int] = range(len(locks))
        self.condition = DatabaseCondition()
        self._locks = locks
        self._open_store = open_store
        self._board = board
        self._worker = worker
        self._member: Member | None = None
        self._leases: dict[int, str] = {}  # their ids, by store
        self._open: set[int] = set()
        self._mutex = threading.Lock()  # `stall_renewal` has a thread

    async def open_leases(self, timeout_s: float) -> Self:
        return self

    async def open_store(self, index: int, lease: Lease) -> LeasedStore:
        if self._leases.get(index) != lease.id:
            raise StoreError(f"The lease on store {index} has ended.")
        self._open.add(index)
        try:
            store = await self._open_store(index)
        except BaseException:
            self._closed(index)
            raise
        self._board.epochs[index] += 1
        leased = _LockedStore(store, self._board.epochs[index], partial(self._closed, index))
        return cast(LeasedStore, leased)

    async def renew(self, member: Member, lease_ids: Sequence[str], duration_s: float) -> set[str]:
        with self._mutex:
            self._member = member
            versions = self._board.catalogue_versions
            for store in self._leases:
                versions[store] = max(versions[store], member.catalogue_version)
            self._publish()
            return set(self._leases.values())

    async def membership(self) -> Membership:
        board, members = self._board, []
        owners: dict[int, str | None] = dict.fromkeys(self.stores)
        for note in filter(None, map(board.members.get, board.workers)):
            member = Member(*note["member"])
            members.append(member)
            owners |= dict.fromkeys(note["stores"], member.id)
        return Membership(members, owners, {store: board.epochs[store] for store in self.stores})

    async def claim(self, store: int, node: str, lease_id: str, duration_s: float) -> int | None:
        board = self._board
        home = store % len(board.workers)
        is_kept = home != self._worker and Stage.STARTING <= board.stages[home] < Stage.JOINED
        is_busy = store in self._open or store in self._leases
        if is_kept or is_busy or board.is_stopping.value or not self._locks[store].try_lock():
            return None
        with self._mutex:
            self._leases[store] = lease_id
            self._publish()
        return int(board.catalogue_versions[store])

    async def release(self, lease_id: str) -> None:
        with self._mutex:
            for store in [store for store, held in self._leases.items() if held == lease_id]:
                del self._leases[store]
                self._unlock_if_unused(store)
            self._publish()

    async def leave(self, node: str) -> None:
        with self._mutex:
            self._member = None
            self._publish()

    def close(self) -> None:
        pass

    def _publish(self) -> None:
        note = self._member and {"member": astuple(self._member), "stores": list(self._leases)}
        self._board.members.put(self._worker, note)

    def _closed(self, store: int) -> None:
        self._open.discard(store)
        self._unlock_if_unused(store)

    def _unlock_if_unused(self, store: int) -> None:
        if store not in self._open and store not in self._leases:
            self._locks[store].unlock()


class _LockedStore:
    disconnected = False

    def __init__(self, store: Store, epoch: int, on_close: Callable[[], None]) -> None:
        self.epoch = epoch
        self._store = store
        self._on_close = on_close

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def abort(self, why: str) -> None:
        """What it is doing may finish, since nobody else can open the store before it closes."""

    async def close(self) -> None:
        await self._store.close()
        self._on_close()
