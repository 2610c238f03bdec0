"""`trunkline outbox`: see what an application's outbox holds, and get it moving."""

import contextlib
import os
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trunkline.cli.commands.options import CaFileOption, DataOption, JsonOption, YesOption
from trunkline.cli.display import confirm, counted, print_json
from trunkline.cli.target import find_target
from trunkline.client.database import open_database
from trunkline.client.database.base import StorageError
from trunkline.server.errors import UserError

if TYPE_CHECKING:
    from trunkline.client.outbox.store import OutboxStore

app = typer.Typer(help="Show, retry and flush the messages in an application's outbox.")

DatabaseArgument = Annotated[
    str,
    typer.Argument(
        metavar="DATABASE",
        envvar="TRUNKLINE_OUTBOX",
        help="The outbox's SQLite file or postgresql:// URL.",
    ),
]
NameOption = Annotated[
    str | None, typer.Option("--name", help="Which outbox, if the database holds several.")
]
PositionsArgument = Annotated[
    list[int] | None, typer.Argument(metavar="POSITION...", help="As `show` lists them.")
]


@app.command()
def show(
    database: DatabaseArgument,
    name: NameOption = None,
    limit: Annotated[int, typer.Option(min=0, max=500, help="Messages to list of each kind.")] = 10,
    as_json: JsonOption = False,
) -> None:
    """Show what is waiting, what was set aside, and why."""
    with _outboxes(database, name) as stores:
        reports = [_report(store, limit) for store in stores]
    if as_json:
        print_json(reports)
        return
    if not reports:
        typer.echo("Nothing has been sent through this outbox yet.")
    for report in reports:
        typer.echo(
            f"{report['name']!r}: {report['waiting']:,} waiting, {report['set_aside']:,} set aside,"
            f" {report['size_bytes']:,} bytes"
        )
        for held in report["messages"]:
            error = f"  {held['error']!r}" if held["error"] else ""
            typer.echo(
                f"{held['position']:>8}  {held['state']:<9}  {held['stored_at']}"
                f"  {held['message_id']!r}{error}"
            )


@app.command()
def retry(
    database: DatabaseArgument, positions: PositionsArgument = None, name: NameOption = None
) -> None:
    """Put messages that were set aside back in line: all of them, or those named."""
    with _outboxes(database, name) as stores:
        count = sum(store.retry(positions or None) for store in stores)
    _report_count("Put back", count, positions)


@app.command()
def discard(
    database: DatabaseArgument,
    positions: Annotated[list[int], typer.Argument(metavar="POSITION...")],
    name: NameOption = None,
    yes: YesOption = False,
) -> None:
    """Delete, for good, messages that were set aside."""
    with _outboxes(database, name) as stores:
        confirm(f"Delete {counted(len(set(positions)), 'message')} for good?", yes)
        count = sum(store.remove(positions, set_aside=True) for store in stores)
    _report_count("Discarded", count, positions)


@app.command()
def flush(
    database: DatabaseArgument,
    name: NameOption = None,
    to: Annotated[
        str | None, typer.Option(help="The queue or topic. Default: the outbox's name.")
    ] = None,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to keep trying.")] = 60,
    as_stored: Annotated[
        bool,
        typer.Option("--as-stored", help="Send messages that still needed a claim check's work."),
    ] = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Forward what is waiting. If the application is running, wait for it to do so.

    It goes to the namespace of --data, else TRUNKLINE_CONNECTION_STRING, else the default folder.
    """
    with _outboxes(database, name) as stores:
        waiting = [store for store in stores if store.last_waiting()]
        if len(waiting) > 1:
            raise UserError(f"Choose an outbox with --name: {_list(waiting)}.")
        if waiting and waiting[0].has_unfinished() and not as_stored:
            raise UserError(
                "The application passes these messages through a claim check, which this command"
                " would skip. Start the application, or send them as they are with --as-stored."
            )
    if waiting:
        _forward(database, waiting[0].name, to or waiting[0].name, timeout, data, ca_file)
    else:
        typer.echo("Nothing is waiting.")


def _forward(
    database: str, name: str, entity: str, timeout_s: float, data: Path | None, ca: Path | None
) -> None:
    from azure.servicebus import ServiceBusClient

    from trunkline.client import Outbox

    target = find_target(data, ca)
    client = ServiceBusClient.from_connection_string(
        target.connection.text(),
        connection_verify=str(target.ca_file) if target.ca_file else None,
        retry_total=0,
    )
    with Outbox(client.get_queue_sender(entity), database, name=name) as outbox:
        before = outbox.status()
        emptied = outbox.flush(timeout_s)
        after = outbox.status()
    if not emptied:
        raise UserError(f"{after.waiting:,} still waiting. {after.last_error or ''}".strip())
    refused = max(0, after.set_aside - before.set_aside)
    typer.echo(f"Forwarded {before.waiting - refused:,}.")
    if refused:
        raise UserError(f"{refused:,} refused and set aside: see `trunkline outbox show`.")


@contextlib.contextmanager
def _outboxes(location: str, name: str | None) -> Iterator[list["OutboxStore"]]:
    try:
        from trunkline.client.outbox.store import OutboxStore, open_outboxes, outbox_names
    except ImportError:
        raise UserError("This needs: pip install 'trunkline[client]'") from None
    try:
        # Opening it would create an outbox, at a mistyped path or in an unrelated database.
        if "://" not in location and not os.path.isfile(location):
            raise UserError(f"There is no file {location}.")
        with contextlib.closing(open_database(location)) as database:
            if database.version("outbox") is None:
                raise UserError(f"{database.name} holds no outbox.")
        with contextlib.closing(open_outboxes(location)) as database:
            stores = [OutboxStore(database, each) for each in outbox_names(database)]
            chosen = [store for store in stores if name in (None, store.name)]
            if name and not chosen:
                raise UserError(f"No outbox is named {name!r}. There are: {_list(stores)}.")
            yield chosen
    except (StorageError, ImportError, ValueError) as error:
        raise UserError(str(error)) from error


def _report(store: "OutboxStore", limit: int) -> dict[str, Any]:
    status = store.status()
    messages: list[dict[str, Any]] = []
    for state in ("set aside", "waiting"):
        pages = store.pages(set_aside=state == "set aside", count_max=limit)
        messages += [
            {
                "position": held.position,
                "state": state,
                "stored_at": held.stored_at.isoformat(timespec="seconds"),
                "message_id": str(held.message.message_id),
                "error": held.error,
            }
            for held in islice(chain.from_iterable(pages), limit)
        ]
    return {
        "name": store.name,
        "waiting": status.waiting,
        "set_aside": status.set_aside,
        "size_bytes": status.size_bytes,
        "messages": messages,
    }


def _report_count(verb: str, count: int, positions: list[int] | None) -> None:
    typer.echo(f"{verb} {count:,}.")
    if positions and count < len(set(positions)):
        raise UserError("Not every position named a message that was set aside.")


def _list(stores: list["OutboxStore"]) -> str:
    return ", ".join(repr(store.name) for store in stores) or "none"
