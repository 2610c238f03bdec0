"""`trunkline key`: the keys of a namespace or an entity, changed through the running server."""

import getpass
import sys
from dataclasses import replace
from typing import Annotated

import typer

from trunkline.cli import display
from trunkline.cli.commands.options import CaFileOption, DataOption, JsonOption, entity_names
from trunkline.cli.target import Target, find_target
from trunkline.remote.operator import RemoteKeys
from trunkline.server.errors import UserError
from trunkline.servicebus.addresses import parse_address
from trunkline.servicebus.connection_string import ConnectionString
from trunkline.servicebus.entities import AuthorizationRule, Right

_INPUT_BYTES_MAX = 4096
_RIGHTS_HELP = "Any of send, listen and manage, with commas between. Manage includes the others."

app = typer.Typer(help="List, create, rotate and delete the keys of a namespace or of one entity.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The key's name.")]
EntityOption = Annotated[
    str | None,
    typer.Option(
        "--entity",
        metavar="PATH",
        help="The queue, topic or hybrid connection whose key it is. Default: the namespace.",
        autocompletion=entity_names,
    ),
]
RateOption = Annotated[
    int | None,
    typer.Option(
        "--messages-per-second",
        metavar="N",
        min=0,
        help="The most that it may send, or 0 for no limit. Past it, the answer is server-busy.",
    ),
]


@app.command("list")
def list_keys(
    entity: EntityOption = None,
    everyones: Annotated[bool, typer.Option("--all", help="Add every entity's keys.")] = False,
    show_secrets: Annotated[
        bool, typer.Option("--show-secrets", help="Add each key's primary and secondary secret.")
    ] = False,
    as_json: JsonOption = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Print each key's name and rights, and any limit."""
    request = {"entity": entity, "all": everyones, "secrets": show_secrets}
    keys = find_target(data, ca_file).operate(lambda remote: remote.ask("keys", request))["keys"]
    if as_json:
        display.print_json(keys)
        return
    width = max((len(key["name"]) for key in keys), default=0)
    for key in keys:
        rights = ",".join(right for right in Right if right in key["rights"])
        more = [key["primary_key"], key["secondary_key"]] if show_secrets else []
        more += [f"on {key['entity']}"] if key["entity"] else []
        more += [f"{rate}/s"] if (rate := key["messages_per_second"]) else []
        typer.echo("  ".join([f"{key['name']:{width}}", f"{rights:18}", *more]).rstrip())


@app.command()
def create(
    name: Name,
    rights: Annotated[list[str], typer.Option("--rights", metavar="RIGHTS", help=_RIGHTS_HELP)],
    entity: EntityOption = None,
    rate: RateOption = None,
    from_input: Annotated[
        bool,
        typer.Option(
            "--secret-stdin",
            help="Keep an existing secret: read it, or its connection string, from standard "
            "input. A second line is the secondary.",
        ),
    ] = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Make a key, and print its connection string."""
    wanted, target = _rights(rights), find_target(data, ca_file)
    secrets = _read_secrets(name) if from_input else (None, None)
    key = target.call(
        RemoteKeys, lambda remote: remote.add_key(name, wanted, entity, secrets, rate)
    )
    _print_connection_string(target, key, entity)


@app.command()
def show(
    name: Name, entity: EntityOption = None, data: DataOption = None, ca_file: CaFileOption = None
) -> None:
    """Print a key's connection string."""
    target = find_target(data, ca_file)
    for key in target.call(RemoteKeys, lambda remote: remote.keys(entity)):
        if key.name.lower() == name.lower():
            _print_connection_string(target, key, entity)
            return
    raise UserError(f"{entity or 'The namespace'} has no key named {name!r}.")


@app.command()
def update(
    name: Name,
    rights: Annotated[
        list[str] | None, typer.Option("--rights", metavar="RIGHTS", help=_RIGHTS_HELP)
    ] = None,
    entity: EntityOption = None,
    rate: RateOption = None,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Change a key's rights or its limit. That holds at once, also on open connections."""
    if not rights and rate is None:
        raise UserError("Give --rights or --messages-per-second.")
    request = {"name": name, "entity": entity, "messages_per_second": rate}
    given = request | {"rights": _rights(rights) if rights else None}
    find_target(data, ca_file).operate(lambda remote: remote.ask("key/update", given))


@app.command()
def rotate(
    name: Name,
    revoke: Annotated[
        bool, typer.Option("--revoke", help="End both old secrets at once, as after a leak.")
    ] = False,
    entity: EntityOption = None,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Make a new primary secret, and print its connection string.

    The old primary becomes the secondary, and works until the next rotation.
    """
    target = find_target(data, ca_file)
    key = target.call(RemoteKeys, lambda remote: remote.rotate_key(name, revoke, entity))
    _print_connection_string(target, key, entity)


@app.command()
def delete(
    name: Name, entity: EntityOption = None, data: DataOption = None, ca_file: CaFileOption = None
) -> None:
    """Delete a key, which ends the access that it gave. The last one with Manage must stay."""
    find_target(data, ca_file).call(RemoteKeys, lambda remote: remote.remove_key(name, entity))


def _rights(given: list[str]) -> list[Right]:
    wanted = [right.strip().capitalize() for group in given for right in group.split(",")]
    if unknown := [right for right in wanted if right not in tuple(Right)]:
        raise UserError(f"--rights takes send, listen and manage, not {unknown[0].lower()!r}.")
    return list(dict.fromkeys(map(Right, wanted)))


def _read_secrets(name: str) -> tuple[str, str | None]:
    if sys.stdin.isatty():
        text = getpass.getpass("Secret, or connection string: ")
    else:
        text = sys.stdin.buffer.read(_INPUT_BYTES_MAX).decode("utf-8-sig", errors="replace")
    secrets = [_secret_in(line.strip(), name) for line in text.splitlines() if line.strip()]
    if not 1 <= len(secrets) <= 2:
        raise UserError("--secret-stdin reads one line with the secret, or two with both secrets.")
    return secrets[0], secrets[1] if secrets[1:] else None


def _secret_in(line: str, name: str) -> str:
    if ";" not in line:
        return line
    given = ConnectionString.parse(line)
    if given.key is None or given.key_name != name:
        # Tokens carry the name, so under another one the applications would be refused.
        raise UserError(f"That connection string does not hold a key named exactly {name!r}.")
    return given.key


def _print_connection_string(target: Target, key: AuthorizationRule, entity: str | None) -> None:
    own = replace(target.connection, key_name=key.name, key=key.primary_key, signature=None)
    typer.echo(replace(own, entity_path=entity and parse_address(entity).path).text())
