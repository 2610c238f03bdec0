"""The pieces for the SDK's sync senders and receivers. See docs/reference/client.md."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Self

from azure.servicebus import ServiceBusReceivedMessage

from trunkline.client import pieces
from trunkline.client.outbox.policy import OutboxPolicy
from trunkline.client.outbox.store import HeldMessage, OutboxStatus
from trunkline.client.receiving.merged import MergedPolicy
from trunkline.client.receiving.session import SessionBase
from trunkline.client.runtime import THREADS, run
from trunkline.client.sdk import Sendable
from trunkline.client.sending import active
from trunkline.client.sending.passive import PassivePolicy
from trunkline.client.sync.handlers import Receiver, Sender


class Acceptance(active.Acceptance):
    def wait(self, timeout: float | None = None) -> Self:
        """Waits until no namespace is pending, or the time is up."""
        run(self._wait(timeout))
        return self


class ActiveSender(pieces.ActiveSenderBase, Sender[active.ActivePolicy]):
    """Sends each message to every namespace under one id, and waits for `min_accepts` of them."""

    _runtime = THREADS
    _acceptance_type = Acceptance

    def send_messages(self, message: Sendable, **options: Any) -> Acceptance:
        return super().send_messages(message, **options)  # type: ignore[no-any-return]


class PassiveSender(pieces.PassiveSenderBase, Sender[PassivePolicy]):
    """Sends to one namespace. If that is unavailable, sends to a backup, which takes its role."""

    _runtime = THREADS


class Outbox(pieces.OutboxBase, Sender[OutboxPolicy]):
    """Stores each message in SQLite or PostgreSQL, and forwards in order in the background.

    With `send_messages(message, transaction=connection)` it is stored if, and when, that
    connection commits.
    """

    _runtime = THREADS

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


class Session(SessionBase):
    def get_state(self, **options: Any) -> Any:
        """From the first namespace that answers."""
        return run(self._get_state(**options))

    def set_state(self, state: str | bytes | bytearray | None, **options: Any) -> None:
        """In every namespace that is up."""
        run(self._set_state(state, **options))

    def renew_lock(self, **options: Any) -> datetime:
        return run(self._renew_lock(**options))


class MergedReceiver(pieces.MergedReceiverBase, Receiver[MergedPolicy]):
    """Receives from every namespace, and leaves out copies of what has been completed."""

    _runtime = THREADS
    _session_type = Session

    def record(self, message: ServiceBusReceivedMessage, connection: Any) -> bool:
        """Marks the message as seen in the connection's transaction. False if it already was."""
        return run(self._policy.record(message, connection))


class FailoverReceiver(pieces.FailoverReceiverBase, MergedReceiver):
    """Receives from the primary, and from the standby while the primary is down."""
