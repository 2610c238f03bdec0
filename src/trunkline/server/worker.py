"""What a node does otherwise when it is one of a server's workers.

At the server's start the workers go in step. The *leader* makes whatever a new namespace lacks, and
then all join. The leader applies `--config`, and then all let clients in. A replacement waits for
nobody, and leads in nothing. When the server stops, no store closes before all clients are gone.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from trunkline.cluster.board import Board, Stage
from trunkline.cluster.node import ClusterNode
from trunkline.cluster.timing import HANDOVER_WAIT_S, SILENCE_S
from trunkline.gateway.listener import ProtocolFactory
from trunkline.gateway.memory.client_memory import ClientMemory
from trunkline.gateway.memory.shared_addresses import SharedAddresses
from trunkline.gateway.shared_port import SharedPort
from trunkline.model.commands import CatchUp
from trunkline.routing.namespace import Namespace
from trunkline.server.premises import Premises

_LOOK_S = 0.005


@dataclass(frozen=True)
class Worker:
    index: int
    server: str  # an id, new at each start of the server
    secret: bytes = field(repr=False)
    is_replacement: bool
    board: Board
    premises: Premises
    peer_sockets: list[socket.socket]  # on SQLite, one to which the other workers connect

    @property
    def leads(self) -> bool:
        return self.index == 0 and not self.is_replacement

    def reach(self, stage: Stage) -> None:
        self.board.stages[self.index] = stage

    def finish_setting_up(self) -> None:
        self.reach(Stage.SET_UP)

    async def wait_for_leader(self) -> None:
        if not (self.leads or self.is_replacement):
            await _until(lambda: self.board.stages[0] >= Stage.SET_UP)

    async def meet_others(self, namespace: Namespace) -> None:
        """So that it can ask them for what they have in memory."""
        namespace.nodes.worker = self.index

        def reaches_all() -> bool:
            return len(namespace.nodes.workers()) > list(self.board.stages).count(Stage.SERVING)

        await _until(reaches_all, SILENCE_S)

    async def wait_for_all(self, namespace: Namespace, node: ClusterNode) -> None:
        """Until clients may be let in."""
        self.reach(Stage.JOINED)
        count = len(self.board.workers)
        if not self.is_replacement:
            await _until(lambda: min(self.board.stages) >= Stage.JOINED)
            await _until(lambda: len(namespace.nodes.workers()) >= count, SILENCE_S)
            await node.until_balanced(count)  # since a store that moves ends its locks
            await namespace.refresh()

    def share_limits(self, memory: ClientMemory) -> None:
        memory.addresses = SharedAddresses(memory.limits, self.board, self.index, self.secret)

    def accept(self, listening: socket.socket, make_protocol: ProtocolFactory) -> SharedPort:
        self.reach(Stage.SERVING)
        return SharedPort(self.board, self.index, listening, make_protocol)

    async def drain(self, namespace: Namespace) -> None:
        """Once its clients are gone. Their last commands may be on the way to other workers."""
        if self.board.stages[self.index] != Stage.SERVING:
            self.reach(Stage.VACANT)  # its start has failed, so no store is kept for it
            return
        await namespace.ask({store: CatchUp() for store in range(len(namespace.ports))})
        self.reach(Stage.DRAINED)
        if self.board.is_stopping.value:
            await _until(lambda: Stage.SERVING not in list(self.board.stages), HANDOVER_WAIT_S)


async def _until(condition: Callable[[], bool], timeout_s: float | None = None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            while not condition():
                await asyncio.sleep(_LOOK_S)
