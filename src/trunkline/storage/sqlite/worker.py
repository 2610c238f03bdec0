"""The thread that makes every call on one store's file, so that only it waits for the disk.

The driver gives up the GIL for every statement, row and column. Beside a busy event loop the thread
would queue for it each time, for milliseconds. So the loop stands still while the thread computes,
as if it had made the call itself, and goes on as soon as the thread turns out to be waiting.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from trunkline.platforms import cpu_clock

T = TypeVar("T")

PATIENCE_S = 0.001  # most calls are over by then, a small commit on a quick disk included
_LOOK_S = 0.00025
_LOOKS_MAX = 60
_PAUSE_S_MAX = 0.1


class _Call:
    __slots__ = ("arguments", "done", "error", "future", "holding", "result", "work")

    def __init__(self, work: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.work = work
        self.arguments = arguments
        self.holding = threading.Lock()  # the event loop stands still while this is locked
        self.holding.acquire()
        self.future: asyncio.Future[None] | None = None
        self.done = False
        self.result: Any = None
        self.error: BaseException | None = None


class Worker:
    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        self._holding: threading.Lock | None = None
        self._maintenance: Callable[[], float] | None = None
        self._is_maintaining = False
        self._is_stopped = False
        # A daemon, so that a disk that never answers cannot keep the process from ending.
        thread = threading.Thread(target=self._work, name=name, daemon=True)
        thread.start()
        self._cpu_s = cpu_clock(thread)

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """If the caller is cancelled, the work is done all the same, before any later work."""
        if self._is_stopped:
            raise RuntimeError("The store is closed.")
        call = _Call(work, arguments)
        self._calls.put(call)
        is_free = call.holding.acquire(timeout=PATIENCE_S) or self._stand_by(call)
        if not call.done:
            await self._wait(call, is_free)
        if call.error is not None:
            raise call.error
        result: T = call.result
        return result

    def let_loop_go(self) -> None:
        """For work that has nothing more to do but wait for the disk."""
        holding, self._holding = self._holding, None
        if holding is not None:
            holding.release()

    def repeat(self, maintenance: Callable[[], float] | None) -> None:
        """Run `maintenance` between calls. It returns seconds until its next turn, never raises."""
        self._maintenance = maintenance

    def stop(self) -> None:
        self._is_stopped = True
        self._calls.put(None)

    async def stop_after(self, work: Callable[[], None]) -> None:
        if not self._is_stopped:
            try:
                await self.run(work)
            finally:
                self.stop()

    def _stand_by(self, call: _Call) -> bool:
        """Block the loop while the thread computes. Returns whether the thread let it go."""
        for _ in range(0 if self._is_maintaining else _LOOKS_MAX):
            before_s = self._cpu_s()
            if call.holding.acquire(timeout=_LOOK_S):
                return True
            if self._cpu_s() - before_s < _LOOK_S / 4:
                break
        return False

    async def _wait(self, call: _Call, is_free: bool) -> None:
        future = call.future = asyncio.get_running_loop().create_future()
        pause_s = PATIENCE_S
        while not (is_free or call.done):
            await asyncio.wait([future], timeout=pause_s)
            # The disk may have answered, and left the thread queuing for the GIL.
            is_free = call.done or self._stand_by(call)
            pause_s = min(1.5 * pause_s, _PAUSE_S_MAX)
        if not call.done:
            await future

    def _work(self) -> None:
        due_s = 0.0
        while self._serve(max(due_s - time.monotonic(), 0) if self._maintenance else None):
            if (maintenance := self._maintenance) and time.monotonic() >= due_s:
                self._is_maintaining = True
                due_s = maintenance() + time.monotonic()
                self._is_maintaining = False

    def _serve(self, timeout_s: float | None) -> bool:
        """Makes the next call, if one comes in time. False once it is stopped."""
        try:
            call = self._calls.get(timeout=timeout_s)
        except Empty:
            return True
        if call is None:
            return False
        self._holding = call.holding
        try:
            call.result = call.work(*call.arguments)
        except BaseException as error:
            call.error = error
        call.done = True  # before the future is read: the loop does these two the other way round
        self.let_loop_go()
        if (future := call.future) is not None:
            with suppress(RuntimeError):  # the loop has closed
                future.get_loop().call_soon_threadsafe(_finish, future)
        return True


def _finish(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
