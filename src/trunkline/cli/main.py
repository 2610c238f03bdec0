"""The `trunkline` command: its table of subcommands, and how one fails."""

import gc
import os
import sys
from typing import TYPE_CHECKING

from trunkline.platforms import prepare_terminal
from trunkline.server.errors import describe
from trunkline.server.signals import interrupt_when_asked_to_stop
from trunkline.servicebus.redaction import without_secrets

if TYPE_CHECKING:
    from typer import Typer

# Each names a function, or a Typer with commands of its own. Help lists them in this order.
COMMANDS = {
    "serve": "trunkline.cli.commands.serve:serve",
    "connection-string": "trunkline.cli.commands.connection_string:connection_string",
    "queue": "trunkline.cli.commands.entities:queue",
    "topic": "trunkline.cli.commands.entities:topic",
    "apply": "trunkline.cli.commands.apply:apply",
    "export": "trunkline.cli.commands.apply:export",
    "migrate": "trunkline.cli.commands.migrate:migrate",
    "send": "trunkline.cli.commands.send:send",
    "receive": "trunkline.cli.commands.receive:receive",
    "peek": "trunkline.cli.commands.receive:peek",
    "search": "trunkline.cli.commands.operations:search",
    "redrive": "trunkline.cli.commands.operations:redrive",
    "replay": "trunkline.cli.commands.operations:replay",
    "purge": "trunkline.cli.commands.operations:purge",
    "message": "trunkline.cli.commands.operations:message",
    "sessions": "trunkline.cli.commands.locks:sessions",
    "unlock": "trunkline.cli.commands.locks:unlock",
    "connection": "trunkline.cli.commands.connections:app",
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
    prepare_terminal()
    interrupt_when_asked_to_stop()
    try:
        _run(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)  # as Typer does
    except Exception as error:
        # A traceback may show a connection string, so it is printed only when asked for.
        if os.environ.get("TRUNKLINE_TRACEBACK"):
            raise
        from trunkline.cli.display import tell

        tell("trunkline: " + " ".join(without_secrets(describe(error)).splitlines()))
        sys.exit(1)


def build_app(first_argument: str = "") -> "Typer":
    from trunkline.cli.app import typer_app

    return typer_app(COMMANDS, first_argument)


def _run(arguments: list[str]) -> None:
    first_argument = arguments[0] if arguments else ""
    if first_argument == "serve":
        gc.disable()  # until it is ready: what a start makes is kept, so collecting it is in vain
        from trunkline.cli import quick_serve

        if (options := quick_serve.read_options(arguments[1:])) is not None:
            quick_serve.run(options)
            return
    # Left to fetch them itself, Typer on Windows would expand *, ~ and $NAME, even in a body.
    build_app(first_argument)(arguments, prog_name="trunkline")
