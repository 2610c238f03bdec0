"""`trunkline claims`: the clean-up of a claim check's store."""

import asyncio
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from trunkline.cli.commands.options import CaFileOption, DataOption
from trunkline.cli.errors import CommandError
from trunkline.cli.target import find_target
from trunkline.client.claims import sweep as sweeping
from trunkline.client.claims.namespaces import NamespaceMessages, NamespaceUnreadable
from trunkline.payloads import StoreUnavailable, open_store
from trunkline.remote.endpoint import Endpoint

app = typer.Typer()


@app.callback()
def claims() -> None:
    """Clean up the payloads that claim checks have stored."""


@app.command()
def sweep(
    store: Annotated[
        str,
        typer.Argument(envvar="TRUNKLINE_CLAIM_STORE", help="A folder, or a store's URL."),
    ],
    variables: Annotated[
        list[str] | None,
        typer.Option(
            "--namespace-env",
            metavar="VARIABLE",
            help="An environment variable that holds a namespace's connection string. Repeat it"
            " for every namespace that uses the store. Default: the one that other commands use.",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List, and delete nothing.")] = False,
    pause: Annotated[
        float, typer.Option(min=0, help="Seconds between readings of the namespaces.")
    ] = sweeping.PAUSE_S,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Remove payloads that are past their keep-until time and that no message refers to."""
    endpoints = [_named_by(variable, ca_file) for variable in variables or ()]
    if data or not endpoints:
        endpoints.append(find_target(data, ca_file).endpoint())
    namespaces = [NamespaceMessages(endpoint) for endpoint in endpoints]
    try:
        opened = open_store(store)
        swept = asyncio.run(sweeping.sweep(opened, namespaces, dry_run=dry_run, pause_s=pause))
    except NamespaceUnreadable as error:
        raise CommandError(f"Nothing was deleted: {error}") from None
    except (StoreUnavailable, ValueError) as error:
        raise CommandError(str(error)) from None

    for parcel in swept.removed:
        due = datetime.fromtimestamp(parcel.keep_until_ms // 1000, UTC)
        typer.echo(f"{parcel.id}  {parcel.size:>14,} bytes  due {due:%Y-%m-%d %H:%M:%S}Z")
    typer.echo(
        f"{'Would remove' if dry_run else 'Removed'} {len(swept.removed):,}"
        f" ({sum(parcel.size for parcel in swept.removed):,} bytes)."
        f" Kept {swept.not_due:,} not yet due, and {swept.referred_to:,} still referred to in"
        f" {', '.join(endpoint.address.netloc for endpoint in endpoints)}."
    )


def _named_by(variable: str, ca_file: Path | None) -> Endpoint:
    if "=" in variable:  # Not quoted back: it is probably the connection string itself.
        raise CommandError("--namespace-env takes a variable's name, without a $.")
    if not (text := os.environ.get(variable)):
        raise CommandError(f"The environment variable {variable} is not set.")
    return Endpoint.from_connection_string(text, ca_file)
