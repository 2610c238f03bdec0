"""The parent of `serve --workers`. It holds the folder and the ports, and serves nobody itself.

A worker that ends or freezes is replaced. But if one fails before the server has been ready, the
start fails with its reason.
"""

import asyncio
import logging
import multiprocessing
import os
import pickle
import secrets
import socket
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import wait
from typing import Any

from trunkline.cluster.board import Board, Stage
from trunkline.cluster.timing import FROZEN_S, HEARTBEAT_S, STALL_S_MAX
from trunkline.server import worker_process
from trunkline.server.config.settings import STORES_MAX
from trunkline.server.errors import UserError
from trunkline.server.folder import LOCKS_FOLDER
from trunkline.server.premises import Premises, take_premises
from trunkline.server.serving import Greeting, Plan

START_S_MAX = 60.0  # for a replacement
STOP_S_MAX = STALL_S_MAX
# Between replacements that fail, or that do not last for the longest of these.
RETRY_DELAYS_S = (0, 0, 0.5, 1, 2, 5, 10)

_spawn = multiprocessing.get_context("spawn")  # which every system has
_log = logging.getLogger(__name__)


@asynccontextmanager
async def serve_by_workers(plan: Plan) -> AsyncIterator[Greeting]:
    os.environ["PYTHONSAFEPATH"] = "1"  # or a worker would import from the current folder
    with take_premises(plan.settings, plan.mode) as premises, ExitStack() as exits:
        (premises.folder / LOCKS_FOLDER).mkdir(mode=0o700, exist_ok=True)
        peer_sockets = [
            exits.enter_context(socket.create_server(("127.0.0.1", 0)))
            for _ in range(0 if plan.settings.store else plan.settings.workers)
        ]
        supervisor = _Supervisor(plan, premises, peer_sockets)
        try:
            greeting = await supervisor.start()
            watching = asyncio.create_task(supervisor.watch())
            try:
                yield greeting
            finally:
                watching.cancel()
        finally:
            await supervisor.stop()


