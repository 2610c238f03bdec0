"""`trunkline send`."""

import asyncio
import codecs
import io
import os
import select
import sys
import uuid
from collections.abc import AsyncIterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from trunkline.amqp.errors import EncodeError
from trunkline.amqp.message import Header, Message, Properties, data_body
from trunkline.amqp.types import Timestamp
from trunkline.cli.commands import options
from trunkline.cli.commands.values import parse_duration_ms, parse_properties, parse_time_ms
from trunkline.cli.display import counted, print_result
from trunkline.cli.target import Target, find_target
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.errors import OutcomeUnknown, RemoteError
from trunkline.remote.sender import RemoteSender
from trunkline.server.errors import UserError
from trunkline.servicebus import annotations
from trunkline.servicebus.errors import BusError

_SEND_WINDOW = 1000
_SEND_WINDOW_BYTES = 4 * 1024 * 1024
_TTL_MS_MAX = 2**32 - 1  # what an AMQP header holds
_BODY_BYTES_MAX = 100 * 1024 * 1024  # if the peer states no limit

Text = str | None
_READ_BYTES = 256 * 1024
_POLL_S = 0.2


def send(
    entity: Annotated[
        str,
        typer.Argument(
            metavar="ENTITY", help="A queue or topic.", autocompletion=options.entity_names
        ),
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
    session: options.SessionOption = None,
    partition_key: Text = None,
    to: Text = None,
    reply_to: Text = None,
    ttl: Annotated[Text, typer.Option(metavar="DURATION", help="Time to live, as in 90s.")] = None,
    schedule: Annotated[
        Text, typer.Option(metavar="WHEN", help="Deliver later: 10m, or 2030-01-31T09:00Z.")
    ] = None,
    claim_store: options.ClaimStoreOption = None,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Send messages to a queue or topic."""
    if body is not None and (file is not None or lines):
        raise UserError("Give either a body, or input by --file or --lines.")
    if body is None and file is None and not lines and sys.stdin.isatty():
        raise UserError("Give a body, name a --file, or pipe the body in.")
    ttl_ms = None if ttl is None else parse_duration_ms("--ttl", ttl)
    if ttl_ms is not None and not 0 < ttl_ms <= _TTL_MS_MAX:
        raise UserError("--ttl must be between 1ms and 49d.")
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
        application_properties=parse_properties("--property", properties or []),
    )
    if partition_key is not None:
        template.annotations[annotations.PARTITION_KEY] = partition_key
    if schedule is not None:
        due_ms = parse_time_ms("--schedule", schedule)
        template.annotations[annotations.SCHEDULED_ENQUEUE_TIME] = Timestamp(due_ms)
    try:
        template.encode()
    except EncodeError:
        raise UserError("Properties and ids must be valid UTF-8 text.") from None

    async def run(target: Target) -> int:
        message, given = template, None if body is None else os.fsencode(body)
        if claim_store and file and not lines:
            from trunkline.cli.commands.message_files import check_in

            # Check the name before the upload, on a link of its own: one left idle might be closed.
            async with await RemoteConnection.open(target.endpoint()) as bus:
                await bus.sender(entity)
            message, given = await check_in(claim_store, file, template, target.connection)
        async with await RemoteConnection.open(target.endpoint()) as bus:
            sender = await bus.sender(entity)
            bodies = _bodies(given, file, lines, sender.message_bytes_max or _BODY_BYTES_MAX)
            return await _send_all(sender, message, bodies, count)

    sent = asyncio.run(run(find_target(data, ca_file)))
    verb = "Sent" if schedule is None else "Scheduled"
    sentence = f"{verb} {counted(sent, 'message')} to {entity}."
    print_result({"entity": entity, "sent": sent}, sentence, as_json)


async def _bodies(
    body: bytes | None, file: Path | None, lines: bool, bytes_max: int
) -> AsyncIterator[list[bytes]]:
    if body is not None:
        yield [body]
        return
    with file.open("rb") if file else nullcontext(sys.stdin.buffer) as stream:
        if lines:
            async for lot in _read_lines(stream, bytes_max):
                yield lot
        else:
            yield [await _read_whole(stream, bytes_max)]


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
    except UserError as error:  # the input's; a failed send is a BusError
        if sent:
            raise UserError(f"{error} Sent before that: {counted(sent, 'message')}.") from None
        raise
    return sent


def _partly_sent(before: int, outcomes: list[RemoteError | None]) -> BusError:
    index, error = next((index, error) for index, error in enumerate(outcomes) if error)
    unknown = sum(isinstance(outcome, OutcomeUnknown) for outcome in outcomes)
    sent = before + outcomes.count(None)
    text = str(error)
    if before + len(outcomes) > 1:
        text = f"Message {before + index + 1:,} failed: {text} Sent: {counted(sent, 'message')}."
    if unknown:
        text += f" The outcome of {counted(unknown, 'message')} is unknown."
    return BusError(error.fault, text)


def _encode(template: Message, body: bytes) -> bytes:
    properties = template.properties or Properties()
    if properties.message_id is None:
        properties = replace(properties, message_id=uuid.uuid4().hex)
    return replace(template, properties=properties, body=data_body(body)).encode()


async def _read_whole(stream: BinaryIO, bytes_max: int) -> bytes:
    body = bytearray()
    while chunk := await _read(stream):
        body += chunk
        if len(body) > bytes_max:
            advice = "A --file of any size can go through a --claim-store."
            raise UserError(f"{_too_large('The input', bytes_max)} {advice}")
    return bytes(body)


async def _read_lines(stream: BinaryIO, bytes_max: int) -> AsyncIterator[list[bytes]]:
    """The lines of UTF-8 text that are not blank, as soon as they arrive."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), True)
    rest = ""
    while True:
        chunk = await _read(stream)
        try:
            rest += decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError:
            raise UserError("--lines needs UTF-8 text, and the input is not.") from None
        *lines, rest = (rest if chunk else rest + "\n").split("\n")
        yield [line.encode() for line in lines if line.strip()]
        if len(rest) > bytes_max:
            raise _too_large("A line", bytes_max)
        if not chunk:
            return


async def _read(stream: BinaryIO) -> bytes:
    # A blocking read would stop the connection's heartbeats, and one in a thread would defy Ctrl-C.
    while not (await asyncio.to_thread(select.select, [stream], [], [], _POLL_S))[0]:
        pass
    return os.read(stream.fileno(), _READ_BYTES)


def _too_large(what: str, bytes_max: int) -> UserError:
    return UserError(f"{what} is larger than the entity's limit of {bytes_max:,} bytes a message.")
