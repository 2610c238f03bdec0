"""Asking every node of a namespace, this one too, for what only its own memory holds.

A worker is a node. Arguments and replies are plain values: None, numbers, text, bytes, lists and
dicts. A node of the previous release may be among those asked, so add to them and change nothing.
"""

import asyncio
import inspect
import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from trunkline.servicebus.errors import BusError, Fault

PATIENCE_S = 5.0
GLANCE_S = 1.0  # for what a page asks at each refresh, which a frozen node must not hold up

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answers:
    replies: dict[str, Any]  # by node id
    missing: list[str]  # out of reach, silent, or they refused


class OtherNodes(Protocol):
    """`cluster.questions` implements this."""

    def servers(self) -> Mapping[str, str | None]:
        """Each live node's id, and its server's id if that is known."""

    def ask(self, node: str, subject: str, argument: Any) -> asyncio.Future[Any]:
        """Fails with a BusError."""

    def tell(self, node: str, subject: str, argument: Any) -> None: ...


class Nodes:
    def __init__(self, own_id: str = "", server: str = "") -> None:
        """`server` is the id that the workers of one `trunkline serve` share."""
        self.id = own_id
        self.server = server or own_id
        self.worker: int | None = None  # its number, if its server has several
        self.others: OtherNodes | None = None
        self._handlers: dict[str, Callable[[Any], Any]] = {}

    def answer(self, subject: str, handler: Callable[[Any], Any]) -> None:
        """`handler` takes the argument. It may be async, and may raise BusError."""
        self._handlers[subject] = handler

    def ids(self) -> list[str]:
        return [self.id, *(self.others.servers() if self.others else ())]

    def workers(self) -> list[str]:
        """The nodes that share this one's ports, itself included."""
        others = self.others.servers() if self.others else {}
        return [self.id, *(node for node, server in others.items() if server == self.server)]

    async def ask(
        self,
        subject: str,
        argument: Any = None,
        among: Collection[str] | None = None,
        patience_s: float = PATIENCE_S,
    ) -> Answers:
        asked = self.ids() if among is None else among
        futures: dict[str, asyncio.Future[Any]] = {}
        for node in asked:
            if node == self.id:
                futures[node] = asyncio.ensure_future(self.reply(subject, argument))
            elif self.others is not None:
                futures[node] = self.others.ask(node, subject, argument)
        try:
            if futures:
                await asyncio.wait(futures.values(), timeout=patience_s)
        finally:
            for future in futures.values():
                future.cancel()
        replies = {
            node: future.result()
            for node, future in futures.items()
            if future.done() and not future.cancelled() and future.exception() is None
        }
        return Answers(replies, [node for node in asked if node not in replies])

    def tell(self, subject: str, argument: Any, among: Collection[str] | None = None) -> None:
        """Tells the others, with no reply. One that is out of reach misses it."""
        if self.others is not None:
            for node in self.others.servers() if among is None else among:
                self.others.tell(node, subject, argument)

    async def reply(self, subject: str, argument: Any) -> Any:
        """This node's own. Raises only BusError."""
        if (handler := self._handlers.get(subject)) is None:
            raise BusError(Fault.NOT_IMPLEMENTED, f"This node does not answer '{subject}'.")
        try:
            reply = handler(argument)
            return await reply if inspect.isawaitable(reply) else reply
        except BusError:
            raise
        except Exception as error:
            _log.exception("node.answer_failed", extra={"subject": subject})
            raise BusError(Fault.INTERNAL, f"This node failed to answer '{subject}'.") from error
