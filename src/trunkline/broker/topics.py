"""Topics: the fan-out of each message to the subscriptions whose rules ask for it.

A fan-out that fits the step's budget is made in the commit that accepts the message. Otherwise the
topic stores the message as a *publication*, and later steps fan it out. Invariants:

- `Copy.fan_out_cursor` is a place among the subscriptions' rules. The rules before it have made
  their copies, and no others. It moves in the commit that makes them, so a crash repeats none.
- No cursor enters a subscription that an earlier publication has not finished, and no message is
  fanned out at once while a publication waits. So each subscription gets its copies in order.
- Saved rules (see `topic_rules`) govern the publications from their sequence number on.
- No publication is begun while the subscriptions' copies fill the topic's quota.
"""

from bisect import bisect_left
from operator import attrgetter
from typing import Final

from trunkline.amqp.message import Message
from trunkline.broker.budget import COPY_WORK, LANE_WORK, Postponed, first_within
from trunkline.broker.enqueueing import message_of, waiting_copy
from trunkline.broker.queues import Partition
from trunkline.broker.set_aside import set_aside, set_aside_after, with_bodies
from trunkline.broker.state import State
from trunkline.broker.subscriptions import add_to_subscription
from trunkline.broker.topic_rules import FanOut, SavedRulesReader, TopicRules
from trunkline.model import lanes
from trunkline.model.messages.incoming import Incoming
from trunkline.model.records import Copy
from trunkline.rules.facts import Facts
from trunkline.rules.router import Router, cursor_at, subscription_at
from trunkline.rules.table import Match
from trunkline.servicebus.task_entities import is_skipped

# Publications advance side by side, each by this much work at a time. A subscription then gets
# many copies in one commit, and they share its pages in the store.
_PIECE_WORK: Final = 1000
_MATCH_WORK_MAX: Final = COPY_WORK + LANE_WORK
_ABREAST_MAX: Final = 64
_ABREAST_BYTES_MAX: Final = 256 << 10
_SUBSCRIPTION: Final = attrgetter("subscription")
_END: Final = 1 << 60  # a cursor that has passed every subscription
_RULES_DAMAGED: Final = (
    "This is no message, but the rules that some waited with. It is damaged or missing, so they "
    "are routed by the topic's present rules."
)


def rules_of(state: State, topic: Partition) -> TopicRules:
    rules = state.topic_rules.get(topic.entity.id)
    if rules is None:
        rules = state.topic_rules[topic.entity.id] = TopicRules()
    if rules.is_stale:
        rules.update(state.catalogue.subscribers(topic.entity.id), state.budget)
    return rules


def prepare(state: State, partition_id: int) -> None:
    """Postpone a command that may publish there, until the topic's rules are ready to be stored."""
    partition = state.find_partition(partition_id)
    if partition is None or not partition.is_topic or not state.may_postpone:
        return
    if not rules_of(state, partition).prepare(state.budget):
        raise Postponed(None)


def publish(state: State, topic: Partition, message: Incoming) -> None:
    sequence = state.next_sequence(topic)
    rules = rules_of(state, topic)
    matches = _matches_at_once(state, topic, rules.router, message, sequence)
    if matches is None:
        _store_publication(state, topic, rules, message, sequence)
    elif targets := _targets(state, topic, matches, message):
        source = Copy(0, sequence, state.batch.add_body(message.data), message.size, state.now_ms)
        source.shared = len(targets) > 1
        for partition, match in targets:
            add_to_subscription(state, topic, partition, source, message, match)


def _matches_at_once(
    state: State, topic: Partition, router: Router, message: Incoming, sequence: int
) -> list[Match] | None:
    """None if the message has to wait as a publication."""
    budget = state.budget
    if topic.id in state.fan_outs or budget.is_spent() or state.is_filled(topic):
        return None
    try:
        matches, cursor = route(
            state, topic, router, message, sequence, state.now_ms, 0, budget.left()
        )
    except Exception:
        return None  # it will raise again once it is stored, and can then be set aside
    return matches if cursor is None else None


