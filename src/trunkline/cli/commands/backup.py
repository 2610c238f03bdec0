"""`trunkline backup` and `trunkline restore`. They work on the stores, not through a server."""

import asyncio
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Annotated

import typer

from trunkline.cli.commands.backup_shared import (
    ConfigOption,
    PayloadsOption,
    StoreOption,
    place_of,
    summary,
    working,
)
from trunkline.cli.commands.options import DataOption
from trunkline.cli.display import tell
from trunkline.platforms import create_private, replace_file, sync_file, sync_folder
from trunkline.server.backup_places import open_source, restore_databases, restore_folder
from trunkline.server.config.settings import Settings
from trunkline.server.errors import UserError
from trunkline.server.folder import data_folder
from trunkline.servicebus.atom_xml import to_datetime
from trunkline.storage.backup.archive import read_archive, write_archive
from trunkline.storage.backup.parts import Progress, Totals

_PIPE = Path("-")


def backup(
    file: Annotated[Path, typer.Argument(help="A new file, or - for standard output.")],
    data: DataOption = None,
    store: StoreOption = None,
    payloads: PayloadsOption = None,
    config: ConfigOption = None,
) -> None:
    """Write all of a namespace, as it is at one instant, to a file. It may be running.

    The file holds the namespace's keys and every message, so keep it secret.
    """
    place = place_of(config, data, payloads, store)
    if file == _PIPE and sys.stdout.isatty():
        raise UserError("A backup is not text. Send standard output to a file or a pipe.")
    output = nullcontext(sys.stdout.buffer) if file == _PIPE else _new_private_file(file)
    with working() as progress, output as opened:
        totals = asyncio.run(_back_up(place, opened, progress))
    tell(f"Backed up {summary(totals)}.")


def restore(
    file: Annotated[Path, typer.Argument(help="A backup, or - for standard input.")],
    data: DataOption = None,
    store: StoreOption = None,
    payloads: PayloadsOption = None,
    config: ConfigOption = None,
) -> None:
    """Make a namespace from a backup, in a new data folder or in empty PostgreSQL databases.

    It has the same keys and certificate authority, so clients need no change.
    """
    place = place_of(config, data, payloads, store)
    name = "The input" if file == _PIPE else str(file)
    opening = nullcontext(sys.stdin.buffer) if file == _PIPE else file.open("rb")
    with opening as opened, working() as progress:
        source = read_archive(opened, name, os.fstat(opened.fileno()).st_size, progress)
        totals = asyncio.run((restore_databases if place.store else restore_folder)(source, place))
    where = "PostgreSQL" if place.store else data_folder(place.data)
    taken = to_datetime(source.taken_ms)
    tell(f"Restored {summary(totals)}, as of {taken:%Y-%m-%d %H:%M:%S} UTC, into {where}.")


async def _back_up(place: Settings, file: IO[bytes], progress: Progress) -> Totals:
    async with open_source(place, progress) as source:
        return await write_archive(source, file)


@contextmanager
def _new_private_file(path: Path) -> Iterator[IO[bytes]]:
    """It gets its name only when it is whole and on the disk."""
    if os.path.lexists(path):
        raise UserError(f"{path} exists. Choose another name, or remove it first.")
    if not path.parent.is_dir():
        raise UserError(f"There is no folder {path.parent}.")
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    create_private(partial)
    try:
        with partial.open("r+b") as file:
            yield file
            file.flush()
            sync_file(file.fileno())
        replace_file(partial, path)
    except BaseException:
        os.unlink(partial)
        raise
    sync_folder(path.parent)
