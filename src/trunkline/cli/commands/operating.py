"""What the operator's commands share: the connection, the entity's name, progress and consent."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Self, TypeVar

import typer

from trunkline.cli.display import printable, tell
from trunkline.cli.errors import CommandError
from trunkline.cli.target import find_target
from trunkline.remote.endpoint import Endpoint
from trunkline.remote.operator import Json, RemoteOperator
from trunkline.servicebus.errors import BusError

T = TypeVar("T")

_COMPLETION_TIMEOUT_S = 2


def operate(
    data: Path | None,
    ca_file: Path | None,
    work: Callable[[RemoteOperator], Awaitable[T]],
    timeout_s: float = 120,
) -> T:
    target = find_target(data, ca_file)
    endpoint = Endpoint.from_connection_string(target.connection, target.ca_file)

    async def run() -> T:
        async with RemoteOperator(endpoint, timeout_s) as operator:
            return await work(operator)

    return asyncio.run(run())


def entity_names(context: typer.Context, incomplete: str) -> list[str]:
    """For the shell's completion, which must stay quiet if there is no server."""
    data, ca_file = (context.params.get(name) for name in ("data", "ca_file"))
    try:
        return operate(
            data and Path(data),
            ca_file and Path(ca_file),
            lambda operator: operator.names(incomplete),
            _COMPLETION_TIMEOUT_S,
        )
    except (BusError, CommandError, OSError):
        return []


EntityArgument = Annotated[
    str,
    typer.Argument(
        metavar="ENTITY", help="A queue, or TOPIC/Subscriptions/NAME.", autocompletion=entity_names
    ),
]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def confirm(question: str, yes: bool, verb: str = "deleted") -> None:
    try:
        if yes or typer.confirm(printable(question), err=True):
            return
    except typer.Abort:
        tell("")
    raise CommandError(f"Nothing was {verb}. In a script, pass --yes.")


class Bar:
    """How far a walk has come, if standard error is a terminal. It leaves nothing behind."""

    def __init__(self, doing: str, shown: bool = True) -> None:
        from rich import progress  # most commands never need it
        from rich.console import Console

        self._progress = progress.Progress(
            progress.TextColumn(doing),
            progress.BarColumn(),
            progress.TextColumn("{task.completed:,} of {task.fields[of]:,} messages"),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            disable=not (shown and sys.stderr.isatty()),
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
