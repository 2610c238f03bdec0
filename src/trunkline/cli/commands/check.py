"""`trunkline check`: reads every byte that a namespace's messages depend on."""

import asyncio
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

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
from trunkline.cli.display import printable
from trunkline.server.backup_places import (
    open_source,
    require_namespace,
    require_no_nodes,
    restore_folder,
)
from trunkline.server.config.settings import Settings
from trunkline.server.folder import DataFolder, data_folder
from trunkline.storage.backup.parts import Progress, Totals

REPEATS_SHOWN_MAX = 20


def check(
    data: DataOption = None,
    store: StoreOption = None,
    salvage: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            file_okay=False,
            help="Copy all that is whole into this new data folder. Stop the server first.",
        ),
    ] = None,
    payloads: PayloadsOption = None,
    config: ConfigOption = None,
) -> None:
    """Look for damage in a namespace, and name it. The exit status is 1 if there is any.

    The server may be running. No message in it is changed or removed, also by --salvage.
    """
    place = place_of(config, data, payloads, store)
    folder = None if place.store else require_namespace(data_folder(place.data))
    findings = _Findings()
    # What a running server took in afterwards would be missing from the new folder.
    with DataFolder(folder) if salvage and folder else nullcontext(), working() as progress:
        totals = asyncio.run(_check(place, salvage, progress, findings))
    damaged = findings.conclude()
    if salvage:
        print(f"Salvaged {summary(totals)}. Start the server with --data {salvage}.")
    elif damaged:
        print(f"Whole: {summary(totals)}. `trunkline check --salvage DIR` copies them.")
        raise typer.Exit(1)
    else:
        print(f"No damage in {summary(totals)}.")


async def _check(
    place: Settings, salvage: Path | None, progress: Progress, findings: "_Findings"
) -> Totals:
    async with open_source(place, progress, findings.in_store, findings.in_catalogue) as source:
        if salvage:
            await require_no_nodes(place)
            return await restore_folder(source, Settings(data=salvage, payloads=place.payloads))
        totals = Totals(len(source.catalogue.entities))
        async for part in source.parts:
            totals.count(part)
        return totals


class _Findings:
    """Prints them as they come, but of those that differ only in numbers just the first few."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()

    def in_store(self, store: int, text: str) -> None:
        self._report(f"Store {store}", text)

    def in_catalogue(self, text: str) -> None:
        self._report("Catalogue", f"{text} After a salvage, look them over.")

    def _report(self, where: str, text: str) -> None:
        kind = (where, "".join(c for c in text if not c.isdigit()))
        self._counts[kind] += 1
        if self._counts[kind] <= REPEATS_SHOWN_MAX:
            print(printable(f"{where}: {text}"))

    def conclude(self) -> bool:
        """Whether there were any."""
        if hidden := sum(max(0, count - REPEATS_SHOWN_MAX) for count in self._counts.values()):
            print(f"And {hidden:,} more like these.")
        return bool(self._counts)
