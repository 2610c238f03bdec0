"""The limits for each client address, counted over all the workers of a server."""

import hashlib
import time

from trunkline.cluster.board import Board
from trunkline.gateway.memory.addresses import Addresses
from trunkline.gateway.memory.limits import MemoryLimits


class SharedAddresses(Addresses):
    def __init__(self, limits: MemoryLimits, board: Board, worker: int, secret: bytes) -> None:
        """All have the same `secret`, which keeps a client from choosing another's cells."""
        super().__init__(limits)
        self._board = board
        self._worker = worker
        self._secret = secret

    def add(self, ip_address: str) -> str:
        address = super().add(ip_address)
        self._count(address, 1)
        return address

    def remove(self, address: str) -> None:
        super().remove(address)
        self._count(address, -1)

    def connections(self, address: str) -> int:
        tally, key = self._board.connections_by_address, self._hash(address)
        others = [each for each in self._board.workers if each != self._worker]
        return super().connections(address) + sum(tally.get(each, key) for each in others)

    def note_failure(self, address: str) -> bool:
        board, key, minute = self._board, self._hash(address), int(time.monotonic() // 60)
        if board.failures_minute[self._worker] != minute:
            board.failures_by_address.clear(self._worker)
            board.failures_minute[self._worker] = minute
        board.failures_by_address.add(self._worker, key, 1)
        current = [each for each in board.workers if board.failures_minute[each] == minute]
        failures = sum(board.failures_by_address.get(each, key) for each in current)
        return failures > self._limits.failed_sign_ins_per_minute

    def _count(self, address: str, change: int) -> None:
        self._board.connections[self._worker] += change
        self._board.connections_by_address.add(self._worker, self._hash(address), change)

    def _hash(self, address: str) -> int:
        digest = hashlib.blake2s(address.encode(), digest_size=4, key=self._secret).digest()
        return int.from_bytes(digest)
