"""Turning a message into a copy in a queue, and a copy that has waited back into a message."""

from trunkline.broker.dead_letters import NO_SESSION, dead_letter_on_arrival
from trunkline.broker.expiry import set_expiry
from trunkline.broker.lifecycle import place
from trunkline.broker.queues import Queue
from trunkline.broker.set_aside import set_aside_after
from trunkline.broker.state import State
from trunkline.model import lanes
from trunkline.model.identities import is_identity
from trunkline.model.messages.copies import as_incoming, new_copy
from trunkline.model.messages.edits import Edits
from trunkline.model.messages.incoming import Incoming
from trunkline.model.records import Copy


def waiting_copy(state: State, message: Incoming, sequence: int) -> Copy:
    """A copy in no lane yet, from which `message_of` will make the message again."""
    copy = new_copy(message, sequence, state.batch.add_body(message.data), state.now_ms)
    copy.origin = message.origin
    if message.skip:
        edits = Edits.decode(copy.edits)
        edits.skip = message.skip
        copy.edits = edits.encode()
    return copy


def message_of(state: State, copy: Copy) -> Incoming:
    state.charge_rebuilding(copy)
    message = as_incoming(copy)
    message.origin = state.partition(lanes.partition_of(copy.lane)).origin_of(copy)
    if copy.lane == lanes.publication_lane(lanes.partition_of(copy.lane)):
        message.was_scheduled = Edits.decode(copy.edits).was_scheduled
    return message


def enqueue(state: State, queue: Queue, message: Incoming, replay_of: int = 0) -> None:
    """Into a queue, or straight into a subscription."""
    partition = queue.partition
    sequence = state.next_sequence(partition)
    copy = new_copy(message, sequence, state.batch.add_body(message.data), state.now_ms)
    if replay_of:
        edits = Edits.decode(copy.edits)
        edits.replay_of = replay_of
        copy.edits = edits.encode()
    if message.origin is not None and is_identity(message.origin):
        copy.origin = message.origin
    try:
        if partition.entity.topic_id is not None:
            copy.origin = message.origin
            topic_ttl_ms = state.catalogue.root_of(partition.entity).description.default_ttl_ms
            set_expiry(copy, message.ttl_ms, partition.default_ttl_ms, topic_ttl_ms or 0)
        elif message.ttl_ms or partition.default_ttl_ms:
            set_expiry(copy, message.ttl_ms, partition.default_ttl_ms)
        place_active(state, queue, copy, message.session)
    except Exception as error:
        copy.lane = copy.lane or queue.lane(lanes.ACTIVE)
        set_aside_after(state, copy, error)


def place_active(state: State, queue: Queue, copy: Copy, session: str | None) -> None:
    if queue.has_sessions:
        if session is None:
            dead_letter_on_arrival(state, queue, copy, NO_SESSION)
            return
        copy.session = session
    place(state, queue, lanes.ACTIVE, copy)
