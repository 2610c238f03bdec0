"""Calls to one sender or receiver, made in turn and in the background.

The SDK's handlers take one call at a time, and some calls outlast any timeout they are given when
a link goes silent. A CallQueue makes the call, so its caller can stop waiting and go elsewhere.
"""

import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from azure.servicebus.exceptions import OperationTimeoutError

from trunkline.client.policy import ReceiverBase, SenderBase
from trunkline.client.runtime import Runtime, Signal
from trunkline.client.sdk import closed_error

CLOSE_WAIT_S = 2.0
CLOSE_WAIT_FOR_WRAPPER_S = 15.0  # One of ours may have messages to deliver first.


@dataclass(eq=False, slots=True)
class Job:
    work: Callable[[], Awaitable[Any]] | None
    size: int = 0
    awaited: bool = True
    done: bool = False
    result: Any = None
    error: Exception | None = None

    def end(self, result: Any = None, error: Exception | None = None) -> None:
        self.work, self.result, self.error = None, result, error
        self.done = True


class CallQueue:
    def __init__(self, runtime: Runtime, changed: Signal, name: str) -> None:
        """`changed` is notified whenever a job ends."""
        self.name = name
        self.queued_size = 0
        self._runtime = runtime
        self._changed = changed
        self._submitted = runtime.signal()
        self._guard = threading.Lock()
        self._queue: deque[Job] = deque()
        self._busy_since: float | None = None
        self._closed = False
        self._give_up_at = 0.0
        self._cancel: Callable[[], object] | None = None

    @property
    def busy_s(self) -> float:
        """How long the current job has been running."""
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    @property
    def idle(self) -> bool:
        return not self._queue and self._busy_since is None

    def submit(self, work: Callable[[], Awaitable[Any]], size: int = 0) -> Job:
        job = Job(work, size)
        with self._guard:
            if self._closed:
                raise closed_error()
            self._cancel = self._cancel or self._runtime.spawn(self._serve(), self.name)
            self._queue.append(job)
            self.queued_size += size
        self._submitted.notify()
        return job

    async def call(
        self, work: Callable[[], Awaitable[Any]], timeout_s: float, *, for_each_job: bool = False
    ) -> Any:
        """Work that has not begun when the time is up never will. Work that has, runs on.

        With `for_each_job`, it waits behind any number of jobs that each end in time.
        """
        job = self.submit(work)
        try:
            left_s = timeout_s
            while left_s > 0 and not await self._changed.wait_for(lambda: job.done, left_s):
                left_s = timeout_s - self.busy_s if for_each_job else 0
        finally:
            if not job.done:
                self.drop(self.timeout_error(timeout_s), lambda queued: queued is job)
        if not job.done:
            raise self.timeout_error(timeout_s)
        if job.error:
            raise job.error
        return job.result

    def drop(self, error: Exception, which: Callable[[Job], bool] = lambda _: True) -> None:
        """Fails jobs that have not begun."""
        with self._guard:
            for job in filter(which, self._queue):
                self.queued_size -= job.size
                job.end(error=error)
            self._queue = deque(job for job in self._queue if not job.done)
        self._changed.notify()

    def timeout_error(self, timeout_s: float) -> OperationTimeoutError:
        return OperationTimeoutError(message=f"{self.name} gave no answer in {timeout_s:.3g} s.")

    def close(self, handler: Any, last: Callable[[], Awaitable[Any]] | None = None) -> None:
        """Drops what is queued, and ends by closing the handler, or with `last`."""
        if not self._closed:
            self.drop(closed_error())
            patient = self.idle and isinstance(handler, SenderBase | ReceiverBase)
            wait_s = CLOSE_WAIT_FOR_WRAPPER_S if patient else CLOSE_WAIT_S - self.busy_s
            self._give_up_at = time.monotonic() + wait_s
            self.submit(last or (lambda: self._runtime.call(handler.close)))
            self._closed = True
            self._submitted.notify()

    async def wait_closed(self) -> None:
        """Waits only briefly, since a dead link may never let go."""
        left_s = max(0.0, self._give_up_at - time.monotonic())
        if not await self._changed.wait_for(lambda: self.idle, left_s) and self._cancel:
            self._cancel()

    async def _serve(self) -> None:
        while self._queue or not self._closed:
            await self._submitted.wait_for(lambda: self._queue or self._closed, None)
            with self._guard:
                if not self._queue:
                    continue
                self._busy_since = time.monotonic()
                job = self._queue.popleft()
                self.queued_size -= job.size
            try:
                job.end(await job.work() if job.work else None)
            except Exception as error:
                job.end(error=error)
            self._busy_since = None
            self._changed.notify()


def describe(handler: object, index: int) -> str:
    """A name for logs and errors."""
    return getattr(handler, "fully_qualified_namespace", "") or f"namespace {index}"
