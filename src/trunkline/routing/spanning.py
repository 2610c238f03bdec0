"""A transaction over any entities and partitions, as JMS has them (see `model.spanning`).

Its home is the store that gets most of its messages. So one that sends to a single destination
needs no transfer, and one that stays within a store is a single command.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from trunkline.model import lanes
from trunkline.model.catalogue import Entity
from trunkline.model.commands import (
    Availability,
    Command,
    Event,
    InDoubt,
    Send,
    Settle,
    Transact,
    Transactional,
    TransfersDone,
    Verdict,
)
from trunkline.model.messages.partitioning import assigned_key, index_for, is_partitioned
from trunkline.model.refusals import store_unavailable
from trunkline.model.spanning import Commit, Decide, Finish, Forget, Prepare
from trunkline.routing.dispatch import submit_quietly
from trunkline.routing.namespace import Namespace
from trunkline.routing.placement import common_key
from trunkline.routing.transaction import Transaction
from trunkline.servicebus.errors import BusError, Fault

# A commit is answered once its transfers have arrived, so that nothing sent later overtakes them.
# But they are safe already, so it waits only this long for that, or for a home that has failed.
PATIENCE_S = 10.0
_RETRY_DELAY_S = 0.25


class OutcomeUnknown(BusError):
    """The transaction takes effect whole or not at all, but nobody can say which yet."""


@dataclass(frozen=True)
class _Operation:
    entity: Entity
    index: int
    command: Transactional
    is_keyless: bool  # a send that any partition may take

    @property
    def store(self) -> int:
        return self.entity.stores[self.index]

    @property
    def needs_home(self) -> bool:
        """Whether it can be neither prepared nor transferred."""
        command = self.command
        if isinstance(command, Send):
            return command.schedule or command.destination is not None
        if isinstance(command, Settle) and command.verdict is Verdict.COMPLETE:
            is_main = lanes.sub_queue_of(command.queue) == lanes.MAIN
            return is_main and self.entity.description.requires_session
        return True

    def moved_to(self, index: int) -> "_Operation":
        if not isinstance(self.command, Send):
            return self
        send = replace(self.command, partition=lanes.partition_id(self.entity.id, index))
        return replace(self, index=index, command=send)


class SpanningTransaction(Transaction):
    """Its commands are checked only at the commit, since JMS waits for no answer before that."""

    def __init__(self, namespace: Namespace, count: Callable[[int], None] | None = None) -> None:
        super().__init__(namespace, count)
        self._operations: list[_Operation] = []

    def add(
        self, entity: Entity, index: int, command: Transactional, key: str | None = None
    ) -> asyncio.Future[None]:
        """A refusal comes as the result, so that a received message stays enlisted to the end."""
        result: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        try:
            operation = _placed(_Operation(entity, index, command, False))
            self._admit(entity, operation.index, operation.command, key)
            self._hold(operation.command)
        except BusError as error:
            self.spoil(error)
            result.set_exception(error)
        else:
            self._operations.append(operation)
            result.set_result(None)
        return result

    def _check_scope(
        self, entity: Entity, index: int, command: Transactional, key: str | None
    ) -> None:
        """It may reach anywhere."""

    def _rolled_back(self, failure: BusError) -> BusError:
        # Qpid JMS reports amqp:transaction:rollback as in doubt, and all else as a rollback.
        return BusError(failure.fault, super()._rolled_back(failure).description)

    def _forget_commands(self) -> None:
        super()._forget_commands()
        self._operations = []

    async def _apply(self) -> None:
        if not self._operations:
            return
        home = _home_of(self._operations)
        by_store: dict[int, list[_Operation]] = {home: []}
        for each in self._operations:
            if each.is_keyless and each.store != home and home in each.entity.stores:
                each = each.moved_to(each.entity.stores.index(home))
            by_store.setdefault(each.store, []).append(each)
        await _Commitment(self._namespace, home, by_store).run()


def _placed(operation: _Operation) -> _Operation:
    """A send goes where it would go outside a transaction."""
    entity, command = operation.entity, operation.command
    if not isinstance(command, Send) or operation.needs_home:
        return operation
    if any(message.provenance is not None for message in command.messages):
        text = "Annotations named x-trunkline-* cannot be sent in this transaction."
        raise BusError(Fault.NOT_IMPLEMENTED, text)
    key = common_key(entity, command.messages)
    if key is None:
        return replace(operation, is_keyless=is_partitioned(entity))
    return operation.moved_to(index_for(key, len(entity.stores)))


def _home_of(operations: list[_Operation]) -> int:
    needed = {each.store for each in operations if each.needs_home}
    if len(needed) > 1:
        raise BusError(
            Fault.NOT_ALLOWED,
            "A transaction can span partitions only to send messages, and to complete messages "
            "that are in no session.",
        )
    sends = [each for each in operations if isinstance(each.command, Send) and not each.is_keyless]
    others = [each for each in operations if not each.is_keyless]
    stores = Counter(each.store for each in sends or others or operations)
    return needed.pop() if needed else stores.most_common(1)[0][0]


class _Commitment:
    def __init__(
        self, namespace: Namespace, home: int, by_store: dict[int, list[_Operation]]
    ) -> None:
        self._namespace = namespace
        self._home = home
        self._port = namespace.ports[home]
        self._own = by_store.pop(home)
        self._sends: dict[int, list[_Operation]] = {}
        self._completions: dict[int, list[Settle]] = {}
        for store, operations in by_store.items():
            for each in operations:
                if isinstance(each.command, Settle):
                    self._completions.setdefault(store, []).append(each.command)
                else:
                    self._sends.setdefault(store, []).append(each)
        self._id = secrets.randbits(62) + 1 if self._completions else 0
        self._transferred: dict[int, int] = {}  # the last position, by store
        self._has_home_failed = False
        self._news = asyncio.Event()

    async def run(self) -> None:
        unsubscribe = self._port.subscribe(self._on_events)
        try:
            positions = await self._commit()
            finished = await self._finish(committed=True)
            if self._id and finished:
                submit_quietly(self._port, Forget(self._id))
            await self._await_transfers(positions)
        except OutcomeUnknown:
            raise  # the prepared stores will ask
        except BusError:
            await self._finish(committed=False)
            raise
        finally:
            unsubscribe()

    async def _commit(self) -> dict[int, int]:
        """Any error but `OutcomeUnknown` means that nothing has taken effect."""
        questions: list[tuple[int, Command[None]]] = [
            (store, Transact([each.command for each in sends], commit=False))
            for store, sends in self._sends.items()
        ]
        for store, completions in self._completions.items():
            questions.append((store, Prepare(self._id, self._home, completions)))
        await self._ask_all(questions)
        if not self._port.available:
            raise store_unavailable(self._home)
        commands = [each.command for each in self._own] + self._onward()
        try:
            return await self._port.submit(Commit(self._id, commands))
        except BusError as error:
            if not error.fault.retryable or not await self._has_committed(error):
                raise
        return {}

    async def _ask_all(self, questions: list[tuple[int, Command[None]]]) -> None:
        ports = self._namespace.ports
        futures = [ports[store].submit(question) for store, question in questions]
        try:
            async with asyncio.timeout(PATIENCE_S):
                answers = await asyncio.gather(*futures, return_exceptions=True)
        except TimeoutError:
            raise BusError(Fault.BUSY, "A store has not answered. Try again.") from None
        for answer in answers:
            if isinstance(answer, BaseException):
                raise answer

    def _onward(self) -> list[Send]:
        """The other stores' sends, via a partition of the home: one that lasts, if there is one."""
        via = min(self._own, key=lambda each: each.entity.is_temporary)
        onward = []
        for each in [each for sends in self._sends.values() for each in sends]:
            if isinstance(each.command, Send):
                messages = each.command.messages
                for message in messages if each.is_keyless else ():
                    message.via_partition_key = assigned_key(each.index, len(each.entity.stores))
                partition = lanes.partition_id(via.entity.id, via.index)
                onward.append(Send(partition, messages, destination=each.entity.id))
        return onward

    async def _has_committed(self, error: BusError) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_S):
                while self._id:
                    with suppress(BusError):
                        return await self._port.submit(Decide(self._id))
                    await asyncio.sleep(_RETRY_DELAY_S)
        text = f"It is not known whether the transaction has committed. {error.description}"
        raise OutcomeUnknown(error.fault, text)

    async def _finish(self, committed: bool) -> bool:
        """Whether all have. One that has not will ask."""
        commands: dict[int, Command[Any]] = dict.fromkeys(
            self._completions, Finish(self._id, committed)
        )
        return len(await self._namespace.ask(commands)) == len(commands)

    async def _await_transfers(self, positions: dict[int, int]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_S):
                for store, position in positions.items():
                    while self._transferred.get(store, 0) < position and not self._has_home_failed:
                        self._news.clear()
                        await self._news.wait()

    def _on_events(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, TransfersDone):
                self._transferred[event.target_store] = event.position
                self._news.set()
            elif isinstance(event, Availability) and not event.available:
                self._has_home_failed = True
                self._news.set()


class Resolver:
    """Ends the transactions whose node died in the middle of the commit. Every node has one."""

    def __init__(self, namespace: Namespace) -> None:
        self._ports = namespace.ports
        self._asking: set[tuple[int, int]] = set()
        self._unsubscribes = [
            port.subscribe(partial(self._on_events, store))
            for store, port in enumerate(self._ports)
        ]

    def close(self) -> None:
        for unsubscribe in self._unsubscribes:
            unsubscribe()

    def _on_events(self, store: int, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, InDoubt) and (store, event.transaction) not in self._asking:
                self._asking.add((store, event.transaction))
                decision = self._ports[event.home].submit(Decide(event.transaction))
                decision.add_done_callback(partial(self._decided, store, event.transaction))

    def _decided(self, store: int, transaction: int, decision: asyncio.Future[bool]) -> None:
        """After a failure the store announces its doubt again."""
        self._asking.discard((store, transaction))
        if not decision.cancelled() and decision.exception() is None:
            submit_quietly(self._ports[store], Finish(transaction, decision.result()))
