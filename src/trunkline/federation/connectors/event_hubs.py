"""Event Hubs, and IoT Hub through its Event Hub-compatible endpoint."""

import asyncio
import json
import logging
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from typing import Any, ClassVar, Literal, Self

from azure.eventhub import EventData, parse_connection_string
from azure.eventhub.aio import EventHubConsumerClient, EventHubProducerClient
from azure.eventhub.amqp import AmqpMessageBodyType, AmqpMessageProperties
from pydantic import Field, model_validator

from trunkline.federation.closing import on_failure
from trunkline.federation.connectors import (
    Connector,
    Delivery,
    Failures,
    Memory,
    Reading,
    Role,
    Source,
    Target,
    headers,
)
from trunkline.federation.connectors.pushed import PushedSource
from trunkline.federation.connectors.streams import (
    Watermark,
    position_id,
    split_partition,
    with_sessions,
)
from trunkline.federation.credentials import CaFile, Credential
from trunkline.federation.errors import Rejected, TryAgain
from trunkline.federation.history import record_hop
from trunkline.federation.message import Message, as_id

CHECKPOINT_VERSION = 1
DEVICE_ID = "iothub-connection-device-id"
# Each header, and the AMQP property that holds it in an event.
_NATIVE = {
    "content-type": "content_type",
    "content-encoding": "content_encoding",
    "sb-message-id": "message_id",
    "sb-correlation-id": "correlation_id",
    "sb-subject": "subject",
    "sb-to": "to",
    "sb-reply-to": "reply_to",
    "sb-reply-to-session-id": "reply_to_group_id",
}

_log = logging.getLogger(__name__)


class EventHubs(Connector):
    needs_memory: ClassVar[bool] = True

    event_hubs: str = Field(repr=False)  # a connection string, or a host with `credential`
    credential: Credential | None = None
    group: str = "$Default"
    start: Literal["earliest", "latest"] = "earliest"
    ca_file: CaFile | None = None

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if bool(self.credential) == ("=" in self.event_hubs):
            raise ValueError("takes a connection string, or a host name and a credential")
        if not self.credential:
            parse_connection_string(self.event_hubs)
        return self

    def check(self, path: str, role: Role) -> None:
        if not self._hub(path):
            raise ValueError("must be endpoint/hub, since the connection string has no EntityPath")

    @property
    def identity(self) -> str:
        if self.credential:
            return self.event_hubs
        parsed = parse_connection_string(self.event_hubs)
        return "/".join(filter(None, [parsed.fully_qualified_namespace, parsed.eventhub_name]))

    async def source(self, reading: Reading) -> Source:
        assert reading.memory
        client = self._client(EventHubConsumerClient, reading.path, consumer_group=self.group)
        async with on_failure(client.close):
            done = _read_checkpoint(reading.memory)
            for each, (first, last) in (await _extents(client, reading.path)).items():
                done.setdefault(each, last if self.start == "latest" else first - 1)
                if done[each] > last:
                    fields = {"stream": reading.path, "partition": each}
                    _log.error("stream.recreated", extra=fields)
                    done[each] = -1
                elif done[each] < first - 1:
                    missed = first - 1 - done[each]
                    gap = {"stream": reading.path, "count": missed}
                    _log.error("stream.expired_unread", extra=gap)
            namespace = self.identity.partition("/")[0].lower()
            source = _HubSource(client, namespace, self._hub(reading.path), reading, done)
            await source.start()
        return source

    async def target(self, path: str) -> Target:
        client = self._client(EventHubProducerClient, path)
        async with on_failure(client.close):
            await client.create_batch()  # opens the link
        return _HubTarget(client, split_partition(path)[1])

    async def backlog(self, reading: Reading) -> int | None:
        if reading.memory is None:
            return None  # only the runner that reads knows how far it is
        done = _read_checkpoint(reading.memory)
        client = self._client(EventHubConsumerClient, reading.path, consumer_group=self.group)
        async with client:
            extents = await _extents(client, reading.path)
        return sum(
            max(0, last - max(done.get(each, -1), first - 1))
            for each, (first, last) in extents.items()
        )

    def _hub(self, path: str) -> str:
        named = None if self.credential else parse_connection_string(self.event_hubs).eventhub_name
        return split_partition(path)[0] or named or ""

    def _client(self, kind: Any, path: str, **options: Any) -> Any:
        options |= {"eventhub_name": self._hub(path), "retry_total": 0}
        if self.ca_file:
            options["connection_verify"] = str(self.ca_file)
        if self.credential:
            return kind(self.event_hubs, credential=self.credential, **options)
        return kind.from_connection_string(self.event_hubs, **options)


def _read_checkpoint(memory: Memory) -> dict[str, int]:
    """The last sequence number that is done, in each partition."""
    if not memory.state:
        return {}
    saved = json.loads(memory.state)
    if saved["version"] != CHECKPOINT_VERSION:
        raise TryAgain("A newer Trunkline wrote this task's checkpoint.")
    return dict(saved["done"])


async def _extents(client: Any, path: str) -> dict[str, tuple[int, int]]:
    """The first and last sequence number of each partition that `path` covers."""
    chosen = split_partition(path)[1]
    ids = [each for each in await client.get_partition_ids() if chosen in (None, each)]
    if not ids:
        raise TryAgain(f"The hub has no partition {chosen}.")
    return {
        each["id"]: (
            max(0, each["beginning_sequence_number"]),
            each["last_enqueued_sequence_number"],
        )
        for each in await asyncio.gather(*map(client.get_partition_properties, ids))
    }


