"""Telling a client on another machine why it may not speak without TLS, or not at all."""

import asyncio
from collections.abc import Callable
from typing import cast

from trunkline.amqp.encoder import NULL, encode, encode_composite
from trunkline.amqp.errors import AmqpError
from trunkline.amqp.frames import AMQP_FRAME, AMQP_HEADER, CLOSE, SASL_FRAME, SASL_HEADER, frame
from trunkline.amqp.performatives import Open, encode_ending
from trunkline.amqp.sasl import ANONYMOUS, SaslServer
from trunkline.amqp.types import UByte
from trunkline.gateway import refusals
from trunkline.servicebus.errors import BusError

REFUSAL = (
    "This server takes plain text only from its own machine. Connect with TLS (leave "
    "UseDevelopmentEmulator out of the connection string), or start it with --allow-plain-text."
)

_HEADER_BYTES = 8
_SASL_FRAME_BYTES_MAX = 512  # AMQP 1.0, section 5.3.1

# PLAIN is not offered, so that no client is invited to send its key in the clear.
_MECHANISMS = frame(SASL_FRAME, 0, SaslServer([ANONYMOUS, "MSSBCBS"]).offer())
_OUTCOME = frame(SASL_FRAME, 0, encode_composite(0x44, [encode(UByte(0)), NULL]))
_OPEN = frame(AMQP_FRAME, 0, Open("trunkline", max_frame_size=65536).encode())


class AmqpRefusal(asyncio.Protocol):
    """Plays along as far as `close`, the first frame that can carry a reason.

    It never reaches the AMQP engine or the namespace. The listener's deadline ends it if the
    client does not: closing first could reset the connection before the reason is read.
    """

    def __init__(self, error: BusError, on_lost: Callable[[], None]) -> None:
        refusals.count(error.fault)
        reason = AmqpError(error.fault.condition, error.description)
        self._close = frame(AMQP_FRAME, 0, encode_ending(CLOSE, reason))
        self._on_lost = on_lost
        self._unread = b""
        self._step: Callable[[], bool] | None = self._read_first_header
        self._transport: asyncio.Transport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_lost()

    def data_received(self, data: bytes) -> None:
        self._unread += data
        while self._step and len(self._unread) >= _HEADER_BYTES and self._step():
            pass
        if self._step is None:
            self._unread = b""

    def _read_first_header(self) -> bool:
        if not self._unread.startswith(SASL_HEADER):
            return self._refuse()
        self._unread = self._unread[_HEADER_BYTES:]
        self._transport.write(SASL_HEADER + _MECHANISMS)
        self._step = self._read_sasl_init
        return True

    def _read_sasl_init(self) -> bool:
        size = min(int.from_bytes(self._unread[:4]), _SASL_FRAME_BYTES_MAX)
        if len(self._unread) < size:
            return False
        self._unread = self._unread[size:]
        self._transport.write(_OUTCOME)
        self._step = self._refuse
        return True

    def _refuse(self) -> bool:
        self._transport.write(AMQP_HEADER + _OPEN + self._close)
        self._step = None
        return False
