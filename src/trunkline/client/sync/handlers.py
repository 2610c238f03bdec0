"""The methods of the SDK's sync sender and receiver, over a policy that runs under `THREADS`."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Self

from azure.servicebus import ServiceBusMessageBatch, ServiceBusReceivedMessage

from trunkline.client.handlers import R, ReceiverBase, S, SenderBase, as_numbers
from trunkline.client.runtime import run
from trunkline.client.sdk import BATCH_BYTES_MAX, Batch, Sendable


class Sender(SenderBase[S]):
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

    def close(self) -> None:
        run(self._policy.close())

    def __enter__(self) -> Self:
        run(self._policy.open())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Receiver(ReceiverBase[R]):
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

    def close(self) -> None:
        run(self._policy.close())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ServiceBusReceivedMessage:
        while not (messages := self.receive_messages()):
            if self.max_wait_time and not self._policy.skipped_messages:
                raise StopIteration
        return messages[0]

    def __enter__(self) -> Self:
        run(self._policy.open())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
