"""Accepting on a listening socket that other workers accept on too.

Left to the system, one worker would get most connections. AMQP's are few and last long, so each
goes to a worker that has fewest. If that one is busy or frozen, another takes it a moment later.
"""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress

from trunkline.cluster.board import Board, Stage

PATIENCE_S = 0.05
_LOOK_S = 0.002
_AFTER_ERROR_S = 1.0
_AT_ONCE_MAX = 128

_log = logging.getLogger(__name__)


class SharedPort:
    def __init__(
        self,
        board: Board,
        worker: int,
        listening: socket.socket,
        make_protocol: Callable[[], asyncio.Protocol],
    ) -> None:
        self._board = board
        self._worker = worker
        self._socket = listening
        self._make_protocol = make_protocol
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._connecting: set[asyncio.Task[None]] = set()
        listening.setblocking(False)
        self._watch()

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        if self._timer is not None:
            self._timer.cancel()
        self._socket.close()

    def _watch(self) -> None:
        self._loop.add_reader(self._socket, self._readable)

    def _readable(self) -> None:
        if self._has_fewest():
            self._accept(self._has_fewest)
        else:
            self._loop.remove_reader(self._socket)
            self._stand_back(self._loop.time() + PATIENCE_S)

    def _stand_back(self, until_s: float) -> None:
        if self._has_fewest():
            self._watch()
        elif self._loop.time() < until_s:
            self._timer = self._loop.call_later(_LOOK_S, self._stand_back, until_s)
        else:
            self._watch()
            self._accept(lambda: True)

    def _has_fewest(self) -> bool:
        board = self._board
        own = board.connections[self._worker]
        serving = [each for each in board.workers if board.stages[each] == Stage.SERVING]
        return all(own <= board.connections[each] for each in serving)

    def _accept(self, may_go_on: Callable[[], bool]) -> None:
        for _ in range(_AT_ONCE_MAX):
            try:
                accepted, _ = self._socket.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:  # such as no file descriptor left
                _log.warning("port.not_accepting", extra={"reason": error.strerror})
                self._loop.remove_reader(self._socket)
                self._timer = self._loop.call_later(_AFTER_ERROR_S, self._watch)
                return
            self._board.connections[self._worker] += 1  # until its account counts it
            self._connecting.add(task := self._loop.create_task(self._connect(accepted)))
            task.add_done_callback(self._connecting.discard)
            if not may_go_on():
                return

    async def _connect(self, accepted: socket.socket) -> None:
        try:
            accepted.setblocking(False)
            with suppress(OSError):
                accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            await self._loop.connect_accepted_socket(self._make_protocol, accepted)
        except OSError:  # the client has gone already
            accepted.close()
        finally:
            self._board.connections[self._worker] -= 1
