"""`trunkline claims`: the clean-up of a claim check's store."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from trunkline.claims import sweep as sweeping
from trunkline.claims.destinations import Destinations, name_of
from trunkline.claims.namespaces import NamespaceMessages, NamespaceUnreadable
from trunkline.cli.commands.options import CaFileOption, DataOption, YesOption
from trunkline.cli.display import confirm, printable
from trunkline.cli.target import find_target
from trunkline.payloads import StoreUnavailable, open_store
from trunkline.remote.endpoint import Endpoint
from trunkline.server.errors import UserError

app = typer.Typer(help="Clean up the payloads that claim checks have stored.")

StoreArgument = Annotated[
    str, typer.Argument(envvar="TRUNKLINE_CLAIM_STORE", help="A folder, or a store's URL.")
]


@app.command()
def sweep(
    store: StoreArgument,
    variables: Annotated[
        list[str] | None,
        typer.Option(
            "--namespace-env",
            metavar="VARIABLE",
            help="An environment variable that holds a namespace's connection string. Repeat it"
            " for every namespace that uses the store. Default: the one that other commands use.",
        ),
    ] = None,
    aliases: Annotated[
        list[str] | None,
        typer.Option(
            "--alias",
            metavar="NAME=GIVEN",
            help="Senders know as NAME the namespace that this sweep reads as GIVEN. Both are"
            " host[:port]. May be repeated.",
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
    names = [name_of(endpoint.address) for endpoint in endpoints]
    others = _other_names(names, aliases or [])
    namespaces = [NamespaceMessages(each, others[name_of(each.address)]) for each in endpoints]
    with _reported():
        opened, listed = open_store(store), bool(variables or data)
        swept = asyncio.run(
            sweeping.sweep(opened, namespaces, listed=listed, dry_run=dry_run, pause_s=pause)
        )
        if listed and not dry_run:
            # So that no later sweep forgets one. A namespace with an alias has a record already.
            Destinations(opened).record(name for name in names if not others[name])

    for claim in swept.removed:
        due = datetime.fromtimestamp(claim.keep_until_ms // 1000, UTC)
        typer.echo(f"{claim.id}  {claim.size:>14,} bytes  due {due:%Y-%m-%d %H:%M:%S}Z")
    typer.echo(
        f"{'Would remove' if dry_run else 'Removed'} {len(swept.removed):,}"
        f" ({sum(claim.size for claim in swept.removed):,} bytes)."
        f" Kept {swept.not_due:,} not yet due, and {swept.referred_to:,} still referred to in"
        f" {', '.join(endpoint.address.netloc for endpoint in endpoints)}."
    )


@app.command("namespaces")
def list_namespaces(store: StoreArgument) -> None:
    """List the namespaces that a store's claims went to, which a sweep must read."""
    with _reported():
        for name in sorted(Destinations(open_store(store)).names()):
            typer.echo(printable(name))


@app.command()
def retire(
    store: StoreArgument,
    namespace: Annotated[str, typer.Argument(help="As `trunkline claims namespaces` shows it.")],
    yes: YesOption = False,
) -> None:
    """Let sweeps go on without a namespace that is gone, or that holds no more claims."""
    with _reported():
        destinations, name = Destinations(open_store(store)), namespace.lower()
        if name not in (recorded := destinations.names()):
            has = printable(", ".join(sorted(recorded))) or "none"
            raise UserError(f"The store does not record that namespace. It has: {has}.")
        confirm(
            f"Let sweeps delete payloads that messages in {name} may still need?", yes, "retired"
        )
        destinations.retire(name)
    typer.echo(f"Retired {name}.")


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except (NamespaceUnreadable, sweeping.NamespacesLeftOut) as error:
        raise UserError(f"Nothing was deleted: {printable(str(error))}") from None
    except (StoreUnavailable, ValueError) as error:
        raise UserError(str(error)) from None


def _other_names(names: list[str], aliases: list[str]) -> dict[str, list[str]]:
    others: dict[str, list[str]] = {name: [] for name in names}
    for alias in aliases:
        other, _, name = alias.lower().partition("=")
        if name not in others:
            raise UserError(f"--alias takes NAME=GIVEN, where GIVEN is {' or '.join(names)}.")
        others[name].append(other)
    return others


def _named_by(variable: str, ca_file: Path | None) -> Endpoint:
    if "=" in variable:  # Not quoted back: it is probably the connection string itself.
        raise UserError("--namespace-env takes a variable's name, without a $.")
    if not (text := os.environ.get(variable)):
        raise UserError(f"The environment variable {variable} is not set.")
    return Endpoint.from_connection_string(text, ca_file)
