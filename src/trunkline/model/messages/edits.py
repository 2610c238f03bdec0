"""What actions, abandons and moves have changed in one copy. The shared body is never rewritten."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trunkline.amqp.decoder import decode
from trunkline.amqp.encoder import encode
from trunkline.amqp.message import Header, Message, Properties
from trunkline.amqp.types import Timestamp
from trunkline.model import lanes
from trunkline.model.messages.incoming import HEADER_TTL_MS_MAX, TIME_MS_MAX
from trunkline.servicebus import annotations as names


class Itinerary(NamedTuple):
    """Where an outgoing copy goes, and where it is put if the target refuses it."""

    target: int  # a partition
    fallback: int  # a queue of the source, whose quota the copy counts against meanwhile
    sequence: int  # its number there; 0 if it never had one
    is_admitted: bool = False  # the target has promised to take it: see `model.spanning`

    @property
    def source(self) -> int:
        return lanes.partition_of_queue(self.fallback)


class SetAside(NamedTuple):
    reason: str
    since_ms: int
    lane: int  # where the copy was before


@dataclass
class Edits:
    """Stored as an AMQP list of these fields, so a new field goes last."""

    properties: dict[str, Any] = field(default_factory=dict)  # by their names in `Properties`
    application: dict[str, Any] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    ttl_ms: int | None = None
    partition_key: str | None = None
    dead_letter_source: str | None = None
    hops: int = 0
    skip: list[str] | None = None  # of a scheduled message: see `Incoming`
    itinerary: Itinerary | None = None
    was_scheduled: bool = False
    scheduled_ms: int | None = None  # as an action set it
    set_aside: SetAside | None = None
    restored: bool = False  # it was deleted and put back, so a watermark may have passed it
    generation: int = 0  # in a mirror, it rises with each redrive
    revision: int = 0  # rises whenever a settlement changes `application`
    replay_of: int = 0  # the number of the kept copy from which a replay made it

    @staticmethod
    def decode(data: bytes | None) -> "Edits":
        if data is None:
            return Edits()
        edits = Edits(*decode(data)[0])
        edits.itinerary = Itinerary(*edits.itinerary) if edits.itinerary else None
        edits.set_aside = SetAside(*edits.set_aside) if edits.set_aside else None
        return edits

    def encode(self) -> bytes | None:
        if self == _NONE:
            return None
        return encode([list(v) if isinstance(v, tuple) else v for v in vars(self).values()])

    def change_content(self) -> bool:
        changed = self.properties or self.application or self.removed or self.ttl_ms
        return bool(changed) or self.partition_key is not None or self.scheduled_ms is not None

    def apply(self, message: Message, enqueued_ms: int) -> None:
        properties = message.properties = message.properties or Properties()
        for name, value in self.properties.items():
            setattr(properties, name, value)
        for name in self.removed:
            message.application_properties.pop(name, None)
        message.application_properties.update(self.application)
        if self.ttl_ms is not None:
            message.header = message.header or Header()
            message.header.ttl = min(self.ttl_ms, HEADER_TTL_MS_MAX)
            properties.creation_time = enqueued_ms
            properties.absolute_expiry_time = min(enqueued_ms + self.ttl_ms, TIME_MS_MAX)
        if self.partition_key is not None:
            message.annotations[names.PARTITION_KEY] = self.partition_key
        if self.scheduled_ms is not None:
            message.annotations[names.SCHEDULED_ENQUEUE_TIME] = Timestamp(self.scheduled_ms)


_NONE = Edits()
