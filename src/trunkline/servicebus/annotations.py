"""The names under which Service Bus carries its own facts in an AMQP message."""

from typing import Any, Final

SEQUENCE_NUMBER: Final = "x-opt-sequence-number"
ENQUEUE_SEQUENCE_NUMBER: Final = "x-opt-enqueue-sequence-number"
ENQUEUED_TIME: Final = "x-opt-enqueued-time"
LOCKED_UNTIL: Final = "x-opt-locked-until"
SCHEDULED_ENQUEUE_TIME: Final = "x-opt-scheduled-enqueue-time"
DELIVERY_TIME: Final = "x-opt-delivery-time"  # the same, as JMS sends it
PARTITION_KEY: Final = "x-opt-partition-key"
VIA_PARTITION_KEY: Final = "x-opt-via-partition-key"
DEAD_LETTER_SOURCE: Final = "x-opt-deadletter-source"
MESSAGE_STATE: Final = "x-opt-message-state"
LOCK_TOKEN: Final = "x-opt-lock-token"  # a delivery annotation

# A message that is received and sent again still carries these, so they are dropped on the way in.
BROKER_OWNED: Final = frozenset(
    {
        SEQUENCE_NUMBER,
        ENQUEUE_SEQUENCE_NUMBER,
        ENQUEUED_TIME,
        LOCKED_UNTIL,
        DEAD_LETTER_SOURCE,
        MESSAGE_STATE,
        LOCK_TOKEN,
    }
)

OMITTED_BODY_SIZE: Final = "omitted-message-body-size"  # a delivery annotation of a peek

# A message without a key is delivered from a partitioned entity with one that leads back to its
# partition. It starts like this, so that it is not taken for its sender's when it is sent on.
ASSIGNED_KEY_PREFIX: Final = "trunkline-partition-"

# Application properties.
DEAD_LETTER_REASON: Final = "DeadLetterReason"
DEAD_LETTER_DESCRIPTION: Final = "DeadLetterErrorDescription"


def is_assigned_key(key: object) -> bool:
    return isinstance(key, str) and key.startswith(ASSIGNED_KEY_PREFIX)


def drop_assigned_key(annotations: dict[Any, Any]) -> None:
    if is_assigned_key(annotations.get(PARTITION_KEY)):
        del annotations[PARTITION_KEY]
