"""One namespace of a receiver that reads several: its link, its health and what it has fetched.

The SDK cannot settle while it waits for messages, so fetches are short, and begin only while the
application is asking for messages.
"""

import contextlib
import functools
import logging
import time
from collections import deque
from collections.abc import Callable
from datetime import datetime
from typing import Any

from azure.servicebus import ServiceBusReceivedMessage
from azure.servicebus.exceptions import (
    MessageLockLostError,
    MessageNotFoundError,
    OperationTimeoutError,
    ServiceBusError,
    SessionLockLostError,
)

from trunkline.client import sdk
from trunkline.client.call_queue import CallQueue, Job, describe
from trunkline.client.runtime import Runtime, Signal

FETCH_WAIT_MAX_S = 1.0
RETRY_PAUSE_S = 0.5
# A fetch from a link that has gone silent is simply empty, so a quiet link is asked a question.
PROBE_AFTER_S = 1.0
_LAST_SEQUENCE_NUMBER = 2**63 - 1

log = logging.getLogger(__name__)


class Upstream:
    def __init__(
        self, runtime: Runtime, changed: Signal, index: int, given: Any, timeout_s: float
    ) -> None:
        """`given` is a receiver, or a function that makes one."""
        self.index = index
        self._make: Callable[[], Any] | None = None if hasattr(given, "close") else given
        self.receiver = self._make() if self._make else given
        runtime.check(self.receiver)
        if sdk.deletes_on_receive(self.receiver):
            raise ValueError(
                "Receivers must be in PEEK_LOCK mode: a message counts as seen once completed."
            )
        self.calls = CallQueue(runtime, changed, describe(self.receiver, index))
        #: Filled by `calls`, and emptied by the policy.
        self.arrivals: deque[ServiceBusReceivedMessage] = deque()
        self.error: Exception | None = None
        self.failed_at = 0.0
        #: Whether the receiver will never work again, as after the loss of a session's lock.
        self.ended = False
        #: When the last fetch began, if it came back empty.
        self.empty_at: float | None = None
        self._runtime = runtime
        self._timeout_s = timeout_s
        self._is_open = False
        self._heard_at = 0.0
        self._fetch: Job | None = None
        self._fetch_limit_s = 0.0

    @property
    def fetching(self) -> bool:
        return self._fetch is not None and not self._fetch.done

    @property
    def in_session(self) -> bool:
        return getattr(self.receiver, "session", None) is not None

    @property
    def up(self) -> bool:
        return self._is_open and self.error is None

    def watch(self) -> None:
        """Notices a call that has gone unanswered for too long."""
        if self.fetching and self.error is None and self.calls.busy_s > self._fetch_limit_s:
            self._fail(self.calls.timeout_error(self._timeout_s))

    def fetch(self, count: int, wait_s: float, *, probe: bool) -> None:
        """Starts a fetch if the upstream is ready for one. A count of 0 only checks its health."""
        resting = self.error and time.monotonic() < self.failed_at + RETRY_PAUSE_S
        if not (self.fetching or self.ended or resting):
            self._fetch_limit_s = wait_s + self._timeout_s
            self._fetch = self.calls.submit(functools.partial(self._take, count, wait_s, probe))

    async def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """Calls the receiver, or fails at once if the namespace is known to be down."""
        if self.error:
            raise self.error.with_traceback(None)
        work = functools.partial(self._call, method, *args, **kwargs)
        limit_s = kwargs.get("timeout") or self._timeout_s
        try:
            return await self.calls.call(work, limit_s + FETCH_WAIT_MAX_S, for_each_job=True)
        except OperationTimeoutError as error:
            self._fail(error)
            raise

    def call_later(self, method: str, *args: Any) -> None:
        """For calls whose failure only means that the message will be delivered again."""
        if not self.error:
            self.calls.submit(functools.partial(self._call, method, *args))

    def close(self, unwanted: list[ServiceBusReceivedMessage]) -> None:
        async def close() -> None:
            # Otherwise they would stay locked, and out of other consumers' reach.
            with contextlib.suppress(Exception):
                for message in () if self.error else (*unwanted, *self.arrivals):
                    await self._runtime.call(self.receiver.abandon_message, message)
            await self._runtime.call(self.receiver.close)

        self.calls.close(self.receiver, close)

    async def _take(self, count: int, wait_s: float, probe: bool) -> None:
        began = time.monotonic()
        self.empty_at = None
        try:
            await self._open()
            if self.error or (probe and began - self._heard_at > PROBE_AFTER_S):
                await self._runtime.call(
                    self.receiver.peek_messages,
                    sequence_number=_LAST_SEQUENCE_NUMBER,
                    timeout=self._timeout_s,
                )
                self._heard()
            if count:
                messages = await self._runtime.call(
                    self.receiver.receive_messages, max_message_count=count, max_wait_time=wait_s
                )
                self.arrivals.extend(messages)
                if messages:
                    self._heard()
                else:
                    self.empty_at = began
        except Exception as error:
            self._is_open = False
            self._fail(error)
            if isinstance(error, SessionLockLostError) or sdk.is_closed(error):
                await self._replace()

    async def _open(self) -> None:
        # Left to a short fetch, opening would time out on a distant namespace.
        if not self._is_open:
            await self._runtime.enter(self.receiver)
            self._is_open = True

    async def _replace(self) -> None:
        self.ended = self._make is None
        self.arrivals.clear()
        if self._make:
            with contextlib.suppress(Exception):
                await self._runtime.call(self.receiver.close)
            self.receiver = self._make()

    async def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        try:
            await self._open()
            target, _, name = method.rpartition(".")
            owner = getattr(self.receiver, target) if target else self.receiver
            result = await self._runtime.call(getattr(owner, name), *args, **kwargs)
        except Exception as error:
            about_message = isinstance(error, MessageLockLostError | MessageNotFoundError)
            if not (about_message or sdk.is_message_fault(error)):
                self._is_open = False
                self._fail(error)
                self.calls.drop(error)
            raise
        self._heard()
        return result

    def _heard(self) -> None:
        if self.error:
            log.info("Receiving from %s again.", self.calls.name)
        self.error, self._heard_at = None, time.monotonic()

    def _fail(self, error: Exception) -> None:
        if self.error is None:
            log.warning("Cannot receive from %s: %s", self.calls.name, error)
        self.error, self.failed_at = error, time.monotonic()


