"""What `backup`, `restore` and `check` have in common: options, progress bars and failures."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer
from rich import progress as bars
from rich.console import Console

from trunkline.cli.display import counted
from trunkline.model.store import StoreError
from trunkline.payloads import StoreUnavailable
from trunkline.server.config.file import read_config
from trunkline.server.config.settings import Settings
from trunkline.server.errors import UserError
from trunkline.storage.backup.parts import BackupError, Progress, Totals

StoreOption = Annotated[
    list[str] | None,
    typer.Option(
        "--store",
        metavar="URL",
        envvar="TRUNKLINE_STORE",
        help="A cluster's postgresql:// database, in place of a data folder. "
        "Repeat it as for `serve`, in the same order.",
    ),
]
PayloadsOption = Annotated[
    str | None,
    typer.Option("--payloads", metavar="URL", help="Where large bodies are kept, as for `serve`."),
]
ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        exists=True,
        dir_okay=False,
        help="The server's TOML file, for its data folder, stores and payloads.",
    ),
]


def place_of(
    config: Path | None, data: Path | None, payloads: str | None, store: list[str] | None = None
) -> Settings:
    """Where a namespace is, by the same rules as for `serve`."""
    settings = read_config(config).settings if config else Settings()
    return settings.with_flags(data=data, payloads=payloads, store=store)


@contextmanager
def working() -> Iterator[Progress]:
    """Shows progress on a terminal, and turns what can go wrong into one line."""
    os.umask(0o077)
    console = Console(stderr=True)
    display = bars.Progress(
        *(bars.TextColumn("{task.description}"), bars.BarColumn(), bars.TaskProgressColumn()),
        *(bars.TextColumn("{task.completed:,}"), bars.TimeRemainingColumn()),
        console=console,
    )
    tasks: dict[str, bars.TaskID] = {}

    def show(unit: str, done: int, total: int) -> None:
        if unit not in tasks:
            tasks[unit] = display.add_task(unit.capitalize(), total=total or None)
        display.update(tasks[unit], completed=done)

    try:
        with display if console.is_terminal else nullcontext():
            yield show
    except (BackupError, StoreError, StoreUnavailable, sqlite3.Error) as error:
        raise UserError(str(error)) from error


def summary(totals: Totals) -> str:
    entities = f"{totals.entities:,} {'entity' if totals.entities == 1 else 'entities'}"
    set_aside = f" ({totals.set_aside:,} set aside)" if totals.set_aside else ""
    completed = f", with {totals.completed:,} kept as completed" if totals.completed else ""
    return f"{entities} and {counted(totals.messages, 'message')}{set_aside}{completed}"
