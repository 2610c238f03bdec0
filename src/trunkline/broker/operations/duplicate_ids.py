"""Telling beforehand what duplicate detection will drop. A send itself never says."""

from trunkline.broker.duplicates import DuplicateHistory
from trunkline.broker.state import State
from trunkline.model.operations import CountDuplicates

_ID_WORK = 10


async def count_duplicates(state: State, command: CountDuplicates) -> int:
    state.budget.spent += _ID_WORK * len(command.messages)
    partition = state.partition(command.partition)
    history = await DuplicateHistory.read(state, partition, command.messages)
    return history.count_repeated_ids(command.messages) if history else 0
