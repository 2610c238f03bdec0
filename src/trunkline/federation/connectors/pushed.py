"""Between a library that pushes messages and a runner that pulls them."""

import asyncio
from collections import deque
from collections.abc import Coroutine, Iterable
from typing import Any

from trunkline.federation.connectors import Delivery, Source


class PushedSource(Source):
    """It also owns a source's background work, whose failure `receive` raises."""

    def __init__(self) -> None:
        self._pushed: deque[Delivery] = deque()
        self._changed = asyncio.Event()
        self._emptied = asyncio.Event()
        self._failed = asyncio.Event()
        self._error: BaseException | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def put(self, deliveries: Iterable[Delivery]) -> None:
        self._pushed.extend(deliveries)
        self._changed.set()

    def fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self._failed.set()
        self._changed.set()

    async def receive(self, count_max: int) -> list[Delivery]:
        while not self._pushed and not self._error:
            self._changed.clear()
            await self._changed.wait()
        if self._error:
            raise self._error
        taken = [self._pushed.popleft() for _ in range(min(count_max, len(self._pushed)))]
        if not self._pushed:
            self._emptied.set()
        return taken

    async def watch(self) -> None:
        await self._failed.wait()
        assert self._error
        raise self._error

    async def emptied(self) -> None:
        while self._pushed:
            self._emptied.clear()
            await self._emptied.wait()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)
