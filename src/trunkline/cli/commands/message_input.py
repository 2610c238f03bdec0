"""How `send` reads bodies, properties and times from the user."""

import asyncio
import codecs
import io
import json
import os
import select
import time
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Any, BinaryIO

from trunkline.cli.durations import read_duration
from trunkline.cli.errors import CommandError

_READ_BYTES = 256 * 1024
_POLL_S = 0.2


def parse_duration_ms(option: str, text: str) -> int:
    try:
        return read_duration(text)
    except ValueError:
        raise CommandError(
            f"{option} takes a duration such as 30s or 1h30m, not {text!r}."
        ) from None


def parse_time_ms(option: str, text: str) -> int:
    """A time with its zone, or a duration from now."""
    if "-" not in text:
        return int(time.time() * 1000) + parse_duration_ms(option, text)
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise CommandError(
            f"{option} takes a duration such as 10m, or a time with its zone such as "
            f"2030-01-31T09:00Z, not {text!r}."
        )
    return round(moment.timestamp() * 1000)


def parse_properties(option: str, pairs: Sequence[str]) -> dict[str, Any]:
    """`name=text`, or `name:=5` for a number, true, false or null."""
    properties: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not name.removesuffix(":"):
            raise CommandError(f"{option} takes NAME=TEXT or NAME:=NUMBER, not {pair!r}.")
        properties[name.removesuffix(":")] = _scalar(option, text) if name.endswith(":") else text
    return properties


def _scalar(option: str, text: str) -> Any:
    try:
        value = json.loads(text)
        if not isinstance(value, list | dict) and (
            type(value) is not int or -(2**63) <= value < 2**63
        ):
            return value
    except (ValueError, RecursionError):
        pass
    raise CommandError(
        f"{option}: after := comes a 64-bit number, true, false or null, not {text!r}."
    )


async def read_whole(stream: BinaryIO, bytes_max: int) -> bytes:
    body = bytearray()
    while chunk := await _read(stream):
        body += chunk
        if len(body) > bytes_max:
            advice = "A --file of any size can go through a --claim-store."
            raise CommandError(f"{_too_large('The input', bytes_max)} {advice}")
    return bytes(body)


async def read_lines(stream: BinaryIO, bytes_max: int) -> AsyncIterator[list[bytes]]:
    """The lines of UTF-8 text that are not blank, as soon as they arrive."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), True)
    rest = ""
    while True:
        chunk = await _read(stream)
        try:
            rest += decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError:
            raise CommandError("--lines needs UTF-8 text, and the input is not.") from None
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


def _too_large(what: str, bytes_max: int) -> CommandError:
    return CommandError(
        f"{what} is larger than the entity's limit of {bytes_max:,} bytes a message."
    )
