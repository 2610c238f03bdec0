"""What the links of one connection share."""

import asyncio
import logging
import math
import secrets
from collections.abc import Callable, Coroutine
from functools import partial
from time import perf_counter
from typing import Any, Protocol

from trunkline.amqp.connection import Connection
from trunkline.amqp.errors import INTERNAL_ERROR, AmqpError
from trunkline.gateway.amqp.errors import amqp_error
from trunkline.gateway.amqp.guard import Guard
from trunkline.gateway.amqp.transactions import Transactions
from trunkline.gateway.auth import Authority
from trunkline.gateway.memory.accounts import Account
from trunkline.model.catalogue import Entity
from trunkline.model.commands import SessionLock
from trunkline.model.messages.incoming import Incoming
from trunkline.routing.namespace import Namespace
from trunkline.servicebus.errors import BusError, Fault, entity_not_found

REQUESTS_AT_ONCE = 32
_TURN_S = 0.008  # long enough for any one read of ordinary messages

_log = logging.getLogger(__name__)


class EntityLink(Protocol):
    def entity_changed(self, entity: Entity | None) -> None:
        """None if it was deleted."""


class Peer:
    def __init__(
        self,
        namespace: Namespace,
        authority: Authority,
        connection: Connection,
        account: Account,
        links_by_entity: dict[int, set[EntityLink]],
    ) -> None:
        self.opened_ms: int = namespace.clock.now_ms()
        self.id: str = f"{self.opened_ms // 1000:08x}{secrets.token_hex(4)}"  # so they sort by age
        self.protocol = "amqp"  # or amqps, ws or wss
        self.port: int | None = None  # the client's
        self.namespace = namespace
        self.authority = authority
        self.connection = connection
        self.account = account
        self.guard = Guard(
            authority.clock, lambda error: connection.close(amqp_error(error)), self.take
        )
        self.transactions = Transactions(namespace, self.take)
        self.sessions: dict[tuple[int, str], SessionLock] = {}  # held, by entity and session id
        # Where the last page of a listing of sessions ended: its position, and its last id.
        self.session_listings: dict[tuple[int, int | None], tuple[int, str | None]] = {}
        self.temporary_ids: set[int] = set()  # of the temporary queues and topics that it has made
        self.temporary_count = 0  # with its non-durable subscribers
        self.no_local: dict[int, set[str]] = {}  # by topic: subscriptions that its messages skip
        self.request_slots = asyncio.Semaphore(REQUESTS_AT_ONCE)
        self._links_by_entity = links_by_entity
        self._turn_mutex = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    def find(self, path: str) -> Entity:
        """Over AMQP, Azure names a missing entity by its URL, and clients match that sentence."""
        try:
            return self.namespace.find(path)
        except BusError as error:
            if error.fault is not Fault.NOT_FOUND:
                raise
            hello = self.connection.remote_open
            host = (hello and hello.hostname) or self.namespace.catalogue.name
            raise entity_not_found(f"sb://{host}/{path}") from None

    def find_target(self, path: str) -> Entity:
        """Also a temporary queue or topic, to which anybody with the right may send."""
        return self.namespace.temporaries.find(path) or self.find(path)

    def stated(self, name: str) -> object:
        """A property of the client's open frame."""
        hello = self.connection.remote_open
        return None if hello is None else hello.properties.get(name)

    def skip_locally(self, subscription: Entity) -> Callable[[], None]:
        """What this connection sends skips the subscription, until the result is called."""
        self.no_local.setdefault(subscription.root_id, set()).add(subscription.name.lower())
        return partial(self._stop_skipping, subscription)

    def _stop_skipping(self, subscription: Entity) -> None:
        names = self.no_local.get(subscription.root_id, set())
        names.discard(subscription.name.lower())
        if not names:
            self.no_local.pop(subscription.root_id, None)

    def skip_own_subscribers(self, topic: Entity, messages: list[Incoming]) -> None:
        names = list(self.no_local.get(topic.id, ()))
        for message in messages if names else []:
            message.skip = names if message.skip is None else message.skip + names

    def follow(self, entity: Entity, link: EntityLink) -> None:
        self._links_by_entity.setdefault(entity.id, set()).add(link)

    def unfollow(self, entity: Entity, link: EntityLink) -> None:
        links = self._links_by_entity.get(entity.id, set())
        links.discard(link)
        if not links:
            self._links_by_entity.pop(entity.id, None)

    def take(self, size: int) -> None:
        """Looks `account` up each time: it is replaced once the transport is known."""
        self.account.take(size)

    def turn_ends_s(self) -> float:
        """The `perf_counter` time at which work that begins now must yield to others."""
        return math.inf if self.connection.turn_is_over is None else perf_counter() + _TURN_S

    async def next_turn(self) -> None:
        """Waits in `Turns`. The tasks of one connection share one place in that queue."""
        await self._turn_mutex.acquire()
        called = asyncio.Event()
        self.account.turns.call(partial(self._end_wait, called))
        await called.wait()

    def _end_wait(self, called: asyncio.Event) -> None:
        called.set()
        self._turn_mutex.release()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """The work may outlive the connection: what a broker was asked is always followed up."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _log.error("amqp.request_failed", exc_info=error)
            self.connection.close(AmqpError(INTERNAL_ERROR, "A request failed unexpectedly."))
