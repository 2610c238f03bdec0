"""`trunkline cluster`: the nodes of a namespace, asked of one of them."""

from typing import Any

import typer

from trunkline.cli.commands.options import CaFileOption, DataOption, JsonOption
from trunkline.cli.display import Table, print_json, write
from trunkline.cli.target import find_target
from trunkline.remote.operator import RemoteOperator

app = typer.Typer(help="Look at the nodes of a cluster.")

_COMMITS = {
    "protected": "protected by a synchronous standby",
    "unprotected": "not protected: no synchronous standby",
    "waiting": "waiting for a synchronous standby",
}


@app.command()
def status(
    as_json: JsonOption = False, data: DataOption = None, ca_file: CaFileOption = None
) -> None:
    """Show the nodes, the databases, and each store with its owner, as one node sees them."""
    facts = find_target(data, ca_file).call(RemoteOperator, RemoteOperator.cluster)
    if as_json:
        print_json(facts)
    elif facts["databases"]:
        write("\n".join([_nodes(facts), _databases(facts), _stores(facts)]))
    else:
        write(f"This is a single server, with its stores in its data folder.\n\n{_stores(facts)}")


def _nodes(facts: Any) -> str:
    rows = [[n["id"], n["address"], n["state"], _listed(n["stores"])] for n in facts["nodes"]]
    return Table("NODE", "ADDRESS", "STATE", "STORES").lines(rows)


def _databases(facts: Any) -> str:
    rows = [
        [
            d["name"],
            _listed(["catalogue"] * d["has_catalogue"] + d["stores"]),
            _COMMITS.get(d.get("commits")),
            d["error"] or ("up, but has lost confirmed commits" if d.get("went_back") else "up"),
        ]
        for d in facts["databases"]
    ]
    return Table("DATABASE", "HOLDS", "COMMITS", "STATE").lines(rows)


def _stores(facts: Any) -> str:
    rows = [
        [s["store"], s["owner"], s["epoch"], s["partitions"], _state(s)] for s in facts["stores"]
    ]
    return Table("STORE", "OWNER", "EPOCH", "PARTITIONS", "STATE").lines(rows)


def _state(store: Any) -> str:
    if store["available"]:
        return "available"
    state = "hanging" if store.get("hanging") else "unavailable"
    return f"{state}: {store['error']}" if store["error"] else state


def _listed(items: list[object]) -> str | None:
    return ", ".join(map(str, items)) or None
