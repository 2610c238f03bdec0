"""What every payload store promises.

A put is atomic and durable: once it returns the object survives a power cut, and until then no
reader sees a part of it. "Missing" is said only by a store that is there and answers. Every other
failure is `StoreUnavailable`, because callers give up on the first and retry the second.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Protocol, TypeVar
from urllib.parse import quote, unquote

T = TypeVar("T")

CHUNK_BYTES = 1024 * 1024
_THREADS_MAX = 8
_LIST_PAGE = 1000


class StoreUnavailable(Exception):
    """The store is down, full or refusing access. A later attempt may succeed."""


class PayloadMissing(Exception):
    """The store answered, and has no such object."""


class PayloadChanged(Exception):
    """The object is no longer the version that was asked for."""


@dataclass(frozen=True, slots=True)
class Stored:
    key: str
    size: int
    modified_ms: int


def is_key(text: str) -> bool:
    """Whether it names something inside a store, on every kind of store and system."""
    return not any(character < " " or character in "\\\x7f" for character in text) and all(
        segment not in ("", ".", "..") for segment in text.split("/")
    )


def checked_key(key: str) -> str:
    if not is_key(key):
        raise ValueError(f"{key!r} is not a relative path inside the store")
    return key


class AsyncPayloadStore(Protocol):
    """The part of a `PayloadStore` that a server uses."""

    @property
    def put_buffer_bytes(self) -> int: ...

    async def put_async(self, key: str, chunks: AsyncIterable[bytes]) -> None: ...

    def get_async(self, key: str) -> AsyncIterator[bytes]: ...

    def list_async(self, folder: str = "") -> AsyncIterator[Stored]: ...

    async def delete_async(self, key: str) -> None: ...


class PayloadStore(ABC):
    """Methods block, and may be called from any thread. Each has a twin for asyncio."""

    url: str
    """Names the store to other machines. It holds no credential and has no final slash."""

    put_buffer_bytes = 0
    """How much of an object a put keeps in memory, besides the latest chunk."""

    @abstractmethod
    def put(self, key: str, chunks: Iterable[bytes]) -> None:
        """Stores or replaces an object. An error raised by `chunks` passes through unchanged."""

    @abstractmethod
    async def put_async(self, key: str, chunks: AsyncIterable[bytes]) -> None: ...

    @abstractmethod
    def get(self, key: str, *, e_tag: str | None = None) -> Iterator[bytes]:
        """The object, about CHUNK_BYTES at a time. Errors come when it is iterated.

        `e_tag` insists on one version. A folder has no such tags, and ignores it.
        """

    @abstractmethod
    def list(self, folder: str = "") -> Iterator[Stored]:
        """Everything below `folder`, in no order.

        What an interrupted put left behind may be listed too, under its key plus a suffix, so
        that whoever collects orphans can delete it.
        """

    @abstractmethod
    def delete(self, key: str) -> None:
        """Deleting what is not there is no error."""

    def read(self, key: str) -> bytes:
        return b"".join(self.get(key))

    async def get_async(self, key: str) -> AsyncIterator[bytes]:
        chunks = self.get(key)
        while (chunk := await self._in_thread(next, chunks, None)) is not None:
            yield chunk

    async def list_async(self, folder: str = "") -> AsyncIterator[Stored]:
        listing = self.list(folder)
        while page := await self._in_thread(lambda: tuple(islice(listing, _LIST_PAGE))):
            for stored in page:
                yield stored

    async def delete_async(self, key: str) -> None:
        await self._in_thread(self.delete, key)

    def url_of(self, key: str) -> str:
        return f"{self.url}/{quote(key)}"

    def key_at(self, url: str) -> str | None:
        """The key that an object's URL names, or None if it lies outside this store."""
        inside, text = unquote(self.url) + "/", unquote(url)
        key = text.removeprefix(inside)
        return key if text.startswith(inside) and is_key(key) else None

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        """Its own: if it hangs, the event loop's shared threads stay free for other work."""
        return ThreadPoolExecutor(_THREADS_MAX, "payloads")

    def _in_thread(self, work: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"
