"""A link whose messages each name their target in `to`, which is checked for each of them."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from trunkline.amqp.delivery import Transfer
from trunkline.amqp.errors import AmqpError, DecodeError
from trunkline.amqp.message import PROPERTIES, Message, section_at
from trunkline.amqp.receiver import Receiver
from trunkline.amqp.sizes import MESSAGE_BYTES
from trunkline.amqp.states import ACCEPTED
from trunkline.amqp.termini import Target
from trunkline.gateway.amqp import first_use
from trunkline.gateway.amqp.attach_checks import read_address
from trunkline.gateway.amqp.errors import amqp_error, answer_to, rejected, settle_transfer
from trunkline.gateway.amqp.incoming_link import DISCARD_BYTES_MAX
from trunkline.gateway.amqp.peer import Peer
from trunkline.gateway.amqp.upload import Upload
from trunkline.gateway.send_rights import SendRights
from trunkline.model.catalogue import Entity
from trunkline.model.large_bodies import INLINE_BYTES_MAX
from trunkline.model.messages.incoming import PROPERTIES_BYTES_MAX, Incoming, inspect
from trunkline.routing.sending import EntitySender, not_a_target
from trunkline.routing.transaction import Transaction
from trunkline.servicebus.addresses import Address
from trunkline.servicebus.entities import MESSAGE_KB_MAX, Kind, Right
from trunkline.servicebus.errors import BusError, Fault

CREDIT = 1024
_DESTINATION_TYPE = "x-opt-jms-dest"
_KINDS = (Kind.QUEUE, Kind.TOPIC)  # by that annotation's value


class _Arrival(NamedTuple):
    transfer: Transfer
    upload: Upload | None
    transaction: Transaction | None
    added: Callable[[], None]  # lets the transaction's commit go ahead


class _Destination(NamedTuple):
    address: Address
    to_make: Kind | None


class AnonymousLink:
    """With `node`, every message goes there instead: for the link that has made a dynamic node."""

    def __init__(self, peer: Peer, link: Receiver, node: Entity | None = None) -> None:
        self.on_end: Callable[[], None] | None = None
        self._peer = peer
        self._link = link
        self._node = node
        self._arrivals: deque[_Arrival] = deque()
        self._unanswered = 0

    def open(self, target: Target | None = None) -> None:
        link = self._link
        link.handler = self
        if self._node is not None:
            self._peer.follow(self._node, self)
        link.stream_above(INLINE_BYTES_MAX, self._begin_upload)
        link.accept(target=target, max_message_size=MESSAGE_KB_MAX * 1024)
        link.message_bytes_max = DISCARD_BYTES_MAX
        link.grant(CREDIT)

    def fail(self, error: BusError) -> None:
        self._link.detach(amqp_error(error))

    def entity_changed(self, entity: Entity | None) -> None:
        if entity is None:
            self.fail(BusError(Fault.DETACH_FORCED, "The temporary entity was deleted."))

    def on_link_end(self, link: Receiver, error: AmqpError | None) -> None:
        self._peer.guard.release(self)
        if self._node is not None:
            self._peer.unfollow(self._node, self)
        if self.on_end is not None:
            self.on_end()

    def on_transfers(self, link: Receiver, transfers: list[Transfer]) -> None:
        for transfer in transfers:
            self._arrive(transfer, None)

    def _begin_upload(self, transfer: Transfer) -> Upload:
        def received(upload: Upload) -> None:
            self._arrive(transfer, upload)

        return _AddressedUpload(self._peer, transfer, self._size_max_for, received)

    def _arrive(self, transfer: Transfer, upload: Upload | None) -> None:
        account, size = self._peer.account, _size_of(transfer)
        self._unanswered += 1
        try:
            account.check_unstored(size)
            transaction = self._peer.transactions.of(transfer.state) if upload is None else None
        except BusError as error:
            account.count_unstored(size)
            self._peer.transactions.spoil(transfer.state, error)
            self._answer(transfer, error)
            return
        account.count_unstored(size)
        if upload is not None:
            arrival = _Arrival(transfer, upload, upload.transaction, upload.close)
        else:
            added = transaction.expect() if transaction else lambda: None
            arrival = _Arrival(transfer, None, transaction, added)
        self._arrivals.append(arrival)
        if len(self._arrivals) == 1:
            self._peer.spawn(self._work_off())

    async def _work_off(self) -> None:
        turn_ends_s = 0.0
        while self._arrivals:
            if perf_counter() > turn_ends_s:
                await self._peer.next_turn()
                turn_ends_s = self._peer.turn_ends_s()
            transfer, upload, transaction, added = self._arrivals[0]
            try:
                message = await upload.stored() if upload else _read(transfer)
                sent = (await self._sender_for(message)).send([message], transaction)
            except BusError as error:
                if upload is not None:
                    upload.refuse(error)
                elif transaction is not None:
                    transaction.spoil(error)
                self._answer(transfer, error)
            else:
                sent.add_done_callback(partial(self._stored, transfer))
                if upload is not None:
                    sent.add_done_callback(upload.discard_if_refused)
            finally:
                added()
            self._arrivals.popleft()

    async def _sender_for(self, message: Incoming) -> EntitySender:
        """Raises BusError unless the message may go there, and fits."""
        peer = self._peer
        address, to_make = self._destination(message.data)
        if to_make is not None:
            await first_use.make(peer, address.path, to_make)
        entity = self._target(address)
        rights = SendRights(entity, peer.guard.find, peer.guard.refuse)
        rights.vouch(message)
        sender = EntitySender(peer.namespace, entity)
        sender.check([message])
        peer.authority.rates.admit(peer.guard.find, entity.path, 1)
        peer.skip_own_subscribers(entity, [message])
        return sender

    def _size_max_for(self, head: bytes) -> int:
        address, to_make = self._destination(head)
        return MESSAGE_KB_MAX * 1024 if to_make else self._target(address).message_bytes_max

    def _destination(self, head: bytes) -> _Destination:
        if self._node is not None:
            return _Destination(Address(self._node.path), None)
        message = _before_the_body(head)
        to = message.properties.to if message.properties else None
        if not to:
            text = "On a link without a target address, each message needs one in 'to'."
            raise BusError(Fault.ARGUMENT, text)
        address, number = read_address(to), message.annotations.get(_DESTINATION_TYPE)
        is_new = number in (0, 1) and first_use.is_to_be_made(self._peer, address)
        return _Destination(address, _KINDS[number == 1] if is_new else None)

    def _target(self, address: Address) -> Entity:
        self._peer.guard.require(address.node, Right.SEND)
        entity = self._peer.find_target(address.path)
        if address.management:
            raise BusError(Fault.NOT_ALLOWED, "A request to $management needs a link of its own.")
        if address.sub_queue or entity.kind is Kind.SUBSCRIPTION:
            raise not_a_target(entity)
        return entity

    def _stored(self, transfer: Transfer, sent: asyncio.Future[Any]) -> None:
        try:
            sent.result()
        except BusError as error:
            self._answer(transfer, error)
        else:
            self._answer(transfer, None)

    def _answer(self, transfer: Transfer, error: BusError | None) -> None:
        link = self._link
        outcome = ACCEPTED if error is None else rejected(error)
        settle_transfer(link, transfer, answer_to(transfer.state, outcome))
        self._peer.account.count_unstored(-_size_of(transfer))
        self._unanswered -= 1
        if link.credit + self._unanswered <= CREDIT // 2:
            link.grant(CREDIT - self._unanswered)


class _AddressedUpload(Upload):
    """Its first chunk has the address, so nothing is stored for a sender without the right."""

    def __init__(
        self,
        peer: Peer,
        transfer: Transfer,
        size_max_for: Callable[[bytes], int],
        received: Callable[[Upload], None],
    ) -> None:
        super().__init__(peer, transfer, 0, received)
        self._size_max_for = size_max_for

    def write(self, chunk: bytes) -> None:
        if not self._size:
            try:
                self._size_max = self._size_max_for(chunk)
            except BusError as error:
                self._error = error
        super().write(chunk)


def _read(transfer: Transfer) -> Incoming:
    if transfer.format != 0:
        raise BusError(Fault.NOT_IMPLEMENTED, "A batch needs a link with a target address.")
    return inspect(transfer.payload)


def _before_the_body(data: bytes) -> Message:
    """The sections up to the properties. `data` may be only the beginning of a message."""
    offset = code = 0
    with suppress(DecodeError):
        while code < PROPERTIES:
            previous = code
            code, _, offset = section_at(data, offset)
            if code <= previous or offset > 4 * PROPERTIES_BYTES_MAX:
                return Message()
        return Message.decode(data[:offset])
    return Message()


def _size_of(transfer: Transfer) -> int:
    return MESSAGE_BYTES + len(transfer.payload)
