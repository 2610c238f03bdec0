"""`trunkline connection`: who is connected, on every node."""

from typing import Annotated

import typer

from trunkline.cli import display
from trunkline.cli.commands import options
from trunkline.cli.target import find_target
from trunkline.remote.operator import Json, RemoteOperator
from trunkline.server.errors import UserError
from trunkline.servicebus.spelling import duration_text

_PAGE = 200

app = typer.Typer(help="List the AMQP connections of all nodes, and close one.")

Id = Annotated[str, typer.Argument(metavar="ID", help="As `connection list` shows it.")]


@app.command("list")
def list_connections(
    text: Annotated[
        str | None,
        typer.Option("--text", help="Only those with this in an address, key, client or entity."),
    ] = None,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Print each connection, oldest first, with its links and what they hold."""

    async def run(operator: RemoteOperator) -> list[Json]:
        return [page async for page in operator.pages("connections", {"text": text}, page=_PAGE)]

    pages = find_target(data, ca_file).operate(run)
    found = [each for page in pages for each in page["connections"]]
    if as_json:
        display.print_json(found)
    elif found:
        headings = "ID", "ADDRESS", "WHO", "SDK", "CLIENT", "AGE", "CREDIT", "HOLDS", "LINKS"
        display.write(display.Table(*headings).lines([*map(_row, found)]))
    else:
        display.tell("No connection matches." if text else "Nobody is connected over AMQP.")
    if silent := sorted({node for page in pages for node in page["silent_nodes"]}):
        raise UserError(f"The list is incomplete. These nodes did not answer: {', '.join(silent)}.")


@app.command()
def show(
    connection: Id,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Print one connection, and each of its links."""
    found = find_target(data, ca_file).operate(lambda operator: operator.connection(connection))
    if as_json:
        display.print_json(found)
        return
    links = found.pop("links")
    display.print_fields(found, False)
    columns = "entity", "role", "client_id", "credit", "unsettled", "session_id", "sequence_numbers"
    if links:
        display.write("\n")
        display.print_list(columns, [dict.fromkeys(columns) | link for link in links], False)


@app.command()
def close(
    connection: Id,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Close a connection. That frees its sessions. Its other locks stay until they run out.

    An SDK connects again by itself. To keep a client out, rotate its key with --revoke.
    """
    request = {"id": connection}
    find_target(data, ca_file).operate(lambda operator: operator.ask("connection/close", request))
    display.print_result(request, f"Closed the connection {connection}.", as_json)


def _row(found: Json) -> list[object]:
    named = (f"{link['role']} {link['entity'] or '-'}" for link in found["links"])
    links = [*dict.fromkeys(named)]
    if more := found["link_count"] - len(found["links"]):
        links.append(f"{more:,} more")
    held = {"message": found["unsettled"], "session": found["sessions"]}
    return [
        *map(found.get, ("id", "address", "who", "sdk", "client_id")),
        duration_text(found["age_s"] * 1000),
        found["credit"],
        ", ".join(display.counted(count, noun) for noun, count in held.items() if count) or None,
        ", ".join(links) or None,
    ]
