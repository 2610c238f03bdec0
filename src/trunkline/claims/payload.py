"""A payload's bytes, in memory or in a file."""

import io
import os
import secrets
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, BinaryIO

from trunkline.claims.claim import Claim
from trunkline.claims.foreign import Blob
from trunkline.payloads import CHUNK_BYTES
from trunkline.payloads.folder import write_durably
from trunkline.platforms import give_name, open_nameless, sync_file, sync_folder

_IN_MEMORY_BYTES_MAX = 1024 * 1024


class Payload:
    """It can be read any number of times. Only `read` takes it all into memory."""

    #: The claim, or the blob that an event announced, which this payload was fetched for.
    origin: Claim | Blob | None = None

    def __init__(self, size: int, opener: Callable[[], BinaryIO]) -> None:
        self.size = size
        self._opener = opener
        self._spool: Spool | None = None

    @classmethod
    def of(cls, source: "PayloadLike") -> "Payload":
        if isinstance(source, Payload):
            return source
        if isinstance(source, bytes):
            return cls(len(source), lambda: io.BytesIO(source))
        if not isinstance(source, os.PathLike):
            raise TypeError(f"a payload is bytes or a Path, not {type(source).__name__}")
        path = Path(source).absolute()
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a regular file")
        return cls(path.stat().st_size, lambda: path.open("rb"))

    @classmethod
    def spool(cls, chunks: Iterable[bytes], folder: str | os.PathLike[str] | None) -> "Payload":
        """Reads a stream to its end. A long one goes to a file that a crash leaves nothing of."""
        source = iter(chunks)
        head, complete = read_head(source, _IN_MEMORY_BYTES_MAX)
        if complete:
            return cls.of(head)
        spool = Spool(chain([head], source), folder)
        payload = cls(spool.size, spool.open)
        payload._spool = spool
        return payload

    def open(self) -> BinaryIO:
        """A seekable file, to be closed by the caller."""
        return self._opener()

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def chunks(self) -> Iterator[bytes]:
        with self.open() as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file, whole or not at all, and syncs it: the message can then be completed."""
        if not (self._spool and self._spool.move_to(Path(path))):
            write_durably(Path(path), self.chunks())

    def __repr__(self) -> str:
        return f"Payload(size={self.size})"


PayloadLike = bytes | os.PathLike[str] | Payload


def read_head(chunks: Iterator[bytes], size_max: int) -> tuple[bytes, bool]:
    """Reads until it has more than `size_max` bytes, and says whether the stream ended first."""
    head, size = [], 0
    for chunk in chunks:
        head.append(chunk)
        if (size := size + len(chunk)) > size_max:
            break
    return b"".join(head), size <= size_max


class Spool:
    """A downloaded payload in a file with no name, so that a crash leaves nothing behind."""

    def __init__(self, chunks: Iterable[bytes], folder: str | os.PathLike[str] | None) -> None:
        self.file = _nameless_file(folder or tempfile.gettempdir())
        weakref.finalize(self, self.file.close)
        self.lock = threading.Lock()
        self.file.writelines(chunks)
        self.file.flush()
        self.size = self.file.tell()
        self._named = False

    def open(self) -> BinaryIO:
        return io.BufferedReader(_Reader(self))

    def move_to(self, path: Path) -> bool:
        """Gives the file a name, which saves copying it. False where the system cannot."""
        partial = f"{path}.{secrets.token_hex(4)}.partial"
        descriptor = self.file.fileno()
        if self._named or not give_name(descriptor, partial):
            return False
        self._named = True
        try:
            sync_file(descriptor)
            os.replace(partial, path)
        except BaseException:
            os.unlink(partial)
            raise
        sync_folder(path.parent)
        return True


def _nameless_file(folder: str | os.PathLike[str]) -> IO[bytes]:
    # tempfile would add O_EXCL, which forbids a name for good.
    if (descriptor := open_nameless(folder)) is not None:
        return open(descriptor, "r+b")
    return tempfile.TemporaryFile(dir=folder)


class _Reader(io.RawIOBase):
    """A position of its own in a file that has no name to be opened by again."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._spool.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        with self._spool.lock:
            self._spool.file.seek(self._position)
            count: int = self._spool.file.readinto(buffer)  # type: ignore[attr-defined]
        self._position += count
        return count

    def readall(self) -> bytes:
        with self._spool.lock:
            self._spool.file.seek(self._position)
            data = self._spool.file.read()
        self._position += len(data)
        return data
