"""Removes the payloads that are past their keep-until time and that no message refers to.

Peeking is no snapshot. A message that is dead-lettered, redriven, forwarded or replicated may
leave a place before it is read and arrive at another just after. So every place is read in each of
several rounds, with a pause between and in alternating order, and a payload that any round saw is
kept. A message that moves once or twice during the sweep stands still for one whole round.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from trunkline.client.claims.claim import ID
from trunkline.client.claims.shelf import Parcel, Shelf
from trunkline.payloads import PayloadStore

ROUNDS = 3
PAUSE_S = 2.0
_REMOVALS_AT_ONCE = 8

# An id anywhere in a message counts, so a newer claim format or an envelope hides nothing.
_ANY_ID = re.compile(f"{ID}(?![0-9a-f])".encode())


class Browsable(Protocol):
    def messages(self, backwards: bool) -> AsyncIterator[bytes]:
        """Every message of a namespace, encoded. It raises if any part cannot be read."""


@dataclass(slots=True)
class Swept:
    removed: list[Parcel] = field(default_factory=list)
    not_due: int = 0
    referred_to: int = 0


async def sweep(
    store: PayloadStore,
    namespaces: Sequence[Browsable],
    *,
    dry_run: bool = False,
    pause_s: float = PAUSE_S,
    clock: Callable[[], float] = time.time,
) -> Swept:
    """Whatever a namespace raises passes through, before anything has been deleted."""
    shelf, swept = Shelf(store), Swept()
    # Read first: a payload that falls due later may belong to a message that is not yet sent.
    now_ms = int(clock() * 1000)
    due: dict[bytes, Parcel] = {}
    for parcel in await asyncio.to_thread(lambda: list(shelf.parcels())):
        if parcel.keep_until_ms < now_ms:
            due[parcel.id.encode()] = parcel
        else:
            swept.not_due += 1

    for number in range(ROUNDS):
        backwards = number % 2 == 1
        await asyncio.sleep(pause_s if number else 0)
        for namespace in reversed(namespaces) if backwards else namespaces:
            async for message in namespace.messages(backwards):
                for found in _ANY_ID.finditer(message):
                    swept.referred_to += due.pop(found[0], None) is not None
        if not due:
            break

    waiting = iter(due.values())

    async def work() -> None:
        for each in waiting:
            parcel = await asyncio.to_thread(shelf.parcel, each.id)
            if parcel.keep_until_ms >= now_ms:  # An outbox has extended it meanwhile.
                swept.not_due += 1
                continue
            if not dry_run:
                await asyncio.to_thread(shelf.remove, parcel)
            swept.removed.append(parcel)

    await asyncio.gather(*(work() for _ in range(_REMOVALS_AT_ONCE)))
    return swept
