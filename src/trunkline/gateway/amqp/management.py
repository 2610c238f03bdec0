"""An entity's `$management` node."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from uuid import UUID

from trunkline.amqp.message import Message
from trunkline.amqp.types import Array, Int, Symbol, Timestamp
from trunkline.gateway import refusals
from trunkline.gateway.amqp import catalogue_items, migration
from trunkline.gateway.amqp.arguments import Arguments
from trunkline.gateway.amqp.holders import holder_of
from trunkline.gateway.amqp.outcomes import properties_of
from trunkline.gateway.amqp.peer import Peer
from trunkline.gateway.amqp.replies import LargeMessage, Reply, StoredBody
from trunkline.gateway.amqp.request_decoding import Request
from trunkline.gateway.memory.accounts import Reservation
from trunkline.gateway.memory.limits import WORKING_BYTES_MAX
from trunkline.gateway.send_rights import SendRights
from trunkline.model.admin.editor import Editor
from trunkline.model.commands import REPLY_BYTES_MAX, SessionLock, Verdict
from trunkline.model.kept import completer_text
from trunkline.model.large_bodies import INLINE_BYTES_MAX, READ_BYTES, DamagedBody
from trunkline.model.messages.incoming import TIME_MS_MAX, Incoming, check_key, inspect
from trunkline.model.messages.provenance import read_provenance
from trunkline.model.messages.rendering import ReceivedMessage
from trunkline.model.refusals import session_lock_lost, sessions_not_required
from trunkline.routing.entity_requests import EntityRequests
from trunkline.routing.transaction import Transaction
from trunkline.servicebus import extensions
from trunkline.servicebus import management as names
from trunkline.servicebus.addresses import Address
from trunkline.servicebus.annotations import (
    DEAD_LETTER_DESCRIPTION,
    DEAD_LETTER_REASON,
    OMITTED_BODY_SIZE,
    is_assigned_key,
)
from trunkline.servicebus.entities import Kind, Right
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.message_json import time_text
from trunkline.servicebus.migration import OPERATION as MIGRATE
from trunkline.servicebus.rule_encoding import decode_add_rule, encode_rule_entry

CREDIT = 2000
_BYTES_PER_TURN = 16 * 1024

Result = dict[str, Any] | None  # None is answered with 204

_VERDICTS = {
    "completed": Verdict.COMPLETE,
    "abandoned": Verdict.ABANDON,
    "defered": Verdict.DEFER,  # Azure's spelling
    "suspended": Verdict.DEAD_LETTER,
}
# A rollback would not undo these. Reads, renewals and receiving take effect at once, as on Azure.
_IRREVERSIBLE = (
    names.BATCH_DELETE,
    names.ADD_RULE,
    names.REMOVE_RULE,
    extensions.CATALOGUE,
    MIGRATE,
)


async def serve(
    peer: Peer, address: Address, request: Request, transaction: Transaction | None
) -> Reply:
    return await answer(_run(peer, address, request, transaction), transaction)


async def answer(work: Awaitable[Result], transaction: Transaction | None) -> Reply:
    try:
        result = await work
    except BusError as error:
        if transaction is not None:
            transaction.spoil(error)
        refusals.count(error.fault)
        condition = Symbol(error.fault.condition)
        status = _status(error.fault.status, error.description)
        # The Go SDK reads the second spelling for batch delete.
        status |= {names.ERROR_CONDITION: condition, names.CBS_ERROR_CONDITION: condition}
        return Reply(status, {})
    return Reply(_status(204, "No Content") if result is None else _status(200, "OK"), result or {})


def _status(code: int, description: str) -> dict[str, Any]:
    return {names.STATUS_CODE: Int(code), names.STATUS_DESCRIPTION: description}


async def _run(
    peer: Peer, address: Address, request: Request, transaction: Transaction | None
) -> Result:
    name = str(request.application_properties.get(names.OPERATION))
    if name not in _OPERATIONS:
        raise BusError(Fault.NOT_IMPLEMENTED, f"The operation '{name[:80]}' is unknown.")
    right, operation = _OPERATIONS[name]
    peer.guard.require(address.node, right)
    if transaction is not None and name in _IRREVERSIBLE:
        raise BusError(Fault.NOT_ALLOWED, f"'{name}' cannot be part of a transaction.")
    arguments = Arguments(request.body())
    return await operation(_Call(peer, address, arguments, transaction, request.reply_room))


class _SetAside(BusError):
    """A message's large body was found damaged, and its broker knows."""


