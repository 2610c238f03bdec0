"""Closing something whose peer may be gone, or that could not be opened all the way."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Protocol

CLOSE_TIMEOUT_S = 10


class Closable(Protocol):
    async def close(self) -> None: ...


async def close_quietly(thing: Closable | None) -> None:
    """A failed close loses nothing, since whatever was not settled comes again."""
    if thing is not None:
        with suppress(Exception):
            async with asyncio.timeout(CLOSE_TIMEOUT_S):
                await thing.close()


@asynccontextmanager
async def on_failure(close: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Calls `close` if the block raises or is cancelled."""
    try:
        yield
    except BaseException:
        await close()
        raise
