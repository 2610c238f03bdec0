"""Bodies too large for a database row. They are written once, to the payload store.

A message keeps its other sections, and the body's key. The object is the encoded body sections
followed by their CRC-32, which is known only once they have streamed past.
"""

import uuid
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress

from zlib_ng.zlib_ng import crc32

from trunkline.amqp.errors import DecodeError
from trunkline.amqp.message import DATA, VALUE, section_at
from trunkline.model.messages.incoming import Incoming, inspect
from trunkline.payloads import AsyncPayloadStore, PayloadMissing, StoreUnavailable
from trunkline.payloads.store import CHUNK_BYTES
from trunkline.servicebus.errors import BusError, Fault

INLINE_BYTES_MAX = 1 << 20
PIECE_BYTES = 128 * 1024  # a body is read in pieces of this size
READ_BYTES = CHUNK_BYTES + 2 * PIECE_BYTES  # the memory that reading one takes
_HEAD_BYTES_MAX = 512 * 1024
_CHECKSUM_BYTES = 4
# While an object in `holds_folder` is younger than this, the sweep deletes no body.
HOLD_MS = 600_000


class DamagedBody(BusError):
    def __init__(self, key: str, what: str) -> None:
        super().__init__(Fault.INTERNAL, f"The stored body {key} is {what}.")


class LargeBodies:
    def __init__(self, store: AsyncPayloadStore, folder: str) -> None:
        self.store = store
        self.folder = folder  # within the store; all that is in it belongs to this namespace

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

    async def store_message(self, chunks: AsyncIterator[bytes]) -> Incoming:
        """Like `inspect`, for a large message as it arrives."""
        start = bytearray()
        while len(start) < _HEAD_BYTES_MAX and (chunk := await anext(chunks, None)) is not None:
            start += chunk
        message, first = split(bytes(start))
        waiting = [first]
        start, chunk, first = bytearray(), None, b""  # or they would stay for as long as it takes

        async def body() -> AsyncIterator[bytes]:
            yield waiting.pop()
            async for chunk in chunks:
                yield chunk

        await self.write(message, body())
        return message

    async def inspect(self, data: bytes) -> Incoming:
        """Like `incoming.inspect`, for a message of any size that is in memory."""
        if len(data) <= INLINE_BYTES_MAX:
            return inspect(data)
        message, body = split(data)
        await self.write(message, one_chunk(body))
        return message

    async def read(self, key: str) -> AsyncIterator[bytes]:
        """Ends with an error if the body is damaged, so pass on nothing as complete before."""
        checksum = 0
        held = b""
        try:
            async for chunk in self.store.get_async(key):
                for start in range(0, len(chunk), PIECE_BYTES):
                    piece = held + chunk[start : start + PIECE_BYTES]
                    piece, held = piece[:-_CHECKSUM_BYTES], piece[-_CHECKSUM_BYTES:]
                    checksum = crc32(piece, checksum)
                    yield piece
        except PayloadMissing:
            raise DamagedBody(key, "missing") from None
        except StoreUnavailable as error:
            raise _unavailable(error) from error
        if held != checksum.to_bytes(_CHECKSUM_BYTES, "big"):
            raise DamagedBody(key, "damaged")

    async def measure(self, key: str) -> int:
        """Its size. This reads it all, so damage is found before any of it is promised."""
        size = 0
        async for piece in self.read(key):
            size += len(piece)
        return size

    async def discard(self, key: str) -> None:
        """For a body whose message was refused. If this fails, the sweep finds it."""
        with suppress(StoreUnavailable):
            await self.store.delete_async(key)


async def one_chunk(data: bytes) -> AsyncIterator[bytes]:
    yield data


def holds_folder(folder: str) -> str:
    """Where a backup says that it has yet to copy bodies whose messages may be gone."""
    return f"{folder}.holds"


def split(start: bytes) -> tuple[Incoming, bytes]:
    """From the first bytes of a message: the sections before its body, and what follows them."""
    offset = body_offset(start)
    return inspect(start[:offset]), start[offset:]


def body_offset(start: bytes) -> int:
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
    return offset


def _unavailable(error: StoreUnavailable) -> BusError:
    return BusError(Fault.BUSY, f"The payload store is unavailable: {error}")
