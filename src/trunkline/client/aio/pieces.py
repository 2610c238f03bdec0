"""The pieces for the SDK's async senders and receivers. See docs/reference/client.md."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Self

from azure.servicebus import ServiceBusReceivedMessage

from trunkline.client import pieces
from trunkline.client.aio.handlers import Receiver, Sender
from trunkline.client.outbox.policy import OutboxPolicy
from trunkline.client.outbox.store import HeldMessage, OutboxStatus
from trunkline.client.receiving.merged import MergedPolicy
from trunkline.client.receiving.session import SessionBase
from trunkline.client.runtime import ASYNCIO
from trunkline.client.sdk import Sendable
from trunkline.client.sending import active
from trunkline.client.sending.passive import PassivePolicy


class Acceptance(active.Acceptance):
    async def wait(self, timeout: float | None = None) -> Self:
        """Waits until no namespace is pending, or the time is up."""
        await self._wait(timeout)
        return self


class ActiveSender(pieces.ActiveSenderBase, Sender[active.ActivePolicy]):
    """Sends each message to every namespace under one id, and waits for `min_accepts` of them."""

    _runtime = ASYNCIO
    _acceptance_type = Acceptance

    async def send_messages(self, message: Sendable, **options: Any) -> Acceptance:
        return await super().send_messages(message, **options)  # type: ignore[no-any-return]


class PassiveSender(pieces.PassiveSenderBase, Sender[PassivePolicy]):
    """Sends to one namespace. If that is unavailable, sends to a backup, which takes its role."""

    _runtime = ASYNCIO


class Outbox(pieces.OutboxBase, Sender[OutboxPolicy]):
    """Stores each message in SQLite or PostgreSQL, and forwards in order in the background.

    With `send_messages(message, transaction=connection)` it is stored if, and when, that
    connection commits.
    """

    _runtime = ASYNCIO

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


class Session(SessionBase):
    async def get_state(self, **options: Any) -> Any:
        """From the first namespace that answers."""
        return await self._get_state(**options)

    async def set_state(self, state: str | bytes | bytearray | None, **options: Any) -> None:
        """In every namespace that is up."""
        await self._set_state(state, **options)

    async def renew_lock(self, **options: Any) -> datetime:
        return await self._renew_lock(**options)


class MergedReceiver(pieces.MergedReceiverBase, Receiver[MergedPolicy]):
    """Receives from every namespace, and leaves out copies of what has been completed."""

    _runtime = ASYNCIO
    _session_type = Session

    async def record(self, message: ServiceBusReceivedMessage, connection: Any) -> bool:
        """Marks the message as seen in the connection's transaction. False if it already was."""
        return await self._policy.record(message, connection)


class FailoverReceiver(pieces.FailoverReceiverBase, MergedReceiver):
    """Receives from the primary, and from the standby while the primary is down."""
