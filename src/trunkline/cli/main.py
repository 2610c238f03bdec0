"""The `trunkline` command. It imports only the subcommand that runs, to start quickly."""

import os
import sys
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import trunkline
from trunkline.cli.display import tell
from trunkline.server.errors import UserError
from trunkline.server.signals import interrupt_when_asked_to_stop
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.redaction import without_secrets

# Each names a function, or a Typer with commands of its own. Help lists them in this order.
COMMANDS = {
    "serve": "trunkline.cli.commands.serve:serve",
    "connection-string": "trunkline.cli.commands.connection_string:connection_string",
    "queue": "trunkline.cli.commands.entities:queue",
    "topic": "trunkline.cli.commands.entities:topic",
    "send": "trunkline.cli.commands.send:send",
    "receive": "trunkline.cli.commands.receive:receive",
    "peek": "trunkline.cli.commands.receive:peek",
    "search": "trunkline.cli.commands.operations:search",
    "redrive": "trunkline.cli.commands.operations:redrive",
    "purge": "trunkline.cli.commands.operations:purge",
    "message": "trunkline.cli.commands.operations:message",
    "sessions": "trunkline.cli.commands.locks:sessions",
    "unlock": "trunkline.cli.commands.locks:unlock",
    "audit": "trunkline.cli.commands.audit:audit",
    "console": "trunkline.cli.commands.console:console",
    "metrics-token": "trunkline.cli.commands.console:metrics_token",
    "federate": "trunkline.cli.commands.federate:federate",
    "cluster": "trunkline.cli.commands.cluster:app",
    "key": "trunkline.cli.commands.keys:app",
    "reissue-certificates": "trunkline.cli.commands.certificates:reissue_certificates",
    "backup": "trunkline.cli.commands.backup:backup",
    "restore": "trunkline.cli.commands.backup:restore",
    "check": "trunkline.cli.commands.check:check",
    "outbox": "trunkline.cli.commands.outbox:app",
    "relay": "trunkline.cli.commands.relay:app",
    "claims": "trunkline.cli.commands.claims:app",
}


def main() -> None:
    interrupt_when_asked_to_stop()
    try:
        build_app(sys.argv[1] if len(sys.argv) > 1 else "")(prog_name="trunkline")
    except Exception as error:
        # A traceback may show a connection string, so it is printed only when asked for.
        if os.environ.get("TRUNKLINE_TRACEBACK"):
            raise
        tell("trunkline: " + " ".join(without_secrets(_describe(error)).splitlines()))
        sys.exit(1)


def build_app(first_argument: str = "") -> typer.Typer:
    app = typer.Typer(
        cls=_Discreet, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_options)
    wanted = [first_argument] if first_argument in COMMANDS else list(COMMANDS)
    for name in [] if first_argument == "--version" else wanted:
        module, _, attribute = COMMANDS[name].partition(":")
        command = getattr(import_module(module), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, no_args_is_help=True)
        else:
            app.command(name)(command)
    return app


class _Discreet(TyperGroup):
    """Typer prints a usage error itself, and quotes the argument that was wrong."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            error.message = without_secrets(error.message)
            raise


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        engine = Path(trunkline.__file__).with_name("amqp")
        compiled = any(engine.glob(f"*{EXTENSION_SUFFIXES[0]}"))
        typer.echo(f"trunkline {version('trunkline')} ({'compiled' if compiled else 'plain'})")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            is_eager=True,
            help="Show the version, and whether it runs compiled or as plain Python.",
        ),
    ] = False,
) -> None:
    """A Service Bus that you run yourself. Start with `trunkline serve`."""


def _describe(error: BaseException) -> str:
    if isinstance(error, ExceptionGroup):
        return _describe(error.exceptions[0])
    if isinstance(error, UserError | BusError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error} (set TRUNKLINE_TRACEBACK=1 to see where)"
