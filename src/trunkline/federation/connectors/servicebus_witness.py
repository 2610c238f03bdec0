"""Notices that a target has gone back in time, which the target cannot know by itself."""

import logging
import time

from trunkline.federation.message import Message
from trunkline.remote.operations import Operations
from trunkline.servicebus import extensions
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.positions import pack_position

# Well within the time for which a target remembers.
_ASKED_WITHIN_S = extensions.ORIGIN_MEMORY_MS / 1000 * 0.9

_log = logging.getLogger(__name__)


class Witness:
    """Remembers the last message that one entity accepted, for longer than any link lasts."""

    def __init__(self, target: str) -> None:
        self._target = target
        self._last: dict[str, object] | None = None
        self._last_at = 0.0

    def note(self, message: Message) -> None:
        if message.origin and message.position:
            position = pack_position(message.position)
            self._last = {extensions.ORIGIN: message.origin, extensions.POSITION: position}
            self._last_at = time.time()

    async def ask(self, operations: Operations) -> None:
        """Call it before a new link carries anything."""
        last, self._last = self._last, None
        if last is None or time.time() - self._last_at > _ASKED_WITHIN_S:
            return
        try:
            reply = await operations.request(extensions.RECALL, last)
        except BusError:
            self._last = self._last or last  # one partition that is down must not stop the rest
            return
        if reply.get("recalled"):
            self._last = self._last or last
        else:
            fields = {"target": self._target, "origin": last[extensions.ORIGIN]}
            _log.warning("target.went_back", extra=fields)
