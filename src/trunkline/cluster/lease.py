"""This node's own judgement of a lease, which always ends before the database's does."""

import asyncio
import uuid
from collections.abc import Callable

from trunkline.cluster.timing import LEASE_MARGIN_S, LEASE_S, now_s


class Lease:
    """Once it has ended it stays ended, even if a renewal then turns out to have succeeded."""

    def __init__(self) -> None:
        """Make it just before asking the database for it."""
        self.tenure = uuid.uuid4().hex
        self._until_s = now_s() + LEASE_S - LEASE_MARGIN_S
        self._on_end: Callable[[], None] | None = None

    @property
    def live(self) -> bool:
        return now_s() < self._until_s

    def watch(self, on_end: Callable[[], None]) -> None:
        self._on_end = on_end
        self._check()

    def extend(self, asked_s: float) -> None:
        """The database has granted a renewal that was asked for at that time."""
        if self.live:
            self._until_s = asked_s + LEASE_S - LEASE_MARGIN_S

    def end(self) -> None:
        self._until_s = 0
        on_end, self._on_end = self._on_end, None
        if on_end is not None:
            on_end()

    def _check(self) -> None:
        if self.live:
            asyncio.get_running_loop().call_later(self._until_s - now_s(), self._check)
        else:
            self.end()
