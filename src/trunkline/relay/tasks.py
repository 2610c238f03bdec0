"""Background work that has an owner."""

import asyncio
import logging
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_log = logging.getLogger(__name__)


async def within(timeout_s: float, work: Awaitable[T]) -> T:
    """Before Python 3.12, `asyncio.wait_for` starts a task and can swallow a cancellation."""
    async with asyncio.timeout(timeout_s):
        return await work


class Tasks:
    """Unlike in a task group, one that fails does not end the others."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._done)
        return task

    async def close(self, grace_s: float = 0) -> None:
        deadline_s = asyncio.get_running_loop().time() + grace_s
        while self._running and (left_s := deadline_s - asyncio.get_running_loop().time()) > 0:
            await asyncio.wait(self._running, timeout=left_s)
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _done(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, ConnectionError):  # peers come and go
            _log.error("relay.failed", exc_info=error)
