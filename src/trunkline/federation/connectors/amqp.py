"""Any AMQP 1.0 broker, through our own client. Messages pass whole, bodies byte for byte."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, model_validator

from trunkline.amqp import message as sections
from trunkline.amqp.errors import DecodeError
from trunkline.federation.connectors import Connector, Delivery, Failures, Reading, Source, Target
from trunkline.federation.connectors.rounds import BATCH_COUNT, in_rounds
from trunkline.federation.connectors.tls import CaFile
from trunkline.federation.errors import Rejected
from trunkline.federation.history import record_hop
from trunkline.federation.message import Message
from trunkline.federation.splice import renewed
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.endpoint import Endpoint
from trunkline.remote.errors import Refused, RemoteError
from trunkline.remote.links import check
from trunkline.remote.received import Received
from trunkline.remote.receiver import RemoteReceiver
from trunkline.remote.sender import RemoteSender
from trunkline.servicebus import annotations
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.extensions import ORIGIN, SKIP_SUBSCRIPTIONS

IDLE_TIMEOUT_S = 20  # how soon a link that has gone silent is noticed
# Instructions to a broker. From a source they were obeyed already, or are a sender's forgery.
_SPENT = (
    ORIGIN,
    SKIP_SUBSCRIPTIONS,
    annotations.SCHEDULED_ENQUEUE_TIME,
    annotations.VIA_PARTITION_KEY,
)
_DROPPED = frozenset({*annotations.BROKER_OWNED, *_SPENT})
_MESSAGES_FAULT = (Fault.TOO_LARGE, Fault.NOT_ALLOWED, Fault.ARGUMENT, Fault.OUT_OF_RANGE)


class Amqp(Connector):
    """All that follows `endpoint/` is the broker's address."""

    amqp: str = Field(repr=False)
    ca_file: CaFile | None = None
    virtual_host: str | None = None
    _endpoint: Endpoint

    @model_validator(mode="after")
    def _read_url(self) -> Self:
        try:
            self._endpoint = Endpoint.from_url(self.amqp, self.ca_file, self.virtual_host)
        except BusError as error:
            raise ValueError(str(error)) from None
        return self

    async def source(self, reading: Reading) -> Source:
        connection = await RemoteConnection.open(self._endpoint, idle_timeout_s=IDLE_TIMEOUT_S)
        try:
            return _AmqpSource(connection, await connection.receiver(reading.path))
        except BaseException:
            await connection.close()
            raise

    async def target(self, path: str) -> Target:
        connection = await RemoteConnection.open(self._endpoint, idle_timeout_s=IDLE_TIMEOUT_S)
        try:
            return _AmqpTarget(connection, await connection.sender(path))
        except BaseException:
            await connection.close()
            raise


def read_delivery(received: Received, receipt: object) -> Delivery:
    """The source's own annotations stay on the message, for routes, until `encode`."""
    try:
        amqp = sections.Message.decode(received.payload)
    except DecodeError as error:
        problem = Rejected("Unreadable", str(error))
        return Delivery(Message(received.payload), receipt, problem=problem)
    amqp.header = renewed(amqp.header)
    amqp.delivery_annotations = {}
    facts = amqp.annotations
    for name in _SPENT:
        facts.pop(name, None)
    enqueued_ms = facts.get(annotations.ENQUEUED_TIME)
    if not (isinstance(enqueued_ms, int) and 0 <= enqueued_ms < 2**47):
        enqueued_ms = None
    record_hop(amqp.application_properties, enqueued_ms, facts.get(annotations.SEQUENCE_NUMBER))
    message = Message.from_amqp(amqp)
    return Delivery(message, receipt, message.session_id, enqueued_ms)


def encode(message: Message, origin: str | None = None, skip: list[str] | None = None) -> bytes:
    """`origin`, and with it the subscriptions to `skip`, are for a Trunkline target."""
    if spliced := message.spliced:
        return spliced.encode(origin, skip)
    amqp = message.amqp
    kept = {name: value for name, value in amqp.annotations.items() if name not in _DROPPED}
    if kept.get(annotations.PARTITION_KEY) == message.session_id:
        kept.pop(annotations.PARTITION_KEY, None)
    if origin is not None:
        kept[ORIGIN] = origin
        if skip:
            kept[SKIP_SUBSCRIPTIONS] = skip
    return sections.Message(
        amqp.header or sections.Header(True),
        {},
        kept,
        amqp.properties,
        amqp.application_properties,
        amqp.body,
        amqp.footer,
    ).encode()


def as_failure(error: RemoteError) -> Exception:
    """Rejected if the message is to blame, and not the state of the target."""
    if isinstance(error, Refused) and error.fault in _MESSAGES_FAULT:
        return Rejected("TargetRefused", error.description)
    return error


class _AmqpSource(Source):
    def __init__(self, connection: RemoteConnection, receiver: RemoteReceiver) -> None:
        self._connection = connection
        self._receiver = receiver
        self._held: dict[Received, None] = {}

    async def receive(self, count_max: int) -> list[Delivery]:
        self._receiver.prefetch = count_max
        received = await self._receiver.receive(count_max)
        self._held |= dict.fromkeys(received)
        return [read_delivery(each, each) for each in received]

    async def complete(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            del self._held[delivery.receipt]
        await check(self._receiver.complete([delivery.receipt for delivery in deliveries]))

    async def close(self) -> None:
        async with self._connection:
            await self._receiver.stop()
            self._receiver.release(list(self._held))
            await self._receiver.close()


class _AmqpTarget(Target):
    batch_count = BATCH_COUNT

    def __init__(self, connection: RemoteConnection, sender: RemoteSender) -> None:
        self._connection = connection
        self._sender = sender

    async def send(self, messages: Sequence[Message]) -> Failures:
        return await in_rounds(messages, self._send)

    async def close(self) -> None:
        await self._connection.close()

    async def _send(self, messages: list[Message]) -> list[Exception | None]:
        outcomes = await self._sender.send([encode(message) for message in messages])
        # A refusal without a reason reads as NOT_ALLOWED, and is how RabbitMQ says "full".
        return [e if e is None or e.fault is Fault.NOT_ALLOWED else as_failure(e) for e in outcomes]
