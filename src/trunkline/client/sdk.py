"""The SDK's messages and errors as the policies need them, private attributes included."""

import copy
import sys
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

from azure.servicebus import (
    ServiceBusMessage,
    ServiceBusMessageBatch,
    ServiceBusReceiveMode,
    ServiceBusSender,
)
from azure.servicebus.aio import ServiceBusSender as AsyncSender
from azure.servicebus.amqp import AmqpAnnotatedMessage
from azure.servicebus.exceptions import MessageSizeExceededError, ServiceBusError

from trunkline.client.runtime import Runtime

T = TypeVar("T")
OneMessage: TypeAlias = ServiceBusMessage | AmqpAnnotatedMessage | Mapping[str, Any]
Sendable: TypeAlias = OneMessage | Iterable[OneMessage] | ServiceBusMessageBatch

BATCH_BYTES_MAX = 256 * 1024  # What every tier takes.

_MESSAGE_FAULTS = {
    "amqp:decode-error",
    "amqp:invalid-field",
    "amqp:link:message-size-exceeded",
    "amqp:not-allowed",
    "com.microsoft:argument-error",
    "com.microsoft:argument-out-of-range",
}


class Batch(ServiceBusMessageBatch):
    """A batch that needs no connection, and whose messages can be read back as they were added."""

    def add_message(self, message: OneMessage) -> None:
        super().add_message(snapshot(as_message(message)))


def as_message(message: OneMessage) -> ServiceBusMessage:
    """The message as a `ServiceBusMessage` with an id, which every copy of it will share."""
    if not isinstance(message, ServiceBusMessage):
        message = _convert(message)
    if not _has_id(message):
        message.message_id = str(uuid.uuid4())
    return message


def as_messages(sendable: Sendable) -> list[ServiceBusMessage]:
    """Whatever `send_messages` takes, as a list of messages with ids."""
    if isinstance(sendable, ServiceBusMessage):  # First, since it is the quickest to rule in.
        return [as_message(sendable)]
    if isinstance(sendable, ServiceBusMessageBatch):
        return [as_message(message) for message in _unpack(sendable)]
    if isinstance(sendable, Iterable) and not isinstance(sendable, Mapping | str | bytes):
        return [as_message(message) for message in sendable]
    return [as_message(sendable)]


def as_sendable(messages: list[ServiceBusMessage]) -> ServiceBusMessage | list[ServiceBusMessage]:
    """The SDK sends a list as a batch, which has a lower size limit than a message has."""
    return messages[0] if len(messages) == 1 else messages


def snapshot(message: ServiceBusMessage) -> ServiceBusMessage:
    """A copy that later changes to the original do not reach."""
    return _wrap(_copy_raw(message.raw_amqp_message))


class Outgoing:
    """What one call was given to send."""

    __slots__ = ("_batch", "messages")

    def __init__(self, sendable: Sendable) -> None:
        # A batch is already encoded, which is worth keeping unless ids must be added to it.
        self._batch = None
        if isinstance(sendable, ServiceBusMessageBatch) and all(map(_has_id, sendable._messages)):
            self._batch = sendable
        self.messages = as_messages(sendable)

    def shared(self) -> Sendable:
        """For a send that ends before the caller goes on."""
        return self._batch or as_sendable(self.messages)

    def detached(self) -> Sendable:
        """For a send that may go on while the caller reuses its objects."""
        if self._batch is None:
            return as_sendable([snapshot(message) for message in self.messages])
        batch = copy.copy(self._batch)
        batch._messages = list(batch._messages)
        batch._message = [copy.copy(section) for section in batch._message]
        return batch


class SingleTry:
    """While entered, the SDK's own sender makes one try, and does not reconnect."""

    __slots__ = ("_config", "_retries")

    def __init__(self, sender: Any) -> None:
        self._config = sender._config

    @staticmethod
    def suits(sender: Any) -> bool:
        """Whether this is the SDK's own sender, with its link open."""
        return type(sender) in (ServiceBusSender, AsyncSender) and bool(sender._running)

    def __enter__(self) -> None:
        self._retries, self._config.retry_total = self._config.retry_total, 0

    def __exit__(self, *_: object) -> None:
        self._config.retry_total = self._retries


def body_bytes(message: ServiceBusMessage) -> int:
    sections = message.raw_amqp_message._data_body
    return len(str(message)) if sections is None else sum(map(len, sections))  # type: ignore[arg-type]


