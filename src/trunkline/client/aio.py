"""The async forms, which wrap the senders and receivers of `azure.servicebus.aio`.

A method passes its call to a policy, which runs under `ASYNCIO`. `sync` has the same classes in the
same order, and runs these very methods under `THREADS`, so they await nothing else.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Self

from azure.servicebus import ServiceBusMessageBatch, ServiceBusReceivedMessage

from trunkline.claims.errors import ClaimError as ClaimError
from trunkline.claims.payload import Payload as Payload
from trunkline.claims.payload import PayloadLike
from trunkline.client import __all__ as __all__
from trunkline.client import wrappers
from trunkline.client.claims.messages import FileMessage as FileMessage
from trunkline.client.claims.receiver import ClaimReceiverPolicy
from trunkline.client.claims.sender import ClaimSenderPolicy
from trunkline.client.database.base import StorageError as StorageError
from trunkline.client.outbox.policy import OutboxPolicy
from trunkline.client.outbox.store import HeldMessage as HeldMessage
from trunkline.client.outbox.store import OutboxFullError as OutboxFullError
from trunkline.client.outbox.store import OutboxStatus as OutboxStatus
from trunkline.client.policy import P, R, ReceiverBase, S, SenderBase, Wrapper, as_numbers
from trunkline.client.receiving.merged import MergedPolicy
from trunkline.client.receiving.upstream import LockedSession
from trunkline.client.runtime import ASYNCIO
from trunkline.client.sdk import BATCH_BYTES_MAX, Batch, Sendable
from trunkline.client.sending import active
from trunkline.client.sending.active import TooFewAcceptsError as TooFewAcceptsError
from trunkline.client.sending.passive import PassivePolicy


class _Closing(Wrapper[P]):
    _runtime = ASYNCIO

    async def close(self) -> None:
        await self._policy.close()

    async def __aenter__(self) -> Self:
        await self._policy.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Sender(SenderBase[S], _Closing[S]):
    async def send_messages(self, /, message: Sendable, **options: Any) -> Any:
        return await self._policy.send(message, **options)

    async def schedule_messages(
        self, /, messages: Sendable, schedule_time_utc: datetime, **options: Any
    ) -> list[int]:
        return await self._policy.schedule(messages, schedule_time_utc, **options)

    async def cancel_scheduled_messages(
        self, /, sequence_numbers: int | Iterable[int], **options: Any
    ) -> None:
        await self._policy.cancel(as_numbers(sequence_numbers), **options)

    async def create_message_batch(
        self, max_size_in_bytes: int | None = None
    ) -> ServiceBusMessageBatch:
        return Batch(max_size_in_bytes or BATCH_BYTES_MAX)


class Receiver(ReceiverBase[R], _Closing[R]):
    async def receive_messages(
        self, max_message_count: int | None = 1, max_wait_time: float | None = None
    ) -> list[ServiceBusReceivedMessage]:
        if max_message_count is not None and max_message_count <= 0:
            raise ValueError("The max_message_count must be greater than 0.")
        if max_wait_time is not None and max_wait_time <= 0:
            raise ValueError("The max_wait_time must be greater than 0.")
        return await self._policy.receive(
            max_message_count or 1, max_wait_time or self.max_wait_time
        )

    async def receive_deferred_messages(
        self, /, sequence_numbers: int | Iterable[int], **options: Any
    ) -> list[ServiceBusReceivedMessage]:
        return await self._policy.receive_deferred(as_numbers(sequence_numbers), **options)

    async def peek_messages(
        self, /, max_message_count: int = 1, **options: Any
    ) -> list[ServiceBusReceivedMessage]:
        return await self._policy.peek(max_message_count, **options)

    async def complete_message(self, message: ServiceBusReceivedMessage) -> None:
        await self._policy.settle("complete", message)

    async def abandon_message(self, message: ServiceBusReceivedMessage) -> None:
        await self._policy.settle("abandon", message)

    async def defer_message(self, message: ServiceBusReceivedMessage) -> None:
        await self._policy.settle("defer", message)

    async def dead_letter_message(
        self,
        message: ServiceBusReceivedMessage,
        reason: str | None = None,
        error_description: str | None = None,
    ) -> None:
        details = {"reason": reason, "error_description": error_description}
        await self._policy.settle("dead_letter", message, **details)

    async def renew_message_lock(
        self, /, message: ServiceBusReceivedMessage, **options: Any
    ) -> datetime:
        return await self._policy.renew(message, **options)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ServiceBusReceivedMessage:
        while not (messages := await self.receive_messages()):
            if self.max_wait_time and not self._policy.skipped_messages:
                raise StopAsyncIteration
        return messages[0]


class Acceptance(active.Acceptance):
    async def wait(self, timeout: float | None = None) -> Self:
        """Waits until no namespace is pending, or the time is up."""
        await self._changed.wait_for(lambda: not self.pending, timeout)
        return self


class ActiveSender(wrappers.ActiveSenderBase, Sender[active.ActivePolicy]):
    """Sends each message to every namespace under one id, and waits for `min_accepts` of them."""

    _acceptance_type = Acceptance

    async def send_messages(self, /, message: Sendable, **options: Any) -> Acceptance:
        return await super().send_messages(message, **options)  # type: ignore[no-any-return]


class PassiveSender(wrappers.PassiveSenderBase, Sender[PassivePolicy]):
    """Sends to one namespace. If that is unavailable, sends to a backup, which takes its role."""


class Outbox(wrappers.OutboxBase, Sender[OutboxPolicy]):
    """Stores each message in SQLite or PostgreSQL, and forwards in order in the background.

    With `send_messages(message, transaction=connection)` it is stored if, and when, that
    connection commits.
    """

    async def flush(self, timeout: float | None = None) -> bool:
        """Says whether all that is now waiting was forwarded, or set aside, in time."""
        return await self._policy.flush(timeout)

    async def status(self) -> OutboxStatus:
        return await self._policy.status()

    async def set_aside(self) -> list[HeldMessage]:
        """The messages that the namespace refused."""
        return await self._policy.set_aside()

    async def retry(self, positions: Iterable[int] | None = None) -> int:
        """Forwards messages that were set aside, by default all, once more. Returns how many."""
        return await self._policy.retry(positions)

    async def discard(self, positions: Iterable[int]) -> int:
        """Deletes messages that were set aside. Returns how many."""
        return await self._policy.discard(positions)


class Session(LockedSession):
    async def get_state(self, /, **options: Any) -> Any:
        """From the first namespace that answers."""
        self._common_id()
        return (await self._ask("get_state", first_only=True, **options))[0]

    async def set_state(self, /, state: str | bytes | bytearray | None, **options: Any) -> None:
        """In every namespace that is up."""
        self._common_id()
        await self._ask("set_state", state, **options)

    async def renew_lock(self, /, **options: Any) -> datetime:
        times: list[datetime] = await self._ask("renew_lock", **options)
        return min(times)


class MergedReceiver(wrappers.MergedReceiverBase, Receiver[MergedPolicy]):
    """Receives from every namespace, and leaves out copies of what has been completed."""

    _session_type = Session

    async def record(self, message: ServiceBusReceivedMessage, connection: Any) -> bool:
        """Marks the message as seen in the connection's transaction. False if it already was."""
        return await self._policy.record(message, connection)


