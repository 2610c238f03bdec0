"""Stores each payload, and only then sends its claim."""

import logging
from collections.abc import Collection
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from azure.servicebus import ServiceBusMessage

from trunkline.claims.claim import read_claim
from trunkline.claims.codec import ClaimCodec
from trunkline.claims.destinations import name_of
from trunkline.claims.errors import ClaimError, Reason
from trunkline.client import sdk
from trunkline.client.claims import messages
from trunkline.client.outbox.policy import OutboxPolicy
from trunkline.client.policy import SenderBase, SenderPolicy
from trunkline.client.runtime import Runtime
from trunkline.servicebus.connection_string import ConnectionString

log = logging.getLogger("trunkline.client.claims")


class ClaimSenderPolicy(SenderPolicy):
    """A failed send deletes nothing, since the broker may have the message. The sweep will see."""

    rewrites_messages = True

    def __init__(self, runtime: Runtime, codec: ClaimCodec, sender: Any) -> None:
        runtime.check(sender)
        self.senders = [sender]
        self._runtime = runtime
        self._codec = codec
        self.wrapped = sender
        self._via_outbox = _has_outbox(self)
        self._namespaces = namespaces_of(sender)
        self.on_hold(lambda held: keep(codec, held, self._namespaces))

    async def open(self) -> None:
        await self._runtime.enter(self.wrapped)

    async def send(self, sendable: sdk.Sendable, **options: Any) -> Any:
        claims = await self._check_in(sendable, None)
        return await self._runtime.call(self.wrapped.send_messages, claims, **options)

    async def schedule(self, sendable: sdk.Sendable, when: datetime, **options: Any) -> list[int]:
        claims = await self._check_in(sendable, when)
        numbers: list[int] = await self._runtime.call(
            self.wrapped.schedule_messages, claims, when, **options
        )
        return numbers

    async def cancel(self, sequence_numbers: list[int], **options: Any) -> None:
        await self._runtime.call(
            self.wrapped.cancel_scheduled_messages, sequence_numbers, **options
        )

    async def close(self) -> None:
        await self._runtime.call(self.wrapped.close)

    def batch(self, max_size_in_bytes: int | None) -> messages.ClaimBatch:
        limit = max_size_in_bytes or sdk.BATCH_BYTES_MAX
        return messages.ClaimBatch(limit, self._codec.sending.body_bytes_max)

    async def _check_in(self, sendable: sdk.Sendable, when: datetime | None) -> sdk.Sendable:
        originals = sdk.as_messages(sendable)
        return sdk.as_sendable(
            await self._runtime.blocking(lambda: [self._claim(each, when) for each in originals])
        )

    def _claim(self, message: ServiceBusMessage, when: datetime | None) -> ServiceBusMessage:
        sending, predicate = self._codec.sending, self._codec.settings.when
        life = messages.life_of(message, when, in_outbox=self._via_outbox)
        if messages.is_claim(message):  # Passed on without having been resolved.
            passed_on = read_claim(messages.body_of(message))
            if not sending.keep(passed_on, life):
                raise ClaimError(Reason.MISSING, "the payload of this claim is no longer stored")
            sending.address(passed_on, self._namespaces)
            return message
        chosen = bool(predicate and predicate(message))
        if payload := messages.payload_of(message):
            if not (claim := sending.claim(payload, life, external=chosen)):
                return message
            sending.address(claim, self._namespaces)
            return messages.with_claim(message, claim)
        if chosen or sending.protects:
            raise ValueError(
                "Only a body of bytes can be checked in, not an AMQP value or sequence."
            )
        return message


def _has_outbox(policy: SenderPolicy) -> bool:
    below = (sender._policy for sender in policy.senders if isinstance(sender, SenderBase))
    return isinstance(policy, OutboxPolicy) or any(map(_has_outbox, below))


def namespaces_of(sender: Any) -> set[str]:
    """Those of all the SDK's senders in a stack."""
    if isinstance(sender, SenderBase):
        return set().union(*map(namespaces_of, sender._policy.senders))
    url = urlsplit(f"//{getattr(sender, 'fully_qualified_namespace', '')}")
    if not url.hostname:
        return set()
    plain_text = not getattr(getattr(sender, "_config", None), "use_tls", True)
    return {name_of(ConnectionString(url.hostname, url.port, plain_text=plain_text))}


def keep(
    codec: ClaimCodec, held: list[ServiceBusMessage], namespaces: Collection[str] = ()
) -> None:
    """Extends the keep-until time of the claims among the messages that an outbox holds.

    It may have been started again with another namespace than the one that they were sent to.
    """
    for message in filter(messages.is_claim, held):
        try:
            claim = read_claim(messages.body_of(message))
            there = codec.sending.keep(claim, messages.life_of(message, None, in_outbox=True))
            codec.sending.address(claim, namespaces)
        except ClaimError:
            continue  # Another claim check's, which has a callback of its own.
        if not there:
            # It is forwarded all the same, so that the receiver's dead-letter queue shows the loss.
            log.error("The payload of message %r was removed while it waited.", message.message_id)
