"""Sends to a queue or topic in batches, which the broker stores whole or not at all."""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from trunkline.federation.connectors import Refusals, Target
from trunkline.federation.connectors.amqp import as_refusal, encode
from trunkline.federation.errors import Rejected
from trunkline.federation.message import Message
from trunkline.remote.sender import RemoteSender
from trunkline.servicebus.extensions import ORIGIN, SKIP_SUBSCRIPTIONS

_SECTION_BYTES = 8  # around each message in a batch
_ENVELOPE_BYTES = 2048  # the batch repeats its first message's keys

Numbered = list[tuple[int, bytes]]


class BusTarget(Target):
    def __init__(
        self, sender: RemoteSender, *, partitioned: bool, extended: bool, needs_origin: bool
    ) -> None:
        self._sender = sender
        self._partitioned = partitioned
        self._extended = extended
        self._needs_origin = needs_origin
        self._room = (sender.batch_bytes_max or self.batch_bytes) - _ENVELOPE_BYTES
        self.batch_bytes = min(self._room, self.batch_bytes)

    async def send(self, messages: Sequence[Message]) -> Refusals:
        # A batch goes to one partition, which the key chooses. Without a key the origin does, so
        # that a repeat meets its original: those messages cannot share a batch.
        groups: dict[Hashable, Numbered] = defaultdict(list)
        for index, message in enumerate(messages):
            key = message.key if self._partitioned else "all"
            groups[key].append((index, encode(message, self._instructions(message))))
        refusals: dict[int, Rejected] = {}
        loose = groups.pop(None, [])
        work = [self._send_in_order(group, refusals) for group in groups.values()]
        for result in await asyncio.gather(
            self._send_each(loose, refusals), *work, return_exceptions=True
        ):
            if result is not None:
                raise result
        return refusals

    async def close(self) -> None:
        await self._sender.close()

    def _instructions(self, message: Message) -> dict[str, object]:
        if not self._extended:
            return {}
        instructions: dict[str, object] = {}
        if message.origin or self._needs_origin:
            instructions[ORIGIN] = message.origin or uuid.uuid4().hex
        if skip := message.amqp.annotations.get(SKIP_SUBSCRIPTIONS):
            instructions[SKIP_SUBSCRIPTIONS] = skip
        return instructions

    async def _send_in_order(self, group: Numbered, refusals: dict[int, Rejected]) -> None:
        for batch in self._batches(group):
            await self._send_batch(batch, refusals)

    async def _send_batch(self, batch: Numbered, refusals: dict[int, Rejected]) -> None:
        if len(batch) == 1:
            await self._send_each(batch, refusals)
            return
        (error,) = await self._sender.send_batch([encoded for _, encoded in batch])
        if error and as_refusal(error):
            # One of them is to blame. Halving finds it, and keeps the others in order.
            await self._send_batch(batch[: len(batch) // 2], refusals)
            await self._send_batch(batch[len(batch) // 2 :], refusals)

    async def _send_each(self, group: Numbered, refusals: dict[int, Rejected]) -> None:
        if group:
            outcomes = await self._sender.send([encoded for _, encoded in group])
            for (index, _), error in zip(group, outcomes, strict=True):
                if error:
                    refusals[index] = as_refusal(error)

    def _batches(self, group: Numbered) -> Iterator[Numbered]:
        start = size = 0
        for at, (_, encoded) in enumerate(group):
            size += len(encoded) + _SECTION_BYTES
            if size > self._room and at > start:
                yield group[start:at]
                start, size = at, len(encoded) + _SECTION_BYTES
        yield group[start:]