class FailoverReceiver(wrappers.FailoverReceiverBase, MergedReceiver):
    """Receives from the primary, and from the standby while the primary is down."""


class ClaimSender(Sender[ClaimSenderPolicy], wrappers.Delegating):
    async def create_message_batch(
        self, max_size_in_bytes: int | None = None
    ) -> ServiceBusMessageBatch:
        return self._policy.batch(max_size_in_bytes)


class ClaimReceiver(Receiver[ClaimReceiverPolicy], wrappers.Delegating):
    """A receive that is cancelled keeps its messages for the next one."""


class ClaimCheck(wrappers.ClaimCheckBase[ClaimSender, ClaimReceiver]):
    """The async form of `trunkline.client.ClaimCheck`."""

    _runtime = ASYNCIO
    _sender_type = ClaimSender
    _receiver_type = ClaimReceiver

    async def check_in(self, source: PayloadLike) -> bytes:
        """For other transports: stores bytes or a file, and returns the claim to publish."""
        return await self._runtime.blocking(self._codec.check_in, source)

    async def check_out(
        self, body: bytes | str, properties: Mapping[Any, Any] | None = None
    ) -> list[Payload]:
        """For other transports: the verified payloads of a claim or of a store's event."""
        return await self._runtime.blocking(self._codec.check_out, body, properties)

    async def done(self, payloads: list[Payload]) -> None:
        """After `check_out`: notes that these were handled, so that a repeat yields nothing."""
        await self._runtime.blocking(self._codec.done, payloads)
