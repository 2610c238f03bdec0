"""How one policy serves both threads and asyncio.

A policy is written once, as coroutines that await only each other and a `Runtime`. Under
`ASYNCIO` they are ordinary coroutines. Under `THREADS` each method of the runtime blocks where it
would have suspended, so `run` takes a coroutine from start to end on the caller's own thread,
with no event loop.

Because of `THREADS`, a policy cannot assume that the code between two awaits runs alone.
"""

import asyncio
import contextlib
import inspect
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

T = TypeVar("T")
P = ParamSpec("P")


def run(work: Coroutine[Any, Any, T]) -> T:
    """Runs a policy's coroutine under `THREADS`."""
    try:
        work.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    work.close()
    raise RuntimeError("A policy awaited something that needs an event loop.")


class _ThreadSignal:
    """Lets some wait for a condition that others bring about."""

    def __init__(self) -> None:
        self._changed = threading.Condition()

    def notify(self) -> None:
        """To be called after each change that a waiter may care about."""
        with self._changed:
            self._changed.notify_all()

    async def wait_for(self, condition: Callable[[], object], timeout_s: float | None) -> bool:
        """Says whether the condition came true in time."""
        with self._changed:
            return bool(self._changed.wait_for(condition, timeout_s))


class _ThreadLock:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        self._lock.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()


class _Threads:
    signal = _ThreadSignal
    lock = _ThreadLock

    async def call(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls a method of a wrapped sender or receiver, which is async only under asyncio."""
        return method(*args, **kwargs)

    async def blocking(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return function(*args, **kwargs)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def enter(self, handler: Any) -> None:
        """Opens a wrapped sender or receiver, as `with` would."""
        handler.__enter__()

    def spawn(self, work: Coroutine[Any, Any, None], name: str) -> Callable[[], object]:
        """Starts background work. The result cancels it, if this runtime is able to."""
        # A daemon, so that a call stuck on a dead link cannot keep the program from ending.
        threading.Thread(target=run, args=(work,), name=name, daemon=True).start()
        return lambda: None

    def can_spawn(self) -> bool:
        return True

    def check(self, handler: object) -> None:
        """Refuses a sender or receiver that was made for the other runtime."""
        if inspect.iscoroutinefunction(getattr(handler, "close", None)):
            raise TypeError(f"This {type(handler).__name__} is async: use trunkline.client.aio.")


class _AsyncSignal:
    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], Callable[[], object]] = {}

    def notify(self) -> None:
        for waiter, condition in self._waiters.items():
            if not waiter.done() and condition():
                waiter.set_result(None)

    async def wait_for(self, condition: Callable[[], object], timeout_s: float | None) -> bool:
        if condition():
            return True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not condition():
                    waiter = asyncio.get_running_loop().create_future()
                    self._waiters[waiter] = condition
                    try:
                        await waiter
                    finally:
                        del self._waiters[waiter]
        return bool(condition())


class _Asyncio:
    signal = _AsyncSignal
    lock = asyncio.Lock

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()  # The loop holds tasks only weakly.

    async def call(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return await method(*args, **kwargs)

    async def blocking(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls a function that blocks, on a disk for instance, without stalling the loop."""
        return await asyncio.to_thread(function, *args, **kwargs)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def enter(self, handler: Any) -> None:
        await handler.__aenter__()

    def spawn(self, work: Coroutine[Any, Any, None], name: str) -> Callable[[], object]:
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task.cancel

    def can_spawn(self) -> bool:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return False
        return True

    def check(self, handler: object) -> None:
        if hasattr(handler, "__enter__") and not hasattr(handler, "__aenter__"):
            raise TypeError(f"This {type(handler).__name__} is not async: use trunkline.client.")


Signal = _ThreadSignal | _AsyncSignal
Runtime = _Threads | _Asyncio

THREADS: Runtime = _Threads()
ASYNCIO: Runtime = _Asyncio()
