"""Knowing which connection a broker's command came from, without the gateway's help."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import cast

# Tasks and callbacks inherit it, so it follows a request from the socket to the broker's port.
_current: ContextVar[asyncio.Transport | None] = ContextVar("connection", default=None)


def current_connection() -> asyncio.Transport | None:
    return _current.get()


class Traced(asyncio.Protocol):
    """Runs a protocol with its transport as the current connection."""

    def __init__(self, inner: asyncio.Protocol) -> None:
        self._inner = inner
        self._transport: asyncio.Transport | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._as_current(lambda: self._inner.connection_made(transport))

    def data_received(self, data: bytes) -> None:
        self._as_current(lambda: self._inner.data_received(data))

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._inner.connection_lost(exc)

    def _as_current(self, call: Callable[[], None]) -> None:
        token = _current.set(self._transport)
        try:
            call()
        finally:
            _current.reset(token)
