"""`trunkline search`, `redrive`, `replay`, `purge` and `message`."""

import base64
import sys
from collections import Counter
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from trunkline.cli import display
from trunkline.cli.commands import options
from trunkline.cli.commands.message_output import SearchView
from trunkline.cli.commands.values import parse_properties, parse_time_ms, period
from trunkline.cli.commands.walk_bar import WalkBar
from trunkline.cli.target import find_target
from trunkline.model.operations import REPLAYED
from trunkline.remote.operator import Json, RemoteOperator
from trunkline.server.errors import UserError
from trunkline.servicebus.addresses import SubQueue, parse_address
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.message_json import time_text

_PAGE = 500
_PREVIEW = 200
_EDITED_BYTES_MAX = 1 << 20


class InState(StrEnum):
    ACTIVE = "active"
    SCHEDULED = "scheduled"
    DEFERRED = "deferred"
    DEAD = "dead-lettered"
    TRANSFER_DEAD = "transfer-dead-lettered"
    SET_ASIDE = "set-aside"
    COMPLETED = "completed"


_UNFINISHED: list[InState] = [each for each in InState if each is not InState.COMPLETED]

Text = str | None
StatesOption = Annotated[
    list[InState] | None,
    typer.Option("--state", case_sensitive=False, help="Only this state. Repeat for more."),
]
DeadOption = Annotated[bool, typer.Option("--dead-letter", help="Like --state dead-lettered.")]
TextOption = Annotated[Text, typer.Option("--text", help="Text in the body, in any letter case.")]
ReasonOption = Annotated[Text, typer.Option("--reason", help="The exact dead-letter reason.")]
CompleterOption = Annotated[
    Text,
    typer.Option(
        "--completed-by", metavar="WHO", help="A key, address, client id or connection id."
    ),
]
SequencesOption = Annotated[
    list[int] | None,
    typer.Option("--sequence", metavar="N", min=0, help="One message. Repeat for more."),
]
Number = Annotated[int, typer.Argument(metavar="SEQUENCE_NUMBER", min=0, max=2**63 - 1)]

message = typer.Typer(help="Export or delete one message, by its sequence number.")