def is_message_fault(error: BaseException, messages: Iterable[ServiceBusMessage] = ()) -> bool:
    """Whether sending these messages again, here or elsewhere, would fail the same way."""
    if isinstance(error, MessageSizeExceededError):
        return True
    if isinstance(error, ServiceBusError):
        if (condition := _condition(error)) is None:
            # The SDK wraps a failure to encode just as it wraps its own stumbles on a dead socket.
            return type(error) is ServiceBusError and not all(map(_can_be_encoded, messages))
        return condition in _MESSAGE_FAULTS
    return isinstance(error, TypeError | ValueError) and not is_closed(error)


async def transmit(
    runtime: Runtime,
    sender: Any,
    method: str,
    sendable: Sendable,
    *arguments: Any,
    **options: Any,
) -> Any:
    """Sends or schedules through a wrapped sender."""
    try:
        return await runtime.call(getattr(sender, method), sendable, *arguments, **options)
    except ServiceBusError as error:
        # A broker may answer an oversized message by ending the link, and the SDK drops the reason.
        limit = getattr(sender, "_max_message_size_on_link", 0)
        size = sum(map(body_bytes, as_messages(sendable)))
        if _condition(error) == "amqp:unknown-error" and 0 < limit < size:
            reason = f"The message exceeds the limit of {limit} bytes."
            raise MessageSizeExceededError(message=reason) from error
        raise


def is_closed(error: BaseException) -> bool:
    """Whether the error says that a handler is shut down. The SDK has no class for that."""
    return isinstance(error, ValueError) and "has already been shutdown" in str(error)


def closed_error() -> ValueError:
    return ValueError("The handler has already been shutdown. Create a new one.")


def deletes_on_receive(receiver: object) -> bool:
    return getattr(receiver, "_receive_mode", None) == ServiceBusReceiveMode.RECEIVE_AND_DELETE


def max_wait_time(receiver: object) -> float | None:
    """How long iterating over this receiver waits for a message."""
    return getattr(receiver, "max_wait_time", None) or getattr(receiver, "_max_wait_time", None)


def _convert(message: object) -> ServiceBusMessage:
    if isinstance(message, AmqpAnnotatedMessage):
        return _wrap(_copy_raw(message))
    if isinstance(message, Mapping):
        return ServiceBusMessage(**message)
    raise TypeError(
        "A message must be a ServiceBusMessage, an AmqpAnnotatedMessage or a mapping,"
        f" not {type(message).__name__}."
    )


def _has_id(message: ServiceBusMessage) -> bool:
    properties = message.raw_amqp_message.properties
    return properties is not None and properties.message_id not in (None, "", b"")


def _condition(error: ServiceBusError) -> str | None:
    condition = getattr(error._condition, "value", error._condition)
    return condition.decode() if isinstance(condition, bytes) else condition


def _can_be_encoded(message: ServiceBusMessage) -> bool:
    try:
        Batch(sys.maxsize).add_message(message)
    except Exception:
        return False
    return True


def _unpack(batch: ServiceBusMessageBatch) -> list[ServiceBusMessage]:
    encodings: dict[int, bytes] = {}
    for message, encoded in zip(batch._messages, batch._message[5], strict=True):
        if encodings.setdefault(id(message), encoded) != encoded:
            raise ValueError(
                "One message object was changed and added to this batch again. Add a new object"
                " each time, or make the batch with this sender's create_message_batch()."
            )
    return batch._messages


def _wrap(raw: AmqpAnnotatedMessage) -> ServiceBusMessage:
    return ServiceBusMessage(None, message=None, raw_amqp_message=raw)


def _copy_raw(raw: AmqpAnnotatedMessage) -> AmqpAnnotatedMessage:
    duplicate = _clone(raw)
    parts = vars(duplicate)
    for name, part in parts.items():
        if part is None:
            continue
        if name in ("_value_body", "_sequence_body"):
            parts[name] = copy.deepcopy(part)
        elif name in ("_header", "_properties"):
            parts[name] = _clone(part)
        elif isinstance(part, dict | list):
            parts[name] = part.copy()
    return duplicate


def _clone(original: T) -> T:
    """`copy.copy` for a plain object, but quicker."""
    duplicate = object.__new__(type(original))
    vars(duplicate).update(vars(original))
    return duplicate
