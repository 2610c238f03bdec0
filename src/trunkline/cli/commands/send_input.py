"""What `send` reads from a file or a pipe: one body, a body on each line, or exported messages."""

import asyncio
import codecs
import io
import os
from collections.abc import AsyncIterator
from typing import BinaryIO

from trunkline.amqp.message import Message
from trunkline.platforms import is_file, read_if_ready
from trunkline.server.errors import UserError
from trunkline.servicebus.message_lines import read_line

_READ_BYTES = 256 * 1024
_POLL_S = 0.2
_LINE_GROWTH = 8  # JSON's escapes take six times a body's size, and base64 may repeat it


async def read_whole(stream: BinaryIO, bytes_max: int) -> bytes:
    body = bytearray()
    while chunk := await _read(stream):
        body += chunk
        if len(body) > bytes_max:
            advice = "A --file of any size can go through a --claim-store."
            raise UserError(f"{_too_large('The input', bytes_max)} {advice}")
    return bytes(body)


async def read_bodies(stream: BinaryIO, bytes_max: int) -> AsyncIterator[list[bytes]]:
    """The lines that are not blank, as soon as they arrive."""
    async for lines in _read_lines(stream, "--lines", bytes_max, 1):
        yield [line.encode() for line in lines if line.strip()]


async def read_messages(stream: BinaryIO, bytes_max: int) -> AsyncIterator[list[Message]]:
    """A file is checked to its end first, so that a mistake in it leaves nothing half sent."""
    if is_file(stream.fileno()):
        start = os.lseek(stream.fileno(), 0, os.SEEK_CUR)
        async for _ in _read_messages(stream, bytes_max):
            pass
        os.lseek(stream.fileno(), start, os.SEEK_SET)
    async for messages in _read_messages(stream, bytes_max):
        yield messages


async def _read_messages(stream: BinaryIO, bytes_max: int) -> AsyncIterator[list[Message]]:
    before = 0
    async for lines in _read_lines(stream, "--import", bytes_max, _LINE_GROWTH):
        numbered = enumerate(lines, before + 1)
        yield [_message(number, line, bytes_max) for number, line in numbered if line.strip()]
        before += len(lines)


def _message(number: int, line: str, bytes_max: int) -> Message:
    try:
        message = read_line(line)
    except ValueError as error:
        raise UserError(f"Line {number:,}: {error}") from None
    if len(message.encode()) > bytes_max:
        raise _too_large(f"The message of line {number:,}", bytes_max)
    return message


async def _read_lines(
    stream: BinaryIO, option: str, bytes_max: int, growth: int
) -> AsyncIterator[list[str]]:
    """A line may be `growth` times as long as its message."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), True)
    begun: list[str] = []
    while True:
        chunk = await _read(stream)
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError:
            raise UserError(f"{option} needs UTF-8 text, and the input is not.") from None
        *lines, rest = (text if chunk else text + "\n").split("\n")
        if lines:
            lines[0], begun = "".join([*begun, lines[0]]), []
            yield lines
        begun.append(rest)
        if sum(map(len, begun)) > growth * bytes_max:
            raise _too_large("A line", bytes_max)
        if not chunk:
            return


async def _read(stream: BinaryIO) -> bytes:
    # A blocking read would stop the connection's heartbeats, and one in a thread would defy Ctrl-C.
    chunk = None
    while chunk is None:
        chunk = await asyncio.to_thread(read_if_ready, stream.fileno(), _READ_BYTES, _POLL_S)
    return chunk


def _too_large(what: str, bytes_max: int) -> UserError:
    return UserError(f"{what} is larger than the entity's limit of {bytes_max:,} bytes a message.")
