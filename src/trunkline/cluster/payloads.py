"""Large bodies in a cluster. Any node may be asked for any of them, so all need the same store.

That is the one that --payloads names, or else the catalogue's database. A cluster can go from the
second to the first while it runs, and what it has in the database stays there until it is swept.
"""

import uuid
from collections.abc import AsyncIterable, AsyncIterator
from typing import Protocol

from trunkline.model.large_bodies import one_chunk
from trunkline.model.leases import SharedValues
from trunkline.payloads import (
    AsyncPayloadStore,
    PayloadMissing,
    PayloadStore,
    Stored,
    StoreUnavailable,
)
from trunkline.servicebus.errors import BusError

# Shared values. Each says that a store is in use.
_PROOF = "payload-proof"  # the key of an object that the first node put in the named store
IN_DATABASE = "payloads-in-database"


class UnsharedPayloads(Exception):
    pass


class DatabasePayloads(AsyncPayloadStore, Protocol):
    async def create(self) -> None: ...

    async def require(self, upgrade: bool) -> None:
        """Raises StoreError if it is not there, or has a newer format."""


class ClusterPayloads:
    """Implements `AsyncPayloadStore`, for a cluster that has or had its bodies in the database."""

    def __init__(
        self, given: PayloadStore | None, in_database: AsyncPayloadStore, values: SharedValues
    ) -> None:
        self._given = given
        self._stores: list[AsyncPayloadStore] = [given, in_database] if given else [in_database]
        self._values = values
        self.put_buffer_bytes = self._stores[0].put_buffer_bytes

    async def put_async(self, key: str, chunks: AsyncIterable[bytes]) -> None:
        await self._stores[0].put_async(key, chunks)

    async def get_async(self, key: str) -> AsyncIterator[bytes]:
        has_begun = False
        for store in self._stores:
            try:
                async for chunk in store.get_async(key):
                    has_begun = True
                    yield chunk
                return
            except PayloadMissing:
                if has_begun:
                    raise
        await self._require_no_other_store()
        raise PayloadMissing(f"{key} does not exist")

    async def list_async(self, folder: str = "") -> AsyncIterator[Stored]:
        for store in self._stores:
            async for stored in store.list_async(folder):
                yield stored

    async def delete_async(self, key: str) -> None:
        for store in self._stores:
            await store.delete_async(key)

    async def _require_no_other_store(self) -> None:
        """A body that another node has put there must not be taken for lost."""
        try:
            if self._given is None and await self._values.shared(_PROOF) is not None:
                raise StoreUnavailable("the cluster has a store for large bodies: give --payloads")
        except BusError as error:
            raise StoreUnavailable(error.description) from None


async def shared_payloads(
    given: PayloadStore | None, in_database: DatabasePayloads, values: SharedValues
) -> AsyncPayloadStore:
    """The store for a node."""
    # Each kind is recorded before the other is looked for. So of two nodes that start at once
    # with different settings, one notices.
    if given is None:
        await _require_no_proof(values)
        if await values.shared(IN_DATABASE) is None:
            await in_database.create()
            await values.share(IN_DATABASE, b"")
        await _require_no_proof(values)
    else:
        await _require_proof(given, values)
        if await values.shared(IN_DATABASE) is None:
            return given
    await in_database.require(upgrade=True)
    return ClusterPayloads(given, in_database, values)


async def recorded_payloads(
    given: PayloadStore | None, in_database: DatabasePayloads, values: SharedValues
) -> AsyncPayloadStore | None:
    """The store for a backup or a check, which change nothing. None if it has to be given."""
    if await values.shared(IN_DATABASE) is None:
        return given
    await in_database.require(upgrade=False)
    return ClusterPayloads(given, in_database, values)


async def _require_no_proof(values: SharedValues) -> None:
    if await values.shared(_PROOF) is not None:
        raise UnsharedPayloads("This cluster has a store for large bodies. Give --payloads.")


async def _require_proof(given: PayloadStore, values: SharedValues) -> None:
    """That it is the cluster's store. Its URL proves nothing: it may be a local disk."""
    try:
        proof = await values.shared(_PROOF) or await _offer_proof(given, values)
        async for _ in given.get_async(proof.decode()):
            pass
    except (PayloadMissing, StoreUnavailable) as error:
        raise UnsharedPayloads(
            f"--payloads {given.url} is not the store that the cluster's nodes share, or cannot "
            f"be used: {error}. Use S3, Azure Blob Storage or a folder that all nodes mount."
        ) from None


async def _offer_proof(store: PayloadStore, values: SharedValues) -> bytes:
    text = b"Trunkline's nodes know their shared store by this object. Do not delete it.\n"
    key = f"cluster-{uuid.uuid4().hex}"
    await store.put_async(key, one_chunk(text))
    proof = await values.share(_PROOF, key.encode())
    if proof != key.encode():
        await store.delete_async(key)
    return proof
