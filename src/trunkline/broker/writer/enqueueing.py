"""Turning a message into copies: one for a queue, and for a topic one for each rule that asks."""

from trunkline.amqp.message import Message
from trunkline.broker import lanes
from trunkline.broker.messages.copies import new_copy
from trunkline.broker.messages.edits import Edits, Route
from trunkline.broker.messages.incoming import TIME_MS_MAX, Incoming, is_valid_key
from trunkline.broker.partitioning import index_for
from trunkline.broker.records import Copy
from trunkline.broker.writer.history import History, stored_origin
from trunkline.broker.writer.outgoing import post
from trunkline.broker.writer.queues import Partition, Queue
from trunkline.broker.writer.state import State, dead_letter_properties, set_properties
from trunkline.rules import Changes, Facts, Match, Router

NO_SESSION = (
    "Session ID is null",
    "Session enabled entity doesn't allow a message whose session identifier is null.",
)


def hold(state: State, queue: Queue, message: Incoming, sequence: int) -> None:
    """Keep a message until its scheduled time. A topic's waits at the topic."""
    copy = new_copy(message, sequence, state.ledger.add_body(message.data), state.now_ms)
    copy.due_ms = max(message.scheduled_ms, state.now_ms)
    copy.origin = stored_origin(message.origin)
    if queue.has_sessions:
        copy.session = message.session
    if message.skip:
        edits = Edits.decode(copy.edits)
        edits.skip = message.skip
        copy.edits = edits.encode()
    state.place(queue, lanes.SCHEDULED, copy)


def enqueue(state: State, queue: Queue, message: Incoming, history: History | None) -> None:
    partition = queue.partition
    sequence = state.next_sequence(partition)
    if partition.is_topic:
        _fan_out(state, partition, message, sequence, history)
        return
    copy = new_copy(message, sequence, state.ledger.add_body(message.data), state.now_ms)
    if message.ttl_ms or partition.default_ttl_ms:
        _set_expiry(copy, message.ttl_ms, partition.default_ttl_ms)
    if partition.entity.topic_id is not None:
        copy.origin = stored_origin(message.origin)
    _append(state, queue, copy, message.session)


def _append(state: State, queue: Queue, copy: Copy, session: str | None) -> None:
    if queue.has_sessions:
        if session is None:
            _bury(state, queue, copy, NO_SESSION)
            return
        copy.session = session
    state.place(queue, lanes.ACTIVE, copy)


def _bury(state: State, queue: Queue, copy: Copy, failure: tuple[str, str]) -> None:
    set_properties(copy, dead_letter_properties(*failure))
    queue.partition.dead_lettered += 1
    state.place(state.queue(queue.partition.queue_id(lanes.DEAD)), lanes.ACTIVE, copy)


def _set_expiry(copy: Copy, *ttls_ms: int) -> None:
    limits = [ttl_ms for ttl_ms in ttls_ms if ttl_ms]
    if limits and copy.enqueued_ms + min(limits) < TIME_MS_MAX:
        copy.expires_ms = copy.enqueued_ms + min(limits)


def _fan_out(
    state: State, topic: Partition, message: Incoming, sequence: int, history: History | None
) -> None:
    targets = []
    for match in _matches(state, topic, message, sequence):
        partition = state.find_partition(lanes.partition_id(match.subscription, topic.index))
        if partition is not None and _wants(partition, match, message, history):
            targets.append((partition, match))
    if not targets:
        return
    body_id = state.ledger.add_body(message.data)
    for partition, match in targets:
        copy = new_copy(message, state.next_sequence(partition), body_id, state.now_ms)
        copy.shared = len(targets) > 1
        copy.first_sequence = sequence
        copy.origin = stored_origin(message.origin)
        _subscribe(state, topic, partition, copy, message, match)


def _matches(state: State, topic: Partition, message: Incoming, sequence: int) -> list[Match]:
    router = state.routers.get(topic.entity.id)
    if router is None:
        subscriptions = state.catalogue.subscriptions(topic.entity.id)
        router = Router({entity.id: entity.rules for entity in subscriptions})
        state.routers[topic.entity.id] = router
    if router.unconditional is not None:
        return [Match(subscription, None, None) for subscription in router.unconditional]
    return router.route(Facts(Message.decode(message.data), sequence, state.now_ms, message.size))


def _wants(partition: Partition, match: Match, message: Incoming, history: History | None) -> bool:
    if match.failure is not None and not partition.description.dead_letter_on_filter_error:
        return False
    if message.skip and partition.entity.name.lower() in message.skip:
        return False
    origin = message.origin
    return origin is None or history is None or not history.is_retired(origin, match.subscription)


def _subscribe(
    state: State,
    topic: Partition,
    partition: Partition,
    copy: Copy,
    message: Incoming,
    match: Match,
) -> None:
    queue = state.queue(partition.queue_id(lanes.MAIN))
    session, ttl_ms = message.session, message.ttl_ms
    changes = match.changes
    if changes is not None:
        _edit(copy, changes)
        changed_session = changes.properties.get("group_id")
        session = changed_session if isinstance(changed_session, str) else session
        ttl_ms = ttl_ms if changes.ttl_ms is None else max(changes.ttl_ms, 1)
    _set_expiry(copy, ttl_ms, topic.default_ttl_ms, partition.default_ttl_ms)

    if match.failure is not None:
        _bury(state, queue, copy, match.failure)
        return
    if queue.has_sessions and session is not None and session != message.session:
        if not is_valid_key(session):
            _bury(state, queue, copy, ("RuleActionException", "The session id is not valid."))
            return
        index = index_for(session, len(partition.entity.stores))
        if index != partition.index:
            target = lanes.partition_id(partition.entity.id, index)
            route = Route(target, partition.queue_id(lanes.DEAD), copy.sequence)
            post(state, copy, route, partition.entity.stores[index], hop=False)
            return
    if changes is not None and (changes.scheduled_ms or 0) > state.now_ms:
        copy.due_ms = min(changes.scheduled_ms or 0, TIME_MS_MAX)
        state.place(queue, lanes.SCHEDULED, copy)
    else:
        _append(state, queue, copy, session)


def _edit(copy: Copy, changes: Changes) -> None:
    edits = Edits.decode(copy.edits)
    edits.properties = dict(changes.properties)
    edits.application = dict(changes.application)
    edits.removed = list(changes.removed)
    edits.ttl_ms = None if changes.ttl_ms is None else max(changes.ttl_ms, 1)
    edits.partition_key = changes.partition_key
    copy.edits = edits.encode()
