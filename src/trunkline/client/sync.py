"""The sync forms, which wrap the senders and receivers of `azure.servicebus`.

Most methods are those of `aio`, which has the same classes in the same order, run under `THREADS`.
"""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from azure.servicebus import ServiceBusReceivedMessage

from trunkline.claims.errors import ClaimError as ClaimError
from trunkline.claims.payload import Payload as Payload
from trunkline.client import aio, wrappers
from trunkline.client.claims.messages import FileMessage as FileMessage
from trunkline.client.claims.receiver import ClaimReceiverPolicy
from trunkline.client.claims.sender import ClaimSenderPolicy
from trunkline.client.database.base import StorageError as StorageError
from trunkline.client.outbox.policy import OutboxPolicy
from trunkline.client.outbox.store import HeldMessage as HeldMessage
from trunkline.client.outbox.store import OutboxFullError as OutboxFullError
from trunkline.client.outbox.store import OutboxStatus as OutboxStatus
from trunkline.client.policy import P, R, ReceiverBase, S, SenderBase, Wrapper
from trunkline.client.receiving.merged import MergedPolicy
from trunkline.client.receiving.upstream import LockedSession
from trunkline.client.runtime import THREADS, run
from trunkline.client.sdk import Sendable
from trunkline.client.sending import active
from trunkline.client.sending.active import TooFewAcceptsError as TooFewAcceptsError
from trunkline.client.sending.passive import PassivePolicy

A = ParamSpec("A")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Any, A], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, A], T]:
    @wraps(method)
    def call(self: Any, /, *args: A.args, **kwargs: A.kwargs) -> T:
        return run(method(self, *args, **kwargs))

    return call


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
    send_messages = _blocking(aio.Sender.send_messages)
    schedule_messages = _blocking(aio.Sender.schedule_messages)
    cancel_scheduled_messages = _blocking(aio.Sender.cancel_scheduled_messages)
    create_message_batch = _blocking(aio.Sender.create_message_batch)


class Receiver(ReceiverBase[R], _Closing[R]):
    receive_messages = _blocking(aio.Receiver.receive_messages)
    receive_deferred_messages = _blocking(aio.Receiver.receive_deferred_messages)
    peek_messages = _blocking(aio.Receiver.peek_messages)
    complete_message = _blocking(aio.Receiver.complete_message)
    abandon_message = _blocking(aio.Receiver.abandon_message)
    defer_message = _blocking(aio.Receiver.defer_message)
    dead_letter_message = _blocking(aio.Receiver.dead_letter_message)
    renew_message_lock = _blocking(aio.Receiver.renew_message_lock)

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
        run(self._changed.wait_for(lambda: not self.pending, timeout))
        return self


class ActiveSender(wrappers.ActiveSenderBase, Sender[active.ActivePolicy]):
    """Sends each message to every namespace under one id, and waits for `min_accepts` of them."""

    _acceptance_type = Acceptance

    def send_messages(self, /, message: Sendable, **options: Any) -> Acceptance:
        return super().send_messages(message, **options)  # type: ignore[no-any-return]


class PassiveSender(wrappers.PassiveSenderBase, Sender[PassivePolicy]):
    """Sends to one namespace. If that is unavailable, sends to a backup, which takes its role."""


class Outbox(wrappers.OutboxBase, Sender[OutboxPolicy]):
    """Stores each message in SQLite or PostgreSQL, and forwards in order in the background.

    With `send_messages(message, transaction=connection)` it is stored if, and when, that
    connection commits.
    """

    flush = _blocking(aio.Outbox.flush)
    status = _blocking(aio.Outbox.status)
    set_aside = _blocking(aio.Outbox.set_aside)
    retry = _blocking(aio.Outbox.retry)
    discard = _blocking(aio.Outbox.discard)


class Session(LockedSession):
    get_state = _blocking(aio.Session.get_state)
    set_state = _blocking(aio.Session.set_state)
    renew_lock = _blocking(aio.Session.renew_lock)


class MergedReceiver(wrappers.MergedReceiverBase, Receiver[MergedPolicy]):
    """Receives from every namespace, and leaves out copies of what has been completed."""

    _session_type = Session
    record = _blocking(aio.MergedReceiver.record)


class FailoverReceiver(wrappers.FailoverReceiverBase, MergedReceiver):
    """Receives from the primary, and from the standby while the primary is down."""


class ClaimSender(Sender[ClaimSenderPolicy], wrappers.Delegating):
    create_message_batch = _blocking(aio.ClaimSender.create_message_batch)


class ClaimReceiver(Receiver[ClaimReceiverPolicy], wrappers.Delegating):
    """Each message has `payload`, `payloads`, `claim_body` and `claim_error` besides its own."""


class ClaimCheck(wrappers.ClaimCheckBase[ClaimSender, ClaimReceiver]):
    """Sends payloads through a store, and claims to them through the broker."""

    _runtime = THREADS
    _sender_type = ClaimSender
    _receiver_type = ClaimReceiver
    check_in = _blocking(aio.ClaimCheck.check_in)
    check_out = _blocking(aio.ClaimCheck.check_out)
    done = _blocking(aio.ClaimCheck.done)