class _Call:
    def __init__(
        self,
        peer: Peer,
        address: Address,
        arguments: Arguments,
        transaction: Transaction | None,
        reply_room: Reservation,
    ) -> None:
        self._peer = peer
        self._namespace = peer.namespace
        self._entity = peer.find(address.path)
        self._has_sessions = self._entity.description.requires_session and not address.sub_queue
        self._address = address
        self._arguments = arguments
        self._requests = EntityRequests(
            peer.namespace, self._entity, address.sub_queue, transaction
        )
        self._reply_room = reply_room

    async def schedule(self) -> Result:
        rights = self._send_rights()
        messages = []
        unbroken_bytes = 0
        for item in map(Arguments, self._arguments.items("messages", dict)):
            message = item.values.get("message")
            if not isinstance(message, Incoming):  # a large one is stored already
                message = inspect(item.required("message", bytes))
                unbroken_bytes += len(message.data)
            if unbroken_bytes > _BYTES_PER_TURN:
                unbroken_bytes = 0
                await self._peer.next_turn()
            _check_keys(item, message)
            messages.append(message)
        for message in messages:
            rights.vouch(message)
        self._peer.authority.rates.admit(self._peer.guard.find, self._entity.path, len(messages))
        return {"sequence-numbers": Array(int, await self._requests.schedule(messages))}

    async def cancel(self) -> Result:
        self._check_main_queue()
        if self._entity.kind is Kind.SUBSCRIPTION:
            # A rule's action scheduled these copies, so Send must not suffice to delete them.
            self._peer.guard.require(self._address.node, Right.LISTEN)
        await self._requests.cancel(self._arguments.sequence_numbers())
        return {}

    async def peek(self) -> Result:
        await self._reply_room.grow(REPLY_BYTES_MAX + READ_BYTES)
        messages: Sequence[bytes | LargeMessage]
        first = self._arguments.integer("from-sequence-number")
        count = self._arguments.integer("message-count", least=1)
        omits_bodies = self._arguments.optional("omit-message-body", bool)
        while True:
            deliveries = await self._requests.peek(first, count, self._session_id())
            try:
                if omits_bodies:
                    messages = [_without_body(delivery) for delivery in deliveries]
                else:
                    messages = await self._whole(deliveries)
                break
            except _SetAside:
                continue  # it is out of the way now
        return {"messages": [{"message": message} for message in messages]} if messages else None

    async def receive_deferred(self) -> Result:
        mode = self._arguments.integer("receiver-settle-mode", 1)
        if mode not in (0, 1):
            raise BusError(Fault.OUT_OF_RANGE, "'receiver-settle-mode' must be 0 or 1.")
        consume = mode == 0
        sequences = self._arguments.sequence_numbers()
        message_bytes_max = self._namespace.catalogue.root_of(self._entity).message_bytes_max
        each_max = min(message_bytes_max, INLINE_BYTES_MAX)
        await self._reply_room.grow(min(len(sequences) * each_max + READ_BYTES, WORKING_BYTES_MAX))
        if consume and message_bytes_max > INLINE_BYTES_MAX:
            await self._check_large_bodies(sequences)
        lock, by = self._lock_if_needed(), completer_text(holder_of(self._peer))
        deliveries = await self._requests.take_deferred(sequences, consume, lock, by)
        items: list[dict[str, Any]] = [{"message": data} for data in await self._whole(deliveries)]
        if not consume:
            self._namespace.holders.note([each.token for each in deliveries], holder_of(self._peer))
            for item, delivery in zip(items, deliveries, strict=True):
                item["lock-token"] = UUID(bytes_le=delivery.token)
        return {"messages": items}

    async def settle(self) -> Result:
        arguments = self._arguments
        verdict = _VERDICTS.get(arguments.required("disposition-status", str))
        if verdict is None:
            raise BusError(Fault.ARGUMENT, f"'disposition-status' must be in {list(_VERDICTS)}.")
        properties = properties_of(arguments.optional("properties-to-modify", dict) or {})
        if verdict is Verdict.DEAD_LETTER:
            properties |= properties_of(
                {
                    DEAD_LETTER_REASON: arguments.optional("deadletter-reason", str),
                    DEAD_LETTER_DESCRIPTION: arguments.optional("deadletter-description", str),
                }
            )
        by = completer_text(holder_of(self._peer))
        await self._requests.settle(arguments.lock_tokens(), verdict, properties, by)
        return {}

    async def renew(self) -> Result:
        ends_ms = await self._requests.renew(self._arguments.lock_tokens())
        return {"expirations": Array(Timestamp, ends_ms)}

    async def delete_batch(self) -> Result:
        """This is how an SDK purges."""
        most = self._arguments.integer("message-count", least=1)
        until_ms = self._arguments.integer("enqueued-time-utc", TIME_MS_MAX)
        lock, actor = (
            self._lock_if_needed(),
            self._peer.guard.actor(self._address.node, Right.LISTEN),
        )
        asked = {"from": self._address.node, "at_most": most, "until": time_text(until_ms)}
        if lock:
            asked["session"] = lock.session
        trail = self._namespace.administration.trail
        async with trail.operation(
            actor, "purge", self._entity.path, asked, urgent=True
        ) as outcome:
            outcome["count"] = count = await self._requests.delete_batch(most, until_ms, lock)
        return {"message-count": Int(count)} if count else None

    async def renew_session(self) -> Result:
        return {"expiration": Timestamp(await self._requests.renew_session(self._lock()))}

    async def get_session_state(self) -> Result:
        await self._reply_room.grow(REPLY_BYTES_MAX)
        return {"session-state": await self._requests.session_state(self._lock()) or None}

    async def set_session_state(self) -> Result:
        # The Go SDK clears the state with an empty binary.
        state = self._arguments.optional("session-state", bytes) or None
        await self._requests.set_session_state(self._lock(), state)
        return {}

    async def list_sessions(self) -> Result:
        updated_ms = self._arguments.integer("last-updated-time", TIME_MS_MAX)
        # SDKs ask for the sessions in use with the latest time that they can express.
        updated_after_ms = None if updated_ms >= TIME_MS_MAX - 1000 else updated_ms
        skip = self._arguments.integer("skip", 0, least=0)
        top = self._arguments.integer("top", 100, least=1)

        # Paging resumes after the last id of the previous page, so it does not get slower.
        listing = (self._entity.id, updated_after_ms)
        position, after = self._peer.session_listings.pop(listing, (0, None))
        if position > skip:
            position, after = 0, None
        ids: list[str] = []
        while position <= skip:
            count = top if position == skip else skip - position
            page = await self._requests.sessions(after, count, updated_after_ms)
            if not page:
                return None
            ids = page if position == skip else []
            position, after = position + len(page), page[-1]
        self._peer.session_listings = {listing: (position, after)}
        return {"sessions-ids": Array(str, ids), "skip": Int(position)}

    async def add_rule(self) -> Result:
        rule = decode_add_rule(self._arguments.values)
        await self._editor().add_rule(self._subscription(), rule)
        return {}

    async def remove_rule(self) -> Result:
        name = self._arguments.required("rule-name", str)
        await self._editor().remove_rule(self._subscription(), name)
        return {}

    async def list_rules(self) -> Result:
        self._subscription()
        skip = self._arguments.integer("skip", 0, least=0)
        top = self._arguments.integer("top", 100, least=0)
        rules = sorted(self._entity.rules, key=lambda rule: rule.name.lower())[skip : skip + top]
        return {"rules": [encode_rule_entry(rule) for rule in rules]}

    async def catalogue(self) -> Result:
        await self._reply_room.grow(REPLY_BYTES_MAX)
        document = self._arguments.required("json", bytes)
        return {"json": await catalogue_items.serve(self._peer, self._entity, document)}

    async def migrate(self) -> Result:
        self._check_main_queue()
        await self._reply_room.grow(READ_BYTES)
        return await migration.serve(self._peer, self._entity, self._arguments)

    async def recall(self) -> Result:
        origin = str(self._arguments.required(extensions.ORIGIN, str))
        check_key("origin", origin, extensions.ORIGIN_LENGTH_MAX)
        provenance = read_provenance(origin, self._arguments.values)
        rights = self._send_rights()
        provenance.sender = rights.sender()
        return {"recalled": await self._requests.recall(provenance)}

    async def _check_large_bodies(self, sequences: list[int]) -> None:
        """Finds damage before the messages are deleted: a failed reply would lose them all."""
        for sequence in dict.fromkeys(sequences):
            peeked = await self._requests.peek(min(sequence, 1 << 62), 1, self._session_id())
            await self._whole([each for each in peeked if each.sequence == sequence])

    async def _whole(self, deliveries: list[ReceivedMessage]) -> list[bytes | LargeMessage]:
        messages: list[bytes | LargeMessage] = []
        for each in deliveries:
            if each.payload is None:
                messages.append(each.data)
            else:
                try:
                    size = await self._namespace.large_bodies.measure(each.payload)
                except DamagedBody as error:
                    if await self._namespace.report_damage(self._entity, each.sequence):
                        raise _SetAside(error.fault, f"{error} It is set aside.") from None
                    raise
                messages.append(LargeMessage(each.data, StoredBody(each.payload, size)))
        return messages

    def _send_rights(self) -> SendRights:
        guard = self._peer.guard
        return SendRights(self._entity, guard.find, guard.refuse)

    def _editor(self) -> Editor:
        actor = self._peer.guard.actor(self._address.node, Right.LISTEN)
        return self._namespace.administration.by(actor)

    def _session_id(self) -> str | None:
        session = self._arguments.optional("session-id", str)
        check_key("session id", session)
        if session and not self._has_sessions:
            raise sessions_not_required(self._address.node)
        return str(session) if session is not None and self._has_sessions else None

    def _lock(self) -> SessionLock:
        """Only the connection that holds a session may act on it."""
        session = self._arguments.required("session-id", str)
        lock = self._peer.sessions.get((self._entity.id, session))
        if lock is None:
            raise session_lock_lost()
        return lock

    def _lock_if_needed(self) -> SessionLock | None:
        return self._lock() if self._session_id() is not None else None

    def _check_main_queue(self) -> None:
        if self._address.sub_queue:
            raise BusError(Fault.NOT_ALLOWED, "A dead-letter queue does not have this operation.")

    def _subscription(self) -> str:
        self._check_main_queue()
        if self._entity.kind is not Kind.SUBSCRIPTION:
            raise BusError(Fault.NOT_ALLOWED, f"'{self._entity.path}' is not a subscription.")
        return self._entity.path


