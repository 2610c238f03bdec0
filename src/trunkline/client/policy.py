"""What a sender and a receiver are, to the code that decides what they do.

A policy holds the logic, written against a `Runtime`. `sync.py` and `aio.py`
give it the methods of the SDK's senders and receivers. What a policy wraps is the SDK's own handler
or another wrapper, which is why wrappers stack.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

from azure.servicebus import ServiceBusMessage, ServiceBusReceivedMessage

from trunkline.client.runtime import Runtime
from trunkline.client.sdk import Sendable

Settlement: TypeAlias = Literal["complete", "abandon", "defer", "dead_letter"]

# Told of messages that an outbox is holding. It may block, and may be called on any thread.
HoldCallback: TypeAlias = Callable[[list[ServiceBusMessage]], object]


class SenderPolicy(ABC):
    """`options` are the caller's keywords, such as `timeout`: pass on those you do not use."""

    #: The senders that this one wraps.
    senders: list[Any]
    #: Whether what it passes on differs from what it was given.
    rewrites_messages = False

    async def open(self) -> None:  # noqa: B027
        """Called on entering `with`, which is optional. It must not need a namespace to be up."""

    @abstractmethod
    async def send(self, sendable: Sendable, **options: Any) -> Any: ...

    @abstractmethod
    async def schedule(self, sendable: Sendable, when: datetime, **options: Any) -> list[int]: ...

    @abstractmethod
    async def cancel(self, sequence_numbers: list[int], **options: Any) -> None: ...

    @abstractmethod
    async def close(self) -> None:
        """Closes the wrapped senders too."""

    def resume(self) -> None:
        """Starts the outboxes in this stack. One made before its event loop ran is still idle."""
        for sender in self.senders:
            if isinstance(policy := getattr(sender, "_policy", None), SenderPolicy):
                policy.resume()

    def on_hold(self, callback: HoldCallback) -> None:
        for sender in self.senders:
            if hasattr(sender, "on_hold"):
                sender.on_hold(callback)


class ReceiverPolicy(ABC):
    #: The receivers that this one wraps.
    receivers: list[Any]
    #: How long iteration waits for a message before it ends. None: for ever.
    max_wait_time: float | None = None
    #: Whether the last `receive` got messages that it left out. If so, iteration goes on.
    skipped_messages = False

    async def open(self) -> None:  # noqa: B027
        """Called on entering `with`, which is optional, and may be called again."""

    @abstractmethod
    async def receive(
        self, count: int, wait_s: float | None
    ) -> list[ServiceBusReceivedMessage]: ...

    @abstractmethod
    async def receive_deferred(
        self, sequence_numbers: list[int], **options: Any
    ) -> list[ServiceBusReceivedMessage]: ...

    @abstractmethod
    async def peek(self, count: int, **options: Any) -> list[ServiceBusReceivedMessage]: ...

    @abstractmethod
    async def settle(
        self, how: Settlement, message: ServiceBusReceivedMessage, **details: Any
    ) -> None:
        """A wrapped receiver's method for this is named `f"{how}_message"`."""

    @abstractmethod
    async def renew(self, message: ServiceBusReceivedMessage, **options: Any) -> datetime: ...

    @abstractmethod
    async def close(self) -> None:
        """Closes the wrapped receivers too."""


S = TypeVar("S", bound=SenderPolicy)
R = TypeVar("R", bound=ReceiverPolicy)
P = TypeVar("P", bound=SenderPolicy | ReceiverPolicy)


class Wrapper(Generic[P]):
    """With its subclasses: what a wrapper has in both its sync and its async form."""

    _runtime: ClassVar[Runtime]

    def __init__(self, policy: P) -> None:
        self._policy = policy


class SenderBase(Wrapper[S]):
    @property
    def entity_name(self) -> str:
        """That of the first wrapped sender."""
        return getattr(self._policy.senders[0], "entity_name", "")

    @property
    def fully_qualified_namespace(self) -> str:
        """That of the first wrapped sender."""
        return getattr(self._policy.senders[0], "fully_qualified_namespace", "")

    @property
    def rewrites_messages(self) -> bool:
        """Whether this sender, or one below it, changes messages, as a claim check does."""
        return any(
            getattr(each, "rewrites_messages", False)
            for each in (self._policy, *self._policy.senders)
        )

    def on_hold(self, callback: HoldCallback) -> None:
        """Has each outbox in this stack tell `callback` of the messages that it holds.

        It is called before each attempt to forward them, which fails if it raises, and about
        once an hour for everything held.
        """
        self._policy.on_hold(callback)


class ReceiverBase(Wrapper[R]):
    @property
    def entity_path(self) -> str:
        """That of the first wrapped receiver."""
        return getattr(self._policy.receivers[0], "entity_path", "")

    @property
    def max_wait_time(self) -> float | None:
        return self._policy.max_wait_time

    @property
    def session(self) -> Any:
        return getattr(self._policy.receivers[0], "session", None)


def as_numbers(sequence_numbers: int | Iterable[int]) -> list[int]:
    return [sequence_numbers] if isinstance(sequence_numbers, int) else list(sequence_numbers)
