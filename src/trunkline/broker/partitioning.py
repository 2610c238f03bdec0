"""Which partition a message belongs to."""

import hashlib

from trunkline.broker.catalogue import Entity
from trunkline.broker.messages.incoming import Incoming


def index_for(key: str, partition_count: int) -> int:
    """Part of the stored format: a session's messages and state are found by this hash."""
    if partition_count == 1:
        return 0
    digest = hashlib.sha256(key.encode()).digest()
    return int.from_bytes(digest[:8], "big") % partition_count


def key_of(entity: Entity, message: Incoming) -> str | None:
    if message.session is not None:
        return message.session
    if message.partition_key is not None:
        return message.partition_key
    if entity.description.requires_duplicate_detection and message.id_is_own:
        return message.message_id
    return message.origin


def is_partitioned(entity: Entity) -> bool:
    return len(entity.stores) > 1
