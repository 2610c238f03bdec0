"""Payloads as files, on a local disk or a shared mount."""

import contextlib
import errno
import os
import secrets
from collections.abc import AsyncIterable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from trunkline import platforms
from trunkline.payloads.store import (
    CHUNK_BYTES,
    PayloadMissing,
    PayloadStore,
    Stored,
    StoreUnavailable,
    checked_key,
)

# An empty folder that keeps a store in use from looking like a mount point with nothing mounted.
_MARKER = ".trunkline"
_CREATE_ATTEMPTS = 5
# A whole object written out at once would hold up the stores' commits on the same disk.
_UNSYNCED_BYTES_MAX = 4 << 20


class FolderStore(PayloadStore):
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(os.path.abspath(os.path.expanduser(root)))
        self.url = self.root.as_uri().removesuffix("/")
        self._marked = False

    def put(self, key: str, chunks: Iterable[bytes]) -> None:
        file = self._begin(key)
        try:
            for chunk in chunks:
                self._write(file, chunk)
            self._commit(file, key)
        except BaseException:
            _discard(file)
            raise

    async def put_async(self, key: str, chunks: AsyncIterable[bytes]) -> None:
        file = await self._in_thread(self._begin, key)
        try:
            async for chunk in chunks:
                await self._in_thread(self._write, file, chunk)
            await self._in_thread(self._commit, file, key)
        except BaseException:
            await self._in_thread(_discard, file)
            raise

    def get(self, key: str, *, e_tag: str | None = None) -> Iterator[bytes]:
        with self._reporting():
            try:
                file = self._path(key).open("rb", buffering=0)
            except OSError as error:
                is_absent = isinstance(error, FileNotFoundError | NotADirectoryError)
                if not (is_absent or os.path.isdir(self.root / key)):
                    raise
                self._require_mounted()
                raise PayloadMissing(f"{self.url_of(key)} does not exist") from None
            with file:
                while chunk := file.read(CHUNK_BYTES):
                    yield chunk

    def list(self, folder: str = "") -> Iterator[Stored]:
        with self._reporting():
            if not (folder and self._path(folder).is_dir()):
                self._require_mounted()
            yield from self._walk(folder)

    def delete(self, key: str) -> None:
        with self._reporting():
            self._path(key).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # The first folder that is not empty ends it.
            for folder in Path(key).parents[:-1]:
                (self.root / folder).rmdir()

    def create(self) -> None:
        """Makes the folder now. Otherwise the first put does."""
        with self._reporting():
            if not (self.root / _MARKER).is_dir():
                if self._marked:
                    raise StoreUnavailable(f"{self.url} has gone: is it still mounted?")
                made = [path for path in (self.root, *self.root.parents) if not path.exists()]
                (self.root / _MARKER).mkdir(parents=True, exist_ok=True)
                for path in (self.root / _MARKER, *made):
                    platforms.sync_folder(path.parent)
            self._marked = True

    def key_at(self, url: str) -> str | None:
        key = super().key_at(url)
        return key if key is not None and self._contains(self.root / key) else None

    def _contains(self, path: Path) -> bool:
        return platforms.real_path(path).is_relative_to(platforms.real_path(self.root))

    def _path(self, key: str) -> Path:
        path = self.root / checked_key(key)
        if not all(map(platforms.can_name_file, key.split("/"))):
            raise PayloadMissing(f"{self.url_of(key)} is no name for a file on this system")
        if not self._contains(path):
            raise PayloadMissing(f"{self.url_of(key)} is a link that leads out of the store")
        return path

    def _begin(self, key: str) -> BinaryIO:
        path = self._path(key)
        self.create()
        with self._reporting():
            for _ in range(_CREATE_ATTEMPTS - 1):
                # A delete may remove the folder, still empty, between the two steps.
                with contextlib.suppress(FileNotFoundError):
                    return _create_beside(path)
            return _create_beside(path)

    def _write(self, file: BinaryIO, chunk: bytes) -> None:
        with self._reporting():
            file.write(chunk)
            if file.tell() % _UNSYNCED_BYTES_MAX < len(chunk):
                file.flush()
                platforms.sync_file(file.fileno())

    def _commit(self, file: BinaryIO, key: str) -> None:
        with self._reporting():
            _sync_and_rename(file, self.root / key)
            # Every level, since whoever made a folder may have died before syncing its parent.
            for folder in Path(key).parents:
                platforms.sync_folder(self.root / folder)

    def _walk(self, folder: str) -> Iterator[Stored]:
        with contextlib.suppress(FileNotFoundError), os.scandir(self.root / folder) as entries:
            for entry in entries:
                key = f"{folder}/{entry.name}" if folder else entry.name
                if entry.is_dir(follow_symlinks=False):
                    yield from self._walk(key)
                elif entry.is_file(follow_symlinks=False):
                    with contextlib.suppress(FileNotFoundError):
                        status = entry.stat()
                        yield Stored(key, status.st_size, status.st_mtime_ns // 1_000_000)

    def _require_mounted(self) -> None:
        with os.scandir(self.root) as entries:
            if next(entries, None) is None:
                raise StoreUnavailable(f"{self.url} is empty and never held a payload: mounted?")

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise PayloadMissing(f"{self.url} cannot hold so long a name") from error
            raise StoreUnavailable(f"{self.url}: {error}") from error


def write_durably(path: Path, chunks: Iterable[bytes]) -> None:
    """Does for any file what a put does for a payload."""
    file = _create_beside(path)
    try:
        file.writelines(chunks)
        _sync_and_rename(file, path)
    except BaseException:
        _discard(file)
        raise
    platforms.sync_folder(path.parent)


def _create_beside(path: Path) -> BinaryIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    return open(f"{path}.{secrets.token_hex(4)}.partial", "xb")


def _sync_and_rename(file: BinaryIO, path: Path) -> None:
    file.flush()
    platforms.sync_file(file.fileno())
    file.close()
    platforms.replace_file(file.name, path)


def _discard(file: BinaryIO) -> None:
    with contextlib.suppress(OSError):
        file.close()
    with contextlib.suppress(OSError):
        os.unlink(file.name)
