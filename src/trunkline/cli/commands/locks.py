"""`trunkline sessions` and `trunkline unlock`."""

from typing import Annotated

import typer

from trunkline.cli.commands import options
from trunkline.cli.commands.message_output import holder_text
from trunkline.cli.display import Table, json_lines, print_result, tell, write
from trunkline.cli.target import find_target
from trunkline.remote.operator import Json, RemoteOperator
from trunkline.server.errors import UserError

_PAGE = 200


def sessions(
    entity: options.EntityArgument,
    session: options.SessionOption = None,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """List the sessions that have messages, a state or a lock."""
    table = Table("SESSION", "ACTIVE", "OLDEST", "LOCKED_UNTIL", "RETRY_AT", "HOLDER", "STATE")

    async def run(operator: RemoteOperator) -> None:
        request = {"entity": entity, "session": session}
        async for reply in operator.pages("sessions", request, page=_PAGE):
            if not reply["sessions"]:
                tell(f"No sessions in {entity}.")
            elif as_json:
                write(json_lines(reply["sessions"]))
            else:
                write(table.lines([*map(_row, reply["sessions"])]))

    find_target(data, ca_file).operate(run)


def unlock(
    entity: options.EntityArgument,
    sequence: Annotated[
        int | None, typer.Argument(metavar="[SEQUENCE_NUMBER]", min=0, max=2**63 - 1)
    ] = None,
    session: options.SessionOption = None,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Break the lock on a message or a session, so that another receiver can have it."""
    if (sequence is None) == (session is None):
        raise UserError("Give either a sequence number or --session.")
    request = {"entity": entity, "sequence_number": sequence, "session": session}
    find_target(data, ca_file).operate(lambda operator: operator.ask("unlock", request))
    what = f"message {sequence}" if session is None else f"session {session}"
    given = {name: value for name, value in request.items() if value is not None}
    print_result(given, f"Broke the lock on {what}.", as_json)


def _row(facts: Json) -> list[object]:
    state = facts.get("state")
    if "state_base64" in facts:
        state = f"base64:{facts['state_base64']}"
    return [
        facts["session_id"],
        f"{facts['active']}{'+' * facts['more_active']}",
        *map(facts.get, ("oldest_time", "locked_until", "retry_time")),
        holder_text(facts),
        f"{state}..." if facts.get("state_cut") else state,
    ]
