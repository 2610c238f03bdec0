"""`trunkline migrate`."""

import asyncio
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from trunkline.cli.commands import options
from trunkline.cli.display import Table, confirm, counted, printable, tell, write
from trunkline.cli.target import find_target
from trunkline.federation.migration.entity import held_by
from trunkline.federation.migration.migration import Migration, Result
from trunkline.federation.migration.run import CREDITS_PER_S, GaveUp, Holding
from trunkline.model.admin.applying import rehearse
from trunkline.remote.endpoint import Endpoint
from trunkline.server.errors import UserError
from trunkline.server.signals import call_when_asked_to_stop
from trunkline.servicebus.errors import BusError
from trunkline.topology import diff
from trunkline.topology.planning import Plan

_LINE_EVERY_S = 2
_PROBLEMS_MAX = 50
_AGAIN = "Run it again to go on."


def migrate(
    variable: Annotated[
        str,
        typer.Option(
            "--from-env",
            metavar="VARIABLE",
            help="The name of the variable that holds the source's connection string.",
        ),
    ],
    source_ca_file: Annotated[
        Path | None,
        typer.Option(
            "--from-ca-file",
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="The certificate authority to trust for the source.",
        ),
    ] = None,
    plan_only: Annotated[
        bool, typer.Option("--plan", help="Show what would be copied and moved. Change nothing.")
    ] = False,
    yes: options.YesOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Move another namespace's entities, keys and messages into this one."""
    source, target = _source(variable, source_ca_file), find_target(data, ca_file).endpoint()

    async def open_migration() -> Migration:
        return Migration(source, target, tell)

    # The question is asked outside the event loop, where Ctrl-C ends it.
    with asyncio.Runner() as runner:
        migration = runner.run(open_migration())
        try:
            plan = runner.run(migration.plan())
            runner.run(rehearse(plan))
            _show_plan(migration, plan)
            if plan_only:
                return
            names = f"from {source.address.netloc} to {target.address.netloc}"
            confirm(f"Move all this {names}? It leaves the source.", yes, "moved")
            result = runner.run(_carry_out(migration, plan))
        except GaveUp as error:
            _show_problems(migration.loose_ends())
            raise UserError(f"{error} {_AGAIN}") from None
        finally:
            runner.run(migration.close())
    _show_result(result)
    if migration.run.stopping.is_set():
        raise UserError(f"Stopped before the source was quiet. {_AGAIN}")
    if result.problems:
        raise UserError(f"Not everything was moved. The rest is safe at the source. {_AGAIN}")
    write("No message is left at the source.\n")


def _source(variable: str, ca_file: Path | None) -> Endpoint:
    if not variable.isidentifier():  # it may be the connection string itself
        raise UserError("--from-env takes the name of a variable, not its value.")
    if not (text := os.environ.get(variable, "").strip()):
        raise UserError(f"The variable {variable} is not set.")
    try:
        source = Endpoint.from_connection_string(text, ca_file)
    except BusError as error:
        raise UserError(f"{variable}: {error}") from None
    if source.address.entity_path:
        raise UserError(f"{variable} is for one entity. It needs Manage on the whole namespace.")
    return source


def _show_plan(migration: Migration, plan: Plan) -> None:
    for remark in plan.remarks:
        tell(remark)
    write("".join(f"{printable(line)}\n" for line in diff.lines(plan, {})))
    rows = [
        (path, holding, count)
        for path, report in migration.before.items()
        for holding, count in held_by(report).items()
        if count
    ]
    if rows:
        table = Table("ENTITY", "HOLDS", "SOURCE")
        write("\n" + table.lines([(path, str(what), f"{count:,}") for path, what, count in rows]))
    created = sum(each.before is None for each in plan.puts)
    messages = counted(sum(count for *_, count in rows), "message")
    write(
        f"\nPlan: {created:,} to create, {len(plan.puts) - created:,} to give keys, and "
        f"{messages} to move, with the sessions' states.\n"
    )
    if closed := migration.closed_entities():
        tell(
            "At the source, the status or forwarding of these may be lifted while they are read, "
            f"and is then set back: {', '.join(closed)}."
        )
    if migration.run.is_paced:
        tell(
            f"The source's tier is throttled: at most {CREDITS_PER_S // 2} messages move a second."
        )
    _show_problems(migration.loose_ends())
    tell("The namespace's own keys cannot be read. See `trunkline key create --secret-stdin`.")


async def _carry_out(migration: Migration, plan: Plan) -> Result:
    def stop() -> None:
        tell("Finishing what is under way. A second signal ends it at once, which is safe too.")
        migration.run.stopping.set()

    call_when_asked_to_stop(stop)
    if not sys.stderr.isatty():
        return await _with_progress(migration, plan, tell, _LINE_EVERY_S)
    console = Console(stderr=True)
    migration.run.tell = lambda text: console.print(Text(printable(text)))
    with console.status("") as status:
        return await _with_progress(
            migration, plan, lambda line: status.update(Text(printable(line))), 0.2
        )


async def _with_progress(
    migration: Migration, plan: Plan, show: Callable[[str], None], every_s: float
) -> Result:
    work, shown = asyncio.create_task(migration.carry_out(plan)), None
    while not (await asyncio.wait([work], timeout=every_s))[0]:
        if (line := _progress(migration)) != shown:
            show(shown := line)
    return work.result()


def _progress(migration: Migration) -> str:
    run, (moved, left) = migration.run, migration.progress()
    line = f"Moved {moved:,} of {counted(moved + left, 'message')}."
    if run.trouble:
        return f"{line} Trying again: {run.trouble}"
    return f"{line} {migration.waiting_for}".rstrip()


def _show_result(result: Result) -> None:
    messages = [row for row in result.rows if row.holding is not Holding.SESSION_STATE]
    columns = zip(*(row[2:] for row in messages), [0] * 4, strict=True)
    rows = [*result.rows, ("all", "messages", *map(sum, columns))]
    cells = [[str(c) if isinstance(c, str) else _number(c) for c in row] for row in rows]
    table = Table("ENTITY", "HOLDS", "SOURCE BEFORE", "MOVED", "SOURCE NOW", "TARGET NOW")
    write("\n" + table.lines(cells))
    _show_problems(result.problems)


def _show_problems(problems: list[str]) -> None:
    for problem in problems[:_PROBLEMS_MAX]:
        tell(problem)
    if more := problems[_PROBLEMS_MAX:]:
        tell(f"And {len(more):,} more.")


def _number(count: object) -> str:
    return "-" if count is None else f"{count:,}"
