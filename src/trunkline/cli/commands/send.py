"""`trunkline send`."""

import asyncio
import os
import sys
import uuid
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from trunkline.amqp.errors import EncodeError
from trunkline.amqp.message import Header, Message, Properties, data_body
from trunkline.amqp.types import Timestamp
from trunkline.cli.commands import options, send_input
from trunkline.cli.commands.values import parse_duration_ms, parse_properties, parse_time_ms
from trunkline.cli.display import counted, print_result
from trunkline.cli.target import Target, find_target
from trunkline.model.messages.incoming import inspect
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.errors import OutcomeUnknown, RemoteError
from trunkline.remote.operator import RemoteOperator
from trunkline.remote.sender import RemoteSender
from trunkline.server.errors import UserError
from trunkline.servicebus import annotations
from trunkline.servicebus.errors import BusError

_SEND_WINDOW = 1000
_SEND_WINDOW_BYTES = 4 * 1024 * 1024
_TTL_MS_MAX = 2**32 - 1  # what an AMQP header holds
_BODY_BYTES_MAX = 100 * 1024 * 1024  # if the peer states no limit
_ASKING_S = 10
_BLANK = Message(header=Header(durable=True), properties=Properties())

Text = str | None


def send(
    entity: Annotated[
        str,
        typer.Argument(
            metavar="ENTITY",
            help="A queue or topic.",
            autocompletion=options.entity_names,
            callback=options.checked_name,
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
    exported: Annotated[
        bool, typer.Option("--import", help="The input is messages, from `search --export`.")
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
    if body is not None and (file is not None or lines or exported):
        raise UserError("Give either a body, or input by --file, --lines or --import.")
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

    if exported and (lines or count > 1 or template != _BLANK):
        raise UserError("--import takes each message as it is, so no option may describe one.")

    async def run(target: Target) -> tuple[int, int]:
        message, given = template, None if body is None else os.fsencode(body)
        if claim_store and file and not (lines or exported):
            from trunkline.cli.commands.message_files import check_in

            # Check the name before the upload, on a link of its own: one left idle might be closed.
            async with await RemoteConnection.open(target.endpoint()) as bus:
                await bus.sender(entity)
            message, given = await check_in(claim_store, file, template, target.connection)
        async with (
            await RemoteConnection.open(target.endpoint()) as bus,
            RemoteOperator(target.endpoint(), _ASKING_S) as operator,
        ):
            sender = await bus.sender(entity)
            bytes_max = sender.message_bytes_max or _BODY_BYTES_MAX
            if exported:
                lots = _imported(file, bytes_max)
            else:
                lots = _composed(message, _bodies(given, file, lines, bytes_max), count)
            duplicates = _Duplicates(operator, entity, exported or message_id is not None)
            return await _send_all(sender, lots, duplicates), duplicates.count

    sent, dropped = asyncio.run(run(find_target(data, ca_file)))
    verb = "Sent" if schedule is None else "Scheduled"
    sentence = f"{verb} {counted(sent - dropped, 'message')} to {entity}."
    result: dict[str, object] = {"entity": entity, "sent": sent}
    if dropped:
        sentence += f" It dropped {counted(dropped, 'duplicate')}, whose id it had seen."
        result["duplicates"] = dropped
    print_result(result, sentence, as_json)


class _Duplicates:
    """AMQP accepts a message that duplicate detection drops. Trunkline can be asked beforehand."""

    def __init__(self, operator: RemoteOperator, entity: str, has_own_ids: bool) -> None:
        self.count = 0
        self._operator = operator
        self._entity = entity
        self._asks = has_own_ids

    async def note(self, messages: list[bytes]) -> None:
        if not self._asks:
            return
        try:
            ids = [
                {
                    "message_id": m.message_id,
                    "session_id": m.session,
                    "partition_key": m.partition_key,
                }
                for m in map(inspect, messages)
            ]
            reply = await self._operator.ask(
                "duplicates", {"entity": self._entity, "messages": ids}
            )
        except BusError:  # the namespace is Azure's, or the send is about to be refused too
            self._asks = False
        else:
            self.count += reply["duplicates"]
            self._asks = reply["detects"]


async def _bodies(
    body: bytes | None, file: Path | None, lines: bool, bytes_max: int
) -> AsyncIterator[list[bytes]]:
    if body is not None:
        yield [body]
        return
    with file.open("rb") if file else nullcontext(sys.stdin.buffer) as stream:
        if lines:
            async for lot in send_input.read_bodies(stream, bytes_max):
                yield lot
        else:
            yield [await send_input.read_whole(stream, bytes_max)]


async def _composed(
    template: Message, bodies: AsyncIterator[list[bytes]], copies: int
) -> AsyncIterator[Iterable[Message]]:
    async for lot in bodies:
        yield (replace(template, body=data_body(body)) for body in lot for _ in range(copies))


async def _imported(file: Path | None, bytes_max: int) -> AsyncIterator[Iterable[Message]]:
    with file.open("rb") if file else nullcontext(sys.stdin.buffer) as stream:
        async for lot in send_input.read_messages(stream, bytes_max):
            yield lot


async def _send_all(
    sender: RemoteSender, lots: AsyncIterator[Iterable[Message]], duplicates: _Duplicates
) -> int:
    sent = 0
    try:
        async for lot in lots:
            for messages in _windows(map(_encode, lot)):
                await duplicates.note(messages)
                outcomes = await sender.send(messages)
                if any(outcomes):
                    raise _partly_sent(sent, outcomes)
                sent += len(messages)
    except UserError as error:  # the input's; a failed send is a BusError
        if sent:
            raise UserError(f"{error} Sent before that: {counted(sent, 'message')}.") from None
        raise
    return sent


def _windows(messages: Iterable[bytes]) -> Iterator[list[bytes]]:
    window: list[bytes] = []
    size = 0
    for message in messages:
        window.append(message)
        size += len(message)
        if len(window) >= _SEND_WINDOW or size > _SEND_WINDOW_BYTES:
            yield window
            window, size = [], 0
    if window:
        yield window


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


def _encode(message: Message) -> bytes:
    properties = message.properties or Properties()
    if properties.message_id is None:
        properties = replace(properties, message_id=uuid.uuid4().hex)
    return replace(message, properties=properties).encode()
