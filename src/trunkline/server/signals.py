"""How a command is asked to stop. It says so, and ends in good order.

SIGHUP is such a request too, because a closed terminal sends it. Under `nohup` it stays ignored.
On Windows, SIGBREAK takes its place.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

from trunkline.platforms import HANGUP


def interrupt_when_asked_to_stop() -> None:
    """Makes SIGTERM and SIGHUP do what Ctrl-C does, so that the command cleans up."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        handler = signal.getsignal(signal.SIGINT)  # asyncio has its own, which cancels its task
        on_ctrl_c = handler if callable(handler) else signal.default_int_handler
        _yield_to_a_second_signal()
        with suppress(OSError):  # the terminal may be gone
            os.write(2, f"trunkline: stopping on {signal.Signals(number).name}.\n".encode())
        on_ctrl_c(number, frame)

    for each in _heeded(signal.SIGTERM):
        signal.signal(each, interrupt)


def call_when_asked_to_stop(stop: Callable[[], object]) -> None:
    """For a command that runs until then. `stop` is called on the running event loop."""
    import asyncio
    import logging

    def heard(number: int, frame: FrameType | None) -> None:
        _yield_to_a_second_signal()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(obey, signal.Signals(number).name)

    def obey(name: str) -> None:
        logging.getLogger(__name__).info("process.signalled", extra={"signal": name})
        stop()

    loop = asyncio.get_running_loop()
    # Not the loop's add_signal_handler: on Windows that hears only Ctrl-C.
    for each in _heeded(signal.SIGINT, signal.SIGTERM):
        signal.signal(each, heard)


def leave_signals_to_parent(stop: Callable[[], object]) -> None:
    """For a worker. A terminal signals it too, but it stops when its parent says, or on SIGTERM."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(HANGUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: stop())


def _heeded(*signals: signal.Signals) -> tuple[signal.Signals, ...]:
    is_ignored = signal.getsignal(HANGUP) is signal.SIG_IGN
    return signals if is_ignored else (*signals, HANGUP)


def _yield_to_a_second_signal() -> None:
    """It ends the process at once. But a terminal that closes may send SIGHUP twice."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(HANGUP, signal.SIG_IGN)
