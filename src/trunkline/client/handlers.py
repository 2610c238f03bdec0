"""What a sender or receiver has in both its sync and its async form."""

from collections.abc import Iterable
from typing import Any, ClassVar, Generic, TypeVar

from trunkline.client.policy import HoldCallback, ReceiverPolicy, SenderPolicy
from trunkline.client.runtime import Runtime

S = TypeVar("S", bound=SenderPolicy)
R = TypeVar("R", bound=ReceiverPolicy)
P = TypeVar("P", bound=SenderPolicy | ReceiverPolicy)


class Wrapper(Generic[P]):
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

    def _receive_arguments(
        self, max_message_count: int | None, max_wait_time: float | None
    ) -> tuple[int, float | None]:
        if max_message_count is not None and max_message_count <= 0:
            raise ValueError("The max_message_count must be greater than 0.")
        if max_wait_time is not None and max_wait_time <= 0:
            raise ValueError("The max_wait_time must be greater than 0.")
        return max_message_count or 1, max_wait_time or self.max_wait_time


def as_numbers(sequence_numbers: int | Iterable[int]) -> list[int]:
    return [sequence_numbers] if isinstance(sequence_numbers, int) else list(sequence_numbers)
