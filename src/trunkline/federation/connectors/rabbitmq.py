"""RabbitMQ over AMQP 0-9-1, with publisher confirms."""

import asyncio
import uuid
from collections.abc import Sequence
from typing import Any, Self
from weakref import WeakValueDictionary

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractIncomingMessage
from pydantic import Field, model_validator

from trunkline.federation.closing import on_failure
from trunkline.federation.connectors import (
    Connector,
    Delivery,
    Failures,
    Reading,
    Source,
    Target,
    headers,
)
from trunkline.federation.connectors.pushed import PushedSource
from trunkline.federation.connectors.rounds import BATCH_COUNT, in_rounds
from trunkline.federation.credentials import CaFile, trusting
from trunkline.federation.errors import Rejected, TryAgain
from trunkline.federation.history import record_hop
from trunkline.federation.message import Message
from trunkline.federation.splice import HEADER_TTL_MS_MAX

PREFETCH = 500
_SHORT_STRING_BYTES = 255
_HEADER_NAME_BYTES = 128  # the client library cuts longer names short
# Headers that AMQP 0-9-1 has a property for.
_NATIVE = {
    "content-type": "content_type",
    "content-encoding": "content_encoding",
    "sb-message-id": "message_id",
    "sb-correlation-id": "correlation_id",
    "sb-reply-to": "reply_to",
    "sb-subject": "type",
}


class RabbitMq(Connector):
    """A source is `endpoint/queue`. A target is that, or `endpoint/exchange/routing key`."""

    rabbitmq: str = Field(pattern=r"^amqps?://", repr=False)
    ca_file: CaFile | None = None
    # RabbitMQ closes the channel on a larger message, and does not say which one it was.
    message_bytes_max: int = 16 * 1024 * 1024

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if self.ca_file and not self.rabbitmq.startswith("amqps"):
            raise ValueError("ca_file needs an amqps:// URL")
        return self

    @property
    def identity(self) -> str:
        return self.rabbitmq.partition("//")[2].rpartition("@")[2].partition("?")[0].rstrip("/")

    async def source(self, reading: Reading) -> Source:
        connection = await self._connect()
        async with on_failure(connection.close):
            channel = await connection.channel()
            await channel.set_qos(prefetch_count=PREFETCH)
            source = _RabbitSource(connection, channel)
            await source.consume(reading.path)
        return source

    async def target(self, path: str) -> Target:
        connection = await self._connect()
        async with on_failure(connection.close):
            channel = await connection.channel(on_return_raises=True)
            name, slash, key = path.partition("/")
            if slash:
                return _RabbitTarget(self, connection, await channel.get_exchange(name), key)
            await channel.get_queue(name)
            return _RabbitTarget(self, connection, channel.default_exchange, name)

    async def backlog(self, reading: Reading) -> int | None:
        async with await self._connect() as connection:
            queue = await (await connection.channel()).get_queue(reading.path)
            return queue.declaration_result.message_count

    async def _connect(self) -> AbstractConnection:
        tls = trusting(self.ca_file) if self.rabbitmq.startswith("amqps") else None
        return await aio_pika.connect(self.rabbitmq, ssl_context=tls)


class _RabbitSource(PushedSource):
    def __init__(self, connection: AbstractConnection, channel: AbstractChannel) -> None:
        self._connection = connection
        self._channel = channel
        super().__init__()

    async def consume(self, name: str) -> None:
        def ended(*_: object) -> None:
            self.fail(TryAgain(f"RabbitMQ stopped delivering from {name}."))

        self._channel.close_callbacks.add(ended)
        (await self._channel.get_underlay_channel()).on_consumer_cancel_callbacks.add(ended)
        await (await self._channel.get_queue(name)).consume(self._arrived)

    async def complete(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            await delivery.receipt.ack()

    async def close(self) -> None:
        await self._connection.close()

    async def _arrived(self, incoming: AbstractIncomingMessage) -> None:
        native = [(header, getattr(incoming, name)) for header, name in _NATIVE.items()]
        message = headers.from_headers(incoming.body, [*incoming.headers.items(), *native])
        if isinstance(incoming.expiration, int | float) and incoming.expiration > 0:
            message.ttl_ms = min(round(incoming.expiration * 1000), HEADER_TTL_MS_MAX)
        enqueued_ms = int(incoming.timestamp.timestamp() * 1000) if incoming.timestamp else None
        record_hop(message.properties, enqueued_ms, None)
        self.put([Delivery(message, incoming, message.session_id, enqueued_ms)])


class _RabbitTarget(Target):
    batch_count = BATCH_COUNT

    def __init__(
        self, settings: RabbitMq, connection: AbstractConnection, exchange: Any, key: str
    ) -> None:
        self._settings = settings
        self._connection = connection
        self._exchange = exchange
        self._key = key
        self._mutexes: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def ended(self) -> bool:
        return bool(self._exchange.channel.is_closed)

    async def send(self, messages: Sequence[Message]) -> Failures:
        return await in_rounds(messages, lambda some: asyncio.gather(*map(self._publish, some)))

    async def close(self) -> None:
        await self._connection.close()

    async def _publish(self, message: Message) -> Exception | None:
        try:
            outgoing = self._outgoing(message)
            # RabbitMQ confirms a message that it returns, and the library matches a return to its
            # send by the message id alone. So no two with one id may be under way.
            async with self._mutexes.setdefault(str(outgoing.message_id), asyncio.Lock()):
                await self._exchange.publish(outgoing, self._key)
        except aio_pika.exceptions.DeliveryError:
            # The library's own text would quote the message.
            return TryAgain("RabbitMQ has no queue for a message, or the queue is full.")
        except Exception as error:
            return error
        return None

    def _outgoing(self, message: Message) -> aio_pika.Message:
        body = message.body
        if len(body) > self._settings.message_bytes_max:
            raise Rejected("TargetRefused", "The message is larger than message_bytes_max.")
        fields = headers.to_headers(message)
        if any(len(name.encode()) > _HEADER_NAME_BYTES for name in fields):
            raise Rejected("TargetRefused", "A property's name is too long for a header.")
        if "CC" in fields or "BCC" in fields:
            raise Rejected("TargetRefused", "RabbitMQ would take CC and BCC for routing keys.")
        native: dict[str, Any] = {
            name: str(fields.pop(header))
            for header, name in _NATIVE.items()
            if header in fields and len(str(fields[header]).encode()) <= _SHORT_STRING_BYTES
        }
        native["message_id"] = native.get("message_id") or uuid.uuid4().hex
        ttl_ms = headers.time_to_live_ms(message)
        # The client library writes floats in 32 bits, which would change an amount.
        table = {k: headers.text(v) if isinstance(v, float) else v for k, v in fields.items()}
        return aio_pika.Message(
            body,
            headers=table,
            delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
            expiration=ttl_ms and ttl_ms / 1000,
            **native,
        )
