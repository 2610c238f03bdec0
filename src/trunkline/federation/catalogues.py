"""Keeps the catalogues of a mirror's two sides alike: entities, rules and keys.

It holds nothing that the sides do not. A pass compares their heads, merges the items that differ,
and writes each result over the head that it read. So passes may race, or end at any point.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Collection, Sequence

from trunkline.remote.catalogue_items import RemoteCatalogue
from trunkline.servicebus.catalogue_items import UNRECORDED, Heads, Item, Write, merge
from trunkline.servicebus.errors import BusError, Fault

RETRY_AFTER_S = 5  # an item that failed is tried again then, or when either side changes
_PASSES_MAX = 5  # a replaced topic takes two, and what forwards to it a third
_ITEMS_AT_ONCE = 500

_log = logging.getLogger(__name__)


class Catalogues:
    def __init__(
        self,
        link: str,
        sides: Sequence[RemoteCatalogue],
        endpoints: Sequence[str],
        ignored: Collection[str] = (),
        second_prevails: Callable[[], Awaitable[bool]] | None = None,
    ) -> None:
        """`ignored` names items that are left alone.

        The first of the `sides` wins a conflict. But between two items that are as the mirror found
        them, the second does if `second_prevails`.
        """
        self._second_prevails = second_prevails
        self._prefers_second = False
        self.problems: list[str] = []
        self._link = link
        self._sides = sides
        self._endpoints = endpoints
        self._ignored = ignored
        self._heads: list[Heads] = []
        self._compared: list[str] = []  # the versions that the last pass read
        self._retry_at = 0.0
        self._is_blocked = False  # something failed for a passing reason
        self._mutex = asyncio.Lock()
        self._begun = self._ended = 0

    async def align(self) -> None:
        """Begins after the call. Those who wait at the same time share the work."""
        wanted = self._begun + 1
        async with self._mutex:
            if self._ended < wanted:
                self._begun += 1
                for _ in range(_PASSES_MAX):
                    if not await self._pass():
                        break
                self._ended = self._begun

    async def require_aligned(self) -> None:
        """For the carrier, which must not refill an entity that is still to be replaced."""
        await self.align()
        if self._is_blocked:
            raise BusError(Fault.BUSY, self.problems[0])

    async def differences(self) -> list[str]:
        """The names of the items that are yet to be mirrored."""
        first, second = await self._read_heads()
        # A deletion that one side has forgotten is no difference.
        moot = {*first.deleted} - second.heads.keys() | {*second.deleted} - first.heads.keys()
        return [name for name in self._differing() if name not in moot]

    @property
    def remarks(self) -> list[str]:
        kept = {name: count for heads in self._heads for name, count in heads.kept.items()}
        return [
            f"{name} was deleted on one side, and is kept: it held {count:,} messages that the "
            "deleting side had not seen."
            for name, count in sorted(kept.items())
        ]

    async def _read_heads(self) -> list[Heads]:
        self._heads = list(await asyncio.gather(*(side.heads() for side in self._sides)))
        return self._heads

    def _differing(self) -> list[str]:
        """The namespace's keys come first, and a topic before its subscriptions."""
        first, second = (each.heads for each in self._heads)
        names = (first.keys() | second.keys()).difference(self._ignored)
        return sorted(n for n in names if first.get(n) != second.get(n) or first[n] == UNRECORDED)

    async def _pass(self) -> bool:
        """Whether it wrote anything."""
        versions = [each.version for each in await self._read_heads()]
        if versions == self._compared and not (self.problems and time.monotonic() > self._retry_at):
            return False
        names, problems, is_blocked = self._differing(), [], False
        for start in range(0, len(names), _ITEMS_AT_ONCE):
            some = names[start : start + _ITEMS_AT_ONCE]
            held = await asyncio.gather(*(side.read(some) for side in self._sides))
            results = [await self._merge(*pair) for pair in zip(*held, strict=True)]
            for endpoint, side, items in zip(self._endpoints, self._sides, held, strict=True):
                pairs = zip(items, results, strict=True)
                writes = [Write(new, old.head) for old, new in pairs if new.head != old.head]
                for failure in await side.write(self._link, writes):
                    problems.append(
                        f"{failure.name} cannot be written at {endpoint}. {failure.why}"
                    )
                    is_blocked |= failure.is_passing
        self._compared, self._retry_at = versions, time.monotonic() + RETRY_AFTER_S
        self.problems, self._is_blocked = problems, is_blocked
        return bool(names)

    async def _merge(self, first: Item, second: Item) -> Item:
        ranked = first, second
        if first.head == second.head == UNRECORDED and first.value != second.value:
            if self._second_prevails is not None:
                self._prefers_second, self._second_prevails = await self._second_prevails(), None
            ranked = (second, first) if self._prefers_second else ranked
        result = merge(*ranked, secrets.token_hex(6))
        if result is not first and result is not second:
            for endpoint, item in zip(self._endpoints, (first, second), strict=True):
                if item.head is not None and item.value != result.value:
                    _log.warning("mirror.overruled", extra={"item": item.name, "side": endpoint})
        return result
