"""A worker as a process. It tells its parent its `Greeting`, or in words why it has failed.

The parent sends None to have it stop. If the parent is killed, the worker ends as if it were too.
The rest of the server is imported only once that is seen to, and signals are left to the parent.
"""

import asyncio
import logging
import os
import pickle
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from trunkline.cluster.board import Board
from trunkline.cluster.file_lock import FileLock
from trunkline.cluster.timing import HEARTBEAT_S, STALL_S_MAX
from trunkline.server.errors import UserError, describe
from trunkline.server.signals import leave_signals_to_parent

Sockets = tuple[list[socket.socket], list[socket.socket]]  # for clients, and for other workers

_log = logging.getLogger(__name__)


class _Parent:
    """A thread that listens to the parent, and shows it a heartbeat while the event loop turns."""

    def __init__(self, pipe: Connection, board: Board, index: int) -> None:
        self._pipe = pipe
        self._board = board
        self._index = index
        self._stop: Callable[[], object] | None = None
        self._is_asked_to_stop = False
        self._stalled_s = 0.0
        threading.Thread(target=self._listen, name="parent", daemon=True).start()

    def tell(self, said: object) -> None:
        with suppress(OSError):
            self._pipe.send(said)

    def ask_to_stop(self) -> None:
        """From any thread."""
        self._is_asked_to_stop = True
        if self._stop is not None:
            with suppress(RuntimeError):  # the loop has closed
                self._stop()

    def call_when_asked_to_stop(self, stop: Callable[[], object]) -> None:
        loop = asyncio.get_running_loop()
        self._stop = lambda: loop.call_soon_threadsafe(stop)
        if self._is_asked_to_stop:
            self._stop()
        self._turn(loop)

    def _turn(self, loop: asyncio.AbstractEventLoop) -> None:
        self._stalled_s = 0
        loop.call_later(HEARTBEAT_S, self._turn, loop)

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                if self._stalled_s < STALL_S_MAX:
                    self._board.heartbeats[self._index] += 1
                if self._pipe.poll(HEARTBEAT_S):
                    self._pipe.recv()
                    self.ask_to_stop()
                elif self._stop is not None:
                    self._stalled_s += HEARTBEAT_S
        os._exit(1)


def main(pipe: Connection, board: Board, index: int, sockets: Sockets, orders: bytes) -> None:
    parent = _Parent(pipe, board, index)
    leave_signals_to_parent(parent.ask_to_stop)
    try:
        _work(parent, board, index, sockets, orders)
    except Exception as error:
        if not isinstance(error, UserError) and os.environ.get("TRUNKLINE_TRACEBACK"):
            _log.exception("worker.failed")
        parent.tell(describe(error))
        raise SystemExit(1) from None


def _work(parent: _Parent, board: Board, index: int, sockets: Sockets, orders: bytes) -> None:
    from multiprocessing import parent_process

    from trunkline.server.folder import worker_lock_file
    from trunkline.server.logs import configure_logs
    from trunkline.server.premises import Premises
    from trunkline.server.serving import run_until_stopped, serve_here
    from trunkline.server.worker import Worker

    plan, server, secret, is_replacement, folder, addresses = pickle.loads(orders)
    clients_sockets, peer_sockets = sockets
    premises = Premises(folder, addresses, clients_sockets)
    worker = Worker(index, server, secret, is_replacement, board, premises, peer_sockets)
    configure_logs(plan.settings.log_format, plan.settings.log_level, {"worker": index})
    # The next server waits for this lock, and may have looked for it already if the parent is gone.
    lock = FileLock(worker_lock_file(folder, index))
    while not lock.try_lock():
        time.sleep(HEARTBEAT_S)
    if (process := parent_process()) and process.is_alive():
        run_until_stopped(serve_here(plan, worker), parent.call_when_asked_to_stop, parent.tell)
