"""An open transaction. Its commands wait on the client's node, and go to one broker together."""

import asyncio
from collections.abc import Callable, Sequence

from trunkline.amqp.sizes import MESSAGE_BYTES, decoded_bytes
from trunkline.model.catalogue import Entity
from trunkline.model.commands import Cancel, Send, Settle, Transact, Transactional
from trunkline.model.messages.partitioning import is_partitioned
from trunkline.routing.namespace import Namespace
from trunkline.servicebus.errors import BusError, Fault

MESSAGES_MAX = 100
COMMANDS_MAX = 1000
# A broker applies a transaction in one step, so these bound how long its store serves nobody else.
NAMED_MAX = 10_000  # messages that it settles or cancels
PROPERTY_BYTES_MAX = 4 << 20  # to modify, as decoded, counted once for each message
_COMMAND_BYTES = 1024
TIMEOUT_MS = 120_000


class Transaction:
    """One refused command fails it all (`spoil`): the rest is not what the client meant."""

    def __init__(self, namespace: Namespace, count: Callable[[int], None] | None = None) -> None:
        """`count` gets each change in the commands' memory, and may raise to refuse a rise."""
        self._count = count
        self._held_bytes = 0
        self.index: int | None = None  # the partition, which the first `add` decides
        self._namespace = namespace
        self._entity: Entity | None = None
        self._key: str | None = None
        self._commands: list[Transactional] = []
        self._messages = 0
        self._property_bytes = 0
        self._failure: BusError | None = None
        self._expected: set[asyncio.Future[None]] = set()
        self._deadline_ms = 0
        self._used: set[bytes | int] = set()  # lock tokens, and numbers of cancelled messages
        self._on_end: list[Callable[[bool], None]] = []

    def on_end(self, callback: Callable[[bool], None]) -> None:
        """It is told whether the transaction is known to have committed."""
        self._on_end.append(callback)

    def expect(self) -> Callable[[], None]:
        """A request is under way that may `add`. `commit` waits until the result is called."""
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._expected.add(future)

        def arrived() -> None:
            self._expected.discard(future)
            future.set_result(None)

        return arrived

    def add(
        self, entity: Entity, index: int, command: Transactional, key: str | None = None
    ) -> asyncio.Future[None]:
        """The result says whether the command would succeed now."""
        try:
            self._admit(entity, index, command, key)
            self._hold(command)
        except BusError as error:
            self.spoil(error)
            raise
        checked = self._namespace.submit(entity, index, Transact([command], commit=False))
        checked.add_done_callback(self._note_check)
        return checked

    def spoil(self, error: BusError) -> None:
        self._failure = self._failure or error
        self._forget_commands()

    async def commit(self) -> None:
        if self._expected:
            await asyncio.wait(self._expected)
        try:
            self._check_open()
            await self._apply()
        except BusError:
            self._end(False)
            raise
        self._end(True)

    def roll_back(self) -> None:
        """Nothing has reached a store, so there is nothing to undo."""
        self._end(False)

    async def _apply(self) -> None:
        if self._entity is not None and self.index is not None:
            await self._namespace.submit(self._entity, self.index, Transact(self._commands, True))

    def _end(self, committed: bool) -> None:
        self._forget_commands()
        self._count = None
        callbacks, self._on_end = self._on_end, []
        for callback in callbacks:
            callback(committed)

    def _admit(self, entity: Entity, index: int, command: Transactional, key: str | None) -> None:
        if self._entity is None:
            self._entity, self.index = entity, index
            self._deadline_ms = self._namespace.clock.now_ms() + TIMEOUT_MS
        self._check_open()
        self._check_scope(entity, index, command, key)
        if isinstance(command, Send):
            self._messages += len(command.messages)
        elif isinstance(command, Settle):
            self._use_once(command.tokens, "settle")
            if command.properties:
                self._property_bytes += len(command.tokens) * decoded_bytes(command.properties)
        elif isinstance(command, Cancel):
            self._use_once(command.sequences, "cancel")
        if self._messages > MESSAGES_MAX or len(self._commands) >= COMMANDS_MAX:
            raise BusError(
                Fault.QUOTA,
                f"Cannot send more than {MESSAGES_MAX} messages, or do more than {COMMANDS_MAX} "
                "operations, in a single transaction.",
            )
        if len(self._used) > NAMED_MAX or self._property_bytes > PROPERTY_BYTES_MAX:
            raise BusError(
                Fault.QUOTA,
                f"Cannot settle or cancel more than {NAMED_MAX} messages, or modify more than "
                f"{PROPERTY_BYTES_MAX >> 20} MiB of their properties, in a single transaction.",
            )

    def _check_scope(
        self, entity: Entity, index: int, command: Transactional, key: str | None
    ) -> None:
        if self._entity is not None and entity.root_id != self._entity.root_id:
            raise spans_entities()
        is_keyed = isinstance(command, Send) and (key is not None or command.destination is None)
        if is_keyed and is_partitioned(entity):
            self._check_key(key)
        if index != self.index:
            raise BusError(Fault.NOT_ALLOWED, "A transaction cannot span several partitions.")

    def _use_once(self, names: Sequence[bytes | int], verb: str) -> None:
        """All commands are checked before any is applied, so a repeat would pass and do nothing."""
        if not self._used.isdisjoint(names):
            raise BusError(Fault.NOT_ALLOWED, f"A transaction cannot {verb} a message twice.")
        self._used.update(names)

    def _hold(self, command: Transactional) -> None:
        if self._count is not None:
            size = _COMMAND_BYTES + _size_of(command)
            self._count(size)
            self._held_bytes += size
        self._commands.append(command)

    def _forget_commands(self) -> None:
        self._commands = []
        self._used.clear()
        size, self._held_bytes = self._held_bytes, 0
        if self._count is not None:
            self._count(-size)

    def _check_key(self, key: str | None) -> None:
        self._key = key if self._key is None else self._key
        if key is None or key != self._key:
            raise BusError(
                Fault.NOT_ALLOWED,
                "All messages that a transaction sends to a partitioned entity need one and the "
                "same SessionId or PartitionKey.",
            )

    def _check_open(self) -> None:
        if self._entity is not None and self._namespace.clock.now_ms() >= self._deadline_ms:
            self._forget_commands()
            raise BusError(Fault.TRANSACTION_TIMEOUT, "The transaction has timed out.")
        if self._failure is not None:
            raise self._rolled_back(self._failure)

    def _rolled_back(self, failure: BusError) -> BusError:
        text = f"The transaction was rolled back. {failure.description}"
        return BusError(Fault.TRANSACTION_ROLLBACK, text)

    def _note_check(self, checked: asyncio.Future[None]) -> None:
        if not checked.cancelled() and isinstance(error := checked.exception(), BusError):
            self._failure = self._failure or error


def _size_of(command: Transactional) -> int:
    """The memory that it takes, which leaves out bodies that are in the payload store."""
    if isinstance(command, Send):
        return sum(MESSAGE_BYTES + len(message.data) for message in command.messages)
    if isinstance(command, Settle):
        return 256 * len(command.tokens) + decoded_bytes(command.properties)
    if isinstance(command, Cancel):
        return 128 * len(command.sequences)
    return len(command.state or b"")


def spans_entities() -> BusError:
    return BusError(
        Fault.NOT_ALLOWED,
        "Local transactions cannot span multiple top-level entities such as queue or topic.",
    )
