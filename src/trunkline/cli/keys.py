"""`trunkline key`: the namespace's own keys, changed through the running server."""

import asyncio
import json
import ssl
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any
from urllib.parse import quote

import aiohttp
import typer

from trunkline.cli.errors import CommandError
from trunkline.cli.target import CaFileOption, DataOption, Target, find_target
from trunkline.servicebus import atom
from trunkline.servicebus.entities import Right

_TIMEOUT_S = 60
_TOKEN_LIFE_S = 600

app = typer.Typer(help="List, create, rotate and delete the keys of a namespace.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The key's name.")]


@app.command("list")
def list_keys(
    show_secrets: Annotated[
        bool, typer.Option("--show-secrets", help="Add each key's primary and secondary secret.")
    ] = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Print each key's name and rights."""
    keys = _call(find_target(data, ca_file), "GET")
    width = max((len(key["name"]) for key in keys), default=0)
    for key in keys:
        secrets = f"  {key['primary_key']}  {key['secondary_key']}" if show_secrets else ""
        typer.echo(f"{key['name']:{width}}  {','.join(key['rights']):18}{secrets}".rstrip())


@app.command()
def create(
    name: Name,
    rights: Annotated[
        list[str],
        typer.Option(
            "--rights",
            metavar="RIGHTS",
            help="Any of send, listen and manage, with commas between. Manage includes the others.",
        ),
    ],
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Make a key, and print its connection string."""
    wanted = [right.strip().capitalize() for group in rights for right in group.split(",")]
    if unknown := [right for right in wanted if right not in tuple(Right)]:
        raise CommandError(f"--rights takes send, listen and manage, not {unknown[0].lower()!r}.")
    target = find_target(data, ca_file)
    query = [("right", right) for right in wanted]
    _print_connection_string(target, _call(target, "PUT", name, query=query))


@app.command()
def rotate(
    name: Name,
    revoke: Annotated[
        bool, typer.Option("--revoke", help="End both old secrets at once, as after a leak.")
    ] = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Make a new primary secret, and print its connection string.

    The old primary becomes the secondary, and works until the next rotation.
    """
    target = find_target(data, ca_file)
    key = _call(target, "POST", name, "rotate", query=[("revoke", str(revoke).lower())])
    _print_connection_string(target, key)


@app.command()
def delete(name: Name, data: DataOption = None, ca_file: CaFileOption = None) -> None:
    """Delete a key, which ends the access that it gave. The last one with Manage must stay."""
    _call(find_target(data, ca_file), "DELETE", name)


def _print_connection_string(target: Target, key: dict[str, Any]) -> None:
    own = replace(target.connection, key_name=key["name"], key=key["primary_key"], signature=None)
    typer.echo(own.text())


def _call(target: Target, method: str, *steps: str, query: Sequence[tuple[str, str]] = ()) -> Any:
    if not all(step.strip(".") for step in steps):
        raise CommandError("A key needs a name.")
    base = target.connection.http_url
    url = "/".join([f"{base}/$trunkline/keys", *(quote(step, safe="") for step in steps)])
    headers = {"Authorization": target.connection.token("", int(time.time()) + _TOKEN_LIFE_S)}
    trust = ssl.create_default_context(cafile=target.ca_file)

    async def call() -> tuple[int, bytes]:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT_S)) as session,
            session.request(
                method, url, params=query, headers=headers, ssl=trust, allow_redirects=False
            ) as response,
        ):
            return response.status, await response.read()

    try:
        status, body = asyncio.run(call())
    except aiohttp.ClientConnectorError as error:
        raise CommandError(
            f"Cannot reach {base}: {error.os_error}. Is the server running?"
        ) from None
    except (aiohttp.ClientError, TimeoutError):
        raise CommandError(
            f"{base} did not answer. `trunkline key list` shows whether anything changed."
        ) from None
    if status >= 300:
        raise atom.parse_error(status, body)
    try:
        return json.loads(body) if body else None
    except ValueError:
        raise CommandError(f"{base} is not a Trunkline server.") from None
