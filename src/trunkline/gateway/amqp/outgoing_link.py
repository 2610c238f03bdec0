"""A link on which a client receives from a queue, a subscription or one session of them.

It locks messages, or consumes them if it has them sent settled, or only browses.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from trunkline.amqp.delivery import Delivery as Sent
from trunkline.amqp.errors import AmqpError
from trunkline.amqp.performatives import SEND_SETTLED
from trunkline.amqp.sender import Sender
from trunkline.amqp.states import State
from trunkline.amqp.termini import COPY, Source
from trunkline.amqp.types import Symbol
from trunkline.gateway.amqp.attach_checks import source_in_force
from trunkline.gateway.amqp.dispositions import Dispositions
from trunkline.gateway.amqp.download import Download
from trunkline.gateway.amqp.errors import amqp_error
from trunkline.gateway.amqp.holders import holder_of
from trunkline.gateway.amqp.peer import Peer
from trunkline.model.catalogue import Entity
from trunkline.model.commands import SessionLock
from trunkline.model.kept import completer_text
from trunkline.model.messages.rendering import ReceivedMessage, deliver
from trunkline.model.refusals import check_receiver, session_lock_lost
from trunkline.routing.dispatch import Dispatcher
from trunkline.routing.entity_requests import EntityRequests
from trunkline.routing.sweeper import RELEASE_GRACE_MS
from trunkline.servicebus import extensions
from trunkline.servicebus.addresses import SubQueue
from trunkline.servicebus.entities import Right
from trunkline.servicebus.errors import BusError, Fault

SESSION_LINGER_MS = 3000
# A receive with a time-out ends in a drain, which must not wait for a search of the whole backlog.
SEARCH_DRAIN_S = 2.0
_SELECTOR_BYTES_PER_CHAR = 64  # as compiled, here and in a broker
_SOURCE_BYTES = 1536  # the memory of a dispatcher, for each further partition


class OutgoingLink:
    def __init__(
        self,
        peer: Peer,
        link: Sender,
        entity: Entity,
        sub_queue: int,
        asked: Source,
        selector: str | None = None,
        browses: bool = False,
    ) -> None:
        self.entity = entity
        self.on_end: Callable[[], None] | None = None
        self._peer = peer
        self._link = link
        self._sub_queue = sub_queue
        self._selector = selector
        self._browses = browses
        self._consumes: bool = link.remote.snd_settle_mode == SEND_SETTLED and not browses
        self.source = source_in_force(asked)
        if browses:
            self.source.distribution_mode = COPY
        default = None if self._consumes or browses else asked.default_outcome
        self._by = completer_text(holder_of(peer, link))
        self._dispositions = Dispositions(peer, link, entity, sub_queue, default, self._by)
        if default is not None or selector is not None:
            self._dispositions.on_returned = self._returned
        self._drain_timer: asyncio.TimerHandle | None = None
        self._dispatcher: Dispatcher[Any] | None = None
        self._held_bytes = 0
        self._lock: SessionLock | None = None
        self._unwatch: Callable[[], object] | None = None
        self._download: Download | None = None

    @property
    def session_lock(self) -> SessionLock | None:
        return self._lock

    def follow(self) -> None:
        self._link.handler = self
        self._peer.follow(self.entity, self)

    def open(
        self,
        lock: SessionLock | None = None,
        filters: dict[Any, Any] | None = None,
        properties: dict[Any, Any] | None = None,
    ) -> None:
        namespace = self._peer.namespace
        dispatchers = namespace.dispatchers
        self._lock = lock
        if lock is not None:
            self._peer.sessions[self.entity.id, lock.session] = lock
            self._unwatch = dispatchers.watch_session(self.entity, lock, self._lose_session)
        stamped = bool(self._link.remote.properties.get(extensions.STAMPED)) and not self._consumes
        dispatcher: Dispatcher[Any]
        selector = self._selector
        if self._browses:
            stamped = False
            dispatcher = dispatchers.browsing(self.entity, self._sub_queue, selector)
        elif self._consumes:
            dispatcher = self._consuming(namespace.catalogue.get(self.entity.id) or self.entity)
        elif lock is None and self._link.remote.properties.get(extensions.EXCLUSIVE):
            term = dispatchers.next_term(namespace.clock.now_ms())
            dispatcher = dispatchers.locking(
                self.entity, self._sub_queue, None, term, self._principal(), stamped, selector
            )
            properties = {Symbol(extensions.EXCLUSIVE): True}
        else:
            dispatcher = dispatchers.locking(
                self.entity, self._sub_queue, lock, stamped=stamped, selector=selector
            )
        if stamped:
            properties = {Symbol(extensions.STAMPED): True} | (properties or {})
        self._join(dispatcher)
        self.source.filter = filters or {}
        self._link.accept(source=self.source, properties=self._origins() | (properties or {}))

    def fail(self, error: BusError) -> None:
        self._link.detach(amqp_error(error))

    def entity_changed(self, entity: Entity | None) -> None:
        try:
            if entity is None:
                raise BusError(Fault.DETACH_FORCED, f"'{self.entity.path}' was deleted.")
            check_receiver(entity, self._sub_queue)
        except BusError as error:
            self.fail(error)
        else:
            if self._consumes and entity.description.keep_completed_ms:
                self._name_dispatcher(entity)

    def credit(self) -> int:
        credit = self._link.sendable if self._download is None else 0
        if self._selector is not None and self._dispositions.returning:
            return 0  # a search may overtake them, and would find later messages first
        # A slow reader then holds one message, and not a whole batch.
        return 1 if credit > 1 and self._peer.account.crowded else credit

    def receive(self, items: list[Any]) -> None:
        deliveries: list[ReceivedMessage] = items
        if self._consumes:
            deliveries = deliver(items, 0, len(self.entity.stores))
        inline = [(each.token, each.data) for each in deliveries if each.payload is None]
        if self._dispositions.undecided is not None:
            self._dispositions.undecided.update([each.token for each in deliveries])
        if len(inline) < len(deliveries):
            self._download = Download(self._peer, self._link, deliveries)
            self._peer.spawn(self._finish_download(self._download, items))
        else:
            self._link.send(inline)
            if self._link.drain and not self._link.credit:
                self._end_drain()

    def on_sendable(self, link: Sender) -> None:
        dispatcher = self._dispatcher
        if self._download is not None:
            self._download.resume()
        elif dispatcher is not None:
            dispatcher.wake(self)
            if link.drain and not link.credit:
                self._end_drain()
            elif link.drain and link.writable and not self._dispositions.returning:
                if self._selector is not None and not self._browses and self._drain_timer is None:
                    loop = asyncio.get_running_loop()
                    self._drain_timer = loop.call_later(SEARCH_DRAIN_S, self._end_drain)
                dispatcher.when_idle(self._end_drain)

    def on_dispositions(
        self, link: Sender, deliveries: list[Sent], state: State | None, settled: bool
    ) -> None:
        if not self._browses:
            self._dispositions.dispose(deliveries, state, settled)
        elif not settled:
            link.settle(deliveries, None)

    def on_link_end(self, link: Sender, error: AmqpError | None) -> None:
        self._dispositions.end(error is None)
        self._stop_drain_timer()
        peer = self._peer
        peer.unfollow(self.entity, self)
        peer.guard.release(self)
        peer.account.count(-self._held_bytes)
        if self.on_end is not None:
            self.on_end()
        if self._download is not None:
            self._download.resume()
        if self._dispatcher is not None:
            self._dispatcher.forget(self._end_drain)
            self._dispatcher.remove(self)
        if self._unwatch is not None:
            self._unwatch()
        if self._lock is not None:
            if peer.sessions.get((self.entity.id, self._lock.session)) is self._lock:
                del peer.sessions[self.entity.id, self._lock.session]
            self.release(self._lock)

    def release(self, lock: SessionLock) -> None:
        EntityRequests(self._peer.namespace, self.entity).release_session(lock)

    def _consuming(self, entity: Entity) -> Dispatcher[Any]:
        dispatchers = self._peer.namespace.dispatchers
        return dispatchers.consuming(entity, self._sub_queue, self._lock, self._selector, self._by)

    def _join(self, dispatcher: Dispatcher[Any]) -> None:
        self._dispatcher = dispatcher
        size = len(self._by)
        if not dispatcher.has_consumers:  # it was made for this link
            size += _SOURCE_BYTES * (len(dispatcher.sources) - 1)
            size += _SELECTOR_BYTES_PER_CHAR * len(self._selector or "")
        grown, self._held_bytes = size - self._held_bytes, size
        self._peer.account.count(grown)
        dispatcher.add(self)

    def _name_dispatcher(self, entity: Entity) -> None:
        """The entity has begun to keep messages. A lone receiver stays, and so keeps its order."""
        dispatcher = self._dispatcher
        if dispatcher is None or dispatcher.completer == self._by:
            return
        if not dispatcher.is_shared:
            dispatcher.completer = self._by
            return
        dispatcher.forget(self._end_drain)
        dispatcher.remove(self)
        self._join(self._consuming(entity))
        self.on_sendable(self._link)

    def _returned(self) -> None:
        self.on_sendable(self._link)

    def _end_drain(self) -> None:
        self._stop_drain_timer()
        if self._download is None and not (self._dispositions.returning and self._link.credit):
            self._link.drained()

    def _stop_drain_timer(self) -> None:
        if self._drain_timer is not None:
            self._drain_timer.cancel()
            self._drain_timer = None

    async def _finish_download(self, download: Download, items: list[Any]) -> None:
        clock = self._peer.namespace.clock
        began_ms, too_late = clock.now_ms(), False
        failure: BusError | None = None
        try:
            await download.run()
            too_late = self._consumes and clock.now_ms() - began_ms > RELEASE_GRACE_MS // 2
        except BusError as error:
            failure = error
        if download.damaged:
            item = items[download.sent]
            consumed = item if self._consumes else None
            # First, so that a receiver which comes back at once does not meet it again.
            if not await self._peer.namespace.report_damage(self.entity, item.sequence, consumed):
                download.damaged = not self._consumes  # a locked one is left locked, and skipped
        self._download = None
        if failure is not None:
            self.fail(failure)
        if self._dispatcher is not None:
            unsent = items[download.sent + download.damaged :]
            if self._dispositions.undecided is not None:
                self._dispositions.undecided.difference_update([each.token for each in unsent])
            # A message that was deleted on receipt must not return after its body is swept.
            self._dispatcher.give_back([i for i in unsent if not (too_late and i.payload)])
        if self._link.attached:
            self.on_sendable(self._link)

    def _lose_session(self, expired: bool) -> None:
        if not expired:
            # A broker that was only out of reach still has the lock, and messages that it gave
            # out may have been lost on the way. Going on with later ones would break their order.
            self.fail(session_lock_lost())
            return
        # Any use of the lock now fails. Azure lets an idle link linger, and receivers that wait
        # for exactly one lock duration count on that.
        clock = self._peer.namespace.clock
        fail = partial(self.fail, session_lock_lost())
        self._unwatch = clock.call_at(clock.now_ms() + SESSION_LINGER_MS, fail).cancel

    def _principal(self) -> str | None:
        """Who holds an exclusive receiver's term. None if the connection may manage the entity."""
        guard = self._peer.guard
        if guard.find(self.entity.path, Right.MANAGE):
            return None
        grant = guard.find(self.entity.path + SubQueue(self._sub_queue).suffix, Right.LISTEN)
        return grant.principal if grant else ""

    def _origins(self) -> dict[Any, Any]:
        incarnation = self._peer.namespace.catalogue.incarnation
        prefix = extensions.origin_prefix(incarnation, self.entity.id, self._sub_queue)
        return {Symbol(extensions.ORIGIN_PREFIX): prefix}
