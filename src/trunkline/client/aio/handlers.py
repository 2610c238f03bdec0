"""The methods of the SDK's async sender and receiver, over a policy that runs under `ASYNCIO`."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Self

from azure.servicebus import ServiceBusMessageBatch, ServiceBusReceivedMessage

from trunkline.client.handlers import R, ReceiverBase, S, SenderBase, as_numbers
from trunkline.client.sdk import BATCH_BYTES_MAX, Batch, Sendable


class Sender(SenderBase[S]):
    async def send_messages(self, message: Sendable, **options: Any) -> Any:
        return await self._policy.send(message, **options)

    async def schedule_messages(
        self, messages: Sendable, schedule_time_utc: datetime, **options: Any
    ) -> list[int]:
        return await self._policy.schedule(messages, schedule_time_utc, **options)

    async def cancel_scheduled_messages(
        self, sequence_numbers: int | Iterable[int], **options: Any
    ) -> None:
        await self._policy.cancel(as_numbers(sequence_numbers), **options)

    async def create_message_batch(
        self, max_size_in_bytes: int | None = None
    ) -> ServiceBusMessageBatch:
        return Batch(max_size_in_bytes or BATCH_BYTES_MAX)

    async def close(self) -> None:
        await self._policy.close()

    async def __aenter__(self) -> Self:
        await self._policy.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Receiver(ReceiverBase[R]):
    async def receive_messages(
        self, max_message_count: int | None = 1, max_wait_time: float | None = None
    ) -> list[ServiceBusReceivedMessage]:
        return await self._policy.receive(
            *self._receive_arguments(max_message_count, max_wait_time)
        )

    async def receive_deferred_messages(
        self, sequence_numbers: int | Iterable[int], **options: Any
    ) -> list[ServiceBusReceivedMessage]:
        return await self._policy.receive_deferred(as_numbers(sequence_numbers), **options)

    async def peek_messages(
        self, max_message_count: int = 1, **options: Any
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
        self, message: ServiceBusReceivedMessage, **options: Any
    ) -> datetime:
        return await self._policy.renew(message, **options)

    async def close(self) -> None:
        await self._policy.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ServiceBusReceivedMessage:
        while not (messages := await self.receive_messages()):
            if self.max_wait_time and not self._policy.skipped_messages:
                raise StopAsyncIteration
        return messages[0]

    async def __aenter__(self) -> Self:
        await self._policy.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
