"""The holds that this node keeps alive (see `model.holds`)."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from trunkline.model.commands import BrokerPort, Command
from trunkline.model.holds import Hold, ReleaseHold, Renewal, RenewHolds, TakeHold
from trunkline.servicebus.errors import BusError, Fault

_RETRY_DELAY_S = 0.1
_STORE_WAIT_S = 10.0  # for a store that is moving
_HOLDER_WAIT_S = 0.5  # for a holder that has just let go on another node


class _Taken(NamedTuple):
    store: int
    hold: Hold
    lost: Callable[[], None]


class Holds:
    def __init__(
        self,
        ports: Sequence[BrokerPort],
        ask: Callable[[dict[int, Command[Any]]], Awaitable[dict[int, Any]]],
    ) -> None:
        self.own_id = new_id()  # of the hold that stands for this node, at every store
        self._ports = ports
        self._ask = ask
        self._taken: dict[str, _Taken] = {}  # by holder

    async def take(
        self, store: int, name: str, hold_id: str, terms: str | None, lost: Callable[[], None]
    ) -> Hold:
        """`lost` is called if it passes to another, because it could not be renewed in time."""
        hold = Hold(name, new_id(), hold_id, terms)
        loop = asyncio.get_running_loop()
        began_s = loop.time()
        while True:
            try:
                hold.id = await self._ports[store].submit(TakeHold(hold))
            except BusError as error:
                is_held = error.fault is Fault.RESOURCE_LOCKED
                wait_s = _STORE_WAIT_S if error.fault.retryable else _HOLDER_WAIT_S * is_held
                if loop.time() - began_s >= wait_s:
                    raise
                await asyncio.sleep(_RETRY_DELAY_S)
            else:
                self._taken[hold.holder] = _Taken(store, hold, lost)
                return hold

    def release(self, hold: Hold, ended: Callable[[], None] | None = None) -> None:
        """`ended` is called if it was the last holder. If its store is away, the hold runs out."""

        def answered(reply: asyncio.Future[bool]) -> None:
            if not (reply.cancelled() or reply.exception()) and reply.result() and ended:
                ended()

        if taken := self._taken.pop(hold.holder, None):
            self._ports[taken.store].submit(ReleaseHold(hold)).add_done_callback(answered)

    async def renew(self, with_own: bool, asked: list[str]) -> dict[int, list[str]]:
        """Returns, for each store that has answered, the ids among `asked` that are held there."""
        own = [Hold(self.own_id, self.own_id, self.own_id)] if with_own else []
        stores = range(len(self._ports)) if own or asked else ()
        commands = {store: RenewHolds(list(own), asked) for store in stores}
        for store, hold, _ in self._taken.values():
            commands.setdefault(store, RenewHolds([], [])).holds.append(hold)
        replies: dict[int, Renewal] = await self._ask(dict(commands))
        for reply in replies.values():
            for holder in reply.lost:
                if taken := self._taken.pop(holder, None):
                    taken.lost()
        return {store: reply.live for store, reply in replies.items()}


def new_id() -> str:
    return secrets.token_hex(16)
