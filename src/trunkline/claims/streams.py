"""The stages between a payload and its stored bytes. Each holds about one chunk in memory."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from trunkline.claims.errors import ClaimError, Reason
from trunkline.payloads import CHUNK_BYTES

SEGMENT_BYTES = 64 * 1024
_TAG_BYTES = 16
_GZIP_FORMAT = 31
_GZIP_LEVEL = 3


class Digester:
    """Counts and hashes what passes through it."""

    def __init__(self, chunks: Iterable[bytes], *, hashing: bool = True) -> None:
        self.size = 0
        self._chunks = iter(chunks)
        self._hashing = hashing
        self._hash = hashlib.sha256()

    def __iter__(self) -> "Digester":
        return self

    def __next__(self) -> bytes:
        chunk = next(self._chunks)
        self.size += len(chunk)
        if self._hashing:
            self._hash.update(chunk)
        return chunk

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()


def verified(chunks: Iterable[bytes], size: int, sha256: str | None = None) -> Iterator[bytes]:
    """Raises as soon as there is too much, and at the end if anything else is wrong."""
    digester = Digester(chunks, hashing=sha256 is not None)
    for chunk in digester:
        if digester.size > size:
            raise ClaimError(Reason.ALTERED, f"the payload has more than the {size} bytes claimed")
        yield chunk
    if digester.size < size:
        raise ClaimError(Reason.ALTERED, f"the payload has {digester.size} bytes, not {size}")
    if sha256 is not None and digester.sha256 != sha256:
        raise ClaimError(Reason.ALTERED, "the payload's SHA-256 is not the one in the claim")


def compress(chunks: Iterable[bytes]) -> Iterator[bytes]:
    deflater = zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP_FORMAT)
    yield from filter(None, map(deflater.compress, chunks))
    yield deflater.flush()


def decompress(chunks: Iterable[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(_GZIP_FORMAT)
    for chunk in chunks:
        try:
            while inflated := inflater.decompress(chunk, CHUNK_BYTES):
                chunk = inflater.unconsumed_tail
                yield inflated
        except zlib.error as error:
            raise ClaimError(Reason.ALTERED, f"the payload is not gzip: {error}") from None
        if inflater.unused_data:
            raise ClaimError(Reason.ALTERED, "other bytes follow the payload's gzip stream")
    if not inflater.eof:
        raise ClaimError(Reason.ALTERED, "the payload's gzip stream is cut short")


def encrypt(chunks: Iterable[bytes], key: bytes) -> Iterator[bytes]:
    cipher = AESGCM(key)
    for nonce, segment in _segments(chunks, SEGMENT_BYTES):
        yield cipher.encrypt(nonce, segment, None)


def decrypt(chunks: Iterable[bytes], key: bytes) -> Iterator[bytes]:
    cipher = AESGCM(key)
    for nonce, segment in _segments(chunks, SEGMENT_BYTES + _TAG_BYTES):
        try:
            yield cipher.decrypt(nonce, segment, None)
        except InvalidTag:
            raise ClaimError(Reason.ALTERED, "the payload fails its encryption's check") from None


def _segments(chunks: Iterable[bytes], size: int) -> Iterator[tuple[bytes, bytes]]:
    """The nonce holds each segment's place and marks the last, so none can be moved or cut."""
    index, pending = 0, b""
    for chunk in chunks:
        pending += chunk
        start = 0
        while len(pending) - start > size:
            yield index.to_bytes(11) + b"\0", pending[start : start + size]
            index, start = index + 1, start + size
        pending = pending[start:]
    yield index.to_bytes(11) + b"\1", pending
