"""Keeps the sweep from a snapshot's large bodies, even if their messages are completed since."""

import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from zlib import crc32

from trunkline.model.large_bodies import HOLD_MS, DamagedBody, LargeBodies, holds_folder, one_chunk
from trunkline.model.records import Copy
from trunkline.payloads import AsyncPayloadStore, StoreUnavailable
from trunkline.storage.backup.parts import BackupError, LargeBody

_RENEWAL_S = HOLD_MS / 1000 / 10
_HOLD_TEXT = b"A backup or a check was reading large bodies when this was written.\n"
_HINT = "If the server has --payloads, give the same here."


class HeldBodies:
    def __init__(
        self, store: AsyncPayloadStore | None, incarnation: str, verify_first: bool
    ) -> None:
        self._store = store
        self._incarnation = incarnation
        self._verify_first = verify_first
        self._hold_key = f"{holds_folder(incarnation)}/{uuid.uuid4().hex}"
        self._renewed_s: float | None = None
        self._is_whole: dict[str, bool] = {}

    async def hold(self) -> None:
        """Just after the snapshot is soon enough: the sweep leaves every body for 30 seconds."""
        await self._bodies().store.put_async(self._hold_key, one_chunk(_HOLD_TEXT))
        self._renewed_s = time.monotonic()

    async def renew(self) -> None:
        """Cheap to call often."""
        if self._renewed_s is not None and time.monotonic() - self._renewed_s > _RENEWAL_S:
            await self.hold()

    async def release(self) -> None:
        if self._renewed_s is not None:
            with suppress(StoreUnavailable):  # the hold runs out by itself
                await self._bodies().store.delete_async(self._hold_key)

    async def include(self, copy: Copy, is_suspect: bool) -> bool:
        """False if its body is known to be damaged or missing."""
        key = copy.payload or ""
        if key not in self._is_whole:
            verifies = is_suspect or self._verify_first
            self._is_whole[key] = not verifies or await self._verify(key)
        return self._is_whole[key]

    def included(self, progress: Callable[[int, int], None]) -> Iterator[LargeBody]:
        keys = [key for key, is_whole in self._is_whole.items() if is_whole]
        for done, key in enumerate(keys, 1):
            yield LargeBody(key, self._read(key))
            progress(done, len(keys))

    async def _verify(self, key: str) -> bool:
        try:
            async for _ in self._bodies().read(key):
                await self.renew()
        except DamagedBody:
            return False
        return True

    async def _read(self, key: str) -> AsyncIterator[bytes]:
        """The object as it is stored, with its checksum."""
        checksum = 0
        try:
            async for chunk in self._bodies().read(key):
                checksum = crc32(chunk, checksum)
                yield chunk
                await self.renew()
        except DamagedBody as error:
            raise BackupError(f"{error} {_HINT} Otherwise see `trunkline check`.") from None
        yield checksum.to_bytes(4, "big")

    def _bodies(self) -> LargeBodies:
        if self._store is None:
            raise BackupError(f"The namespace has large bodies, which are not here. {_HINT}")
        return LargeBodies(self._store, self._incarnation)
