"""The options and arguments that several commands have."""

from pathlib import Path
from typing import Annotated

import typer

from trunkline.server.errors import UserError
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.spelling import plain_name

_COMPLETION_TIMEOUT_S = 2


def entity_names(context: typer.Context, incomplete: str) -> list[str]:
    """For the shell's completion, which must stay quiet if there is no server."""
    from trunkline.cli.target import find_target  # `serve` has no use for a client

    data, ca_file = (context.params.get(name) for name in ("data", "ca_file"))
    try:
        target = find_target(data and Path(data), ca_file and Path(ca_file))
        return target.operate(lambda operator: operator.names(incomplete), _COMPLETION_TIMEOUT_S)
    except (BusError, UserError, OSError):
        return []


def checked_name(text: str) -> str:
    return plain_name(text)


DataOption = Annotated[
    Path | None,
    typer.Option(
        "--data",
        metavar="DIR",
        file_okay=False,
        help="The server's data folder. Default: TRUNKLINE_DATA, else ~/.local/share/trunkline, "
        "or on Windows %LOCALAPPDATA%\\trunkline.",
    ),
]
HostnamesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--hostname",
        metavar="NAME",
        help="A name or IP address by which clients reach this server, for its certificate. "
        "Repeat it for more.",
    ),
]
CaFileOption = Annotated[
    Path | None,
    typer.Option(
        "--ca-file",
        metavar="FILE",
        envvar="TRUNKLINE_CA_FILE",
        exists=True,
        dir_okay=False,
        help="The certificate authority to trust, such as a server's ca.pem.",
    ),
]
EntityArgument = Annotated[
    str,
    typer.Argument(
        metavar="ENTITY",
        help="A queue, or TOPIC/Subscriptions/NAME.",
        autocompletion=entity_names,
        callback=checked_name,
    ),
]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
SessionOption = Annotated[
    str | None, typer.Option("--session", metavar="ID", help="A session's id.")
]
SqlOption = Annotated[
    str | None, typer.Option("--sql", metavar="FILTER", help='A SQL filter, such as "total > 100".')
]
_WHEN = "a duration ago, such as 1h, or a time with its zone"
SinceOption = Annotated[str | None, typer.Option("--since", metavar="WHEN", help=f"From {_WHEN}.")]
UntilOption = Annotated[str | None, typer.Option("--until", metavar="WHEN", help=f"Up to {_WHEN}.")]
ClaimStoreOption = Annotated[
    str | None,
    typer.Option(
        metavar="STORE",
        envvar="TRUNKLINE_CLAIM_STORE",
        help="A folder or a store's URL, through which a large --file goes by claim check.",
    ),
]
TopicName = Annotated[
    str, typer.Argument(metavar="TOPIC", autocompletion=entity_names, callback=checked_name)
]
