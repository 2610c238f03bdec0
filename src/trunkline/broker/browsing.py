"""Looking at a store without taking anything: peeks, browsers and counts."""

from trunkline.broker.budget import Postponed, first_within
from trunkline.broker.receive import render
from trunkline.broker.selecting import Search
from trunkline.broker.set_aside import set_aside_after, with_bodies
from trunkline.broker.state import State
from trunkline.model import lanes
from trunkline.model.catalogue import Entity
from trunkline.model.commands import Browse, Browsed, Count, Offer, Peek, Touch, Uses
from trunkline.model.messages.rendering import ReceivedMessage, show
from trunkline.servicebus.entities import EntityCounts, Kind

STATES = (lanes.ACTIVE, lanes.DEFERRED, lanes.SCHEDULED, lanes.WAITING)


async def peek(state: State, command: Peek) -> Offer[ReceivedMessage]:
    queue = state.open_queue(command.queue)
    after = command.first_sequence - 1
    copies = []
    for message_state in STATES:
        lane = queue.lane(message_state)
        copies += await state.batch.copies(lane, after, command.count, command.session)
    copies.sort(key=lambda copy: copy.sequence)
    fitting = first_within(copies[: command.count])
    shown = []
    for copy in await with_bodies(state, fitting):
        state.charge_rebuilding(copy)
        try:
            shown.append(show(copy, len(queue.partition.entity.stores)))
        except Exception as error:
            set_aside_after(state, copy, error)
    if fitting and not shown:
        raise Postponed(None)  # an empty reply would say that there are no more
    return Offer(shown, len(fitting) < len(copies))


async def browse(state: State, command: Browse) -> Browsed:
    queue = state.open_queue(command.queue)
    search = Search(state, queue, command.selector, command.count, with_locked=True)
    last, is_done = await search.run(command.after)
    queue.wanted = queue.wanted or is_done
    return Browsed(render(state, queue, search.found, 0), last, not is_done)


async def count(state: State, command: Count) -> list[EntityCounts]:
    counted = []
    state.budget.spent += 4 * len(command.entities)
    for entity_id in command.entities:
        counts = EntityCounts(accessed_ms=0)
        entity = state.catalogue.get(entity_id)
        if entity is not None:
            for index, store in enumerate(entity.stores):
                if store == state.index:
                    _add_partition(state, entity, lanes.partition_id(entity_id, index), counts)
        counted.append(counts)
    return counted


def _add_partition(state: State, entity: Entity, partition_id: int, counts: EntityCounts) -> None:
    for lane in lanes.all_of(partition_id):
        totals = state.batch.totals.get(lane)
        if totals is None:
            continue
        counts.accessed_ms = max(counts.accessed_ms, totals.accessed_ms)
        if entity.kind is Kind.SUBSCRIPTION:
            counts.size_bytes += totals.size
        sub_queue = lanes.sub_queue_of(lanes.queue_of(lane))
        if sub_queue == lanes.DEAD:
            counts.dead_letter += totals.messages
        elif sub_queue == lanes.TRANSFER_DEAD:
            counts.transfer_dead_letter += totals.messages
        elif lane in lanes.moving_lanes(partition_id):
            counts.transfer += totals.messages
        elif sub_queue == lanes.MAIN and lanes.state_of(lane) == lanes.SCHEDULED:
            counts.scheduled += totals.messages
        elif sub_queue == lanes.MAIN:
            counts.active += totals.messages
    if usage := state.usages.get(partition_id):
        counts.size_bytes += usage.size


async def touch(state: State, command: Touch) -> Uses:
    for partition_id in command.partitions:
        if partition := state.find_partition(partition_id):
            state.note_use(partition)
    uses = Uses(state.started_ms, {})
    batch = state.batch
    state.budget.spent += 2 * len(command.watched)
    for partition_id in command.watched:
        scheduled = lanes.lane_id(lanes.queue_id(partition_id, lanes.MAIN), lanes.SCHEDULED)
        if not any(map(batch.messages_in, (scheduled, *lanes.moving_lanes(partition_id)))):
            totals = batch.totals.get(lanes.first_lane(partition_id))
            uses.last_ms[partition_id] = totals.accessed_ms if totals else 0
    return uses
