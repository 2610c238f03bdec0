"""Runs a Connection on an asyncio transport."""

import asyncio
import math
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Final, cast

from trunkline.amqp.connection import Connection, ConnectionHandler
from trunkline.amqp.errors import AmqpError
from trunkline.amqp.limits import Limits
from trunkline.amqp.performatives import Open
from trunkline.amqp.sasl import SaslClient, SaslServer

# A closing transport waits for the peer to read what is buffered, which may be never.
FLUSH_TIMEOUT_S: Final = 5.0
# How long one connection works before the others get their turn of the event loop.
TURN_S: Final = 0.002
_EARLY_FLUSH_BYTES: Final = 256 * 1024
_REPORTED_CHANGE_BYTES: Final = 4096


class AmqpProtocol(asyncio.Protocol):
    """The output of one turn of the loop goes out in one write. `lost` resolves at the very end."""

    def __init__(
        self,
        handler: ConnectionHandler,
        sasl: SaslServer | SaslClient,
        local_open: Open,
        limits: Limits,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.connection = Connection(handler, sasl, local_open, limits, self._loop.time())
        self.lost: asyncio.Future[None] = self._loop.create_future()
        self.on_connected: Callable[[asyncio.Transport], None] | None = None
        self._on_memory_change: Callable[[], None] | None = None
        self._reported_bytes = 0
        self._turn_ends_s = 0.0
        self._transport: asyncio.Transport | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    def share_server(
        self, in_turn: Callable[[Callable[[], None]], None], on_memory_change: Callable[[], None]
    ) -> None:
        """Makes the connection take turns with others, and say when its memory grows or shrinks."""
        self._on_memory_change = on_memory_change
        self.connection.turn_is_over = self._is_turn_over
        self.connection.on_postponed = partial(in_turn, self._proceed)

    def finish_work(self) -> None:
        """Does at once whatever was postponed, and postpones no more."""
        self.connection.turn_is_over = None
        self.connection.proceed(self._loop.time())

    def say_goodbye(self, error: AmqpError) -> None:
        self.connection.close(error)
        self._flush()

    def abort(self) -> None:
        """Drops the transport without waiting for the peer."""
        if self._transport is not None:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.connection.output.on_ready = self._flush_soon
        self.connection.on_reading_change = self._set_reading
        if self.on_connected is not None:
            self.on_connected(self._transport)
        self._flush()

    def data_received(self, data: bytes | bytearray) -> None:
        """Windows' standard event loop gives a bytearray."""
        self._turn_ends_s = perf_counter() + TURN_S
        self.connection.receive(bytes(data), self._loop.time())
        # uvloop reads many times in one turn, and replies must not pile up unseen meanwhile.
        if self.connection.output.size >= _EARLY_FLUSH_BYTES:
            self._flush()
        else:
            self._report_memory()

    def pause_writing(self) -> None:
        self.connection.pause_writing(self._loop.time())
        self._arm()

    def resume_writing(self) -> None:
        self.connection.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        if self._timer is not None:
            self._timer.cancel()
        if not self.lost.done():
            self.lost.set_result(None)
        self.connection.transport_lost()

    def _is_turn_over(self) -> bool:
        return perf_counter() > self._turn_ends_s

    def _proceed(self) -> None:
        self._turn_ends_s = perf_counter() + TURN_S
        self.connection.proceed(self._loop.time())
        self._report_memory()

    def _report_memory(self) -> None:
        if self._on_memory_change is not None:
            size = self.connection.standing_bytes() + self.connection.buffered_bytes()
            if abs(size - self._reported_bytes) >= _REPORTED_CHANGE_BYTES:
                self._reported_bytes = size
                self._on_memory_change()

    def _set_reading(self, reading: bool) -> None:
        transport = self._transport
        if transport is None or transport.is_closing():
            return
        if reading:
            transport.resume_reading()
        else:
            transport.pause_reading()

    def _flush_soon(self) -> None:
        if self._transport is not None:
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        transport = self._transport
        if transport is None or transport.is_closing():
            return
        data = self.connection.take_output(self._loop.time())
        if data:
            transport.write(data)
        self._report_memory()
        if self.connection.finished:
            self._set_timer(self._loop.time() + FLUSH_TIMEOUT_S)
            transport.close()
        else:
            self._arm()

    def _arm(self) -> None:
        # Traffic only moves a deadline later, so the timer is left alone and checks when it fires.
        deadline = self.connection.deadline()
        if deadline < self._timer_at:
            self._set_timer(deadline)

    def _set_timer(self, when: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer_at = when
        self._timer = self._loop.call_at(when, self._on_timer)

    def _on_timer(self) -> None:
        # A loop may fire a timer slightly early by its own clock.
        now = max(self._loop.time(), self._timer_at)
        self._timer_at = math.inf
        if self._transport is not None and self._transport.is_closing():
            self.abort()
        else:
            self.connection.tick(now)
            self._flush()
