"""Pauses between attempts: doubling up to a cap, and spread so that clients do not keep step."""

import asyncio
import random

FIRST_S = 0.1
LONGEST_S = 10.0


class Backoff:
    def __init__(self, longest_s: float = LONGEST_S) -> None:
        self._longest_s = longest_s
        self._next_s = FIRST_S

    def reset(self) -> None:
        self._next_s = FIRST_S

    def next_s(self) -> float:
        pause_s = self._next_s
        self._next_s = min(pause_s * 2, self._longest_s)
        return pause_s * random.uniform(0.5, 1)

    async def pause(self) -> None:
        await asyncio.sleep(self.next_s())
