"""Keeps a session's lock for as long as a block runs."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from trunkline.remote.errors import RemoteError
from trunkline.remote.operations import Operations
from trunkline.remote.receiver import RemoteReceiver

# The bounds keep renewals coming even if our clock and the namespace's disagree.
_PAUSE_MIN_S = 0.5
_PAUSE_MAX_S = 10.0


@asynccontextmanager
async def keep_session(receiver: RemoteReceiver, operations: Operations) -> AsyncIterator[None]:
    """Does nothing for a receiver without a session. A lost lock shows as the end of its link."""
    renewing = asyncio.create_task(_renew(receiver, operations))
    try:
        yield
    finally:
        renewing.cancel()


async def _renew(receiver: RemoteReceiver, operations: Operations) -> None:
    session_id, until_ms = receiver.session_id, receiver.session_locked_until_ms or 0
    while session_id is not None and not receiver.link.ended:
        left_s = until_ms / 1000 - time.time()
        await asyncio.sleep(min(max(left_s / 3, _PAUSE_MIN_S), _PAUSE_MAX_S))
        with suppress(RemoteError):
            until_ms = await operations.renew_session_lock(session_id, receiver.link.name)