def search(
    entity: options.EntityArgument,
    text: TextOption = None,
    sql: options.SqlOption = None,
    states: StatesOption = None,
    dead_letter: DeadOption = False,
    session: options.SessionOption = None,
    reason: ReasonOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    completed: Annotated[bool, typer.Option("--completed", help="Like --state completed.")] = False,
    completed_by: CompleterOption = None,
    locked: Annotated[
        bool, typer.Option("--locked", help="Only those that are locked, each with its holder.")
    ] = False,
    count: Annotated[
        int | None, typer.Option(min=1, help="How many to show at most. Default: 50.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Show every match.")] = False,
    total: Annotated[bool, typer.Option("--total", help="Only count the matches.")] = False,
    by_reason: Annotated[
        bool, typer.Option("--by-reason", help="Count the dead letters for each reason.")
    ] = False,
    as_json: options.JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    exact: Annotated[
        bool, typer.Option("--export", help="Print every match exactly, for `send --import`.")
    ] = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Find messages in any state, on the server. They stay as they are."""
    if as_csv and (as_json or total or by_reason):
        raise UserError("--csv lists messages. It does not go with --json, --total or --by-reason.")
    if exact and (as_csv or total or by_reason):
        raise UserError("--export does not go with --csv, --total or --by-reason.")
    default = [InState.DEAD] if by_reason or reason is not None else _UNFINISHED
    if completed or completed_by is not None:
        states = [*(states or ()), InState.COMPLETED]
    request = _request(entity, states, dead_letter, default)
    request["completed_by"] = completed_by
    request |= {"text": text, "sql": sql, "session": session, "reason": reason}
    request |= period(since, until)
    request["locked"] = locked
    if total or by_reason:
        tally = find_target(data, ca_file).operate(
            partial(_count, request=request | {"by_reason": by_reason, "count_only": True})
        )
        _print_count(tally, by_reason, as_json)
        return
    limit = count or (None if everything or exact else 50)
    view = SearchView(as_json, as_csv, locked, InState.COMPLETED in request["states"])
    request |= {"csv": as_csv, "lines": exact}
    request["preview"] = None if as_json or as_csv or exact else _PREVIEW

    async def run(operator: RemoteOperator) -> tuple[int, bool]:
        shown, failures = 0, _Failures()
        with WalkBar("Searching") as bar:
            async for reply in operator.pages("search", request, limit, _PAGE):
                bar.note(reply)
                failures.note(reply)
                shown += reply["matched"]
                if exact:
                    async for lines in operator.lines(request["entity"], reply):
                        bar.make_way(partial(display.write, lines))
                elif output := view.render(reply):
                    bar.make_way(partial(display.write, output))
        failures.report(shown)
        return shown, reply["cursor"] is not None

    shown, has_more = find_target(data, ca_file).operate(run)
    if not shown:
        display.tell(f"No message in {entity} matches.")
    elif has_more and count is None:
        display.tell(f"These are the first {shown}. --all shows every match.")


def purge(
    entity: options.EntityArgument,
    text: TextOption = None,
    sql: options.SqlOption = None,
    states: StatesOption = None,
    dead_letter: DeadOption = False,
    session: options.SessionOption = None,
    reason: ReasonOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    yes: options.YesOption = False,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Delete the active messages, or those in other states, or those that match."""
    default = [InState.ACTIVE if reason is None else InState.DEAD]
    request = _request(entity, states, dead_letter, default)
    request |= {"text": text, "sql": sql, "session": session, "reason": reason}
    request |= period(since, until)

    async def run(operator: RemoteOperator) -> Json:
        tally = await _count(operator, request)
        if tally["matched"]:
            what = display.counted(tally["matched"], f"{' or '.join(request['states'])} message")
            display.confirm(f"Delete {what} from {request['entity']} for good?", yes)
        return await _change(operator, "purge", request, tally, "Deleting")

    _report("Deleted", "deleted", find_target(data, ca_file).operate(run), as_json)


def redrive(
    entity: options.EntityArgument,
    text: TextOption = None,
    sql: options.SqlOption = None,
    session: options.SessionOption = None,
    reason: ReasonOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    sequences: SequencesOption = None,
    set_aside: Annotated[
        bool, typer.Option("--set-aside", help="Those that were set aside, not the dead letters.")
    ] = False,
    set_body: Annotated[
        Path | None,
        typer.Option(metavar="FILE", exists=True, dir_okay=False, help="A new body, for one."),
    ] = None,
    set_properties: Annotated[
        list[str] | None,
        typer.Option("--set-property", metavar="NAME=TEXT", help="NAME:=5 gives a number."),
    ] = None,
    remove_properties: Annotated[
        list[str] | None, typer.Option("--remove-property", metavar="NAME")
    ] = None,
    set_subject: Text = None,
    set_content_type: Text = None,
    set_session: Text = None,
    yes: options.YesOption = False,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Return dead letters to their queue, or to their subscription alone."""
    request = _request(entity, [InState.SET_ASIDE] if set_aside else None, False, [InState.DEAD])
    noun = "set-aside message" if set_aside else "dead letter"
    request |= {"text": text, "sql": sql, "session": session, "reason": reason}
    request |= period(since, until)
    request["sequence_numbers"] = sequences or None
    if set_body and len(sequences or ()) != 1:
        raise UserError("--set-body is for one message. Name it with --sequence.")
    edit = {
        "body_base64": set_body and _read_body(set_body),
        "properties": parse_properties("--set-property", set_properties or []) or None,
        "remove_properties": remove_properties or None,
        "subject": set_subject,
        "content_type": set_content_type,
        "session_id": set_session,
    }
    edit = {name: value for name, value in edit.items() if value is not None}

    async def run(operator: RemoteOperator) -> Json:
        tally = await _count(operator, request)
        if tally["matched"] < len(set(sequences or ())):
            raise UserError(f"Not every --sequence is a {noun} of {entity} that matches.")
        if tally["matched"]:
            what = display.counted(tally["matched"], noun)
            verb = "Edit and redrive" if edit else "Redrive"
            display.confirm(f"{verb} {what} to {request['entity']}?", yes, "redriven")
        edited = request | {"edit": edit or None}
        return await _change(operator, "redrive", edited, tally, "Redriving")

    _report("Redrove", "redriven", find_target(data, ca_file).operate(run), as_json)


def replay(
    entity: options.EntityArgument,
    text: TextOption = None,
    sql: options.SqlOption = None,
    session: options.SessionOption = None,
    reason: ReasonOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    completed_by: CompleterOption = None,
    sequences: SequencesOption = None,
    again: Annotated[
        bool, typer.Option("--again", help="Also those that have been replayed before.")
    ] = False,
    resume: Annotated[
        Text,
        typer.Option("--resume", metavar="WHEN", help="Finish an --again that was begun then."),
    ] = None,
    yes: options.YesOption = False,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Send completed messages again, into that queue or subscription alone.

    It needs --keep-completed on the entity. --since and --until are times of completion.
    """
    request = _request(entity, [InState.COMPLETED], False, [])
    request |= {"text": text, "sql": sql, "session": session, "reason": reason}
    request |= period(since, until) | {"completed_by": completed_by}
    request |= {"sequence_numbers": sequences or None}
    if resume is not None:
        request["unreplayed_since_ms"] = max(parse_time_ms("--resume", resume, ago=True), 0)
    else:
        request |= {"again": True} if again else {"unreplayed_since_ms": 0}
    advice: list[str] = []  # once it has begun

    async def run(operator: RemoteOperator) -> Json:
        tally = await _count(operator, request)
        matched = tally["matched"]
        if passed := tally["left"].get(REPLAYED):
            hint = "" if resume else " --again takes those too."
            display.tell(f"Passed over {display.counted(passed, 'message')}, {REPLAYED}.{hint}")
        if matched < len(set(sequences or ())):
            raise UserError(f"Not every --sequence is a message of {entity} that can be replayed.")
        lost_ms = (await operator.levels(request["entity"]))["completed_lost_ms"]
        if lost_ms and lost_ms >= (request["since_ms"] or 0) and not sequences:
            display.tell(f"For want of room, not all completed up to {time_text(lost_ms)} is kept.")
        if matched:
            what = display.counted(matched, "completed message")
            display.confirm(f"Replay {what} into {request['entity']}?", yes, "replayed")
        advice.append(_how_to_go_on(request, tally["now_ms"]))
        return await _change(operator, "replay", request, tally, "Replaying", advice[0])

    try:
        result = find_target(data, ca_file).operate(run)
    except KeyboardInterrupt:
        for each in advice:
            display.tell(each)
        raise
    _report("Replayed", "replayed", result, as_json)


def _how_to_go_on(request: Json, now_ms: int) -> str:
    """With times, since a duration would mean another period by then."""
    times = {
        "--since": request["since_ms"],
        "--until": request["until_ms"],
        "--resume": request.get("unreplayed_since_ms", now_ms),
    }
    given = " ".join(f"{option} {time_text(ms)}" for option, ms in times.items() if ms)
    return f"For the rest, run it again{given and f' with {given}'}."


@message.command()
def export(
    entity: options.EntityArgument,
    sequence: Number,
    body: Annotated[bool, typer.Option("--body", help="Only the body, byte for byte.")] = False,
    amqp: Annotated[bool, typer.Option("--amqp", help="The whole message in AMQP.")] = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Write a message in any state to standard output, as JSON unless told otherwise."""
    if body and amqp:
        raise UserError("Choose either --body or --amqp.")
    form = "body" if body else "amqp" if amqp else "json"
    request = {"entity": entity, "sequence_number": sequence, "format": form}
    exported = find_target(data, ca_file).operate(
        lambda operator: operator.fetch("export", request)
    )
    display.write(
        display.printable_lines(exported.decode(errors="backslashreplace"))
        if sys.stdout.isatty()
        else exported
    )


@message.command()
def delete(
    entity: options.EntityArgument,
    sequence: Number,
    yes: options.YesOption = False,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Delete a message in any state."""
    request = _request(entity, None, False, list(InState)) | {"sequence_numbers": [sequence]}

    async def run(operator: RemoteOperator) -> Json:
        found = (await operator.ask("search", request | {"preview": 1}))["messages"]
        if not found:
            raise UserError(f"{entity} has no message with the sequence number {sequence}.")
        state, facts = found[0]["state"], f"id {found[0].get('message_id')}"
        display.confirm(f"Delete {state} message {sequence} ({facts}) from {entity} for good?", yes)
        only = request | {"states": [state]}
        return await _change(operator, "purge", only, {"matched": 1, "start": None}, "Deleting")

    _report("Deleted", "deleted", find_target(data, ca_file).operate(run), as_json)


def _request(entity: str, states: list[InState] | None, dead: bool, default: list[InState]) -> Json:
    address = parse_address(entity)
    chosen = [*(states or ()), *([InState.DEAD] if dead else [])]
    if address.sub_queue is not SubQueue.MAIN:
        default = [InState.DEAD if address.sub_queue is SubQueue.DEAD else InState.TRANSFER_DEAD]
        if set(chosen) - set(default):
            raise UserError(f"{entity} has only {default[0]} messages.")
    return {"entity": address.path, "states": list(dict.fromkeys(chosen or default))}


class _Failures:
    """The messages of a walk on which its filter failed."""

    def __init__(self) -> None:
        self._count = 0
        self._first: str | None = None

    def note(self, reply: Json) -> None:
        self._count += reply.get("failed", 0)
        self._first = self._first or reply.get("failure")

    def report(self, matched: int) -> None:
        """With no match at all, the filter is more likely wrong than the answer is "none"."""
        if not self._count:
            return
        text = f"The filter failed on {display.counted(self._count, 'message')}"
        if not matched:
            raise UserError(f"{text}, and matched none. {self._first}")
        display.tell(f"{text}, which it passes over. {self._first}")


async def _count(operator: RemoteOperator, request: Json) -> Json:
    matched, reasons, left, failures = 0, Counter[str](), Counter[str](), _Failures()
    with WalkBar("Counting") as bar:
        async for reply in operator.pages("count", request):
            bar.note(reply)
            failures.note(reply)
            matched += reply["matched"]
            reasons.update(reply.get("reasons"))
            left.update(reply.get("left"))
    failures.report(matched)
    return reply | {"matched": matched, "reasons": dict(reasons.most_common()), "left": left}


async def _change(
    operator: RemoteOperator,
    operation: str,
    request: Json,
    tally: Json,
    doing: str,
    advice: str = "Run it again.",
) -> Json:
    """It touches only the messages that were counted."""
    done, left = 0, Counter[str]()
    request = request | {"cursor": tally["start"]}
    try:
        with WalkBar(doing) as bar:
            async for reply in operator.pages(operation, request, tally["matched"]):
                bar.note(reply)
                done += reply["matched"]
                left.update(reply["left"])
    except BusError as error:
        if not (done or error.fault.retryable):
            raise
        so_far = display.counted(done, "message")
        raise UserError(f"{error} It stopped after at least {so_far}. {advice}") from None
    return {"done": done, "left": dict(left)}


def _report(verb: str, json_key: str, result: Json, as_json: bool) -> None:
    sentence = f"{verb} {display.counted(result['done'], 'message')}."
    display.print_result({json_key: result["done"], "left": result["left"]}, sentence, as_json)
    if left := result["left"]:
        causes = "; ".join(f"{count:,} {cause}" for cause, count in left.items())
        raise UserError(f"Left as they were: {causes}.")


def _print_count(tally: Json, by_reason: bool, as_json: bool) -> None:
    if as_json:
        display.print_json(
            {"matched": tally["matched"]} | ({"reasons": tally["reasons"]} if by_reason else {})
        )
    elif by_reason:
        rows = [(count, reason or None) for reason, count in tally["reasons"].items()]
        display.write(display.Table("MESSAGES", "REASON").lines(rows))
    else:
        display.write(f"{tally['matched']}\n")


def _read_body(file: Path) -> str:
    with file.open("rb") as stream:
        body = stream.read(_EDITED_BYTES_MAX + 1)
    if len(body) > _EDITED_BYTES_MAX:
        raise UserError(f"{file} is larger than {_EDITED_BYTES_MAX:,} bytes.")
    return base64.b64encode(body).decode()
