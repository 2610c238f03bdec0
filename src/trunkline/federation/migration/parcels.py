"""A message as the source showed it, made ready for the target."""

import hashlib
from dataclasses import replace
from functools import cached_property

from trunkline.amqp.message import Message
from trunkline.federation.splice import HEADER_TTL_MS_MAX
from trunkline.remote.links import Received
from trunkline.servicebus import annotations
from trunkline.servicebus.addresses import SubQueue
from trunkline.servicebus.extensions import SENT_ANNOTATIONS
from trunkline.servicebus.migration import Facts, ShownState

_LAST_MS = 253_402_300_799_999  # of the year 9999. An expiry near it stands for none
_NEVER_FROM_MS = _LAST_MS - 366 * 86_400_000
_TOO_OFTEN = "MaxDeliveryCountExceeded"
_RULE_NAME = "RuleName"
_DROPPED = annotations.BROKER_OWNED | SENT_ANNOTATIONS


def shown_state(message: Message) -> int:
    """Once it is active, a message that was scheduled may still say so."""
    return _integer(message.annotations.get(annotations.MESSAGE_STATE))


def due_ms(message: Message) -> int:
    given = message.annotations
    return _integer(
        given.get(annotations.SCHEDULED_ENQUEUE_TIME) or given.get(annotations.DELIVERY_TIME)
    )


def session_of(message: Message) -> str | None:
    return message.properties.group_id if message.properties else None


class Parcel:
    """Raises DecodeError."""

    def __init__(self, received: Received, sub_queue: SubQueue, state: ShownState) -> None:
        self.received = received
        self.number = received.sequence_number
        self.due_ms = due_ms(received.message)
        self.sub_queue = sub_queue
        self._state = state
        self._enqueued_ms = _integer(received.message.annotations.get(annotations.ENQUEUED_TIME))
        properties = received.message.properties
        self._id = repr(properties.message_id if properties else None).encode()
        # Without its sub-queue and state, which may change if a run dies before it has completed
        # it. With the time, since an entity that is made anew gives its numbers again.
        # With the rule, in case the copies that a subscription's rules make share their number.
        rule = repr(received.message.application_properties.get(_RULE_NAME)).encode()
        name = hashlib.sha256(self._id + rule).hexdigest()[:8]
        self.origin = f"{self.number:x}/{self._enqueued_ms:x}/{name}"

    def revive(self, enqueued_before_ms: int) -> None:
        """Undoes what the end of a lock of ours has done to a message on its last delivery."""
        message = self.received.message
        reason = message.application_properties.get(annotations.DEAD_LETTER_REASON)
        if reason != _TOO_OFTEN or self._enqueued_ms >= enqueued_before_ms:
            return
        self.sub_queue = SubQueue.MAIN
        for name in (annotations.DEAD_LETTER_REASON, annotations.DEAD_LETTER_DESCRIPTION):
            message.application_properties.pop(name, None)
        if message.header:
            message.header.delivery_count = max(message.header.delivery_count - 1, 0)

    @cached_property
    def likeness(self) -> str:
        """Activation gives a message another number and enqueue time, and leaves these."""
        digest = hashlib.sha256(self._id + b"/%d/" % self.due_ms)
        digest.update(self.received.message.body)
        return digest.hexdigest()[:32]

    def facts(self) -> Facts:
        message, is_scheduled = self.received.message, self._state is ShownState.SCHEDULED
        source = message.annotations.get(annotations.DEAD_LETTER_SOURCE)
        return Facts(
            origin=self.origin,
            number=self.number,
            sub_queue=int(self.sub_queue),
            state=int(self._state),
            enqueued_ms=min(self._enqueued_ms, _LAST_MS),
            expires_ms=0 if is_scheduled else self._expires_ms(),
            deliveries=int(message.header.delivery_count) if message.header else 0,
            was_scheduled=not is_scheduled and shown_state(message) == ShownState.SCHEDULED,
            dead_letter_source=None if source is None else str(source),
            likeness=self.likeness if is_scheduled else None,
        )

    def encode(self) -> bytes:
        """As its sender wrote it, with what rules and settlements have changed since."""
        message = self.received.message
        header, properties = message.header, message.properties
        if header and header.ttl == HEADER_TTL_MS_MAX and self._state is not ShownState.SCHEDULED:
            # Alone, this value would be read as 49 days when the message is forwarded or redriven.
            expires_ms = self._expires_ms()
            if not expires_ms:
                header = replace(header, ttl=None)
            elif properties:
                properties = replace(
                    properties, creation_time=self._enqueued_ms, absolute_expiry_time=expires_ms
                )
        return Message(
            header and replace(header, delivery_count=0),
            {k: v for k, v in message.delivery_annotations.items() if k not in _DROPPED},
            {k: v for k, v in message.annotations.items() if k not in _DROPPED},
            properties,
            message.application_properties,
            message.body,
            message.footer,
        ).encode()

    def _expires_ms(self) -> int:
        """Where the source is ambiguous, the later time."""
        message = self.received.message
        ttl_ms = message.header.ttl if message.header else None
        if not ttl_ms or not self._enqueued_ms:
            return 0
        stated_ms = _integer(message.properties and message.properties.absolute_expiry_time)
        if ttl_ms == HEADER_TTL_MS_MAX and stated_ms < self._enqueued_ms + ttl_ms:
            return 0
        expires_ms = max(self._enqueued_ms + int(ttl_ms), stated_ms)
        return expires_ms if expires_ms < _NEVER_FROM_MS else 0


def _integer(value: object) -> int:
    return max(int(value), 0) if isinstance(value, int) else 0
