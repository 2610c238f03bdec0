"""A transaction's commands, all in one store: each is checked, and only then is each applied."""

from trunkline.broker.duplicates import check_repeated_ids
from trunkline.broker.eras import in_use
from trunkline.broker.scheduling import apply_cancel, check_cancel
from trunkline.broker.send import admit, apply_send, check_send
from trunkline.broker.sessions import apply_session_state, check_session_state
from trunkline.broker.settle import apply_settle, check_settle
from trunkline.broker.state import State
from trunkline.model.commands import Cancel, Send, Settle, Transact
from trunkline.model.refusals import store_unavailable


async def transact(state: State, command: Transact) -> None:
    sizes: dict[int, int] = {}  # by partition
    for part in command.commands:
        if isinstance(part, Send):
            check_send(state, part)
            if part.reserved and await in_use(
                state, state.partition(part.partition), part.reserved
            ):
                raise store_unavailable(state.index)
            size = sizes.get(part.partition, 0) + sum([message.size for message in part.messages])
            sizes[part.partition] = size
            admit(state, state.partition(part.partition), size, part.destination is None)
        elif isinstance(part, Settle):
            check_settle(state, part)
        elif isinstance(part, Cancel):
            await check_cancel(state, part)
        else:
            await check_session_state(state, part)
    sends = [
        part for part in command.commands if isinstance(part, Send) and part.destination is None
    ]
    if sends:
        messages = [message for each in sends for message in each.messages]
        await check_repeated_ids(state, state.partition(sends[0].partition), messages)
    if not command.commit:
        return
    for part in command.commands:
        if isinstance(part, Send):
            await apply_send(state, part)
        elif isinstance(part, Settle):
            apply_settle(state, part)
        elif isinstance(part, Cancel):
            await apply_cancel(state, part)
        else:
            await apply_session_state(state, part)
