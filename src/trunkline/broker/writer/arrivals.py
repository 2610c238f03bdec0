"""The target's half of a move between entities.

For each source store the target keeps a mark, in the same commit as the messages: the last
position that it has answered, and which of the latest transfers it refused. The source sends new
positions only after it has stored the earlier answers, so older refusals can be forgotten.
"""

from itertools import groupby

from trunkline.amqp.codec import decode, encode
from trunkline.broker.commands import Accept, Refusals, Transfer
from trunkline.broker.messages.incoming import Incoming, is_valid_key
from trunkline.broker.writer.enqueueing import NO_SESSION
from trunkline.broker.writer.intake import admit, take_in
from trunkline.broker.writer.outgoing import TARGET_MISSING
from trunkline.broker.writer.queues import Partition
from trunkline.broker.writer.state import State
from trunkline.servicebus.entities import Kind
from trunkline.servicebus.errors import BusError, Fault


async def accept(state: State, command: Accept) -> Refusals:
    answered, refusals = _read_mark(state.marks.get(command.source_store))
    fresh = [transfer for transfer in command.transfers if transfer.position > answered]
    if not fresh:
        return refusals
    first = command.transfers[0].position
    refusals = {position: why for position, why in refusals.items() if position >= first}
    for partition_id, run in groupby(fresh, key=lambda transfer: transfer.partition):
        refusals |= await _take_run(state, partition_id, list(run))
    mark = encode([fresh[-1].position, [[position, *why] for position, why in refusals.items()]])
    state.marks[command.source_store] = state.ledger.changes.marks[command.source_store] = mark
    return refusals


async def _take_run(state: State, partition_id: int, transfers: list[Transfer]) -> Refusals:
    partition = state.find_partition(partition_id)
    if partition is None:
        return {transfer.position: TARGET_MISSING for transfer in transfers}
    refusals: Refusals = {}
    admitted = []
    size = 0
    for transfer in transfers:
        refusal = _refusal(state, partition, transfer.message, size)
        if refusal is None:
            admitted.append(transfer.message)
            size += transfer.message.size
        else:
            refusals[transfer.position] = refusal
    await take_in(state, partition, admitted)
    return refusals


def _refusal(
    state: State, partition: Partition, message: Incoming, size_before: int
) -> tuple[str, str] | None:
    description = partition.description
    if description.kind is Kind.SUBSCRIPTION:
        return None  # its topic has admitted it already
    if message.session is not None and not is_valid_key(message.session):
        return ("RuleActionException", "The session id is not valid.")
    if description.requires_session and message.session is None:
        return NO_SESSION
    if message.size > partition.entity.message_bytes_max:
        return ("MessageSizeExceeded", f"The message is too large for '{partition.entity.path}'.")
    try:
        admit(state, partition, size_before + message.size)
    except BusError as error:
        disabled = error.fault is Fault.DISABLED
        return ("MessagingEntityDisabled" if disabled else "QuotaExceeded", error.description)
    return None


def _read_mark(mark: bytes | None) -> tuple[int, Refusals]:
    if mark is None:
        return 0, {}
    answered, refused = decode(mark)[0]
    return answered, {position: (reason, text) for position, reason, text in refused}
