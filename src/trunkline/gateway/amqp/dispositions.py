"""The settlement of one link's deliveries, at once or in a transaction (AMQP 1.0, 4.4.2).

An outcome in a transaction is answered unsettled, and settled at the commit. The .NET SDK forgets
a delivery that is settled, and could then not settle it again after a rollback; and it renews its
prefetch credit only for one that is.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from trunkline.amqp.delivery import Delivery
from trunkline.amqp.sender import Sender
from trunkline.amqp.sizes import decoded_bytes
from trunkline.amqp.states import RELEASED, Outcome, Received, State, Transactional
from trunkline.gateway.amqp.errors import rejected
from trunkline.gateway.amqp.outcomes import verdict_of
from trunkline.gateway.amqp.peer import Peer
from trunkline.model.catalogue import Entity
from trunkline.model.commands import Verdict
from trunkline.routing.dispatch import ignore_failure
from trunkline.routing.settlement import EntitySettler
from trunkline.servicebus.errors import BusError, Fault

_LOCK_LOST = (Fault.MESSAGE_LOCK_LOST, Fault.SESSION_LOCK_LOST)


class _Enlisted:
    """A delivery whose outcome waits for the end of a transaction."""

    def __init__(self, delivery: Delivery, state: Transactional, settled: bool) -> None:
        self.delivery = delivery
        self.state = state
        self.settled = settled  # by either end


class Dispositions:
    def __init__(
        self,
        peer: Peer,
        link: Sender,
        entity: Entity,
        sub_queue: int,
        default: Outcome | None,
        by: str,
    ) -> None:
        self._by = by
        self._peer = peer
        self._link = link
        self._settler = EntitySettler(peer.namespace, entity, sub_queue)
        self._default = default
        # The tokens that have no outcome yet. Kept only if there is a default one to give them.
        self.undecided: set[bytes] | None = None if default is None else set()
        self._enlisted: dict[bytes, _Enlisted] = {}
        # With `on_returned`: the commands under way that may give messages back to their queue.
        self.returning = 0
        self.on_returned: Callable[[], None] | None = None

    def dispose(self, deliveries: list[Delivery], state: State | None, settled: bool) -> None:
        if self._enlisted and settled:
            deliveries = [each for each in deliveries if not self._only_settles(each, state)]
        if self.undecided is not None:
            self.undecided.difference_update([each.tag for each in deliveries])
        for group in self._settler.split(deliveries, attrgetter("tag")):
            if isinstance(state, Transactional):
                self._enlist(group, state, settled)
            else:
                self._settle(group, state, settled)

    def end(self, is_clean: bool) -> None:
        """Without a default outcome, messages stay locked as on Azure: SDKs go on to settle them
        by $management."""
        self.on_returned = None
        if self.undecided:
            # Qpid JMS gives an outcome to all that a program has seen. It releases the rest, which
            # it had only prefetched, but not until the link has ended.
            is_prefetched = is_clean and self._peer.stated("product") == "QpidJMS"
            self._apply_default(list(self.undecided), RELEASED if is_prefetched else None)
            self.undecided.clear()

    def _settle(self, group: list[Delivery], state: State | None, settled: bool) -> None:
        waiting = [] if settled else group
        try:
            verdict, properties, answer = self._verdict_of(state)
            tokens = [each.tag for each in group]
            future = self._settler.settle(tokens, verdict, properties, None, not settled, self._by)
        except BusError as error:
            self._link.settle(waiting, rejected(error))
        else:
            future.add_done_callback(partial(self._confirm, waiting, answer))
            if verdict is not Verdict.COMPLETE:
                self._note_returning(future)
            if properties:
                size = decoded_bytes(properties)
                self._peer.account.count_unstored(size)
                future.add_done_callback(lambda _: self._peer.account.count_unstored(-size))

    def _confirm(
        self, waiting: list[Delivery], answer: Outcome, future: asyncio.Future[Any]
    ) -> None:
        try:
            lost = set(future.result())
        except BusError as error:
            self._link.settle(waiting, rejected(error))
            return
        if lost:
            refusal = rejected(self._settler.lock_lost())
            self._link.settle([each for each in waiting if each.tag in lost], refusal)
            waiting = [each for each in waiting if each.tag not in lost]
        if waiting:
            self._link.settle(waiting, answer)

    def _enlist(self, group: list[Delivery], state: Transactional, settled: bool) -> None:
        if not settled:
            self._link.reopen(group)  # now, since a rollback and a new outcome may be close behind
        entries = [_Enlisted(each, state, settled) for each in group]
        tokens = [each.tag for each in group]
        if state.outcome is None and not settled:
            self._undo(entries)
            return
        try:
            transaction = self._peer.transactions.find(state.txn_id)
            verdict, properties, outcome = self._verdict_of(state.outcome)
            checked = self._settler.settle(
                tokens, verdict, properties, transaction, not settled, self._by
            )
        except BusError as error:
            self._peer.transactions.spoil(state, error)
            self._refuse(entries, error)
            self._undo(entries)
            return
        self._enlisted.update(zip(tokens, entries, strict=True))
        answer = Transactional(state.txn_id, outcome)
        checked.add_done_callback(partial(self._answer, entries, answer))
        transaction.on_end(partial(self._on_transaction_end, entries, answer))

    def _answer(
        self, entries: list[_Enlisted], answer: Transactional, checked: asyncio.Future[None]
    ) -> None:
        try:
            checked.result()
        except BusError as error:
            self._refuse(entries, error)
        else:
            self._link.report(self._unsettled(entries), answer)

    def _refuse(self, entries: list[_Enlisted], error: BusError) -> None:
        """While the lock holds, the receiver may still give the message another outcome."""
        if error.fault in _LOCK_LOST and len(entries) == 1:
            self._link.settle_reopened(self._unsettled(entries), rejected(error))
            entries[0].settled = True
        else:
            self._link.report(self._unsettled(entries), rejected(error))

    def _on_transaction_end(
        self, entries: list[_Enlisted], answer: Transactional, committed: bool
    ) -> None:
        current = [each for each in entries if self._enlisted.get(each.delivery.tag) is each]
        for entry in current:
            del self._enlisted[entry.delivery.tag]
        if committed:
            self._link.settle_reopened(self._unsettled(entries), answer)
        else:
            self._undo(current)

    def _undo(self, entries: list[_Enlisted]) -> None:
        """Makes `entries` undecided again. Those that are settled get the default outcome."""
        if self.undecided is not None:
            ended = self._link.ended
            self._apply_default([each.delivery.tag for each in entries if each.settled or ended])
            if not ended:
                self.undecided.update([each.tag for each in self._unsettled(entries)])

    def _only_settles(self, delivery: Delivery, state: State | None) -> bool:
        """A receiver may settle once it hears its outcome back, which is no second outcome."""
        entry = self._enlisted.get(delivery.tag)
        if entry is None:
            return False
        entry.settled = True
        if isinstance(state, Transactional) and state.txn_id == entry.state.txn_id:
            return state.outcome is None or type(state.outcome) is type(entry.state.outcome)
        return state is None

    def _apply_default(self, tokens: list[bytes], instead: Outcome | None = None) -> None:
        verdict, properties, _ = self._verdict_of(instead)
        for group in self._settler.split(tokens, lambda token: token):
            future = self._settler.settle(group, verdict, properties, None, False, self._by)
            ignore_failure(future)
            self._note_returning(future)

    def _note_returning(self, future: asyncio.Future[Any]) -> None:
        if self.on_returned is not None:
            self.returning += 1
            future.add_done_callback(self._returned)

    def _returned(self, future: asyncio.Future[Any]) -> None:
        self.returning -= 1
        on_returned = self.on_returned
        if on_returned is not None and not self.returning:
            on_returned()

    def _verdict_of(self, state: State | None) -> tuple[Verdict, dict[str, Any], Outcome]:
        if state is None or isinstance(state, Received):
            state = self._default or RELEASED
        return verdict_of(state)

    @staticmethod
    def _unsettled(entries: list[_Enlisted]) -> list[Delivery]:
        return [each.delivery for each in entries if not each.settled]
