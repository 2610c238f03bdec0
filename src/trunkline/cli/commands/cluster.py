"""`trunkline cluster`: the nodes of a namespace, asked of one of them."""

import asyncio
import json
from typing import Any

import typer

from trunkline.cli.display import JsonOption, Table, print_json, write
from trunkline.cli.errors import CommandError
from trunkline.cli.target import CaFileOption, DataOption, Target, find_target
from trunkline.remote.administration import RemoteAdministration
from trunkline.remote.endpoint import Endpoint

app = typer.Typer(help="Look at the nodes of a cluster.")


class RemoteCluster(RemoteAdministration):
    async def status(self) -> Any:
        try:
            return json.loads(await self._call("GET", "$trunkline/cluster"))
        except ValueError:
            raise CommandError("That namespace is not Trunkline's.") from None


@app.command()
def status(
    as_json: JsonOption = False, data: DataOption = None, ca_file: CaFileOption = None
) -> None:
    """Show the nodes, the databases, and each store with its owner, as one node sees them."""
    facts = asyncio.run(_ask(find_target(data, ca_file)))
    if as_json:
        print_json(facts)
    elif facts["databases"]:
        write("\n".join([_nodes(facts), _databases(facts), _stores(facts)]))
    else:
        write(f"This is a single server, with its stores in its data folder.\n\n{_stores(facts)}")


async def _ask(target: Target) -> Any:
    endpoint = Endpoint.from_connection_string(target.connection, target.ca_file)
    async with RemoteCluster(endpoint) as remote:
        return await remote.status()


def _nodes(facts: Any) -> str:
    rows = [[n["id"], n["address"], n["state"], _listed(n["stores"])] for n in facts["nodes"]]
    return Table("NODE", "ADDRESS", "STATE", "STORES").lines(rows)


def _databases(facts: Any) -> str:
    rows = [
        [d["name"], _listed(["catalogue"] * d["has_catalogue"] + d["stores"]), d["error"] or "up"]
        for d in facts["databases"]
    ]
    return Table("DATABASE", "HOLDS", "STATE").lines(rows)


def _stores(facts: Any) -> str:
    rows = [
        [s["store"], s["owner"], s["epoch"], s["partitions"], _state(s)] for s in facts["stores"]
    ]
    return Table("STORE", "OWNER", "EPOCH", "PARTITIONS", "STATE").lines(rows)


def _state(store: Any) -> str:
    if store["available"]:
        return "available"
    return f"unavailable: {store['error']}" if store["error"] else "unavailable"


def _listed(items: list[object]) -> str | None:
    return ", ".join(map(str, items)) or None