class Deferrals:
    """Which namespace has a deferred message. All use the same sequence numbers."""

    def __init__(self) -> None:
        # By sequence number, the key of the copy that each namespace has under it.
        self._keys: dict[int | None, dict[Upstream, bytes | None]] = {}

    def add(self, number: int | None, upstream: Upstream, key: bytes | None) -> None:
        self._keys.setdefault(number, {})[upstream] = key

    def forget(self, number: int | None, upstream: Upstream) -> None:
        keys = self._keys.get(number, {})
        keys.pop(upstream, None)
        if not keys:
            self._keys.pop(number, None)

    def upstream_of(self, number: int) -> Upstream:
        """Raises unless exactly one message, in any number of copies, was deferred under it."""
        keys = self._keys.get(number, {})
        if len({key or upstream for upstream, key in keys.items()}) != 1:
            raise ValueError(
                f"Each namespace numbers its own messages: say which one has {number},"
                " with namespace=. namespace_of(message) gives it."
            )
        return min(keys, key=lambda upstream: not upstream.up)


class LockedSession:
    """One session, held in several namespaces."""

    def __init__(self, upstreams: list[Upstream]) -> None:
        self._upstreams = upstreams

    @property
    def session_id(self) -> str:
        return self._common_id()

    def _common_id(self) -> str:
        """Raises if there is none, as with NEXT_AVAILABLE_SESSION in several namespaces."""
        ids = {upstream.receiver.session.session_id for upstream in self._upstreams}
        if len(ids) > 1 or (len(self._upstreams) > 1 and type(next(iter(ids))) is not str):
            raise ValueError("The namespaces may hold different sessions: use session_of(message).")
        return ids.pop()  # type: ignore[no-any-return]

    @property
    def locked_until_utc(self) -> datetime | None:
        """When the first of the locks ends."""
        sessions = [upstream.receiver.session for upstream in self._upstreams if upstream.up]
        return min(filter(None, (session.locked_until_utc for session in sessions)), default=None)

    async def _ask(
        self, method: str, *args: Any, first_only: bool = False, **options: Any
    ) -> list[Any]:
        """The answers of the namespaces that are up. Raises if none is."""
        answers, errors = [], []
        for upstream in self._upstreams:
            try:
                answers.append(await upstream.call(f"session.{method}", *args, **options))
            except ServiceBusError as error:
                errors.append(error)
            if answers and first_only:
                break
        if not answers:
            raise errors[0]
        return answers
