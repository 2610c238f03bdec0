"""Waiting on a condition instead of on the clock."""

import asyncio
import inspect
import time

DEADLINE_S = 60


def wait_until(condition, timeout_s=DEADLINE_S, what=None, interval_s=0.02):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {timeout_s} s for {what or condition}"
        time.sleep(interval_s)
    return result


async def eventually(condition, timeout_s=DEADLINE_S, what=None, interval_s=0.02):
    """`wait_until` inside an event loop. The condition may be a coroutine function."""
    deadline = time.monotonic() + timeout_s
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, f"Waited {timeout_s} s for {what or condition}"
        await asyncio.sleep(interval_s)
