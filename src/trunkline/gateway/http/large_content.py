"""What a large body holds, without its AMQP wrapping, and without holding it in memory."""

import asyncio
import codecs
from collections.abc import AsyncIterator
from typing import Literal

from trunkline.amqp.errors import DecodeError
from trunkline.amqp.message import DATA, FOOTER, VALUE
from trunkline.gateway.chunks import ChunkReader
from trunkline.model.large_bodies import LargeBodies

_BINARY, _STRING = 0xA0, 0xA1
_SECTIONS_PER_TURN = 128


class LargeContent:
    """A body that is neither data nor one piece of text or binary stays `encoded`."""

    def __init__(self, bodies: LargeBodies, key: str) -> None:
        self.kind: Literal["data", "text", "binary", "encoded"] = "data"
        self.size = 0
        self.is_utf8 = True
        self.has_footer = False
        self.sections = 0
        self._bodies = bodies
        self._key = key

    async def survey(self) -> None:
        """Fills in the attributes. It reads the whole body, and so finds any damage."""
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            async for piece in self._unwrapped():
                self.size += len(piece)
                self.is_utf8 = self.is_utf8 and _decodes(decoder, piece)
            self.is_utf8 = self.is_utf8 and not decoder.getstate()[0]
        except DecodeError:
            self.kind, self.size = "encoded", await self._bodies.measure(self._key)

    def pieces(self) -> AsyncIterator[bytes]:
        return self._bodies.read(self._key) if self.kind == "encoded" else self._unwrapped()

    async def _unwrapped(self) -> AsyncIterator[bytes]:
        chunks = self._bodies.read(self._key)
        reader = ChunkReader(chunks)
        sections = 0
        while await reader.peek(1):
            descriptor, code = await reader.read(3), (await reader.read(1))[0]
            section = descriptor[2] if descriptor.startswith(b"\x00\x53") else None
            kind = code & 0xEF
            if section == FOOTER:
                self.has_footer = True
                async for _ in chunks:  # to the checksum
                    pass
                return
            if section == VALUE and kind in (_BINARY, _STRING) and not sections:
                self.kind = "text" if kind == _STRING else "binary"
            elif (section, kind, self.kind) != (DATA, _BINARY, "data"):
                raise DecodeError("The body is not data, text or binary.")
            size = int.from_bytes(await reader.read(4 if code & 0x10 else 1))
            async for piece in reader.pieces(size):
                yield piece
            self.sections = sections = sections + 1
            if sections % _SECTIONS_PER_TURN == 0:
                await asyncio.sleep(0)


def _decodes(decoder: codecs.IncrementalDecoder, piece: bytes) -> bool:
    try:
        decoder.decode(piece)
    except UnicodeDecodeError:
        return False
    return True
