"""Closing something whose peer may be gone."""

import asyncio
from contextlib import suppress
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
