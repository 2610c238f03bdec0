"""How each wrapper is constructed and inspected, which is the same in its sync and async forms."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any, ClassVar, Generic, TypedDict, TypeVar, Unpack

from azure.servicebus import ServiceBusMessage, ServiceBusReceivedMessage

from trunkline.claims.codec import ClaimCodec
from trunkline.client.claims.receiver import ClaimReceiverPolicy
from trunkline.client.claims.sender import ClaimSenderPolicy, keep
from trunkline.client.database.base import Location
from trunkline.client.outbox.policy import MAX_BYTES, OutboxPolicy
from trunkline.client.policy import HoldCallback, ReceiverBase, SenderBase
from trunkline.client.receiving.duplicates import Key
from trunkline.client.receiving.failover import SWEEP_EVERY_S, FailoverPolicy
from trunkline.client.receiving.merged import MergedPolicy
from trunkline.client.receiving.upstream import LockedSession
from trunkline.client.runtime import Runtime
from trunkline.client.sending.active import Acceptance, ActivePolicy
from trunkline.client.sending.passive import FAILOVER_AFTER_S, PassivePolicy
from trunkline.payloads import StoreLike


class ActiveSenderBase(SenderBase[ActivePolicy]):
    _acceptance_type: ClassVar[type[Acceptance]]

    def __init__(self, senders: Iterable[Any], *, min_accepts: int = 1) -> None:
        super().__init__(ActivePolicy(self._runtime, senders, min_accepts, self._acceptance_type))


class PassiveSenderBase(SenderBase[PassivePolicy]):
    def __init__(self, senders: Iterable[Any], *, failover_after: float = FAILOVER_AFTER_S) -> None:
        super().__init__(PassivePolicy(self._runtime, senders, failover_after))

    @property
    def active(self) -> int:
        """The index of the sender that the next message goes to first."""
        return self._policy.roles[0]


class OutboxBase(SenderBase[OutboxPolicy]):
    def __init__(
        self,
        sender: Any,
        database: Location,
        *,
        name: str | None = None,
        max_bytes: int = MAX_BYTES,
        on_hold: HoldCallback | None = None,
    ) -> None:
        super().__init__(OutboxPolicy(self._runtime, sender, database, name, max_bytes, on_hold))
        if self._runtime.can_spawn():
            self._policy.forwarder.start()


class MergeOptions(TypedDict, total=False):
    key: Key
    scope: str
    retention: timedelta
    lease: float
    timeout: float
    max_wait_time: float


class MergedReceiverBase(ReceiverBase[MergedPolicy]):
    _session_type: ClassVar[type[LockedSession]]

    def __init__(
        self, receivers: Iterable[Any], seen: Location, **options: Unpack[MergeOptions]
    ) -> None:
        super().__init__(MergedPolicy(self._runtime, receivers, seen, **options))

    @property
    def unavailable(self) -> dict[int, Exception]:
        """The namespaces that are known to be down, by index, with the reason."""
        return {
            upstream.index: upstream.error for upstream in self._policy.upstreams if upstream.error
        }

    @property
    def session(self) -> Any:
        """The session in every namespace at once. None unless the receivers have sessions."""
        upstreams = [upstream for upstream in self._policy.upstreams if upstream.in_session]
        return self._session_type(upstreams) if upstreams else None

    def session_of(self, message: ServiceBusReceivedMessage) -> Any:
        """The session in the one namespace that this message came from."""
        upstream = self._policy.upstream_of(message)
        return self._session_type([upstream]) if upstream.in_session else None

    def namespace_of(self, message: ServiceBusReceivedMessage) -> int:
        """The index of the receiver that this message came from."""
        return self._policy.upstream_of(message).index


class FailoverReceiverBase(MergedReceiverBase):
    _policy: FailoverPolicy

    def __init__(
        self,
        receivers: Iterable[Any],
        seen: Location,
        *,
        sweep_every: float | None = SWEEP_EVERY_S,
        **options: Unpack[MergeOptions],
    ) -> None:
        self._policy = FailoverPolicy(self._runtime, receivers, seen, sweep_every, **options)

    @property
    def active(self) -> int:
        """0 while it reads the primary, and 1 while it reads the standby instead."""
        return self._policy.active.index


S = TypeVar("S", bound=SenderBase[ClaimSenderPolicy])
R = TypeVar("R", bound=ReceiverBase[ClaimReceiverPolicy])


class ClaimCheckBase(Generic[S, R]):
    """`store` is a folder or a store's URL. docs/reference/claim-check.md lists the options."""

    _runtime: ClassVar[Runtime]
    _sender_type: type[S]
    _receiver_type: type[R]

    def __init__(self, store: StoreLike, **options: Any) -> None:
        self._codec = ClaimCodec(store, **options)

    def sender(self, sender: Any) -> S:
        return self._sender_type(ClaimSenderPolicy(self._runtime, self._codec, sender))

    def receiver(
        self,
        receiver: Any,
        *,
        delete_after_complete: bool = False,
        give_up_after: timedelta | None = None,
    ) -> R:
        """While the store is down a receive waits, or after `give_up_after` raises."""
        policy = ClaimReceiverPolicy(
            self._runtime, self._codec, receiver, delete_after_complete, give_up_after
        )
        return self._receiver_type(policy)

    def keep(self, messages: list[ServiceBusMessage]) -> None:
        """Extends the keep-until time of claims that wait to be sent. It blocks.

        `sender()` arranges for an outbox below it to call this.
        """
        keep(self._codec, messages)


class Delegating:
    """Lends the methods that only the wrapped handler has, such as an outbox's `flush`."""

    _policy: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._policy.wrapped, name)
