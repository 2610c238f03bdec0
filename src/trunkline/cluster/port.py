"""A store's broker as one node sees it: one port, which follows the store from owner to owner."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from trunkline.cluster.timing import HANDOVER_WAIT_S
from trunkline.model.commands import Availability, Command, Event, OnEvents, ReleaseSession, Reply
from trunkline.model.refusals import store_unavailable
from trunkline.routing.dispatch import submit_quietly
from trunkline.servicebus.errors import BusError

RELEASES_KEPT_MAX = 10_000  # beyond this, a session comes free only when its lock runs out

Submission = tuple[Command[Any], asyncio.Future[Any]]


class StoreOwner(Protocol):
    """A store's broker in one epoch, as a port reaches it: a `LocalOwner` or a `RemoteOwner`."""

    @property
    def epoch(self) -> int: ...

    def submit(self, command: Command[Reply]) -> asyncio.Future[Reply]: ...


class StorePort:
    """Implements `BrokerPort`. It stays with an owner until that withdraws, which keeps order."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.owner: StoreOwner | None = None
        self._loop = asyncio.get_running_loop()
        self._offered: list[StoreOwner] = []
        self._listeners: list[OnEvents] = []
        self._waiting: list[Submission] = []  # for the next owner, during a hand-over
        self._wait_timer: asyncio.TimerHandle | None = None
        self._releases: deque[ReleaseSession] = deque(maxlen=RELEASES_KEPT_MAX)

    @property
    def available(self) -> bool:
        return self.owner is not None

    def submit(self, command: Command[Reply]) -> asyncio.Future[Reply]:
        if self.owner is not None:
            future = self.owner.submit(command)
        else:
            future = self._loop.create_future()
            if self._wait_timer is None:
                future.set_exception(store_unavailable(self.index))
            else:
                self._waiting.append((command, future))
        if isinstance(command, ReleaseSession):
            future.add_done_callback(partial(self._keep_if_undelivered, command))
        return future

    def subscribe(self, listener: OnEvents) -> Callable[[], None]:
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def offer(self, owner: StoreOwner) -> None:
        self._offered.append(owner)
        if self.owner is None:
            self._adopt(owner)

    def withdraw(
        self, owner: StoreOwner, unanswered: list[Submission], *, handed_over: bool
    ) -> None:
        """After a hand-over, `unanswered` never ran, so they go to the next owner."""
        self._offered.remove(owner)
        if handed_over and owner is self.owner:
            self._waiting = unanswered
            self._wait_timer = self._loop.call_later(HANDOVER_WAIT_S, self.stop_waiting)
        else:
            self._fail(unanswered)
        if owner is self.owner:
            self.owner = None
            self._announce_soon(False)
            if self._offered:
                self._adopt(max(self._offered, key=lambda offered: offered.epoch))

    def announce(self, owner: StoreOwner, events: list[Event]) -> None:
        if owner is self.owner:
            self._announce(events)

    def stop_waiting(self) -> None:
        self._fail(self._take_waiting())

    def _adopt(self, owner: StoreOwner) -> None:
        self.owner = owner
        self._announce_soon(True)
        for command, future in self._take_waiting():
            owner.submit(command).add_done_callback(partial(copy_result, future))
        # If only the connection was cut, the broker still locks sessions that ended meanwhile.
        while self._releases:
            submit_quietly(self, self._releases.popleft())

    def _take_waiting(self) -> list[Submission]:
        if self._wait_timer is not None:
            self._wait_timer.cancel()
        waiting, self._waiting, self._wait_timer = self._waiting, [], None
        return waiting

    def _fail(self, pending: list[Submission]) -> None:
        for _, future in pending:
            if not future.done():
                future.set_exception(store_unavailable(self.index))

    def _keep_if_undelivered(self, command: ReleaseSession, future: asyncio.Future[Any]) -> None:
        error = None if future.cancelled() else future.exception()
        if isinstance(error, BusError) and error.fault.retryable:
            self._releases.append(command)

    def _announce_soon(self, available: bool) -> None:
        # Listeners must first see the callbacks of earlier replies, which may grant session locks.
        self._loop.call_soon(lambda: self._announce([Availability(available)]))

    def _announce(self, events: list[Event]) -> None:
        for listener in list(self._listeners):
            listener(events)


def copy_result(outer: asyncio.Future[Any], inner: asyncio.Future[Any]) -> None:
    """A done-callback of `inner`, which gives `outer` the same result or error."""
    error = inner.exception()
    if outer.done():
        return
    if error is None:
        outer.set_result(inner.result())
    else:
        outer.set_exception(error)