def _check_keys(item: Arguments, message: Incoming) -> None:
    """A request repeats its messages' keys, and only those in the message count."""
    for name, own in [
        ("session-id", message.session),
        ("partition-key", message.partition_key),
        ("via-partition-key", message.via_partition_key),
    ]:
        given = item.values.get(name)
        given = given.decode(errors="replace") if isinstance(given, bytes) else given
        if given and given not in (own, message.session) and not is_assigned_key(given):
            raise BusError(Fault.ARGUMENT, f"'{name}' differs from that of the message.")


def _without_body(delivery: ReceivedMessage) -> bytes:
    message = Message.decode(delivery.data)
    if delivery.payload is None:
        message.delivery_annotations[OMITTED_BODY_SIZE] = len(message.body)
    message.body = b""
    return message.encode()


_OPERATIONS: dict[str, tuple[Right, Callable[[_Call], Awaitable[Result]]]] = {
    names.SCHEDULE: (Right.SEND, _Call.schedule),
    names.CANCEL_SCHEDULED: (Right.SEND, _Call.cancel),
    names.PEEK: (Right.LISTEN, _Call.peek),
    names.RECEIVE_BY_SEQUENCE_NUMBER: (Right.LISTEN, _Call.receive_deferred),
    names.UPDATE_DISPOSITION: (Right.LISTEN, _Call.settle),
    names.RENEW_LOCK: (Right.LISTEN, _Call.renew),
    names.BATCH_DELETE: (Right.LISTEN, _Call.delete_batch),
    names.RENEW_SESSION_LOCK: (Right.LISTEN, _Call.renew_session),
    names.GET_SESSION_STATE: (Right.LISTEN, _Call.get_session_state),
    names.SET_SESSION_STATE: (Right.LISTEN, _Call.set_session_state),
    names.GET_SESSIONS: (Right.LISTEN, _Call.list_sessions),
    names.ADD_RULE: (Right.LISTEN, _Call.add_rule),
    names.REMOVE_RULE: (Right.LISTEN, _Call.remove_rule),
    names.ENUMERATE_RULES: (Right.LISTEN, _Call.list_rules),
    MIGRATE: (Right.MANAGE, _Call.migrate),
    extensions.RECALL: (Right.SEND, _Call.recall),
    extensions.CATALOGUE: (Right.MANAGE, _Call.catalogue),
}
