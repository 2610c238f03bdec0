"""A request's body that comes as a stream, and may be needed for a second namespace."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator

from trunkline.relay.errors import NotDelivered

# Above what socket buffers swallow before a relay's refusal is seen.
KEPT_BYTES_MAX = 16 * 1024 * 1024


class Upload:
    def __init__(self, source: AsyncIterable[bytes]) -> None:
        self._source = aiter(source)
        self._kept: list[bytes] = []
        self._taken_bytes = 0
        self._taking: asyncio.Future[bytes | None] | None = None

    def from_the_start(self) -> AsyncIterator[bytes]:
        if self._taken_bytes > KEPT_BYTES_MAX:
            raise NotDelivered("It was not tried: too much of the body has gone to send it again.")
        return self._chunks()

    def close(self) -> None:
        if self._taking:
            self._taking.cancel()

    async def _chunks(self) -> AsyncIterator[bytes]:
        for chunk in self._kept:
            yield chunk
        while (taken := await self._take()) is not None:
            yield taken

    async def _take(self) -> bytes | None:
        # Cancelling an attempt must not cancel the source, which would then seem to have ended.
        self._taking = self._taking or asyncio.ensure_future(anext(self._source, None))
        chunk = await asyncio.shield(self._taking)
        if chunk is not None:
            self._taking = None
            self._taken_bytes += len(chunk)
            self._kept.append(chunk)
            if self._taken_bytes > KEPT_BYTES_MAX:
                self._kept.clear()
        return chunk
