"""How a command finds the namespace that it acts on.

def peek(entity: str, data: DataOption = None, ca_file: CaFileOption = None) -> None:
    target = find_target(data, ca_file)
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from trunkline.cli.errors import CommandError
from trunkline.servicebus.connection_string import ConnectionString

CONNECTION_STRING_FILE = "connection-string"
CA_FILE = "ca.pem"

DataOption = Annotated[
    Path | None,
    typer.Option(
        "--data",
        metavar="DIR",
        file_okay=False,
        help="The server's data folder. Default: TRUNKLINE_DATA, else ~/.local/share/trunkline.",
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


@dataclass(frozen=True)
class Target:
    connection: ConnectionString
    ca_file: Path | None  # None: the system's authorities


def data_folder(given: Path | None = None) -> Path:
    if named := given or os.environ.get("TRUNKLINE_DATA"):
        if Path(named).parts[:1] in [("postgres:",), ("postgresql:",)]:
            raise CommandError("--data names a folder. A database's URL goes to --store.")
        return Path(named).expanduser().absolute()
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "trunkline"


def find_target(data: Path | None = None, ca_file: Path | None = None) -> Target:
    """The server of `--data`, else TRUNKLINE_CONNECTION_STRING, else the default data folder."""
    if data is None and (text := os.environ.get("TRUNKLINE_CONNECTION_STRING")):
        return Target(ConnectionString.parse(text), ca_file)
    folder = data_folder(data)
    own_ca = folder / CA_FILE
    return Target(_recorded(folder), ca_file or (own_ca if own_ca.exists() else None))


def connection_string(data: DataOption = None) -> None:
    """Print the connection string of the server on a data folder, with its root key."""
    typer.echo(_recorded(data_folder(data)).text())


def _recorded(folder: Path) -> ConnectionString:
    try:
        return ConnectionString.parse((folder / CONNECTION_STRING_FILE).read_text("utf-8-sig"))
    except FileNotFoundError:
        raise CommandError(
            f"No server has run on {folder}. Start one with `trunkline serve`, "
            "name its folder with --data, or set TRUNKLINE_CONNECTION_STRING."
        ) from None
