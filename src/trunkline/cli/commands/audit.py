"""`trunkline audit`."""

from typing import Annotated

import typer

from trunkline.cli.commands import options
from trunkline.cli.commands.values import period
from trunkline.cli.display import Table, cell, json_lines, tell, write
from trunkline.cli.target import find_target
from trunkline.remote.operator import Json, RemoteOperator

_PAGE = 200


def audit(
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    entity: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="Only this entity, with its subscriptions, rules and keys.",
            autocompletion=options.entity_names,
        ),
    ] = None,
    who: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Only a key or subject with this in its name."),
    ] = None,
    action: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only such actions: key, deleted, purge.")
    ] = None,
    temporary: Annotated[
        bool, typer.Option("--temporary", help="Also the records of temporary entities.")
    ] = False,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Print who changed entities, rules and keys, or purged, redrove or unlocked. Oldest first."""
    request = {"entity": entity, "who": who, "action": action, "temporary": temporary}
    request |= period(since, until)
    table = Table("TIME", "WHO", "FROM", "BY", "ACTION", "ON", "DETAILS")

    async def run(operator: RemoteOperator) -> int:
        shown = 0
        async for reply in operator.pages("audit", request, page=_PAGE):
            if records := reply["records"]:
                write(json_lines(records) if as_json else table.lines([*map(_row, records)]))
                shown += len(records)
        return shown

    if not find_target(data, ca_file).operate(run):
        tell("No record matches.")


def _row(record: Json) -> list[object]:
    parts = [
        f"{name} {record[name]}"
        for name in ("rule", "key", "link", "connection", "resource")
        if name in record
    ]
    subject = " ".join(filter(None, [record.get("entity"), *parts]))
    facts = map(record.get, ("time", "who", "address", "protocol", "action"))
    return [*facts, subject or None, _details(record) or None]


def _details(record: Json) -> str:
    before, after = record.get("before"), record.get("after")
    if before is not None and after is not None:
        names = before | after
        return ", ".join(f"{n}: {cell(before.get(n))} -> {cell(after.get(n))}" for n in names)
    values = before or after or record.get("asked") or record.get("outcome") or {}
    return ", ".join(f"{n}: {cell(value)}" for n, value in values.items() if cell(value) != "-")
