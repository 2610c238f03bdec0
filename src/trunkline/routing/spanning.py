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
    Command,
    Event,
    InDoubt,
    Send,
    Settle,
    Transactional,
    Unfinished,
    Verdict,
)
from trunkline.model.messages.partitioning import index_for, is_partitioned
from trunkline.model.refusals import store_unavailable
from trunkline.model.spanning import Commit, Decide, Finish, Forget, Prepare, ReserveRoom
from trunkline.routing.dispatch import submit_quietly
from trunkline.routing.namespace import Namespace
from trunkline.routing.placement import common_key
from trunkline.routing.transaction import Transaction
from trunkline.routing.transfers import Transfers
from trunkline.servicebus.errors import BusError, Fault

# A commit is answered once its transfers have arrived. But they are safe already, so it waits only
# this long for that, or for a store that has failed.
PATIENCE_S = 10.0
_RETRY_DELAY_S = 0.25


class OutcomeUnknown(BusError):
    """The transaction takes effect whole or not at all, but nobody can say which yet."""


@dataclass(frozen=True)
class _Operation:
    entity: Entity
    index: int
    command: Transactional
    is_keyless: bool = False  # a send that any partition may take

    @property
    def store(self) -> int:
        return self.entity.stores[self.index]

    @property
    def needs_home(self) -> bool:
        """Whether it can be neither prepared nor transferred."""
        command = self.command
        if isinstance(command, Send):
            return command.schedule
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

    def __init__(
        self, namespace: Namespace, transfers: Transfers, count: Callable[[int], None] | None = None
    ) -> None:
        """`transfers` is shared by the transactions whose messages keep their order."""
        super().__init__(namespace, count)
        self._transfers = transfers
        self._operations: list[_Operation] = []

    def add(
        self, entity: Entity, index: int, command: Transactional, key: str | None = None
    ) -> asyncio.Future[None]:
        """A refusal comes as the result, so that a received message stays enlisted to the end."""
        result: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        try:
            operation = _placed(self._direct(_Operation(entity, index, command)))
            self._admit(operation.entity, operation.index, operation.command, key)
            self._hold(operation.command)
        except BusError as error:
            self.spoil(error)
            result.set_exception(error)
        else:
            self._operations.append(operation)
            result.set_result(None)
        return result

    def _direct(self, operation: _Operation) -> _Operation:
        """It reaches any entity, so a send need not go via another."""
        command = operation.command
        if not isinstance(command, Send) or command.destination is None:
            return operation
        target = self._namespace.catalogue.get(command.destination)
        if target is None:
            raise BusError(Fault.NOT_FOUND, "The messaging entity was deleted.")
        direct = _Operation(target, 0, replace(command, destination=None))
        return direct.moved_to(self._namespace.placement.index(target, None))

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
        targets = [
            store
            for store, operations in by_store.items()
            if any(isinstance(each.command, Send) for each in operations)
        ]
        if not await self._transfers.have_arrived(targets, PATIENCE_S):
            text = "An earlier transaction's messages wait for a store that is away. Try again."
            raise BusError(Fault.BUSY, text)
        await _Commitment(self._namespace, self._transfers, home, by_store).run()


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
        self,
        namespace: Namespace,
        transfers: Transfers,
        home: int,
        by_store: dict[int, list[_Operation]],
    ) -> None:
        self._namespace = namespace
        self._transfers = transfers
        self._home = home
        self._port = namespace.ports[home]
        self._own = by_store.pop(home)
        self._sends: dict[int, list[Send]] = {}
        self._completions: dict[int, list[Settle]] = {}
        for store, operations in by_store.items():
            for each in operations:
                if isinstance(each.command, Settle):
                    self._completions.setdefault(store, []).append(each.command)
                elif isinstance(each.command, Send):
                    self._sends.setdefault(store, []).append(each.command)
        self._id = secrets.randbits(62) + 1

    async def run(self) -> None:
        prepared = list(self._completions)
        try:
            await self._commit()
            self._transfers.add(self._home, self._sends)
            if prepared and await _finish(self._namespace, prepared, self._id, committed=True):
                submit_quietly(self._port, Forget(self._id, may_be_asked=False))
            await self._transfers.have_arrived(self._sends, PATIENCE_S)
        except OutcomeUnknown:
            raise  # the prepared stores will ask
        except BusError:
            await _finish(self._namespace, prepared, self._id, committed=False)
            raise
        finally:
            for store in self._sends:
                submit_quietly(self._namespace.ports[store], ReserveRoom(self._id, {}))

    async def _commit(self) -> None:
        """Any error but `OutcomeUnknown` means that nothing has taken effect."""
        questions: list[tuple[int, Command[None]]] = [
            (store, ReserveRoom(self._id, _sizes(sends))) for store, sends in self._sends.items()
        ]
        for store, completions in self._completions.items():
            questions.append((store, Prepare(self._id, self._home, completions)))
        await self._ask_all(questions)
        if not self._port.available:
            raise store_unavailable(self._home)
        try:
            await self._port.submit(self._decision())
        except BusError as error:
            if not error.fault.retryable or not await self._has_committed(error):
                raise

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

    def _decision(self) -> Commit:
        via = min(self._own, key=lambda each: each.entity.is_temporary)  # one that lasts
        return Commit(
            self._id,
            list(self._completions),
            [each.command for each in self._own],
            [send for sends in self._sends.values() for send in sends],
            lanes.partition_id(via.entity.id, via.index),
        )

    async def _has_committed(self, error: BusError) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_S):
                while self._completions:
                    with suppress(BusError):
                        return await self._port.submit(Decide(self._id))
                    await asyncio.sleep(_RETRY_DELAY_S)
        text = f"It is not known whether the transaction has committed. {error.description}"
        raise OutcomeUnknown(error.fault, text)


def _sizes(sends: list[Send]) -> dict[int, int]:
    sizes: Counter[int] = Counter()
    for send in sends:
        sizes[send.partition] += sum(message.size for message in send.messages)
    return dict(sizes)


async def _finish(
    namespace: Namespace, stores: list[int], transaction: int, committed: bool
) -> bool:
    """Whether all have. One that has not will ask."""
    commands: dict[int, Command[Any]] = dict.fromkeys(stores, Finish(transaction, committed))
    return len(await namespace.ask(commands)) == len(commands)


class Resolver:
    """Ends the transactions whose node died in the middle of the commit. Every node has one."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._tasks: dict[tuple[int, int], asyncio.Task[None]] = {}
        self._unsubscribes = [
            port.subscribe(partial(self._on_events, store))
            for store, port in enumerate(namespace.ports)
        ]

    def close(self) -> None:
        for unsubscribe in self._unsubscribes:
            unsubscribe()
        for task in self._tasks.values():
            task.cancel()

    def _on_events(self, store: int, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, (InDoubt, Unfinished)):
                key = (store, event.transaction)
                if key not in self._tasks:
                    self._tasks[key] = asyncio.create_task(self._resolve(store, event))

    async def _resolve(self, store: int, event: InDoubt | Unfinished) -> None:
        """After a failure the store announces it again."""
        ports, transaction = self._namespace.ports, event.transaction
        try:
            with suppress(BusError):
                if isinstance(event, InDoubt):
                    committed = await ports[event.home].submit(Decide(transaction))
                    await ports[store].submit(Finish(transaction, committed))
                elif await _finish(self._namespace, event.prepared, transaction, committed=True):
                    await ports[store].submit(Forget(transaction, may_be_asked=True))
        finally:
            del self._tasks[store, transaction]
