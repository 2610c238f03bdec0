"""Completion feeds, which keep a standby's subscription in step with its primary's.

The primary reports the origins of the copies that have left to its completion feed. A task then has
the standby *retire* those origins: delete their copies, and drop any that arrive later.
"""

import uuid
from typing import Final

from trunkline.amqp.message import Message, Properties, value_body
from trunkline.broker.budget import COPY_WORK
from trunkline.broker.checkpoints import Block
from trunkline.broker.duplicates import retired_at
from trunkline.broker.eras import publication_of
from trunkline.broker.forwarding import start_transfer
from trunkline.broker.lifecycle import let_go
from trunkline.broker.queues import Partition
from trunkline.broker.state import State
from trunkline.model import lanes
from trunkline.model.commands import Retire
from trunkline.model.messages.copies import new_copy
from trunkline.model.messages.incoming import reinspect
from trunkline.servicebus.addresses import resource_path
from trunkline.servicebus.extensions import ORIGIN_MEMORY_MS, PART_MARK

NOTICE_ORIGINS_MAX: Final = 500


async def report_completions(state: State) -> None:
    """Send each completion feed the origins that have left its subscription."""
    while state.completions_due:
        partition = state.completions_due.popitem()[1]
        departed, partition.departed = partition.departed, []
        target = state.catalogue.find(resource_path(partition.description.completion_feed or ""))
        if target is None:
            continue
        named = [
            each if isinstance(each, str) else await publication_of(state, partition, each)
            for each in departed
        ]
        origins = [origin for origin in named if origin is not None]
        fallback = state.queue(partition.queue_id(lanes.TRANSFER_DEAD))
        for start in range(0, len(origins), NOTICE_ORIGINS_MAX):
            news = {
                "subscription": partition.entity.name,
                "origins": origins[start : start + NOTICE_ORIGINS_MAX],
            }
            properties = Properties(uuid.UUID(int=state.random.getrandbits(128)).hex)
            message = reinspect(Message(properties=properties, body=value_body(news)).encode())
            copy = new_copy(message, 0, state.batch.add_body(message.data), state.now_ms)
            start_transfer(state, copy, target, fallback)


async def retire(state: State, command: Retire) -> list[str]:
    queue = state.main_queue(command.partition)
    store = await state.batch.flush()
    state.budget.spent += 2 * COPY_WORK * len(command.origins)
    found = set()
    parts = [origin + PART_MARK for origin in command.origins]
    for copy in await store.copies_from(command.origins + parts, command.partition):
        if lanes.queue_of(copy.lane) != queue.id:
            continue
        # A part's `origin` ends in PART_MARK, so the whole message is not reported as found.
        found.add(copy.origin or "")
        let_go(queue, copy)
        state.batch.delete(copy)
    if command.remember:
        await _remember_retired(state, queue.partition, command.origins)
    return sorted(found)


async def _remember_retired(state: State, subscription: Partition, origins: list[str]) -> None:
    """Also the origins that were found, since ranges without gaps take the least room."""
    numbers: dict[str, list[int]] = {}
    for origin in origins:
        key, number = retired_at(subscription.root, origin)
        numbers.setdefault(key, []).append(number)
    subject, until_ms = subscription.entity.id, state.now_ms + ORIGIN_MEMORY_MS
    for key, rows in (await state.batch.checkpoints(list(numbers))).items():
        block = Block(rows.get(subject))
        for number in numbers[key]:
            block.add(number)
        state.batch.set_checkpoint(key, subject, block.encode(), until_ms)
