"""`trunkline send`, `receive` and `peek`."""

import asyncio
import math
import os
import stat
import sys
import uuid
from collections.abc import AsyncIterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Annotated

import typer

from trunkline.amqp.errors import EncodeError
from trunkline.amqp.message import Header, Message, Properties, data_body
from trunkline.amqp.types import Timestamp
from trunkline.cli.commands import message_input
from trunkline.cli.commands.message_output import MessageView
from trunkline.cli.commands.operating import entity_names
from trunkline.cli.display import JsonOption, counted, print_json, printable, tell, write
from trunkline.cli.errors import CommandError
from trunkline.cli.target import CaFileOption, DataOption, Target, find_target
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.endpoint import Endpoint
from trunkline.remote.errors import OutcomeUnknown, RemoteError
from trunkline.remote.receiver import RemoteReceiver
from trunkline.remote.sender import RemoteSender
from trunkline.remote.session_lock import keep_session
from trunkline.servicebus import annotations
from trunkline.servicebus.addresses import SubQueue, parse_address

_SEND_WINDOW = 1000
_SEND_WINDOW_BYTES = 4 * 1024 * 1024
_RECEIVE_BATCH = 100
_TTL_MS_MAX = 2**32 - 1  # what an AMQP header holds
_BODY_BYTES_MAX = 100 * 1024 * 1024  # if the peer states no limit

Text = str | None
Source = Annotated[
    str,
    typer.Argument(
        metavar="ENTITY", help="A queue, or TOPIC/Subscriptions/NAME.", autocompletion=entity_names
    ),
]
DeadLetterOption = Annotated[
    bool, typer.Option("--dead-letter", help="Use the entity's dead-letter queue.")
]
BodyOption = Annotated[
    bool, typer.Option("--body", help="Write only the bodies. To a file or pipe, byte for byte.")
]
ClaimStoreOption = Annotated[
    Text,
    typer.Option(
        metavar="STORE",
        envvar="TRUNKLINE_CLAIM_STORE",
        help="A folder or a store's URL, through which a large --file goes by claim check.",
    ),
]
SessionOption = Annotated[Text, typer.Option("--session", metavar="ID", help="The session id.")]


