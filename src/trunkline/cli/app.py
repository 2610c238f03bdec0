"""The commands as a Typer application. It imports only the one that runs, to start quickly."""

from collections.abc import Mapping
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import trunkline
from trunkline.servicebus.redaction import without_secrets


def typer_app(commands: Mapping[str, str], first_argument: str) -> typer.Typer:
    app = typer.Typer(
        cls=_Discreet, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_options)
    wanted = [first_argument] if first_argument in commands else list(commands)
    for name in [] if first_argument == "--version" else wanted:
        module, _, attribute = commands[name].partition(":")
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
        except Exception as error:
            # The class is Click's in older releases of Typer, and its own in newer ones.
            if hasattr(error, "format_message") and hasattr(error, "message"):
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
