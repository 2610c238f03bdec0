"""`trunkline sessions` and `trunkline unlock`."""

import json
from typing import Annotated

import typer

from trunkline.cli.commands.operating import EntityArgument, operate
from trunkline.cli.display import JsonOption, Table, print_json, printable, tell, write
from trunkline.cli.errors import CommandError
from trunkline.cli.target import CaFileOption, DataOption
from trunkline.remote.operator import Json, RemoteOperator

_PAGE = 200

SessionOption = Annotated[str | None, typer.Option("--session", metavar="ID", help="One session.")]


def sessions(
    entity: EntityArgument,
    session: SessionOption = None,
    as_json: JsonOption = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """List the sessions that have messages, a state or a lock."""
    table = Table("SESSION", "ACTIVE", "OLDEST", "LOCKED_UNTIL", "RETRY_AT", "STATE")

    async def run(operator: RemoteOperator) -> None:
        request = {"entity": entity, "session": session}
        async for reply in operator.legs("sessions", request, page=_PAGE):
            if not reply["sessions"]:
                tell(f"No sessions in {entity}.")
            elif as_json:
                write("".join(json.dumps(each) + "\n" for each in reply["sessions"]))
            else:
                write(table.lines([*map(_row, reply["sessions"])]))

    operate(data, ca_file, run)


def unlock(
    entity: EntityArgument,
    sequence: Annotated[
        int | None, typer.Argument(metavar="[SEQUENCE_NUMBER]", min=0, max=2**63 - 1)
    ] = None,
    session: SessionOption = None,
    as_json: JsonOption = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Break the lock on a message or a session, so that another receiver can have it."""
    if (sequence is None) == (session is None):
        raise CommandError("Give either a sequence number or --session.")
    request = {"entity": entity, "sequence_number": sequence, "session": session}
    operate(data, ca_file, lambda operator: operator.ask("unlock", request))
    if as_json:
        print_json({name: value for name, value in request.items() if value is not None})
        return
    what = f"message {sequence}" if session is None else f"session {session}"
    write(printable(f"Broke the lock on {what}.") + "\n")


def _row(facts: Json) -> list[object]:
    state = facts.get("state")
    if "state_base64" in facts:
        state = f"base64:{facts['state_base64']}"
    return [
        facts["session_id"],
        f"{facts['active']}{'+' * facts['more_active']}",
        *map(facts.get, ("oldest_time", "locked_until", "retry_time")),
        f"{state}..." if facts.get("state_cut") else state,
    ]
