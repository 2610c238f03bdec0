"""The commands that wait for a broker, and which of them form its next batch."""

import asyncio
from typing import Any, Final

from trunkline.broker.commands import Command, Send, Settle, Take, Verdict

Pending = tuple[Command[Any], asyncio.Future[Any]]

BATCH_COMMANDS_MAX: Final = 1000
# A completion that nobody waits for may wait this long to share another command's commit.
UNAWAITED_DELAY_S: Final = 0.002
_BUSY_MESSAGES_MIN: Final = 64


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
        self._may_overtake = True
        self._rest_is_due = False
        self._messages = 0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, command: Command[Any], future: asyncio.Future[Any]) -> None:
        if isinstance(command, Take) and self._may_overtake:
            self._early.append((command, future))
            self.wakeup.set()
            return
        self._rest.append((command, future))
        if isinstance(command, Send):
            self._messages += len(command.messages)
        elif not (isinstance(command, Settle) and command.verdict is Verdict.COMPLETE):
            self._may_overtake = False
        elif not command.awaited:
            if self._timer is None:
                self._timer = self._loop.call_later(UNAWAITED_DELAY_S, self._time_is_up)
            return
        self._rest_is_due = True
        self.wakeup.set()

    def is_empty(self) -> bool:
        return not self._early and not self._rest

    def is_due(self) -> bool:
        return self._rest_is_due or bool(self._early)

    def worth_a_pause(self) -> bool:
        """Whether the next batch will keep the event loop busy for long."""
        return self._messages >= _BUSY_MESSAGES_MIN

    def next_batch(self) -> list[Pending]:
        # Takes get every other turn at most, so that no stream of them can hold up the rest.
        self._ran_early = bool(self._early) and not (self._ran_early and self._rest_is_due)
        self._running, self._early = self._early, []
        if not self._ran_early:
            self._running += self._rest[:BATCH_COMMANDS_MAX]
            del self._rest[:BATCH_COMMANDS_MAX]
            self._rest_is_due = bool(self._rest)
            self._may_overtake = not self._rest
            self._messages = 0
        return self._running

    def batch_done(self) -> None:
        self._running = []

    def clear(self) -> list[Pending]:
        """Everything that is unanswered, the running batch included."""
        pending = self._running + self._early + self._rest
        self._running, self._early, self._rest = [], [], []
        self._rest_is_due = False
        return pending

    def _time_is_up(self) -> None:
        self._timer = None
        if self._rest:
            self._rest_is_due = True
            self.wakeup.set()
