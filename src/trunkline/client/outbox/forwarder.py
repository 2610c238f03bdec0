"""Moves an outbox's messages to its sender, in order.

Only one forwarder of an outbox works at a time, however many processes have it open, and it has
one send in flight. After a failure it starts again from the oldest message, so a message may be
repeated but never overtakes one that is still waiting.
"""

import functools
import itertools
import logging
import time
from collections.abc import Callable
from typing import Any

from azure.servicebus.exceptions import MessageSizeExceededError

from trunkline.client.call_queue import CallQueue, describe
from trunkline.client.database.base import StorageError
from trunkline.client.outbox.store import PAGE_COUNT_MAX, HeldMessage, OutboxStore
from trunkline.client.policy import HoldCallback
from trunkline.client.runtime import Runtime
from trunkline.client.sdk import as_sendable, body_bytes, is_message_fault, transmit
from trunkline.remote.backoff import Backoff

# Other processes and the application's transactions add messages without telling us.
POLL_S = 0.1
# Under a stream of sends, this pause between pages makes batches of what would go singly.
GATHER_S = 0.02
WRAPPING_S = 2.0
RETRY_PAUSE_MAX_S = 5.0
SEND_TIMEOUT_S = 30.0
# A large message gets the time that it would need on a link this slow.
SLOW_LINK_BYTES_PER_S = 50_000
REVIEW_EVERY_S = 3600.0
REVIEW_RETRY_S = 60.0

log = logging.getLogger(__name__)


