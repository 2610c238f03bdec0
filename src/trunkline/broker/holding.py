"""The commands that take, renew and release `holds`."""

from trunkline.broker.state import State
from trunkline.model.holds import ReleaseHold, Renewal, RenewHolds, TakeHold


async def take_hold(state: State, command: TakeHold) -> str:
    return state.holds.take(command.hold, state.now_ms)


async def release_hold(state: State, command: ReleaseHold) -> bool:
    return state.holds.release(command.hold, state.now_ms)


async def renew_holds(state: State, command: RenewHolds) -> Renewal:
    state.budget.spent += len(command.holds) + (len(state.holds) + len(command.asked)) // 4
    return state.holds.renew(command.holds, command.asked, state.now_ms)
