"""TLS over a connection whose first bytes were already read.

asyncio's own TLS cannot be given those bytes, and it holds a 256 KiB buffer for each connection.
This layer is the socket's protocol and the inner protocol's transport, and buffers nothing itself,
so back-pressure passes straight through it in both directions.
"""

import asyncio
import logging
import ssl
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, cast

# One record. OpenSSL's memory buffers never shrink, so they are fed no more than this at a time.
_SLICE_BYTES = 16 * 1024

_log = logging.getLogger(__name__)


class TlsLayer(asyncio.Protocol, asyncio.Transport):
    def __init__(self, context: ssl.SSLContext, inner: asyncio.BaseProtocol) -> None:
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._inner = cast(asyncio.Protocol, inner)
        self._socket: asyncio.Transport

    # Towards the socket, a protocol.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._inner.connection_made(self)

    def data_received(self, data: bytes) -> None:
        plain: list[bytes] = []
        still_open = True
        try:
            for start in range(0, len(data), _SLICE_BYTES):
                self._incoming.write(memoryview(data)[start : start + _SLICE_BYTES])
                still_open = still_open and self._decrypt(plain)
        except ssl.SSLError as error:
            peer = self._socket.get_extra_info("peername")
            _log.debug("tls.failed", extra={"peer": peer and peer[0], "reason": error.reason})
            self._flush()  # the alert, which tells the client why
            self._socket.abort()
            return
        self._flush()
        if plain:
            self._inner.data_received(b"".join(plain))
        if not still_open:
            self.eof_received()

    def eof_received(self) -> None:
        if not self.is_closing():
            self._inner.eof_received()
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        # Letting go of the inner protocol frees OpenSSL's memory without the cycle collector.
        inner, self._inner = self._inner, asyncio.Protocol()
        inner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def _decrypt(self, plain: list[bytes]) -> bool:
        """Read all whole records, shaking hands on the way. False once the peer has closed."""
        try:
            while record := self._tls.read(_SLICE_BYTES):
                plain.append(record)
        except ssl.SSLWantReadError:
            return True
        except ssl.SSLZeroReturnError:
            pass
        return False

    def _flush(self) -> None:
        if self._outgoing.pending and not self.is_closing():
            self._socket.write(self._outgoing.read())

    # Towards the inner protocol, a transport.

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self.is_closing():
            return
        view = memoryview(data)
        records = []
        for start in range(0, len(view), _SLICE_BYTES):
            self._tls.write(view[start : start + _SLICE_BYTES])
            records.append(self._outgoing.read())
        self._socket.write(b"".join(records))

    def writelines(self, list_of_data: Iterable[bytes | bytearray | memoryview]) -> None:
        self.write(b"".join(list_of_data))

    def close(self) -> None:
        # This writes our goodbye, and then complains that the peer's has not come.
        with suppress(ssl.SSLError):
            self._tls.unwrap()
        self._flush()
        self._socket.close()

    def abort(self) -> None:
        self._socket.abort()

    def is_closing(self) -> bool:
        return self._socket.is_closing()

    def can_write_eof(self) -> bool:
        return False

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        if name == "sslcontext":
            return self._tls.context
        if name == "ssl_object":
            return self._tls
        return self._socket.get_extra_info(name, default)

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._inner = cast(asyncio.Protocol, protocol)

    def get_protocol(self) -> asyncio.BaseProtocol:
        return self._inner

    def is_reading(self) -> bool:
        return self._socket.is_reading()

    def pause_reading(self) -> None:
        self._socket.pause_reading()

    def resume_reading(self) -> None:
        self._socket.resume_reading()

    def get_write_buffer_size(self) -> int:
        return self._socket.get_write_buffer_size()

    def get_write_buffer_limits(self) -> tuple[int, int]:
        return self._socket.get_write_buffer_limits()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._socket.set_write_buffer_limits(high, low)