class OutboxForwarder:
    def __init__(self, runtime: Runtime, store: OutboxStore, sender: Any) -> None:
        self.changed = runtime.signal()
        self.leading = False
        self.failing = False
        self.forwarded = 0
        self.callbacks: list[HoldCallback] = []
        self._runtime = runtime
        self._store = store
        self._sender = sender
        self._calls = CallQueue(runtime, self.changed, describe(sender, 0))
        self._woken = False
        self._hurried = False
        self._stopping = False
        self._wrapped = False
        self._cancel: Callable[[], object] | None = None
        self._running = False
        self._review_at = 0.0
        self._caught_up = False
        self._count_max = PAGE_COUNT_MAX
        self._singly_up_to = 0  # The last position of a batch that was refused.
        self._accepted: list[int] = []  # Sent, but not yet removed.

    def start(self) -> None:
        if not self._running:
            self._running = True
            self._cancel = self._runtime.spawn(self._run(), f"outbox {self._store.name}")

    def wake(self) -> None:
        """Says that there is a new message."""
        if not self._woken and not self.failing:
            self._woken = True
            self.changed.notify()

    def hurry(self) -> None:
        """Ends any pause."""
        self._woken = self._hurried = True
        self.changed.notify()

    def on_hold(self, callback: HoldCallback) -> None:
        if callback not in self.callbacks:
            self.callbacks = [*self.callbacks, callback]
            self._review_at = 0.0
            self.changed.notify()

    async def stop(self) -> None:
        self._stopping = True
        self.changed.notify()
        self._calls.close(self._sender)
        await self._calls.wait_closed()
        if not await self.changed.wait_for(lambda: not self._running, 0.5) and self._cancel:
            self._cancel()

    async def _run(self) -> None:
        backoff = Backoff(RETRY_PAUSE_MAX_S)
        try:
            while not self._stopping:
                self._woken = self._hurried = False
                try:
                    count = await self._step()
                except Exception as error:
                    if not self.failing and not self._stopping:
                        log.warning("The outbox %r must wait: %s", self._store.name, error)
                    self.failing, self._woken, count = True, self._hurried, 0
                    pause_s = backoff.next_s()
                else:
                    self.failing, pause_s = False, POLL_S
                    backoff.reset()
                self.changed.notify()
                if count and self._caught_up:
                    await self.changed.wait_for(lambda: self._hurried or self._stopping, GATHER_S)
                elif not count:
                    await self.changed.wait_for(lambda: self._woken or self._stopping, pause_s)
        finally:
            self._running = False
            self.changed.notify()

    async def _wait_to_be_wrapped(self) -> None:
        """In `claims.sender(Outbox(...))` the outbox starts before the claim check joins it.

        Rows that an earlier run marked `unfinished` wait up to WRAPPING_S for its callback.
        """
        self._wrapped = bool(self.callbacks or getattr(self._sender, "rewrites_messages", False))
        if not self._wrapped and await self._runtime.blocking(self._store.has_unfinished):
            await self.changed.wait_for(lambda: bool(self.callbacks) or self._stopping, WRAPPING_S)
        self._wrapped = True

    async def _step(self) -> int:
        """Forwards one page, and returns its length."""
        if not self._wrapped:
            await self._wait_to_be_wrapped()
        await self._remove_accepted()
        page = await self._runtime.blocking(self._next_page)
        # A partitioned entity refuses a batch whose messages belong to different partitions.
        for _, run in itertools.groupby(page, self._batch_key):
            if self._stopping or not await self._forward(list(run)):
                break
        return len(page)

    def _next_page(self) -> list[HeldMessage]:
        self.leading = self._store.database.lead(f"forward {self._store.name}")
        if not self.leading:
            return []
        if not self._store.database.one_writer:
            self._store.compact()
        if self.callbacks and time.monotonic() >= self._review_at:
            self._review()
        newest = self._store.last_waiting()
        page = self._store.page(count_max=self._count_max) if newest else []
        self._caught_up = not page or page[-1].position >= newest
        return page

    def _batch_key(self, held: HeldMessage) -> object:
        if held.damaged or held.position <= self._singly_up_to:
            return held.position
        return held.message.session_id, held.message.partition_key

    async def _forward(self, batch: list[HeldMessage]) -> bool:
        """False if the batch must be tried again in parts."""
        if batch[0].damaged:
            damage = StorageError("The stored message fails its checksum.")
            await self._note_failure(batch[0], damage, set_aside=True)
            return True
        messages = [held.message for held in batch]
        timeout_s = SEND_TIMEOUT_S + sum(map(body_bytes, messages)) / SLOW_LINK_BYTES_PER_S
        send = functools.partial(
            transmit,
            self._runtime,
            self._sender,
            "send_messages",
            as_sendable(messages),
            timeout=timeout_s,
        )
        sending = False
        try:
            for callback in self.callbacks:
                await self._runtime.blocking(callback, messages)
            sending = True
            await self._calls.call(send, timeout_s + 1)
        except Exception as error:
            refused = sending and is_message_fault(error, messages)
            if refused and len(batch) > 1:
                self._singly_up_to = batch[-1].position
                if isinstance(error, MessageSizeExceededError):
                    self._count_max = len(batch) // 2
                return False
            if not self._stopping:
                await self._note_failure(batch[0], error, set_aside=refused)
            if not refused:
                self._count_max = 1  # On a slow link, a batch's size may be why it timed out.
                raise
        else:
            self._accepted = [held.position for held in batch]
            self._count_max = min(self._count_max * 2, PAGE_COUNT_MAX)
            await self._remove_accepted()
        return True

    async def _remove_accepted(self) -> None:
        if self._accepted:
            await self._runtime.blocking(self._store.remove, self._accepted)
            self.forwarded += len(self._accepted)
            self._accepted = []
            self.changed.notify()

    async def _note_failure(self, held: HeldMessage, error: Exception, *, set_aside: bool) -> None:
        reason = f"{type(error).__name__}: {error}"
        if set_aside or reason != held.error:
            note = self._store.note_failure
            await self._runtime.blocking(note, held.position, reason, set_aside=set_aside)
        if set_aside:
            log.error(
                "The outbox %r set aside message %r at position %d: %s",
                self._store.name,
                held.message.message_id,
                held.position,
                reason,
            )

    def _review(self) -> None:
        """Shows the callbacks everything that is held."""
        self._review_at = time.monotonic() + REVIEW_EVERY_S
        for set_aside in (False, True):
            for page in self._store.pages(set_aside=set_aside):
                try:
                    for callback in self.callbacks:
                        callback([held.message for held in page])
                except Exception as error:
                    log.warning("The outbox %r could not report: %s", self._store.name, error)
                    self._review_at = time.monotonic() + REVIEW_RETRY_S
                    return