class _Child:
    """One worker's process."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.pipe, theirs = _spawn.Pipe()
        with theirs:
            self.process = _spawn.Process(target=worker_process.main, args=(theirs, *arguments))
            self.process.start()
        self.greeting: Greeting | None = None
        self.failure: str | None = None
        self.is_killed = False
        # Looks are counted and not seconds, since the parent may have stood still too.
        self.age_s = 0.0
        self.silent_s = 0.0
        self.heartbeat = 0
        self._is_connected = True

    def waitables(self) -> list[Any]:
        return [self.process.sentinel, *([self.pipe] if self._is_connected else [])]

    def listen(self) -> None:
        try:
            while self._is_connected and self.pipe.poll():
                said = self.pipe.recv()
                if isinstance(said, str):
                    self.failure = said
                else:
                    self.greeting = said
        except (EOFError, OSError):
            self._is_connected = False


class _Supervisor:
    def __init__(self, plan: Plan, premises: Premises, peer_sockets: list[socket.socket]) -> None:
        self._peer_sockets = peer_sockets
        self._plan = plan
        self._premises = premises
        self._server = uuid.uuid4().hex
        self._secret = secrets.token_bytes(32)
        self._board = Board(plan.settings.workers, STORES_MAX)
        self._children: dict[int, _Child] = {}
        self._failures = dict.fromkeys(self._board.workers, 0)  # in a row
        self._due_s: dict[int, float] = {}  # when each vacancy is to be filled
        self._has_started = False  # all have joined, so clients may have come
        self._has_been_ready = False
        self._looked_s = time.monotonic()

    async def start(self) -> Greeting:
        for index in self._board.workers:
            self._board.vacate(index, Stage.STARTING)
        for index in self._board.workers:
            self._spawn(index)
        while True:
            await self._look()
            greetings = [child.greeting for child in self._children.values() if child.greeting]
            if len(greetings) == len(self._board.workers):
                self._has_started = self._has_been_ready = True
                return greetings[0]

    async def watch(self) -> None:
        while True:
            await self._look()

    async def stop(self) -> None:
        self._board.is_stopping.value = True
        for each in self._premises.sockets:
            each.close()
        for child in self._children.values():
            with suppress(OSError):
                child.pipe.send(None)
        until_s = time.monotonic() + STOP_S_MAX
        for index, child in self._children.items():
            await asyncio.to_thread(child.process.join, max(until_s - time.monotonic(), 0))
            if child.process.exitcode is None:
                self._kill(index, f"It has not stopped in {STOP_S_MAX:g} s.")
                await asyncio.to_thread(child.process.join)

    def _spawn(self, index: int) -> None:
        plan = self._plan
        if index or self._has_started:  # given again, these would undo what was changed since
            plan = replace(plan, configs=(), mode=replace(plan.mode, key=None))
        folder, addresses, sockets = self._premises
        orders = pickle.dumps(
            (plan, self._server, self._secret, self._has_started, folder, addresses)
        )
        try:
            os.chdir(os.getcwd())  # as the worker will
        except OSError:  # it was deleted, or is another user's, as after `sudo -u`
            os.chdir(folder)
        both = sockets, self._peer_sockets[index : index + 1]
        child = self._children[index] = _Child((self._board, index, both, orders))
        _log.info("worker.started", extra={"worker": index, "pid": child.process.pid})

    async def _look(self) -> None:
        waitables = [each for child in self._children.values() for each in child.waitables()]
        if waitables:
            await asyncio.to_thread(wait, waitables, HEARTBEAT_S)
        else:
            await asyncio.sleep(HEARTBEAT_S)
        before_s, self._looked_s = self._looked_s, time.monotonic()
        self._has_started |= min(self._board.stages) >= Stage.JOINED
        for index, child in list(self._children.items()):
            has_ended = child.process.exitcode is not None
            child.listen()
            if has_ended:
                self._bury(index)
            else:
                self._check(index, min(self._looked_s - before_s, HEARTBEAT_S))
        for index in [index for index, due_s in self._due_s.items() if due_s <= self._looked_s]:
            del self._due_s[index]
            try:
                self._spawn(index)
            except OSError as error:
                _log.error("worker.not_started", extra={"worker": index, "reason": str(error)})
                self._replace_later(index, served=False)

    def _check(self, index: int, passed_s: float) -> None:
        child, heartbeat = self._children[index], self._board.heartbeats[index]
        child.age_s += passed_s
        child.silent_s = child.silent_s + passed_s if heartbeat == child.heartbeat else 0
        child.heartbeat = heartbeat
        if child.is_killed:  # one that has only told of a failure may still hang as it ends
            return
        if heartbeat and child.silent_s >= FROZEN_S:
            self._kill(index, "It is frozen.")
        elif self._has_started and not child.greeting and child.age_s >= START_S_MAX:
            self._kill(index, f"It has not started in {START_S_MAX:g} s.")

    def _kill(self, index: int, reason: str) -> None:
        child = self._children[index]
        _log.error("worker.killed", extra={"worker": index, "reason": reason})
        child.failure, child.is_killed = child.failure or reason, True
        child.process.kill()

    def _bury(self, index: int) -> None:
        child = self._children.pop(index)
        status = child.process.exitcode
        child.pipe.close()
        if not self._has_started or (child.failure and not self._has_been_ready):
            raise UserError(child.failure or f"Worker {index} ended with status {status}.")
        facts = {"worker": index, "pid": child.process.pid, "status": status}
        _log.error("worker.ended", extra=facts | {"reason": child.failure})
        if child.greeting and child.age_s >= RETRY_DELAYS_S[-1]:
            self._failures[index] = 0
        self._replace_later(index, served=child.greeting is not None)

    def _replace_later(self, index: int, served: bool) -> None:
        """Its stores are kept for a replacement that comes at once, and that should succeed."""
        delay_s = RETRY_DELAYS_S[min(self._failures[index], len(RETRY_DELAYS_S) - 1)]
        self._failures[index] += 1
        self._board.vacate(index, Stage.STARTING if served and not delay_s else Stage.VACANT)
        self._due_s[index] = self._looked_s + delay_s
