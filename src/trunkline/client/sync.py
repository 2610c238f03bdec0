"""The sync forms, which wrap the senders and receivers of `azure.servicebus`.

Each method only passes its call to a policy, which runs under `THREADS`. `aio` has the same
classes in the same order.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, Self

from azure.servicebus import ServiceBusMessageBatch, ServiceBusReceivedMessage

from trunkline.claims.errors import ClaimError as ClaimError
from trunkline.claims.payload import Payload as Payload
from trunkline.claims.payload import PayloadLike
from trunkline.client import wrappers
from trunkline.client.claims.messages import FileMessage as FileMessage
from trunkline.client.claims.receiver import ClaimReceiverPolicy
from trunkline.client.claims.sender import ClaimSenderPolicy
from trunkline.client.database.base import StorageError as StorageError
from trunkline.client.handlers import P, R, ReceiverBase, S, SenderBase, Wrapper, as_numbers
from trunkline.client.outbox.policy import OutboxPolicy
from trunkline.client.outbox.store import HeldMessage as HeldMessage
from trunkline.client.outbox.store import OutboxFullError as OutboxFullError
from trunkline.client.outbox.store import OutboxStatus as OutboxStatus
from trunkline.client.receiving.merged import MergedPolicy
from trunkline.client.receiving.upstream import LockedSession
from trunkline.client.runtime import THREADS, run
from trunkline.client.sdk import BATCH_BYTES_MAX, Batch, Sendable
from trunkline.client.sending import active
from trunkline.client.sending.active import TooFewAcceptsError as TooFewAcceptsError
from trunkline.client.sending.passive import PassivePolicy


class _Closing(Wrapper[P]):
    _runtime = THREADS

    def close(self) -> None:
        run(self._policy.close())

    def __enter__(self) -> Self:
        run(self._policy.open())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Sender(SenderBase[S], _Closing[S]):
    def send_messages(self, message: Sendable, **options: Any) -> Any:
        return run(self._policy.send(message, **options))

    def schedule_messages(
        self, messages: Sendable, schedule_time_utc: datetime, **options: Any
    ) -> list[int]:
        return run(self._policy.schedule(messages, schedule_time_utc, **options))

    def cancel_scheduled_messages(
        self, sequence_numbers: int | Iterable[int], **options: Any
    ) -> None:
        run(self._policy.cancel(as_numbers(sequence_numbers), **options))

    def create_message_batch(self, max_size_in_bytes: int | None = None) -> ServiceBusMessageBatch:
        return Batch(max_size_in_bytes or BATCH_BYTES_MAX)


class Receiver(ReceiverBase[R], _Closing[R]):
    def receive_messages(
        self, max_message_count: int | None = 1, max_wait_time: float | None = None
    ) -> list[ServiceBusReceivedMessage]:
        return run(self._policy.receive(*self._receive_arguments(max_message_count, max_wait_time)))

    def receive_deferred_messages(
        self, sequence_numbers: int | Iterable[int], **options: Any
    ) -> list[ServiceBusReceivedMessage]:
        return run(self._policy.receive_deferred(as_numbers(sequence_numbers), **options))

    def peek_messages(
        self, max_message_count: int = 1, **options: Any
    ) -> list[ServiceBusReceivedMessage]:
        return run(self._policy.peek(max_message_count, **options))

    def complete_message(self, message: ServiceBusReceivedMessage) -> None:
        run(self._policy.settle("complete", message))

    def abandon_message(self, message: ServiceBusReceivedMessage) -> None:
        run(self._policy.settle("abandon", message))

    def defer_message(self, message: ServiceBusReceivedMessage) -> None:
        run(self._policy.settle("defer", message))

    def dead_letter_message(
        self,
        message: ServiceBusReceivedMessage,
        reason: str | None = None,
        error_description: str | None = None,
    ) -> None:
        details = {"reason": reason, "error_description": error_description}
        run(self._policy.settle("dead_letter", message, **details))

    def renew_message_lock(self, message: ServiceBusReceivedMessage, **options: Any) -> datetime:
        return run(self._policy.renew(message, **options))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ServiceBusReceivedMessage:
        while not (messages := self.receive_messages()):
            if self.max_wait_time and not self._policy.skipped_messages:
                raise StopIteration
        return messages[0]


class Acceptance(active.Acceptance):
    def wait(self, timeout: float | None = None) -> Self:
        """Waits until no namespace is pending, or the time is up."""
        run(self._wait(timeout))
        return self


class ActiveSender(wrappers.ActiveSenderBase, Sender[active.ActivePolicy]):
    """Sends each message to every namespace under one id, and waits for `min_accepts` of them."""

    _acceptance_type = Acceptance

    def send_messages(self, message: Sendable, **options: Any) -> Acceptance:
        return super().send_messages(message, **options)  # type: ignore[no-any-return]


class PassiveSender(wrappers.PassiveSenderBase, Sender[PassivePolicy]):
    """Sends to one namespace. If that is unavailable, sends to a backup, which takes its role."""


class Outbox(wrappers.OutboxBase, Sender[OutboxPolicy]):
    """Stores each message in SQLite or PostgreSQL, and forwards in order in the background.

    With `send_messages(message, transaction=connection)` it is stored if, and when, that
    connection commits.
    """

    def flush(self, timeout: float | None = None) -> bool:
        """Says whether all that is now waiting was forwarded, or set aside, in time."""
        return run(self._policy.flush(timeout))

    def status(self) -> OutboxStatus:
        return run(self._policy.status())

    def set_aside(self) -> list[HeldMessage]:
        """The messages that the namespace refused."""
        return run(self._policy.set_aside())

    def retry(self, positions: Iterable[int] | None = None) -> int:
        """Forwards messages that were set aside, by default all, once more. Returns how many."""
        return run(self._policy.retry(positions))

    def discard(self, positions: Iterable[int]) -> int:
        """Deletes messages that were set aside. Returns how many."""
        return run(self._policy.discard(positions))


class Session(LockedSession):
    def get_state(self, **options: Any) -> Any:
        """From the first namespace that answers."""
        return run(self._get_state(**options))

    def set_state(self, state: str | bytes | bytearray | None, **options: Any) -> None:
        """In every namespace that is up."""
        run(self._set_state(state, **options))

    def renew_lock(self, **options: Any) -> datetime:
        return run(self._renew_lock(**options))


class MergedReceiver(wrappers.MergedReceiverBase, Receiver[MergedPolicy]):
    """Receives from every namespace, and leaves out copies of what has been completed."""

    _session_type = Session

    def record(self, message: ServiceBusReceivedMessage, connection: Any) -> bool:
        """Marks the message as seen in the connection's transaction. False if it already was."""
        return run(self._policy.record(message, connection))


