"""AMQP over WebSocket: the same protocol object as on a socket, on a transport of messages."""

import asyncio
from collections import deque
from contextlib import suppress
from typing import Any

from aiohttp import WSMsgType, web

from trunkline.gateway.listener import ProtocolFactory

PATH = "/$servicebus/websocket"
MESSAGE_BYTES_MAX = 4 * 1024 * 1024
_SUBPROTOCOLS = ("AMQPWSB10", "amqp")
_SEND_BYTES = 64 * 1024
_CLOSE_WAIT_S = 10


def routes(amqp: ProtocolFactory) -> list[web.RouteDef]:
    async def connect(request: web.Request) -> web.WebSocketResponse:
        websocket = web.WebSocketResponse(
            protocols=_SUBPROTOCOLS, compress=False, max_msg_size=MESSAGE_BYTES_MAX
        )
        await websocket.prepare(request)
        if request.transport is not None:
            await _WebSocketTransport(websocket, request.transport, amqp()).run()
        return websocket

    return [web.get(PATH, connect), web.get(f"{PATH}/", connect)]


class _WebSocketTransport(asyncio.Transport):
    """Pauses the protocol while the peer does not read, and the peer while the protocol asks."""

    def __init__(
        self,
        websocket: web.WebSocketResponse,
        socket: asyncio.Transport,
        protocol: asyncio.Protocol,
    ) -> None:
        self._websocket = websocket
        self._socket = socket
        self._protocol = protocol
        self._unsent: deque[bytes] = deque()
        self._unsent_bytes = 0
        self._low_bytes, self._high_bytes = _SEND_BYTES, 4 * _SEND_BYTES
        self._writing_paused = False
        self._closing = False
        self._has_work = asyncio.Event()
        self._reading = asyncio.Event()
        self._reading.set()
        self._close_timer: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        self._protocol.connection_made(self)
        pumps = [asyncio.create_task(self._receive()), asyncio.create_task(self._send())]
        try:
            done, _ = await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            for pump in done:
                with suppress(ConnectionError):
                    pump.result()
        finally:
            self._closing = True
            for pump in pumps:
                pump.cancel()
            if self._close_timer:
                self._close_timer.cancel()
            self._protocol.connection_lost(None)
        await asyncio.wait(pumps)
        try:
            async with asyncio.timeout(_CLOSE_WAIT_S):
                await self._websocket.close()
        except TimeoutError:
            self._socket.abort()

    async def _receive(self) -> None:
        # While we take no messages, aiohttp's small queue fills and it stops reading the socket.
        async for message in self._websocket:
            if message.type is not WSMsgType.BINARY:
                return
            await self._reading.wait()
            if message.data and not self._closing:
                self._protocol.data_received(message.data)

    async def _send(self) -> None:
        while self._unsent or not self._closing:
            if not self._unsent:
                self._has_work.clear()
                await self._has_work.wait()
                continue
            data = self._unsent.popleft()
            for start in range(0, len(data), _SEND_BYTES):
                await self._websocket.send_bytes(data[start : start + _SEND_BYTES])
            self._unsent_bytes -= len(data)
            if self._writing_paused and self._unsent_bytes <= self._low_bytes:
                self._writing_paused = False
                self._protocol.resume_writing()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._closing:
            return
        self._unsent.append(bytes(data))
        self._unsent_bytes += len(data)
        self._has_work.set()
        if not self._writing_paused and self._unsent_bytes > self._high_bytes:
            self._writing_paused = True
            self._protocol.pause_writing()

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            self._has_work.set()
            self._close_timer = asyncio.get_running_loop().call_later(_CLOSE_WAIT_S, self.abort)

    def abort(self) -> None:
        self._closing = True
        self._unsent.clear()
        self._has_work.set()
        self._socket.abort()

    def is_closing(self) -> bool:
        return self._closing

    def can_write_eof(self) -> bool:
        return False

    def is_reading(self) -> bool:
        return self._reading.is_set()

    def pause_reading(self) -> None:
        self._reading.clear()

    def resume_reading(self) -> None:
        self._reading.set()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._socket.get_extra_info(name, default)

    def get_write_buffer_size(self) -> int:
        return self._unsent_bytes

    def get_write_buffer_limits(self) -> tuple[int, int]:
        return self._low_bytes, self._high_bytes

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._high_bytes = 4 * _SEND_BYTES if high is None else high
        self._low_bytes = self._high_bytes // 4 if low is None else low
