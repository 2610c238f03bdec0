"""Azure Storage Queues. Their messages are bare text, so ids and properties need an envelope."""

import asyncio
import base64
import json
import math
import time
from collections.abc import Sequence
from typing import Any, Self

from azure.core.exceptions import HttpResponseError
from azure.storage.queue.aio import QueueClient
from pydantic import Field, model_validator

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
from trunkline.federation.credentials import Credential
from trunkline.federation.errors import Rejected
from trunkline.federation.history import record_hop
from trunkline.federation.message import Message
from trunkline.remote.backoff import Backoff

ENVELOPE_START = b'{"trunkline-envelope":'
ENVELOPE_VERSION = 1
TEXT_BYTES_MAX = 65_536
HIDDEN_S = 60
_PAGE_MAX = 32
_IDLE_POLL_S = 5
_FOR_EVER = -1  # otherwise the service deletes a message after a week


class StorageQueues(Connector):
    storage_queues: str = Field(repr=False)  # a connection string, or a URL with `credential`
    credential: Credential | None = None
    base64: bool = False  # Azure Functions writes and expects Base64
    envelope: bool = True

    @model_validator(mode="after")
    def _check_account(self) -> Self:
        if bool(self.credential) != self.storage_queues.startswith("https://"):
            raise ValueError("takes a connection string, or an https:// URL and a credential")
        self._client("queue")
        return self

    @property
    def identity(self) -> str:
        return str(self._client("queue").url).partition("?")[0]

    async def source(self, reading: Reading) -> Source:
        return _StorageSource(await self._open(reading.path), self.base64)

    async def target(self, path: str) -> Target:
        return _StorageTarget(await self._open(path), self)

    async def backlog(self, reading: Reading) -> int | None:
        async with self._client(reading.path) as client:
            return (await client.get_queue_properties()).approximate_message_count

    def _client(self, name: str) -> QueueClient:
        if self.credential:
            credential: Any = self.credential
            return QueueClient(self.storage_queues, name, credential, retry_total=0)
        return QueueClient.from_connection_string(self.storage_queues, name, retry_total=0)

    async def _open(self, name: str) -> QueueClient:
        client = self._client(name)
        try:
            await client.get_queue_properties()
        except BaseException as error:
            # A role that may only add or process messages is refused this, and may still work.
            if not (isinstance(error, HttpResponseError) and error.status_code == 403):
                await client.close()
                raise
        return client


class _StorageSource(PushedSource):
    def __init__(self, client: QueueClient, is_base64: bool) -> None:
        self._client = client
        self._is_base64 = is_base64
        super().__init__()
        self._receipts: dict[str, tuple[str, float]] = {}  # and when the message was last hidden
        self._changing = asyncio.Lock()  # hiding a message again voids its receipt
        self._wanted = 1
        self.spawn(self._poll())
        self.spawn(self._keep_hidden())

    async def receive(self, count_max: int) -> list[Delivery]:
        self._wanted = min(count_max, _PAGE_MAX)
        return await super().receive(count_max)

    async def complete(self, deliveries: Sequence[Delivery]) -> None:
        for at in range(0, len(deliveries), _PAGE_MAX):
            async with self._changing:
                ids = {each.receipt for each in deliveries[at : at + _PAGE_MAX]}
                await asyncio.gather(*map(self._delete, ids & self._receipts.keys()))

    async def close(self) -> None:
        await super().close()
        async with self._client:
            await asyncio.gather(*(self._hide(each, 0) for each in list(self._receipts)))

    async def _poll(self) -> None:
        idle = Backoff(_IDLE_POLL_S)
        while True:
            await self.emptied()
            page = self._client.receive_messages(
                messages_per_page=self._wanted,
                max_messages=self._wanted,
                visibility_timeout=HIDDEN_S,
            )
            async for found in page:
                self._receipts[found.id] = (str(found.pop_receipt), time.monotonic())
                self.put([self._delivery(found)])
                idle.reset()
            if not self._pushed:
                await idle.pause()

    def _delivery(self, found: Any) -> Delivery:
        text = (found.content or "").encode()
        problem = None
        try:
            message = _unwrap(base64.b64decode(text, validate=True) if self._is_base64 else text)
            message.amqp.encode()  # JSON can spell text that AMQP cannot carry
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            message = Message(text)
            problem = Rejected("Unreadable", f"Not Base64, or a broken envelope: {error}")
        message.message_id = message.message_id or found.id
        enqueued_ms = int(found.inserted_on.timestamp() * 1000)
        record_hop(message.properties, enqueued_ms, None)
        return Delivery(message, found.id, message.session_id, enqueued_ms, problem)

    async def _keep_hidden(self) -> None:
        while True:
            await asyncio.sleep(HIDDEN_S / 6)
            async with self._changing:
                due = time.monotonic() - HIDDEN_S / 3
                ids = [each for each, (_, since) in self._receipts.items() if since < due]
                await asyncio.gather(*(self._hide(each, HIDDEN_S) for each in ids))

    async def _hide(self, message_id: str, seconds: int) -> None:
        receipt = self._receipts[message_id][0]
        new = await self._client.update_message(message_id, receipt, visibility_timeout=seconds)
        self._receipts[message_id] = (str(new.pop_receipt), time.monotonic())

    async def _delete(self, message_id: str) -> None:
        await self._client.delete_message(message_id, self._receipts.pop(message_id)[0])


class _StorageTarget(Target):
    batch_count = 1

    def __init__(self, client: QueueClient, settings: StorageQueues) -> None:
        self._client = client
        self._settings = settings

    async def send(self, messages: Sequence[Message]) -> Failures:
        (message,) = messages
        ttl_ms = headers.time_to_live_ms(message)
        ttl_s = math.ceil(ttl_ms / 1000) if ttl_ms else _FOR_EVER
        await self._client.send_message(self._text(message), time_to_live=ttl_s)
        return {}

    async def close(self) -> None:
        await self._client.close()

    def _text(self, message: Message) -> str:
        raw = _wrap(message) if self._settings.envelope else message.body
        raw = base64.b64encode(raw) if self._settings.base64 else raw
        if len(raw) > TEXT_BYTES_MAX:
            raise Rejected(
                "TargetRefused", f"A storage queue takes {TEXT_BYTES_MAX} bytes at most."
            )
        text = raw.decode(errors="replace")
        # It travels in XML, which has no place for most control characters and rewrites \r.
        if text.encode() != raw or any(
            (c < " " and c not in "\t\n") or c in "\ufffe\uffff" for c in text
        ):
            raise Rejected("TargetRefused", "The body is not plain text: set base64 = true.")
        return text


def _wrap(message: Message) -> bytes:
    envelope = {"trunkline-envelope": ENVELOPE_VERSION, "headers": headers.to_headers(message)}
    try:
        envelope["text"] = message.body.decode()
    except UnicodeDecodeError:
        envelope["base64"] = base64.b64encode(message.body).decode()
    return json.dumps(envelope, separators=(",", ":")).encode()


def _unwrap(raw: bytes) -> Message:
    if not raw.startswith(ENVELOPE_START):
        return Message(raw)
    envelope = json.loads(raw)
    if envelope["trunkline-envelope"] != ENVELOPE_VERSION:
        raise ValueError("a newer Trunkline wrote it")
    body = envelope["text"].encode() if "text" in envelope else base64.b64decode(envelope["base64"])
    return headers.from_headers(body, envelope["headers"].items())
