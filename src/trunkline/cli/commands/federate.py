"""`trunkline federate`: runs the replication tasks of a file."""

import asyncio
import gc
import logging
from base64 import b64encode
from contextlib import aclosing, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from trunkline.cli import display
from trunkline.cli.commands.options import JsonOption, YesOption
from trunkline.federation.config import Federation, load
from trunkline.federation.errors import SetupError
from trunkline.federation.metrics import serve_metrics
from trunkline.federation.patterns.link import LinkLeg
from trunkline.federation.provision import Provisioner
from trunkline.federation.removal import plan_removal
from trunkline.federation.runner import Runner
from trunkline.federation.standing import read_standings
from trunkline.platforms import run_loop
from trunkline.server.config.settings import LogFormat
from trunkline.server.errors import UserError
from trunkline.server.logs import configure_logs
from trunkline.server.signals import call_when_asked_to_stop

_LOG_EVERY_S = 10
# They log each failed attempt, many times a second. A task logs the failure once.
_NOISY_LIBRARIES = ("aiokafka", "aiormq", "aio_pika", "azure")
_COLOURS = {"running": "green", "retrying": "red", "starting": "yellow", "standby": "dim"}

_log = logging.getLogger(__name__)


def federate(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The endpoints and tasks, in TOML.")],
    plan: Annotated[
        bool, typer.Option("--plan", help="Print what would be created, and change nothing.")
    ] = False,
    prepare: Annotated[
        bool, typer.Option("--prepare", help="Create what the tasks need, and move nothing.")
    ] = False,
    status: Annotated[
        bool,
        typer.Option(
            "--status", help="Print what a failure now would strand. Fails unless all is in step."
        ),
    ] = False,
    conflicts: Annotated[
        bool,
        typer.Option(
            "--conflicts", help="Print the session states that lost in a mirror, as JSON."
        ),
    ] = False,
    dismiss: Annotated[
        bool, typer.Option("--dismiss", help="With --conflicts: forget them once printed.")
    ] = False,
    as_json: JsonOption = False,
    remove: Annotated[
        str | None,
        typer.Option(
            metavar="TASK[.ENDPOINT]", help="Delete what a task created, or one region of it."
        ),
    ] = None,
    yes: YesOption = False,
    metrics: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT", help="Serve Prometheus metrics. Default host: 127.0.0.1."
        ),
    ] = None,
    log_format: Annotated[LogFormat, typer.Option(help="Of the log on standard error.")] = "text",
) -> None:
    """Run replication tasks between namespaces and other systems."""
    asks = [status, conflicts, remove is not None]
    others = [prepare, bool(metrics), plan and remove is None]
    if any(asks) and sum([*asks, *others]) > 1:
        raise UserError("--status, --conflicts and --remove go with no other work.")
    if (as_json and not (status or conflicts)) or (yes and remove is None) or dismiss > conflicts:
        raise UserError(
            "--json goes with --status, --dismiss with --conflicts, --yes with --remove."
        )
    console = Console()
    watched = console.is_terminal and not (plan or prepare or any(asks))
    with Live(console=console, auto_refresh=False) if watched else nullcontext() as live:
        configure_logs(log_format)  # here, so that log lines scroll above the table
        for library in _NOISY_LIBRARIES:
            logging.getLogger(library).setLevel(logging.CRITICAL)
        try:
            federation = load(file, needs_tasks=remove is None)
            if status:
                run_loop(_status(federation, as_json))
            elif conflicts:
                run_loop(_conflicts(federation, dismiss))
            elif remove is not None:
                run_loop(_remove(federation, remove, plan, yes))
            else:
                run_loop(_main(Runner(federation), plan, prepare, metrics, live))
        except SetupError as error:
            raise UserError(str(error)) from None


async def _main(
    runner: Runner, plan: bool, prepare: bool, metrics: str | None, live: Live | None
) -> None:
    try:
        # The whole file is checked against the namespaces before anything is created.
        provisioner = Provisioner(acts=False)
        unreachable = await runner.prepare(provisioner, for_narrow_keys=prepare)
        if prepare and not plan:
            unreachable = await runner.prepare(Provisioner(acts=True), for_narrow_keys=True)
        if plan or prepare:
            _print_plan(runner, provisioner, unreachable)
            return
        if metrics:
            _serve_metrics(runner, metrics)
        call_when_asked_to_stop(runner.stop)
        # Thousands of messages are in hand, and each young collection would walk them all again.
        gc.freeze()
        gc.set_threshold(50_000)
        showing = asyncio.create_task(_draw(runner, live) if live else _log_changes(runner))
        await runner.run()
        showing.cancel()
    finally:
        await runner.close()


