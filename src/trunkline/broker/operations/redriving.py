"""Returning dead letters, or messages that were set aside, to their queue or subscription.

The dead letter goes and its successor comes in one commit. The successor enters below the topic's
rules and below duplicate detection. It has a new sequence number, which lies past the end of the
scan, so the scan does not meet one that is dead-lettered again at once.
"""

from trunkline.amqp import message as sections
from trunkline.amqp.errors import DecodeError
from trunkline.amqp.message import Message, Properties
from trunkline.broker.enqueueing import enqueue
from trunkline.broker.forwarding import transfer_to_partition
from trunkline.broker.operations.scanning import LOCKED, lanes_of, queue_of, scan
from trunkline.broker.queues import Partition
from trunkline.broker.state import State
from trunkline.model.matching import decoding_work
from trunkline.model.messages.copies import new_copy
from trunkline.model.messages.edits import Edits
from trunkline.model.messages.incoming import (
    TIME_MS_MAX,
    Incoming,
    inspect,
    is_valid_key,
    reinspect,
)
from trunkline.model.messages.partitioning import index_for
from trunkline.model.messages.rendering import edited
from trunkline.model.operations import Amendment, MessageState, Redrive, ScanResult
from trunkline.model.records import Copy
from trunkline.servicebus import annotations as names
from trunkline.servicebus.errors import BusError

_REDRIVE_WORK = 40
_MARKS = (names.DEAD_LETTER_REASON, names.DEAD_LETTER_DESCRIPTION, "DeadLetterSource")


async def redrive(state: State, command: Redrive) -> ScanResult:
    partition = state.partition(command.chunk.partition)
    damaged: set[int] = set()

    def redrive_one(copy: Copy, outcome: ScanResult) -> str | None:
        dead = queue_of(state, copy.lane)
        if dead is not None and copy.sequence in dead.locks:
            return LOCKED
        if dead is None and (cause := _why_it_stays(partition, copy, damaged)):
            return cause
        state.budget.spent += _REDRIVE_WORK + 4 * decoding_work(copy)
        try:
            message = _successor(state, partition, copy, command.amendment)
        except BusError as error:
            return f"not valid as edited: {error.description.rstrip('.')}"
        index = partition.index
        if partition.description.requires_session:
            if message.session is None or not is_valid_key(message.session):
                return "without a session id"
            index = index_for(message.session, len(partition.entity.stores))
        if index != partition.index and partition.description.requires_duplicate_detection:
            return "in a session of another partition, which might drop it as a duplicate"
        root = state.catalogue.root_of(partition.entity)
        if message.size > max(copy.size, root.message_bytes_max):
            return "too large as edited"
        _enqueue_in(state, partition, index, message, Edits.decode(copy.edits).replay_of)
        if dead is not None:
            dead.drop_from_window(copy)
        state.batch.delete(copy)
        return None

    return await scan(state, command.chunk, redrive_one, True, damaged)


def _why_it_stays(partition: Partition, copy: Copy, damaged: set[int]) -> str | None:
    """Why a copy that was set aside cannot be redriven. None if it can."""
    aside = Edits.decode(copy.edits).set_aside
    received = lanes_of(partition.id, MessageState.ACTIVE, MessageState.DEFERRED, MessageState.DEAD)
    if aside is None or aside.lane not in received:
        return "set aside while scheduled, or on its way to another entity"
    return "damaged" if copy.body_id in damaged else None


def _successor(
    state: State, partition: Partition, copy: Copy, amendment: Amendment | None
) -> Incoming:
    message = edited(copy)
    for name in _MARKS:
        message.application_properties.pop(name, None)
    if amendment is None:
        incoming = reinspect(message.encode())
    else:
        _amend(message, amendment)
        incoming = inspect(message.encode())
    if amendment is None or (copy.payload is not None and amendment.body is None):
        incoming.size, incoming.payload = copy.size, copy.payload
    incoming.first_sequence = copy.first_sequence
    incoming.origin = partition.origin_of(copy)
    # Its time to live begins again. One that changes partition takes these limits with it.
    root = state.catalogue.root_of(partition.entity)
    limits = [incoming.ttl_ms, root.description.default_ttl_ms, partition.default_ttl_ms]
    incoming.ttl_ms = min(filter(None, limits), default=0)
    return incoming


def _enqueue_in(
    state: State, partition: Partition, index: int, message: Incoming, replay_of: int
) -> None:
    if index == partition.index:
        enqueue(state, state.main_queue(partition.id), message, replay_of)
        return
    # It was given a session that lives elsewhere, and travels as forwarded messages do.
    sequence = state.next_sequence(partition)
    copy = new_copy(message, sequence, state.batch.add_body(message.data), state.now_ms)
    copy.expires_ms = message.ttl_ms and min(state.now_ms + message.ttl_ms, TIME_MS_MAX)
    copy.origin = message.origin
    transfer_to_partition(state, copy, partition, index)


def _amend(message: Message, amendment: Amendment) -> None:
    properties = message.properties = message.properties or Properties()
    if amendment.subject is not None:
        properties.subject = amendment.subject or None
    if amendment.content_type is not None:
        properties.content_type = amendment.content_type or None
    if amendment.session is not None:
        properties.group_id = amendment.session or None
        message.annotations.pop(names.PARTITION_KEY, None)  # it must not differ from the session
    for name in amendment.removed:
        message.application_properties.pop(name, None)
    message.application_properties.update(amendment.properties)
    if amendment.body is not None:
        message.body = _body_like(message.body, amendment.body)


def _body_like(old: bytes, new: bytes) -> bytes:
    """A receiver that was sent an AMQP string gets one again."""
    try:
        if sections.body_kind(old) == sections.VALUE and isinstance(sections.read_value(old), str):
            return sections.value_body(new.decode())
    except (DecodeError, UnicodeDecodeError):
        pass
    return sections.data_body(new)
