"""The transaction coordinator (AMQP 1.0, part 4). An id is valid on any link of its connection.

A client that asks for local transactions by name, as JMS does, gets ones that span entities and
partitions. The SDKs ask for nothing, and get Azure's.
"""

import asyncio
import os
from collections.abc import Callable, Coroutine
from typing import Any

from trunkline.amqp import states
from trunkline.amqp.delivery import Transfer
from trunkline.amqp.errors import AmqpError
from trunkline.amqp.message import Message, read_value
from trunkline.amqp.receiver import Receiver
from trunkline.amqp.termini import Coordinator
from trunkline.gateway.amqp.errors import amqp_error, rejected, settle_transfer
from trunkline.model.clock import Alarm
from trunkline.routing.namespace import Namespace
from trunkline.routing.spanning import OutcomeUnknown, SpanningTransaction
from trunkline.routing.transaction import TIMEOUT_MS, Transaction
from trunkline.routing.transfers import Transfers
from trunkline.servicebus.errors import BusError, Fault

OPEN_MAX = 1000
_OPEN_BYTES = 3072
LOCAL_TRANSACTIONS = "amqp:local-transactions"
_CAPABILITIES = [LOCAL_TRANSACTIONS, "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"]
_CREDIT = 1000
_CONTROL_BYTES_MAX = 4096
# An undischarged transaction is kept this long, so that a late commit is told of its time-out.
_KEEP_MS = 3 * TIMEOUT_MS


class Transactions:
    def __init__(self, namespace: Namespace, count: Callable[[int], None]) -> None:
        self._count = count
        self._namespace = namespace
        self._open: dict[bytes, tuple[Transaction, object, Alarm | None]] = {}

    def new_transfers(self) -> Transfers:
        return Transfers(self._namespace.ports)

    def of(self, state: states.State | None) -> Transaction | None:
        return self.find(state.txn_id) if isinstance(state, states.Transactional) else None

    def find(self, txn_id: bytes) -> Transaction:
        if txn_id not in self._open:
            raise BusError(Fault.TRANSACTION_UNKNOWN, "The transaction is unknown, or has ended.")
        return self._open[txn_id][0]

    def spoil(self, state: states.State | None, error: BusError) -> None:
        if isinstance(state, states.Transactional) and state.txn_id in self._open:
            self._open[state.txn_id][0].spoil(error)

    def declare(self, owner: object, transfers: Transfers | None = None) -> bytes:
        """With `transfers`, it is one that spans stores."""
        if len(self._open) >= OPEN_MAX:
            raise BusError(Fault.QUOTA, f"A connection may have {OPEN_MAX} open transactions.")
        self._count(_OPEN_BYTES)
        transaction = (
            Transaction(self._namespace, self._count)
            if transfers is None
            else SpanningTransaction(self._namespace, transfers, self._count)
        )
        transaction.on_end(lambda _: self._count(-_OPEN_BYTES))
        txn_id = os.urandom(16)
        clock = self._namespace.clock
        alarm = None
        if transfers is None:  # a JMS session always has one open, and may idle for ever
            alarm = clock.call_at(clock.now_ms() + _KEEP_MS, lambda: self.end(txn_id).roll_back())
        self._open[txn_id] = (transaction, owner, alarm)
        return txn_id

    def end(self, txn_id: bytes) -> Transaction:
        """The caller commits the transaction, or rolls it back."""
        transaction = self.find(txn_id)
        _, _, alarm = self._open.pop(txn_id)
        if alarm is not None:
            alarm.cancel()
        return transaction

    def end_all(self, owner: object) -> None:
        for txn_id in [key for key, entry in self._open.items() if entry[1] is owner]:
            self.end(txn_id).roll_back()


class CoordinatorLink:
    def __init__(
        self,
        link: Receiver,
        transactions: Transactions,
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
        spans: bool,
    ) -> None:
        self._transfers = transactions.new_transfers() if spans else None
        self._link = link
        self._transactions = transactions
        self._spawn = spawn
        link.handler = self
        link.accept(target=Coordinator(_CAPABILITIES), max_message_size=_CONTROL_BYTES_MAX)
        link.grant(_CREDIT)

    def on_transfers(self, link: Receiver, transfers: list[Transfer]) -> None:
        for transfer in transfers:
            try:
                value = read_value(Message.decode(transfer.payload).body)
                self._control(transfer, states.read_control(value))
            except (AmqpError, BusError) as error:
                self._answer(transfer, rejected(error))

    def on_link_end(self, link: Receiver, error: AmqpError | None) -> None:
        self._transactions.end_all(self)

    def _control(self, transfer: Transfer, control: states.Declare | states.Discharge) -> None:
        if isinstance(control, states.Declare):
            if control.global_id is not None:
                raise BusError(Fault.NOT_IMPLEMENTED, "Distributed transactions are not supported.")
            txn_id = self._transactions.declare(self, self._transfers)
            self._answer(transfer, states.Declared(txn_id))
            return
        transaction = self._transactions.end(control.txn_id)
        if control.fail:
            transaction.roll_back()
            self._answer(transfer, states.ACCEPTED)
        else:
            self._spawn(self._commit(transfer, transaction))

    async def _commit(self, transfer: Transfer, transaction: Transaction) -> None:
        try:
            await transaction.commit()
        except OutcomeUnknown as error:
            self._link.detach(amqp_error(error))  # to reject it would say that it was rolled back
        except BusError as error:
            self._answer(transfer, rejected(error))
        else:
            self._answer(transfer, states.ACCEPTED)

    def _answer(self, transfer: Transfer, outcome: states.Outcome) -> None:
        settle_transfer(self._link, transfer, outcome)
        if self._link.credit < _CREDIT // 2:
            self._link.grant(_CREDIT)
