"""What an application does with an outbox: send, flush, inspect and close."""

import math
import time
import weakref
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from trunkline.client.database.base import Location, StorageError
from trunkline.client.outbox import stored_message
from trunkline.client.outbox.forwarder import POLL_S, OutboxForwarder
from trunkline.client.outbox.store import HeldMessage, OutboxStatus, OutboxStore, open_outboxes
from trunkline.client.policy import HoldCallback, SenderPolicy
from trunkline.client.runtime import Runtime
from trunkline.client.sdk import Sendable, as_messages, closed_error, snapshot

MAX_BYTES = 1024**3
# How long `close` goes on forwarding. What is left then waits for the next start.
CLOSE_FLUSH_S = 5.0

_open_outboxes: weakref.WeakSet["OutboxPolicy"] = weakref.WeakSet()


class OutboxPolicy(SenderPolicy):
    def __init__(
        self,
        runtime: Runtime,
        sender: Any,
        location: Location,
        name: str | None,
        bytes_max: int,
        on_hold: HoldCallback | None,
    ) -> None:
        runtime.check(sender)
        if bytes_max <= 0:
            raise ValueError("max_bytes must be greater than 0.")
        self.senders = [sender]
        self._runtime = runtime
        self._bytes_max = bytes_max
        self._rewritten_later = bool(getattr(sender, "rewrites_messages", False))
        self._namespace = getattr(sender, "fully_qualified_namespace", "")
        name = name or getattr(sender, "entity_name", "").lower() or "default"
        self._store = OutboxStore(open_outboxes(location), name)
        self._identity = (self._store.database.name, name)
        self._refuse_rival()
        self.forwarder = OutboxForwarder(runtime, self._store, sender)
        self._closed = False
        if on_hold:
            self.on_hold(on_hold)

    async def open(self) -> None:
        if self._closed:
            raise closed_error()
        self.resume()

    def resume(self) -> None:
        if not self._closed:
            self.forwarder.start()
            super().resume()

    async def send(self, sendable: Sendable, **options: Any) -> None:
        await self.open()
        transaction = options.pop("transaction", None)
        options.pop("timeout", None)  # No namespace is waited for.
        if options:
            raise TypeError(f"Unexpected keyword: {', '.join(options)}.")
        encoded = [stored_message.encode(message) for message in as_messages(sendable)]
        if not encoded:
            return
        unfinished = self._rewritten_later or bool(self.forwarder.callbacks)
        if transaction is None:
            await self._runtime.blocking(self._store.add, encoded, self._bytes_max, unfinished)
            self.forwarder.wake()
        else:
            execute = self._store.database.join(self._runtime, transaction)
            await self._store.add_with(execute, encoded, self._bytes_max, unfinished)

    async def schedule(self, sendable: Sendable, when: datetime, **options: Any) -> list[int]:
        messages = [snapshot(message) for message in as_messages(sendable)]
        for message in messages:
            message.scheduled_enqueue_time_utc = when
        await self.send(messages, **options)
        return []

    async def cancel(self, sequence_numbers: list[int], **options: Any) -> None:
        raise TypeError(
            "An outbox never learns a message's sequence number. To be able to cancel a message,"
            " schedule it through the sender that the outbox wraps."
        )

    def on_hold(self, callback: HoldCallback) -> None:
        self.forwarder.on_hold(callback)
        super().on_hold(callback)

    async def flush(self, timeout_s: float | None) -> bool:
        await self.open()
        self.forwarder.hurry()
        return await self._drain(timeout_s, through_failures=True)

    async def status(self) -> OutboxStatus:
        return await self._runtime.blocking(self._store.status)

    async def set_aside(self) -> list[HeldMessage]:
        pages = self._store.pages(set_aside=True)
        return await self._runtime.blocking(lambda: [held for page in pages for held in page])

    async def retry(self, positions: Iterable[int] | None) -> int:
        chosen = None if positions is None else list(positions)
        count = await self._runtime.blocking(self._store.retry, chosen)
        self.forwarder.wake()
        return count

    async def discard(self, positions: Iterable[int]) -> int:
        if not (chosen := list(positions)):
            return 0
        return await self._runtime.blocking(self._store.remove, chosen, set_aside=True)

    async def close(self) -> None:
        if self._closed:
            return
        self.forwarder.start()
        self._closed = True
        try:
            await self._drain(CLOSE_FLUSH_S, through_failures=False)
        except StorageError:
            pass  # Whatever is stored stays stored.
        finally:
            _open_outboxes.discard(self)
            await self.forwarder.stop()
            await self._runtime.blocking(self._store.database.close)

    async def _drain(self, timeout_s: float | None, *, through_failures: bool) -> bool:
        deadline = math.inf if timeout_s is None else time.monotonic() + timeout_s
        forwarder = self.forwarder
        last = await self._runtime.blocking(self._store.last_waiting)
        while True:
            before = forwarder.forwarded
            if not await self._runtime.blocking(self._store.waits_up_to, last):
                return True
            left_s = deadline - time.monotonic()
            if left_s <= 0 or (forwarder.failing and not through_failures):
                return False
            await forwarder.changed.wait_for(
                lambda before=before: forwarder.forwarded != before,  # type: ignore[misc]
                min(left_s, POLL_S),
            )

    def _refuse_rival(self) -> None:
        """Two outboxes of one name are one queue, and either may forward all of it."""
        for other in list(_open_outboxes):
            if other._identity == self._identity and other._namespace != self._namespace:
                self._store.database.close()
                raise ValueError(
                    f"The outbox {self._store.name!r} in {self._store.database.name} already"
                    f" forwards to {other._namespace}. Give this one another name= or file."
                )
        _open_outboxes.add(self)