def route(
    state: State,
    topic: Partition,
    router: Router,
    message: Incoming,
    sequence: int,
    enqueued_ms: int,
    cursor: int,
    work: int,
) -> tuple[list[Match], int | None]:
    """The matches from `cursor` on that `work` suffices to find and copy, and the next cursor."""
    everyone = router.unconditional
    if everyone is not None:
        start = bisect_left(everyone, subscription_at(cursor), key=_SUBSCRIPTION) if cursor else 0
        end = start + max(work // _MATCH_WORK_MAX, 1)
        resume = cursor_at(everyone[end].subscription) if end < len(everyone) else None
        return everyone[start:end], resume
    decoded = Message.decode(message.data)
    property_bytes = len(message.data) - len(decoded.body)
    state.budget.charge_decoding(property_bytes)
    own_ms, default_ms = message.ttl_ms, topic.default_ttl_ms
    ttl_ms = min(own_ms or default_ms, default_ms or own_ms) or None
    facts = Facts(
        decoded, sequence, enqueued_ms, message.size, ttl_ms=ttl_ms, property_bytes=property_bytes
    )
    # The cheapest rule costs about a tenth of what its copy may.
    routed = router.route_from(facts, cursor, work // 10)
    state.budget.spent += routed.work
    return routed.matches, routed.resume


def _targets(
    state: State,
    topic: Partition,
    matches: list[Match],
    message: Incoming,
) -> list[tuple[Partition, Match]]:
    targets = []
    state.budget.spent += len(matches)
    for match in matches:
        partition = state.find_partition(lanes.partition_id(match.subscription, topic.index))
        if partition is not None and _wants(partition, match, message):
            targets.append((partition, match))
    return targets


def _wants(partition: Partition, match: Match, message: Incoming) -> bool:
    if match.failure is not None and not partition.description.dead_letter_on_filter_error:
        return False
    skip = message.skip
    return not (skip and is_skipped(partition.entity.name, partition.description, skip))


def _store_publication(
    state: State, topic: Partition, rules: TopicRules, message: Incoming, sequence: int
) -> None:
    batch = state.batch
    fan_out = state.fan_outs.get(topic.id)
    if fan_out is None:
        fan_out = state.fan_outs[topic.id] = FanOut(topic)
    if fan_out.newest_version != rules.version:
        data = rules.serialize(state.budget)
        lane = lanes.saved_rules_lane(topic.id)
        batch.add(Copy(lane, sequence, batch.add_body(data), len(data), state.now_ms))
        fan_out.newest_saved, fan_out.newest_version = sequence, rules.version
    copy = waiting_copy(state, message, sequence)
    copy.lane = lanes.publication_lane(topic.id)
    copy.shared = True
    batch.add(copy)
    state.publication = (topic.id, sequence)


async def advance_fan_outs(state: State) -> None:
    """Go on with the topics' publications, each topic in turn, until the budget is spent."""
    while not state.budget.is_spent():
        fan_out = next(filter(state.can_fan_out, state.fan_outs.values()), None)
        if fan_out is None:
            return
        topic, batch = fan_out.topic, state.batch
        del state.fan_outs[topic.id]
        copies = await batch.copies(lanes.publication_lane(topic.id), 0, _ABREAST_MAX)
        if copies:
            state.fan_outs[topic.id] = fan_out
            fan_out.first = copies[0].sequence
            await _advance(state, fan_out, copies)
        else:
            for rules_copy in await batch.copies(lanes.saved_rules_lane(topic.id), 0, _ABREAST_MAX):
                batch.delete(rules_copy)


async def _advance(state: State, fan_out: FanOut, copies: list[Copy]) -> None:
    """Give each of the first publications one piece of work."""
    topic = fan_out.topic
    router, end = await _router_for(state, fan_out)
    if router is None:
        return
    copies = first_within([copy for copy in copies if copy.sequence < end], _ABREAST_BYTES_MAX)
    # New publications start as a group, and only once those in `begun` have all ended.
    begun = [copy for copy in copies if copy.fan_out_cursor()]
    fan_out.waits_for_room = not begun and state.is_filled(topic)
    if fan_out.waits_for_room:
        return
    if not begun:
        copies_max = max(rules_of(state, topic).copies_max, 1)
        begun = first_within(copies, state.room_in(topic) // copies_max)
    state.note_use(topic)
    limit = _END
    for copy in await with_bodies(state, begun):
        limit = await _advance_one(state, topic, router, copy, limit)
        if state.budget.is_spent() or not limit:
            break


async def _advance_one(
    state: State, topic: Partition, router: Router, copy: Copy, limit: int
) -> int:
    """Move the publication's cursor on, to `limit` at most. Returns the limit for the next one."""
    if copy.fan_out_cursor() >= limit:
        return limit
    work = min(_PIECE_WORK, state.budget.left())
    try:
        message = message_of(state, copy)
        matches, cursor = route(
            state,
            topic,
            router,
            message,
            copy.sequence,
            copy.enqueued_ms,
            copy.fan_out_cursor(),
            work,
        )
    except Exception as error:
        set_aside_after(state, copy, error)
        return limit
    matches = [match for match in matches if cursor_at(match.subscription) < limit]
    for partition, match in _targets(state, topic, matches, message):
        add_to_subscription(state, topic, partition, copy, message, match)
    cursor = limit if cursor is None else min(cursor, limit)
    if cursor == _END:
        state.batch.delete(copy)
    else:
        copy.set_fan_out_cursor(cursor)
        state.batch.rewrite(copy)
    return cursor_at(subscription_at(cursor))


async def _router_for(state: State, fan_out: FanOut) -> tuple[Router | None, int]:
    """The first publication's router, unless it is still being read, and where its rules end."""
    batch = state.batch
    rules = rules_of(state, fan_out.topic)
    if fan_out.newest_version == rules.version and fan_out.newest_saved <= fan_out.first:
        return rules.router, _END
    saved = await batch.copies(lanes.saved_rules_lane(fan_out.topic.id), 0, 2)
    end = saved[1].sequence if len(saved) > 1 else _END
    if end <= fan_out.first:
        batch.delete(saved[0])
        return None, end
    if not saved or saved[0].sequence > fan_out.first:
        return rules.router, saved[0].sequence if saved else _END  # its rules were damaged
    if fan_out.reader is None or fan_out.reader_sequence != saved[0].sequence:
        if not await batch.load_bodies(saved[:1]):
            _set_rules_aside(state, fan_out, saved[0])
            return None, end
        fan_out.reader = SavedRulesReader(saved[0].body or b"")
        fan_out.reader_sequence = saved[0].sequence
    return fan_out.reader.router(state.budget), end


def _set_rules_aside(state: State, fan_out: FanOut, rules_copy: Copy) -> None:
    """Under a new number: a publication has the same one, and may be set aside too."""
    fan_out.newest_version = -1
    state.batch.remove(rules_copy)
    rules_copy.sequence = 0
    set_aside(state, rules_copy, _RULES_DAMAGED)