class _HubSource(PushedSource):
    _RECOUNT_EVERY_S = 60

    def __init__(
        self, client: Any, namespace: str, hub: str, reading: Reading, done: dict[str, int]
    ) -> None:
        self._namespace = namespace
        self._client = client
        self._hub = hub
        self._reading = reading
        self._done = done
        self._marks: dict[str, Watermark] = defaultdict(Watermark)
        super().__init__()

    async def start(self) -> None:
        await self._save()
        for partition in self._done:
            self.spawn(self._read(partition))
        if split_partition(self._reading.path)[1] is None:
            self.spawn(self._read_new_partitions())

    async def receive(self, count_max: int) -> list[Delivery]:
        deliveries = await super().receive(count_max)
        return with_sessions(deliveries) if self._reading.needs_sessions else deliveries

    async def complete(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            partition, sequence_number = delivery.receipt
            self._marks[partition].finish(sequence_number)
        self._done |= {p: m.position for p, m in self._marks.items() if m.position is not None}
        await self._save()

    async def close(self) -> None:
        await self._client.close()
        await super().close()

    async def _save(self) -> None:
        assert self._reading.memory
        checkpoint = {"version": CHECKPOINT_VERSION, "done": self._done}
        await self._reading.memory.save(json.dumps(checkpoint).encode())

    async def _read(self, partition: str) -> None:
        async def arrived(_: object, events: list[EventData]) -> None:
            for event in events:
                self._marks[partition].take(event.sequence_number or 0)
            self.put([_delivery(event, self._namespace, self._hub, partition) for event in events])
            await self.emptied()

        async def failed(_: object, error: Exception) -> None:
            self.fail(error)

        done = self._done.setdefault(partition, -1)
        await self._client.receive_batch(
            arrived,
            on_error=failed,
            partition_id=partition,
            starting_position=done if done >= 0 else "-1",
        )

    async def _read_new_partitions(self) -> None:
        while True:
            await asyncio.sleep(self._RECOUNT_EVERY_S)
            for partition in set(await self._client.get_partition_ids()) - self._done.keys():
                self.spawn(self._read(partition))


def _delivery(event: EventData, namespace: str, hub: str, partition: str) -> Delivery:
    raw = event.raw_amqp_message
    # The SDK gives every AMQP string as bytes, names included.
    annotations = {headers.plain(name): value for name, value in (raw.annotations or {}).items()}
    fields = [(headers.plain(name), value) for name, value in event.properties.items()]
    fields += [(name, value) for name, value in annotations.items() if name.startswith("iothub-")]
    fields += [(header, getattr(raw.properties, name, None)) for header, name in _NATIVE.items()]
    if raw.body_type is AmqpMessageBodyType.DATA:
        body = b"".join(raw.body)
    elif isinstance(raw.body, bytes):
        body = raw.body
    else:
        body = json.dumps(_decoded(raw.body)).encode()
    message = headers.from_headers(body, fields)
    partition_path = f"{hub}/{partition}"
    enqueued_ms = annotations.get("x-opt-enqueued-time")
    message.message_id = message.message_id or position_id(
        namespace, partition_path, event.sequence_number, body, enqueued_ms
    )
    if key := annotations.get(DEVICE_ID) or event.partition_key:
        message.session_id = as_id(key)
    record_hop(message.properties, enqueued_ms, event.sequence_number, event.offset)
    return Delivery(message, (partition, event.sequence_number or 0), partition_path, enqueued_ms)


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(_decoded(key)): _decoded(item) for key, item in value.items()}
    if hasattr(value, "__iter__") and not isinstance(value, bytes | str):
        return [_decoded(item) for item in value]
    return headers.plain(value)


class _HubTarget(Target):
    def __init__(self, client: Any, partition: str | None) -> None:
        self._client = client
        self._partition = partition

    async def send(self, messages: Sequence[Message]) -> Failures:
        by_key: dict[str | None, list[int]] = defaultdict(list)
        for index, message in enumerate(messages):
            by_key[message.key if self._partition is None else None].append(index)
        unsent = set(range(len(messages)))
        failures: dict[int, Exception] = {}
        try:
            for key, indexes in by_key.items():
                async for batch, inside in self._batches(key, indexes, messages, failures):
                    await self._client.send_batch(batch)
                    unsent.difference_update(inside)
        except Exception as error:
            return dict.fromkeys(unsent, error) | failures
        return failures

    async def close(self) -> None:
        await self._client.close()

    async def _batches(
        self,
        key: str | None,
        indexes: list[int],
        messages: Sequence[Message],
        failures: dict[int, Exception],
    ) -> AsyncIterator[tuple[Any, list[int]]]:
        waiting = deque(indexes)
        while waiting:
            batch = await self._client.create_batch(partition_id=self._partition, partition_key=key)
            inside: list[int] = []
            while waiting:
                try:
                    if _fits(batch, _event(messages[waiting[0]])):
                        inside.append(waiting.popleft())
                    elif inside:
                        break
                    else:
                        raise Rejected("TargetRefused", "The message is too large for the hub.")
                except Rejected as why:
                    failures[waiting.popleft()] = why
            yield batch, inside


def _fits(batch: Any, event: EventData) -> bool:
    """Adds the event if it does."""
    try:
        batch.add(event)
    except ValueError:
        return False
    return True


def _event(message: Message) -> EventData:
    event = EventData(message.body)
    fields: dict[Any, Any] = headers.to_headers(message)
    native = {name: str(fields.pop(header)) for header, name in _NATIVE.items() if header in fields}
    event.raw_amqp_message.properties = AmqpMessageProperties(**native)  # type: ignore[no-untyped-call]
    event.properties = fields
    return event