async def _status(federation: Federation, as_json: bool) -> None:
    async with aclosing(federation):
        rows = await read_standings(federation)
    if as_json:
        display.print_json(rows)
    else:
        table = display.Table("TASK", "FROM", "TO", "IN STEP", "MESSAGES", "SECONDS", "RUNNER")
        display.write(table.lines([_status_cells(row) for row in rows]))
        for row in rows:
            for remark in row["remarks"]:
                typer.echo(display.printable(f"{row['task']}, from {row['source']}: {remark}"))
    if not all(row["in_step"] for row in rows):
        raise typer.Exit(1)


def _status_cells(row: dict[str, Any]) -> list[str]:
    figures = ["?" if row[name] is None else f"{row[name]:,}" for name in ("messages", "seconds")]
    ends = row["source"], ", ".join(row["targets"])
    return [row["task"], *ends, "yes" if row["in_step"] else "no", *figures, row["runner"]]


async def _conflicts(federation: Federation, dismiss: bool) -> None:
    async with aclosing(federation):
        links = [leg for task in federation.tasks for leg in task.legs if isinstance(leg, LinkLeg)]
        for link in links:
            async for place, lost in link.conflicts(dismiss):
                rows = [
                    {
                        "entity": place,
                        "session": each.session,
                        "state_base64": b64encode(each.state or b"").decode(),
                    }
                    for each in lost
                ]
                display.write(display.json_lines(rows))
                display.sync_output()


async def _remove(federation: Federation, what: str, plan: bool, yes: bool) -> None:
    async with aclosing(federation):
        removal = await plan_removal(federation, what)
        for line in [*removal.steps, *removal.kept]:
            typer.echo(line)
        if removal.steps and not plan:
            display.confirm(f"Remove {what}?", yes, "removed")
            for step in removal.steps.values():
                await step()
    if removal.unreachable:
        raise UserError(f"This is incomplete. {' '.join(removal.unreachable)}")
    if not removal.steps:
        typer.echo(display.printable(f"Nothing of {what} needs to be removed."))


def _print_plan(runner: Runner, provisioner: Provisioner, unreachable: list[str]) -> None:
    for task in runner.tasks:
        typer.echo(f"{task.name} ({task.pattern})")
        for leg in task.legs:
            typer.echo(f"  {leg.source} -> {', '.join(leg.targets)}")
    typer.echo()
    for change in provisioner.changes:
        typer.echo(change)
    for place in sorted(provisioner.unseen):
        typer.echo(f"{place} was not checked: its key lacks the Manage right")
    if unreachable:
        raise UserError(f"This is incomplete. {' '.join(unreachable)}")
    if not provisioner.changes:
        typer.echo("Nothing needs to be created.")


def _serve_metrics(runner: Runner, address: str) -> None:
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise UserError("--metrics must be PORT or HOST:PORT.")
    host = host.strip("[]") or "127.0.0.1"
    fields = {"host": host, "port": serve_metrics(runner.tasks, host, int(port))}
    _log.info("metrics.served", extra=fields)


async def _draw(runner: Runner, live: Live) -> None:
    while True:
        live.update(_table([task.summary() for task in runner.tasks]), refresh=True)
        await asyncio.sleep(1)


async def _log_changes(runner: Runner) -> None:
    shown: dict[str, dict[str, Any]] = {}
    while True:
        await asyncio.sleep(_LOG_EVERY_S)
        for task in runner.tasks:
            if (summary := task.summary()) != shown.get(task.name):
                shown[task.name] = summary
                names = ("state", "backlog", "lag_s", "moved", "dead_lettered", "last_error")
                fields = {"task": task.name, **{name: summary[name] for name in names}}
                _log.info("task.status", extra=fields)


def _table(tasks: list[dict[str, Any]]) -> Table:
    figures = [Column(name, justify="right") for name in ("Backlog", "Lag", "Moved", "Dead")]
    table = Table("Task", "Pattern", "State", *figures, "Last error", box=None)
    for task in tasks:
        table.add_row(
            task["name"],
            task["pattern"],
            Text(task["state"], _COLOURS[task["state"]]),
            "?" if task["backlog"] is None else f"{task['backlog']:,}",
            f"{task['lag_s']:.1f} s",
            f"{task['moved']:,}",
            f"{task['dead_lettered']:,}",
            Text(task["last_error"] or ""),
        )
    return table
