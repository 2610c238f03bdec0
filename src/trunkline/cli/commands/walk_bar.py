"""The progress bar of a walk through an entity's messages."""

import sys
from collections.abc import Callable
from typing import Self

from rich import progress
from rich.console import Console

from trunkline.remote.operator import Json


class WalkBar:
    """Shown only if standard error is a terminal, and erased at the end."""

    def __init__(self, doing: str) -> None:
        self._progress = progress.Progress(
            progress.TextColumn(doing),
            progress.BarColumn(),
            progress.TextColumn("{task.completed:,} of {task.fields[of]:,} messages"),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._progress.add_task(doing, total=None, of=0)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def note(self, reply: Json) -> None:
        total = reply["total"]
        self._progress.update(self._task, advance=reply["examined"], total=total, of=total)

    def make_way(self, write: Callable[[], None]) -> None:
        """For output that goes to the same terminal."""
        self._progress.stop()
        write()
        self._progress.start()
