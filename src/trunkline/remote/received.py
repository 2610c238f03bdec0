"""A message that came from a peer."""

from functools import cached_property
from uuid import UUID

from trunkline.amqp.message import Message
from trunkline.servicebus import annotations


class Received:
    """`payload` is the encoded message. It is decoded only if `message` is asked for."""

    def __init__(self, payload: bytes, tag: bytes = b"", delivery_id: int | None = None) -> None:
        self.payload = payload
        self.tag = tag
        self.delivery_id = delivery_id  # None once there is nothing to settle on the link

    @cached_property
    def message(self) -> Message:
        """Raises DecodeError."""
        return Message.decode(self.payload)

    @property
    def lock_token(self) -> UUID:
        return UUID(bytes_le=self.tag)

    @property
    def sequence_number(self) -> int:
        return int(self.message.annotations.get(annotations.SEQUENCE_NUMBER, 0))

    @property
    def locked_until_ms(self) -> int | None:
        time_ms = self.message.annotations.get(annotations.LOCKED_UNTIL)
        return None if time_ms is None else int(time_ms)
