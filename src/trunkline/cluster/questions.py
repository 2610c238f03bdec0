"""Carries the questions of `routing.nodes` to the other nodes, over the mesh's connections."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from trunkline.cluster.mesh import Mesh
from trunkline.servicebus.errors import BusError, Fault


class Questions:
    """Implements `OtherNodes`."""

    def __init__(self, own_id: str, mesh: Mesh, members: Callable[[], Iterable[str]]) -> None:
        self._own_id = own_id
        self._mesh = mesh
        self._members = members

    def servers(self) -> dict[str, str | None]:
        servers: dict[str, str | None] = {n: None for n in self._members() if n != self._own_id}
        return servers | {each.peer: each.server for each in self._mesh.connections()}

    def ask(self, node: str, subject: str, argument: Any) -> asyncio.Future[Any]:
        if connection := self._mesh.connection_to(node):
            return connection.ask(subject, argument)
        future = asyncio.get_running_loop().create_future()
        future.set_exception(BusError(Fault.BUSY, f"Node {node} is out of reach."))
        return future

    def tell(self, node: str, subject: str, argument: Any) -> None:
        if connection := self._mesh.connection_to(node):
            connection.send(["question", None, subject, argument])