def send(
    entity: Annotated[
        str, typer.Argument(metavar="ENTITY", help="A queue or topic.", autocompletion=entity_names)
    ],
    body: Annotated[
        Text, typer.Argument(metavar="[BODY]", help="Default: --file, else standard input.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Read the body from a file.")
    ] = None,
    lines: Annotated[
        bool, typer.Option("--lines", help="Send each line of the input as its own message.")
    ] = False,
    count: Annotated[int, typer.Option(min=1, help="Send each body this many times.")] = 1,
    properties: Annotated[
        list[str] | None,
        typer.Option(
            "--property",
            "-p",
            metavar="NAME=TEXT",
            help="An application property. NAME:=5 gives a number, true or false. Repeat for more.",
        ),
    ] = None,
    subject: Text = None,
    content_type: Text = None,
    message_id: Annotated[Text, typer.Option(help="Default: a new one for each message.")] = None,
    correlation_id: Text = None,
    session: SessionOption = None,
    partition_key: Text = None,
    to: Text = None,
    reply_to: Text = None,
    ttl: Annotated[Text, typer.Option(metavar="DURATION", help="Time to live, as in 90s.")] = None,
    schedule: Annotated[
        Text, typer.Option(metavar="WHEN", help="Deliver later: 10m, or 2030-01-31T09:00Z.")
    ] = None,
    claim_store: ClaimStoreOption = None,
    as_json: JsonOption = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Send messages to a queue or topic."""
    if body is not None and (file is not None or lines):
        raise CommandError("Give either a body, or input by --file or --lines.")
    if body is None and file is None and not lines and sys.stdin.isatty():
        raise CommandError("Give a body, name a --file, or pipe the body in.")
    ttl_ms = None if ttl is None else message_input.parse_duration_ms("--ttl", ttl)
    if ttl_ms is not None and not 0 < ttl_ms <= _TTL_MS_MAX:
        raise CommandError("--ttl must be between 1ms and 49d.")
    template = Message(
        header=Header(durable=True, ttl=ttl_ms),
        properties=Properties(
            message_id=message_id,
            to=to,
            subject=subject,
            reply_to=reply_to,
            correlation_id=correlation_id,
            content_type=content_type,
            group_id=session,
        ),
        application_properties=message_input.parse_properties("--property", properties or []),
    )
    if partition_key is not None:
        template.annotations[annotations.PARTITION_KEY] = partition_key
    if schedule is not None:
        due_ms = message_input.parse_time_ms("--schedule", schedule)
        template.annotations[annotations.SCHEDULED_ENQUEUE_TIME] = Timestamp(due_ms)
    try:
        template.encode()
    except EncodeError:
        raise CommandError("Properties and ids must be valid UTF-8 text.") from None

    async def run(target: Target) -> int:
        message, given = template, None if body is None else os.fsencode(body)
        if claim_store and file and not lines:
            from trunkline.cli.commands.message_files import check_in

            # A wrong name should show before the upload, which an idle link might not outlast.
            async with await _connect(target) as bus:
                await bus.sender(entity)
            message, given = await check_in(claim_store, file, template)
        async with await _connect(target) as bus:
            sender = await bus.sender(entity)
            bodies = _bodies(given, file, lines, sender.message_bytes_max or _BODY_BYTES_MAX)
            return await _send_all(sender, message, bodies, count)

    sent = asyncio.run(run(find_target(data, ca_file)))
    if as_json:
        print_json({"entity": entity, "sent": sent})
    else:
        verb = "Sent" if schedule is None else "Scheduled"
        write(printable(f"{verb} {counted(sent, 'message')} to {entity}.") + "\n")


def receive(
    entity: Source,
    count: Annotated[
        int | None, typer.Option(min=1, help="How many to take at most. Default: 1.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Take messages until none comes within --wait.")
    ] = False,
    follow: Annotated[bool, typer.Option("--follow", help="Wait for more until Ctrl-C.")] = False,
    wait: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait for the next message.")
    ] = "5s",
    session: SessionOption = None,
    next_session: Annotated[
        bool, typer.Option("--next-session", help="Take whichever session has messages.")
    ] = False,
    dead_letter: DeadLetterOption = False,
    as_json: JsonOption = False,
    body_only: BodyOption = False,
    file: Annotated[
        Path | None,
        typer.Option(help="Save the body to this new file, or each body into this folder."),
    ] = None,
    claim_store: ClaimStoreOption = None,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Print messages and remove them. Each is completed only after it was written out."""
    if session is not None and next_session:
        raise CommandError("Choose either --session or --next-session.")
    view = MessageView(as_json, body_only)
    path = _node(entity, dead_letter)
    # A message takes a moment to come even if it is there.
    wait_s = max(message_input.parse_duration_ms("--wait", wait) / 1000, 0.1)
    count_max = count or (math.inf if everything or follow else 1)
    if file and (as_json or body_only):
        raise CommandError("Choose one of --file, --json and --body.")
    saver = None
    if file or (claim_store and body_only and not sys.stdout.isatty()):
        from trunkline.cli.commands.message_files import Saver

        saver = Saver(file, claim_store, several=count_max > 1)

    async def run(target: Target) -> int:
        async with await _connect(target) as bus:
            if session is None and not next_session:
                receiver: RemoteReceiver | None = await bus.receiver(path)
            else:
                receiver = await bus.session(path, session, wait_s=wait_s)
                while follow and receiver is None:
                    receiver = await bus.session(path, session)
            if receiver is None:
                return 0
            async with receiver, keep_session(receiver, bus.operations(path)):
                limits = count_max, None if follow else wait_s
                if saver:
                    return await saver.save_all(receiver, bus.operations(path), *limits)
                return await _receive_all(receiver, view, *limits)

    if not asyncio.run(run(find_target(data, ca_file))):
        tell(f"No message came from {path} within {wait}.")


def peek(
    entity: Source,
    count: Annotated[
        int | None, typer.Option(min=1, help="How many to show at most. Default: 10.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Show every message.")] = False,
    start: Annotated[
        int,
        typer.Option("--from", min=0, max=2**63 - 1, help="Start at this sequence number."),
    ] = 0,
    session: SessionOption = None,
    dead_letter: DeadLetterOption = False,
    as_json: JsonOption = False,
    body_only: BodyOption = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Print messages without locking or removing them."""
    view = MessageView(as_json, body_only)
    path = _node(entity, dead_letter)
    count_max = count or (None if everything else 10)

    async def run(target: Target) -> int:
        shown = 0
        async with await _connect(target) as bus:
            async for page in bus.operations(path).browse(start, count_max, session):
                write(view.render(page, _separator(count_max)))
                shown += len(page)
        return shown

    if not asyncio.run(run(find_target(data, ca_file))):
        tell(f"No messages in {path}.")


async def _connect(target: Target) -> RemoteConnection:
    endpoint = Endpoint.from_connection_string(target.connection, target.ca_file)
    return await RemoteConnection.open(endpoint)


def _node(entity: str, dead_letter: bool) -> str:
    address = parse_address(entity)
    return (address._replace(sub_queue=SubQueue.DEAD) if dead_letter else address).node


def _separator(count_max: float | None) -> bytes:
    return b"" if count_max == 1 else b"\n"


async def _bodies(
    body: bytes | None, file: Path | None, lines: bool, bytes_max: int
) -> AsyncIterator[list[bytes]]:
    if body is not None:
        yield [body]
        return
    with file.open("rb") if file else nullcontext(sys.stdin.buffer) as stream:
        if lines:
            async for lot in message_input.read_lines(stream, bytes_max):
                yield lot
        else:
            yield [await message_input.read_whole(stream, bytes_max)]


async def _send_all(
    sender: RemoteSender, template: Message, bodies: AsyncIterator[list[bytes]], copies: int
) -> int:
    sent = 0
    try:
        async for lot in bodies:
            window = min(_SEND_WINDOW, _SEND_WINDOW_BYTES // max([1, *map(len, lot)]) + 1)
            unsent = chain.from_iterable(repeat(body, copies) for body in lot)
            while messages := [_encode(template, body) for body in islice(unsent, window)]:
                outcomes = await sender.send(messages)
                if any(outcomes):
                    raise _partly_sent(sent, outcomes)
                sent += len(messages)
    except CommandError as error:
        if sent and not isinstance(error, _PartlySent):
            raise CommandError(f"{error} Sent before that: {counted(sent, 'message')}.") from None
        raise
    return sent


class _PartlySent(CommandError):
    pass


def _partly_sent(before: int, outcomes: list[RemoteError | None]) -> CommandError:
    index, error = next((index, error) for index, error in enumerate(outcomes) if error)
    unknown = sum(isinstance(outcome, OutcomeUnknown) for outcome in outcomes)
    sent = before + outcomes.count(None)
    text = str(error)
    if before + len(outcomes) > 1:
        text = f"Message {before + index + 1:,} failed: {text} Sent: {counted(sent, 'message')}."
    if unknown:
        text += f" The outcome of {counted(unknown, 'message')} is unknown."
    return _PartlySent(text)


def _encode(template: Message, body: bytes) -> bytes:
    properties = template.properties or Properties()
    if properties.message_id is None:
        properties = replace(properties, message_id=uuid.uuid4().hex)
    return replace(template, properties=properties, body=data_body(body)).encode()


async def _receive_all(
    receiver: RemoteReceiver, view: MessageView, count_max: float, wait_s: float | None
) -> int:
    taken = 0
    while taken < count_max:
        messages = await receiver.receive(int(min(count_max - taken, _RECEIVE_BATCH)), wait_s)
        if not messages:
            break
        try:
            write(view.render(messages, _separator(count_max)))
            if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
                os.fsync(sys.stdout.fileno())
        except BaseException:
            receiver.release(messages)
            raise
        if failures := [error for error in await receiver.complete(messages) if error]:
            raise CommandError(
                f"Written out, but may be delivered again: {counted(len(failures), 'message')}. "
                f"{failures[0]}"
            )
        taken += len(messages)
    return taken
