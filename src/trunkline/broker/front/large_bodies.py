"""Bodies too large for a database row. They are written once, to the payload store.

A message keeps its other sections, and the body's key. The object is the encoded body sections
followed by their CRC-32, which is known only once they have streamed past.
"""

import asyncio
import uuid
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress

from zlib_ng.zlib_ng import crc32

from trunkline.amqp.errors import DecodeError
from trunkline.amqp.message import DATA, VALUE, section_at
from trunkline.broker.messages.incoming import Incoming, inspect
from trunkline.broker.messages.rendering import Delivery
from trunkline.payloads import PayloadMissing, PayloadStore, StoreUnavailable
from trunkline.servicebus.errors import BusError, Fault

INLINE_BYTES_MAX = 1 << 20
_CHECKSUM_BYTES = 4
# While an object in `holds_folder` is younger than this, the sweep deletes no body.
HOLD_MS = 600_000


class DamagedBody(BusError):
    def __init__(self, key: str, what: str) -> None:
        super().__init__(Fault.INTERNAL, f"The stored body {key} is {what}.")


class LargeBodies:
    def __init__(self, store: PayloadStore, folder: str) -> None:
        self.store = store
        self.folder = folder  # within the store; all that is in it belongs to this namespace
        self.in_memory = asyncio.Lock()  # held by a request that has a whole body in memory

    async def write(self, message: Incoming, chunks: AsyncIterable[bytes]) -> None:
        """Give a message that `split` made its body. It is durable when this returns."""
        key = f"{self.folder}/{uuid.uuid4().hex}"
        size = checksum = 0

        async def measured() -> AsyncIterator[bytes]:
            nonlocal size, checksum
            async for chunk in chunks:
                size += len(chunk)
                checksum = crc32(chunk, checksum)
                yield chunk
            yield checksum.to_bytes(_CHECKSUM_BYTES, "big")

        try:
            await self.store.put_async(key, measured())
        except StoreUnavailable as error:
            raise _unavailable(error) from error
        message.payload = key
        message.size += size

    async def inspect(self, data: bytes) -> Incoming:
        """Like `incoming.inspect`, for a message of any size that is in memory."""
        if len(data) <= INLINE_BYTES_MAX:
            return inspect(data)
        message, body = split(data)

        async def once() -> AsyncIterator[bytes]:
            yield body

        await self.write(message, once())
        return message

    async def read(self, key: str) -> AsyncIterator[bytes]:
        """Ends with an error if the body is damaged, so pass on nothing as complete before."""
        checksum = 0
        held = b""
        try:
            async for chunk in self.store.get_async(key):
                chunk = held + chunk
                chunk, held = chunk[:-_CHECKSUM_BYTES], chunk[-_CHECKSUM_BYTES:]
                checksum = crc32(chunk, checksum)
                yield chunk
        except PayloadMissing:
            raise DamagedBody(key, "missing") from None
        except StoreUnavailable as error:
            raise _unavailable(error) from error
        if held != checksum.to_bytes(_CHECKSUM_BYTES, "big"):
            raise DamagedBody(key, "damaged")

    async def whole(self, delivery: Delivery) -> bytes:
        if delivery.payload is None:
            return delivery.data
        return b"".join([delivery.data, *[chunk async for chunk in self.read(delivery.payload)]])

    async def discard(self, key: str) -> None:
        """For a body whose message was refused. If this fails, the sweep finds it."""
        with suppress(StoreUnavailable):
            await self.store.delete_async(key)


def holds_folder(folder: str) -> str:
    """Where a backup says that it has yet to copy bodies whose messages may be gone."""
    return f"{folder}.holds"


def split(start: bytes) -> tuple[Incoming, bytes]:
    """From the first bytes of a message: the sections before its body, and what follows them."""
    offset = 0
    try:
        while not (
            start[offset : offset + 2] == b"\x00\x53" and DATA <= start[offset + 2] <= VALUE
        ):
            offset = section_at(start, offset)[2]
    except (DecodeError, IndexError):
        raise BusError(
            Fault.TOO_LARGE, "The message is malformed, or too large in what precedes its body."
        ) from None
    return inspect(start[:offset]), start[offset:]


def _unavailable(error: StoreUnavailable) -> BusError:
    return BusError(Fault.BUSY, f"The payload store is unavailable: {error}")
