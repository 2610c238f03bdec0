"""Receiving from an active-passive pair."""

import logging
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from azure.servicebus import ServiceBusReceivedMessage

from trunkline.client.database.base import Location
from trunkline.client.receiving.merged import MergedPolicy
from trunkline.client.receiving.upstream import Upstream
from trunkline.client.runtime import Runtime

SWEEP_EVERY_S = 10.0

log = logging.getLogger(__name__)


class FailoverPolicy(MergedPolicy):
    """Differs from merging only in which namespace it fetches from."""

    probes = True

    def __init__(
        self,
        runtime: Runtime,
        receivers: Iterable[Any],
        seen: Location,
        sweep_every_s: float | None,
        **rest: Any,
    ) -> None:
        receivers = list(receivers)
        if len(receivers) != 2:
            raise ValueError("Give two receivers: the primary, then the standby.")
        super().__init__(runtime, receivers, seen, **rest)
        self._primary, self._standby = self.upstreams
        self.active = self._primary
        self._sweep_every_s = sweep_every_s
        self._swept_at = time.monotonic()
        self._standby_useful_at = float("-inf")
        # When the primary was found to be back, by the monotonic clock and the calendar.
        self._recovered: tuple[float, datetime] | None = None
        self._caught_up = False

    def wanted(self) -> list[Upstream]:
        primary, standby = self._primary, self._standby
        if primary.error:
            self._switch(standby)
            self._recovered, self._caught_up = None, False
            primary.fetch(0, 0.0, probe=True)
        elif self.active is standby:
            self._recovered = self._recovered or (time.monotonic(), datetime.now(UTC))
            drained = (standby.empty_at or 0.0) >= self._recovered[0]
            if drained or self._caught_up or standby.error:
                self._switch(primary)
        return self.upstreams if self.active is primary and self._sweeps() else [self.active]

    def noticed(self, upstream: Upstream, message: ServiceBusReceivedMessage) -> None:
        if upstream is self._standby:
            self._standby_useful_at = time.monotonic()
            # A sender may stay on the standby for good, and then it is never empty.
            if self._recovered and message.enqueued_time_utc:
                self._caught_up |= message.enqueued_time_utc > self._recovered[1]

    def _sweeps(self) -> bool:
        """Whether to read the standby as well: a sender may have failed over when we did not."""
        if self._sweep_every_s is None:
            return False
        self._swept_at = max(self._swept_at, self._standby.empty_at or 0.0, self._standby.failed_at)
        recently = time.monotonic() - self._sweep_every_s
        return self._swept_at < recently or self._standby_useful_at > recently

    def _switch(self, upstream: Upstream) -> None:
        if self.active is not upstream:
            self.active = upstream
            log.warning("Receiving from %s now.", upstream.calls.name)
