"""What is loaded when the first connection needs it, while the server goes on serving."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_log = logging.getLogger(__name__)


class Late(Generic[T]):
    """Stands for the function that `load` returns. `load` should do its imports on a thread."""

    def __init__(self, load: Callable[[], Awaitable[Callable[[], T]]]) -> None:
        self._load = load
        self._function: Callable[[], T] | None = None
        self._loading: asyncio.Task[None] | None = None

    @property
    def is_loaded(self) -> bool:
        return self._function is not None

    def __call__(self) -> T:
        if self._function is None:
            raise RuntimeError("It is not loaded yet.")
        return self._function()

    async def load_now(self) -> None:
        """For a start, which should fail if this does."""
        self._function = self._function or await self._load()

    def load(self) -> asyncio.Task[None]:
        """If that fails, as it may with no file descriptor left, the next call tries again."""
        if self._loading is None or self._loading.done():
            self._loading = asyncio.create_task(self._try())
        return self._loading

    async def finish_loading(self) -> None:
        if self._loading is not None:
            await self._loading

    async def _try(self) -> None:
        try:
            await self.load_now()
        except Exception:
            _log.exception("connection.not_prepared")
