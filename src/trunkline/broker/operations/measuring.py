"""Reading a store's gauges. Being measured does not keep an entity from going idle."""

from trunkline.broker.kept_lanes import kept_bytes
from trunkline.broker.kept_removal import expired_ms
from trunkline.broker.operations.scanning import lanes_of
from trunkline.broker.queues import Partition
from trunkline.broker.state import State
from trunkline.model import lanes
from trunkline.model.operations import Levels, Measure, MeasureStore, MessageState
from trunkline.model.store import StoreGauges

_PARTITION_WORK = 15

# Each gauge's lanes, as offsets from a partition's first.
_GAUGES = {
    offset: name
    for name, offsets in {
        "active": lanes_of(0, MessageState.ACTIVE),
        "scheduled": lanes_of(0, MessageState.SCHEDULED),
        "deferred": lanes_of(0, MessageState.DEFERRED),
        "dead_letter": lanes_of(0, MessageState.DEAD),
        "transfer_dead_letter": lanes_of(0, MessageState.TRANSFER_DEAD),
        "transfer": lanes.moving_lanes(0),
        "set_aside": lanes_of(0, MessageState.SET_ASIDE),
    }.items()
    for offset in offsets
}


async def measure(state: State, command: Measure) -> dict[int, Levels]:
    measured = {}
    for partition_id in command.partitions:
        is_used = lanes.first_lane(partition_id) in state.batch.totals
        if is_used and (partition := state.find_partition(partition_id)):
            state.budget.spent += _PARTITION_WORK
            measured[partition_id] = await _levels(state, partition)
    return measured


async def measure_store(state: State, command: MeasureStore) -> StoreGauges:
    return state.batch.store.gauges()


async def _levels(state: State, partition: Partition) -> Levels:
    levels = Levels(
        incoming=partition.incoming,
        outgoing=partition.outgoing,
        dead_lettered=partition.dead_lettered,
        forwarded_in=partition.forwarded_in,
        forwarded_out=partition.forwarded_out,
    )
    for offset, lane in enumerate(lanes.all_of(partition.id)):
        totals = state.batch.totals.get(lane)
        if totals is not None and totals.messages:
            levels.size_bytes += totals.size
            if name := _GAUGES.get(offset):
                setattr(levels, name, getattr(levels, name) + totals.messages)
    kept = state.batch.totals.get(lanes.kept_lane(partition.id))
    if kept is not None:
        levels.completed, levels.completed_bytes = kept.messages, kept_bytes(kept)
        if kept.accessed_ms > expired_ms(state, partition):
            levels.completed_lost_ms = kept.accessed_ms
    if partition.entity.topic_id is not None:
        # Its copies come from the topic one by one, each with a number.
        levels.incoming = partition.totals.last_sequence - partition.sequence_at_start
    if queue := state.queues.get(partition.queue_id(lanes.MAIN)):
        levels.locked = len(queue.locks)
    if levels.active:
        levels.oldest_ms = await _oldest_ms(state, partition, levels.active)
    return levels


async def _oldest_ms(state: State, partition: Partition, active: int) -> int:
    # If no message was added and the count is the same, so is the oldest: spare the store a query.
    signature = (partition.totals.last_sequence, active)
    if partition.oldest_signature != signature:
        heads = []
        for lane in lanes_of(partition.id, MessageState.ACTIVE):
            heads += await state.batch.copies(lane, 0, 1)
        # There are none if damage has made rows vanish, which `check` reports.
        partition.oldest_ms = min((copy.enqueued_ms for copy in heads), default=0)
        partition.oldest_signature = signature
    return partition.oldest_ms
