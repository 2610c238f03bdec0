"""A connection's deadlines (2.4.5). Times are seconds on any monotonic clock."""

import math
from typing import Final

from trunkline.amqp.errors import RESOURCE_LIMIT_EXCEEDED, AmqpError
from trunkline.amqp.limits import Limits

# A peer may ask for heartbeats as often as it likes, but gets them no more often than this.
HEARTBEAT_INTERVAL_MIN_S: Final = 0.05
NEVER: Final[float] = math.inf


class Timers:
    def __init__(self, limits: Limits, now: float) -> None:
        self._limits = limits
        self._idle_s: float = limits.idle_timeout_s or NEVER
        self._heartbeat_s: float = NEVER
        self._open_by: float = now + limits.open_timeout_s
        self.last_heard = now
        self.last_sent = now
        # NEVER while the peer reads what we write.
        self.unread_since: float = NEVER
        self.listening = True

    def opened(self, peer_idle_time_out_ms: int) -> None:
        self._open_by = NEVER
        if peer_idle_time_out_ms:
            self._heartbeat_s = max(peer_idle_time_out_ms / 2000, HEARTBEAT_INTERVAL_MIN_S)

    def deadline(self) -> float:
        return min(
            min(self._open_by, self.last_sent + self._heartbeat_s),
            min(self.last_heard, self.unread_since) + self._idle_s,
        )

    def heartbeat_due(self, now: float) -> bool:
        return now >= self.last_sent + self._heartbeat_s

    def check(self, now: float) -> AmqpError | None:
        """The reason to close the connection, if its time is up."""
        if not self.listening:
            self.last_heard = now
        if now >= self._open_by:
            reason = (
                f"The connection was not opened within {self._limits.open_timeout_s:g} seconds."
            )
        elif now >= self.unread_since + self._idle_s:
            reason = f"The peer has read nothing for {self._idle_s:g} seconds."
        elif now >= self.last_heard + self._idle_s:
            reason = f"The peer has sent nothing for {self._idle_s:g} seconds."
        else:
            return None
        return AmqpError(RESOURCE_LIMIT_EXCEEDED, reason)