class FailoverReceiver(wrappers.FailoverReceiverBase, MergedReceiver):
    """Receives from the primary, and from the standby while the primary is down."""


class ClaimSender(Sender[ClaimSenderPolicy], wrappers.Delegating):
    def create_message_batch(self, max_size_in_bytes: int | None = None) -> ServiceBusMessageBatch:
        return self._policy.batch(max_size_in_bytes)


class ClaimReceiver(Receiver[ClaimReceiverPolicy], wrappers.Delegating):
    """Each message has `payload`, `payloads`, `claim_body` and `claim_error` besides its own."""


class ClaimCheck(wrappers.ClaimCheckBase):
    """Sends payloads through a store, and claims to them through the broker."""

    def sender(self, sender: Any) -> ClaimSender:
        return ClaimSender(ClaimSenderPolicy(THREADS, self._codec, sender))

    def receiver(
        self,
        receiver: Any,
        *,
        delete_after_complete: bool = False,
        give_up_after: timedelta | None = None,
    ) -> ClaimReceiver:
        """While the store is down a receive waits, or after `give_up_after` raises."""
        return ClaimReceiver(
            ClaimReceiverPolicy(
                THREADS, self._codec, receiver, delete_after_complete, give_up_after
            )
        )

    def check_in(self, source: PayloadLike) -> bytes:
        """For other transports: stores bytes or a file, and returns the claim to publish."""
        return self._codec.check_in(source)

    def check_out(
        self, body: bytes | str, properties: Mapping[Any, Any] | None = None
    ) -> list[Payload]:
        """For other transports: the verified payloads of a claim or of a store's event."""
        return self._codec.check_out(body, properties)

    def done(self, payloads: list[Payload]) -> None:
        """After `check_out`: notes that these were handled, so that a repeat yields nothing."""
        self._codec.done(payloads)
