"""Dead-lettering: every reason that the broker gives, and the moves into a dead-letter queue.

A dead letter keeps its sequence number. It does not expire, its delivery count stands still, and it
cannot be dead-lettered again. It leaves when it is received, forwarded, purged or redriven
(`operations.redriving`). A failed rule's reason comes from `trunkline.rules`.
"""

from typing import Any, Final

from trunkline.broker.lifecycle import place, set_properties
from trunkline.broker.queues import Queue
from trunkline.broker.state import State
from trunkline.model import lanes
from trunkline.model.identities import is_identity
from trunkline.model.records import Copy
from trunkline.servicebus.annotations import DEAD_LETTER_DESCRIPTION, DEAD_LETTER_REASON
from trunkline.servicebus.errors import BusError, Fault

Reason = tuple[str, str]  # DeadLetterReason and DeadLetterErrorDescription

EXPIRED: Final = ("TTLExpiredException", "The message expired and was dead lettered.")
HEADER_TOO_LARGE: Final = (
    "HeaderSizeExceeded",
    "The size quota for this stream has been exceeded.",
)
NO_SESSION: Final = (
    "Session ID is null",
    "Session enabled entity doesn't allow a message whose session identifier is null.",
)
INVALID_SESSION: Final = ("RuleActionException", "The session id is not valid.")
TARGET_MISSING: Final = ("MessagingEntityNotFound", "The entity to forward to does not exist.")


def too_many_hops(hops_max: int) -> Reason:
    return (
        "MaxTransferHopCountExceeded",
        "The maximum number of allowed hops when forwarding between queues has been exceeded. "
        f"This value is set to {hops_max}.",
    )


def too_large_for(path: str) -> Reason:
    return ("MessageSizeExceeded", f"The message is too large for '{path}'.")


def refused_by_target(error: BusError) -> Reason:
    is_disabled = error.fault is Fault.DISABLED
    return ("MessagingEntityDisabled" if is_disabled else "QuotaExceeded", error.description)


def check_may_dead_letter(queue: Queue) -> None:
    if not queue.is_main:
        raise BusError(Fault.NOT_ALLOWED, "A dead letter cannot be dead-lettered again.")


def dead_letter(state: State, queue: Queue, copy: Copy, reason: Reason | None) -> None:
    """Of a copy that is neither locked nor in a window. A receiver sets its own reason."""
    if reason is not None:
        set_properties(copy, dead_letter_properties(*reason))
    queue.partition.dead_lettered += 1
    state.batch.remove(copy)
    if lanes.state_of(copy.lane) == lanes.DEFERRED and is_identity(copy.origin):
        copy.sequence = state.next_sequence(queue.partition)  # it may be another side's number
    place(state, state.queue(queue.partition.queue_id(lanes.DEAD)), lanes.ACTIVE, copy)


def is_delivered_too_often(queue: Queue, copy: Copy) -> bool:
    return queue.is_main and copy.deliveries >= queue.partition.description.max_delivery_count


def dead_letter_for_delivery_count(state: State, queue: Queue, copy: Copy) -> None:
    text = f"Message could not be consumed after {copy.deliveries} delivery attempts."
    dead_letter(state, queue, copy, ("MaxDeliveryCountExceeded", text))


def dead_letter_on_arrival(state: State, queue: Queue, copy: Copy, reason: Reason) -> None:
    """Of a new copy that was meant for `queue`."""
    dead_letter_into(state, state.queue(queue.partition.queue_id(lanes.DEAD)), copy, reason)


def dead_letter_into(state: State, dead_letters: Queue, copy: Copy, reason: Reason) -> None:
    """Of a copy that is in no lane. One that was sent via its queue has no number yet."""
    copy.sequence = copy.sequence or state.next_sequence(dead_letters.partition)
    set_properties(copy, dead_letter_properties(*reason))
    dead_letters.partition.dead_lettered += 1
    place(state, dead_letters, lanes.ACTIVE, copy)


def dead_letter_properties(reason: str, description: str) -> dict[str, Any]:
    return {DEAD_LETTER_REASON: reason, DEAD_LETTER_DESCRIPTION: description}
