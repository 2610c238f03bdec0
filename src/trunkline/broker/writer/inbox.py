"""The commands that wait for a broker, and which of them form its next batch."""

import asyncio
from typing import Any, Final

from trunkline.broker.commands import Command, Send, Settle, Take, Verdict

Pending = tuple[Command[Any], asyncio.Future[Any]]

BATCH_COMMANDS_MAX: Final = 1000
# A completion that nobody waits for may wait this long to share another command's commit.
UNAWAITED_DELAY_S: Final = 0.005
# Fewer messages than this cost less than their commit does. More keep the event loop busy.
_BUSY_MESSAGES_MIN: Final = 64
_SPLIT_MESSAGES_MIN: Final = 256


class Inbox:
    """A `Take` writes nothing, so it goes ahead in a batch that has no commit to wait for.

    It overtakes only sends and completions. Those are still unanswered, so no client can tell.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.wakeup = asyncio.Event()
        self._loop = loop
        self._early: list[Pending] = []
        self._rest: list[Pending] = []
        self._running: list[Pending] = []
        self._ran_early = False
        self._barriers = 0  # waiting commands that a Take must not overtake
        self._rest_is_due = False
        self._messages = 0  # in the sends that wait
        self._messages_before = 0  # in the last commit
        self._timer: asyncio.TimerHandle | None = None

    def add(self, command: Command[Any], future: asyncio.Future[Any]) -> None:
        if isinstance(command, Take) and not self._barriers:
            self._early.append((command, future))
            self.wakeup.set()
            return
        self._rest.append((command, future))
        self._messages += _messages_in(command)
        self._barriers += not _may_be_overtaken(command)
        if isinstance(command, Settle) and _may_be_overtaken(command) and not command.awaited:
            if self._timer is None:
                self._timer = self._loop.call_later(UNAWAITED_DELAY_S, self._time_is_up)
        else:
            self._rest_is_due = True
            self.wakeup.set()

    def waiting(self) -> int:
        return len(self._early) + len(self._rest)

    def is_empty(self) -> bool:
        return not self.waiting()

    def is_due(self) -> bool:
        return self._rest_is_due or bool(self._early)

    def is_busy(self) -> bool:
        return self._messages >= _BUSY_MESSAGES_MIN

    def has_a_small_commit_next(self) -> bool:
        return self._rest_is_due and not self._takes_are_next() and not self.is_busy()

    def next_batch(self) -> list[Pending]:
        self._ran_early = self._takes_are_next()
        self._running, self._early = self._early, []
        if not self._ran_early:
            self._running += self._next_of_the_rest()
        return self._running

    def batch_done(self) -> None:
        self._running = []

    def clear(self) -> list[Pending]:
        """Everything that is unanswered, the running batch included."""
        pending = self._running + self._early + self._rest
        self._running, self._early, self._rest = [], [], []
        self._rest_is_due = False
        self._messages = self._barriers = 0
        return pending

    def _takes_are_next(self) -> bool:
        """They get every other turn at most, so that no stream of them can hold up the rest."""
        return bool(self._early) and not (self._ran_early and self._rest_is_due)

    def _next_of_the_rest(self) -> list[Pending]:
        """Senders refill one batch while the next commits, which works best if the two are even."""
        share = max((self._messages + self._messages_before) // 2, _SPLIT_MESSAGES_MIN)
        count = messages = 0
        for command, _ in self._rest[:BATCH_COMMANDS_MAX]:
            if messages >= share and isinstance(command, Send):
                break
            count += 1
            messages += _messages_in(command)
            self._barriers -= not _may_be_overtaken(command)
        batch = self._rest[:count]
        del self._rest[:count]
        self._messages -= messages
        self._messages_before = messages
        self._rest_is_due = bool(self._rest)
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        return batch

    def _time_is_up(self) -> None:
        self._timer = None
        if self._rest:
            self._rest_is_due = True
            self.wakeup.set()


def _messages_in(command: Command[Any]) -> int:
    return len(command.messages) if isinstance(command, Send) else 0


def _may_be_overtaken(command: Command[Any]) -> bool:
    if isinstance(command, Settle):
        return command.verdict is Verdict.COMPLETE
    return isinstance(command, Send)
