"""A TCP service carried over relayed connections."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from trunkline.platforms import NO_LINGER
from trunkline.relay.caller import Caller
from trunkline.relay.dialling import CONNECT_TIMEOUT_S, why_unreachable
from trunkline.relay.errors import RelayError
from trunkline.relay.offer import ConnectionHandler, Offer
from trunkline.relay.tasks import Tasks
from trunkline.relay.websocket import WebSocket

_READ_BYTES = 64 * 1024

_log = logging.getLogger(__name__)


def to_service(host: str, port: int) -> ConnectionHandler:
    """A listener's handler that joins each sender to the service."""

    async def handle(offer: Offer) -> None:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S / 2):  # while the caller still waits
                reader, writer = await asyncio.open_connection(host, port)
        except OSError as error:
            _log.warning("relay.service_unreachable", extra={"reason": why_unreachable(error)})
            await offer.reject(503, "The service behind the listener cannot be reached.")
            return
        async with _resetting_on_failure(writer):
            await _join(reader, writer, await offer.accept())

    return handle


@asynccontextmanager
async def local_port(caller: Caller, listening: socket.socket) -> AsyncIterator[None]:
    """Carries each connection that `listening` accepts to the service."""

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with _resetting_on_failure(writer), await caller.connect() as remote:
                await _join(reader, writer, remote)
        except RelayError as error:
            _log.warning("relay.not_connected", extra={"reason": str(error)})

    def accepted(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.start(carry(reader, writer))

    tasks = Tasks()
    server = await asyncio.start_server(accepted, sock=listening)
    try:
        yield
    finally:
        server.close()
        await tasks.close()


async def _join(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, remote: WebSocket
) -> None:
    async def outward() -> None:
        while data := await reader.read(_READ_BYTES):
            await remote.send(data)
        remote.finish()

    async def inward() -> None:
        while data := await remote.read():
            _require_open(writer).write(data)
            await writer.drain()
        _require_open(writer).write_eof()

    outgoing, incoming = asyncio.create_task(outward()), asyncio.create_task(inward())
    try:
        # If sending fails, what has already come is still delivered.
        await asyncio.wait([outgoing, incoming], return_when=asyncio.FIRST_EXCEPTION)
        if outgoing.done() and outgoing.exception() and not remote.can_send:
            await incoming
        await asyncio.gather(outgoing, incoming)
    finally:
        outgoing.cancel()
        incoming.cancel()


def _require_open(writer: asyncio.StreamWriter) -> asyncio.StreamWriter:
    if writer.is_closing():
        raise ConnectionResetError("The local connection was lost.")
    return writer


@asynccontextmanager
async def _resetting_on_failure(writer: asyncio.StreamWriter) -> AsyncIterator[None]:
    """An ordinary close would make a broken stream look complete."""
    try:
        yield
    except BaseException:
        if not writer.is_closing():
            with suppress(OSError):
                local = writer.get_extra_info("socket")
                local.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, NO_LINGER)
            writer.transport.abort()
        raise
    writer.close()
