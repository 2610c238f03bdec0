"""One large message, streamed from a link into the payload store."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from trunkline.amqp.delivery import Transfer
from trunkline.broker.front.large_bodies import split
from trunkline.broker.front.placement import BATCH_BYTES_MAX, too_large
from trunkline.broker.front.transaction import Transaction
from trunkline.broker.messages.incoming import Incoming
from trunkline.gateway.amqp.peer import Peer
from trunkline.servicebus.errors import BusError, Fault

_BUFFER_BYTES_MAX = 2 << 20


class Upload:
    """The link's sink. The connection is not read while the store is behind."""

    def __init__(
        self, peer: Peer, transfer: Transfer, size_max: int, received: Callable[["Upload"], None]
    ) -> None:
        self.transfer = transfer
        self._peer = peer
        self._size_max = size_max
        self._size = 0
        self._received = received
        self._buffer = bytearray()
        self._arrived = asyncio.Event()
        self._paused = False
        self._finished = False
        self._error: BusError | None = None
        self._message: Incoming | None = None
        self._transaction: Transaction | None = None
        self._end_expectation: Callable[[], None] | None = None
        self._task = peer.spawn(self._write())

    def write(self, chunk: bytes) -> None:
        self._size += len(chunk)
        self._arrived.set()
        if self._size > self._size_max:
            self._error = self._error or too_large(self._size_max)
        if self._error is None:
            self._buffer += chunk
            self._pause(len(self._buffer) > _BUFFER_BYTES_MAX)

    def finish(self) -> None:
        self._finished = True
        self._arrived.set()
        try:
            self._transaction = self._peer.transactions.of(self.transfer.state)
        except BusError as error:
            self._error = self._error or error
        if self._transaction is not None:
            self._end_expectation = self._transaction.expect()
        self._received(self)

    def abort(self) -> None:
        self._error = self._error or BusError(Fault.ARGUMENT, "The sender gave up on the message.")
        self._arrived.set()

    async def stored(self) -> Incoming:
        await self._task
        if self._error is not None or self._message is None:
            raise self._error or BusError(Fault.INTERNAL, "The message was not stored.")
        return self._message

    def transaction(self) -> Transaction | None:
        return self._transaction

    def refuse(self, error: BusError) -> None:
        if self._transaction is not None:
            self._transaction.spoil(error)
        self._discard()

    def discard_if_refused(self, future: asyncio.Future[Any]) -> None:
        """After a retryable error the message may have been stored, and need its body."""
        error = future.exception()
        if isinstance(error, BusError) and not error.fault.retryable:
            self._discard()

    def close(self) -> None:
        if self._end_expectation is not None:
            self._end_expectation()

    def _discard(self) -> None:
        if self._message is not None and self._message.payload is not None:
            self._peer.spawn(self._peer.namespace.large_bodies.discard(self._message.payload))

    async def _write(self) -> None:
        try:
            if self.transfer.format != 0:
                raise too_large(min(self._size_max, BATCH_BYTES_MAX))
            await self._arrived.wait()
            if self._error is not None:
                return
            message, body = split(bytes(self._buffer))
            self._buffer = bytearray(body)
            await self._peer.namespace.large_bodies.write(message, self._chunks())
            self._message = message
        except BusError as error:
            self._error = error
        finally:
            self._buffer = bytearray()
            self._pause(False)

    async def _chunks(self) -> AsyncIterator[bytes]:
        while self._error is None:
            if self._buffer:
                chunk, self._buffer = bytes(self._buffer), bytearray()
                self._pause(False)
                yield chunk
            elif self._finished:
                return
            else:
                self._arrived.clear()
                await self._arrived.wait()
        raise self._error

    def _pause(self, paused: bool) -> None:
        if paused and not self._paused:
            self._peer.connection.pause_reading()
        elif self._paused and not paused:
            self._peer.connection.resume_reading()
        self._paused = paused
