"""Sends to a queue or topic in batches, which the broker stores whole or not at all."""

import asyncio
import uuid
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from trunkline.amqp.message import data_body
from trunkline.federation.connectors import Failures, Target
from trunkline.federation.connectors.amqp_messages import as_failure, encode
from trunkline.federation.connectors.servicebus_witness import Witness
from trunkline.federation.errors import Rejected, Throttled, TryAgain, asked_pause_s
from trunkline.federation.message import Message
from trunkline.remote.errors import RemoteError
from trunkline.remote.links import Outcomes
from trunkline.remote.sender import RemoteSender
from trunkline.servicebus import extensions
from trunkline.servicebus.errors import Fault
from trunkline.servicebus.management import BATCH_FORMAT
from trunkline.servicebus.positions import pack_position

_BATCH_BYTES_MAX = 1024 * 1024  # on any tier, however large a single message may be
_SECTION_BYTES = 8  # around each message in a batch
_ENVELOPE_BYTES = 2048  # the batch repeats its first message's keys

Numbered = list[tuple[int, bytes]]


class BusTarget(Target):
    def __init__(
        self,
        sender: RemoteSender,
        attach: Callable[[dict[str, Any]], Awaitable[RemoteSender]],
        witness: Witness,
        *,
        partitioned: bool,
        extended: bool,
        positions: bool,
        direct: bool,
        skip: list[str] | None,
    ) -> None:
        """`attach` gives another link to the same entity, with those properties."""
        self._sender = sender
        self._attach = attach
        self.witness = witness
        self._partitioned = partitioned
        self._extended = extended
        self._positions = positions
        self._skip = skip
        # Only a send with an origin may go straight to a subscription, or pass one by.
        self._needs_origin = direct or bool(skip)
        limit = min(sender.batch_bytes_max or self.batch_bytes, _BATCH_BYTES_MAX)
        self.batch_bytes = limit - _ENVELOPE_BYTES

    @property
    def ended(self) -> bool:
        return self._sender.link.ended

    async def in_order(self) -> Target:
        if not self._positions:
            return self
        line = await self.attach_in_order()
        if line.properties.get(extensions.IN_ORDER):
            return _OrderedTarget(self, line)
        await line.close()
        return self

    async def attach_in_order(self) -> RemoteSender:
        return await self._attach({extensions.IN_ORDER: True})

    async def send(self, messages: Sequence[Message]) -> Failures:
        loose, groups = self.arrange(messages)
        failures: dict[int, Exception] = {}
        in_order = [self._send_in_order(batches, failures) for batches in groups]
        await asyncio.gather(self._send_each(loose, failures), *in_order)
        if len(messages) - 1 not in failures:
            self.witness.note(messages[-1])
        return failures

    def arrange(self, messages: Sequence[Message]) -> tuple[Numbered, list[Iterator[Numbered]]]:
        """The messages that go singly, and for each key of the others their batches."""
        # A batch goes to one partition, which the key chooses. Without a key the origin does, so
        # that a repeat meets its original: those messages cannot share a batch.
        groups: dict[Hashable, Numbered] = defaultdict(list)
        growth = 0
        for index, message in enumerate(messages):
            encoded = encode(message, self._extensions(message))
            growth = max(growth, len(encoded) - message.size)
            groups[message.key if self._partitioned else "all"].append((index, encoded))
        # So that the next send fits in one batch: a few messages too many cost a round trip.
        self.framing_bytes = growth + _SECTION_BYTES
        return groups.pop(None, []), [self._batches(each) for each in groups.values()]

    async def close(self) -> None:
        await self._sender.close()

    def _extensions(self, message: Message) -> dict[str, Any]:
        if not self._extended:
            return {}
        needs_origin = self._needs_origin or message.repeats_id
        origin = message.origin or (uuid.uuid4().hex if needs_origin else None)
        if origin is None:
            return {}
        annotations: dict[str, Any] = {extensions.ORIGIN: origin}
        if self._skip:
            annotations[extensions.SKIP_SUBSCRIPTIONS] = self._skip
        if self._positions and message.position:
            annotations[extensions.POSITION] = pack_position(message.position)
        if self._positions and (message.repeats_id or extensions.PART_MARK in origin):
            annotations[extensions.REPEATS_ID] = message.repeats_id
        return annotations

    async def _send_in_order(
        self, batches: Iterable[Numbered], failures: dict[int, Exception]
    ) -> None:
        waiting = deque(batches)
        while waiting:
            batch = waiting.popleft()
            encoded = [each for _, each in batch]
            send = self._sender.send if len(batch) == 1 else self._sender.send_batch
            (error,) = await send(encoded)
            if error is None:
                continue
            if not isinstance(failure := self._failure(error), Rejected):
                failures |= {index: failure for each in (batch, *waiting) for index, _ in each}
                return
            if len(batch) == 1:
                failures[batch[0][0]] = failure
            else:
                # One of them is to blame. Halving finds it, and keeps the others in order.
                waiting.extendleft([batch[len(batch) // 2 :], batch[: len(batch) // 2]])

    async def _send_each(self, group: Numbered, failures: dict[int, Exception]) -> None:
        if group:
            outcomes = await self._sender.send([encoded for _, encoded in group])
            for (index, _), error in zip(group, outcomes, strict=True):
                if error:
                    failures[index] = self._failure(error)

    def _failure(self, error: RemoteError) -> Exception:
        if error.fault in (Fault.BUSY, Fault.QUOTA) and not self.ended:
            return Throttled(error.description, asked_pause_s(error))
        return as_failure(error)

    def _batches(self, group: Numbered) -> Iterator[Numbered]:
        start = size = 0
        for at, (_, encoded) in enumerate(group):
            size += len(encoded) + _SECTION_BYTES
            if size > self.batch_bytes and at > start:
                yield group[start:at]
                start, size = at, len(encoded) + _SECTION_BYTES
        yield group[start:]


class _OrderedTarget(Target):
    """Has many sends under way on a link with IN_ORDER, its *line*.

    A refusal ends the line, and does not say which message is to blame. So each send that was
    under way gives what is left of it to the plain target, in turn. If that fails for a passing
    reason, so does every later send, and this target has ended.
    """

    keeps_order = True

    def __init__(self, plain: BusTarget, line: RemoteSender) -> None:
        self._plain = plain
        self._line = line
        self._is_broken = False  # `_line` takes nothing more
        self._trouble: Exception | None = None
        self._mutex = asyncio.Lock()
        self._latest_ended = asyncio.Event()
        self._latest_ended.set()
        self.batch_bytes = plain.batch_bytes

    @property
    def ended(self) -> bool:
        return self._plain.ended or self._trouble is not None

    async def send(self, messages: Sequence[Message]) -> Failures:
        earlier_ended, ended = self._latest_ended, asyncio.Event()
        self._latest_ended = ended
        try:
            async with self._mutex:
                if self._is_broken:
                    await earlier_ended.wait()
                    await self._mend()
                transfers = self._transfer(messages) if self._trouble is None else []
            left = set(range(len(messages)))
            for parts, outcomes in transfers:
                for part, error in zip(parts, await outcomes, strict=True):
                    if error is None:
                        left.difference_update([index for index, _ in part])
                    else:
                        self._is_broken = True
            await earlier_ended.wait()
            if not left:
                self._plain.witness.note(messages[-1])
            return await self._send_plainly(messages, sorted(left)) if left else {}
        except BaseException as error:
            self._trouble = error if isinstance(error, Exception) else TryAgain("No answer came.")
            raise
        finally:
            ended.set()

    async def close(self) -> None:
        await self._line.close()
        await self._plain.close()

    async def _mend(self) -> None:
        await self._line.close()
        if self._trouble is None:
            self._line, self._is_broken = await self._plain.attach_in_order(), False

    def _transfer(self, messages: Sequence[Message]) -> list[tuple[list[Numbered], Outcomes]]:
        """For each call of the line, what each of its transfers holds, and their outcomes."""
        loose, groups = self._plain.arrange(messages)
        self.framing_bytes = self._plain.framing_bytes
        parts = [[each] for each in loose] + [batch for batches in groups for batch in batches]
        limit = self._line.message_bytes_max
        if limit and any(len(part[0][1]) > limit for part in parts):
            self._is_broken = True  # the link would refuse it here, and the namespace never know
            return []
        transfers = []
        for is_batch, run in groupby(parts, key=lambda part: len(part) > 1):
            alike = list(run)
            if is_batch:
                bodies = [data_body(*[encoded for _, encoded in part]) for part in alike]
                transfers.append((alike, self._line.send(bodies, BATCH_FORMAT)))
            else:
                transfers.append((alike, self._line.send([part[0][1] for part in alike])))
        return transfers

    async def _send_plainly(self, messages: Sequence[Message], indexes: list[int]) -> Failures:
        if self._trouble is not None:
            return dict.fromkeys(indexes, self._trouble)
        failures = await self._plain.send([messages[index] for index in indexes])
        for failure in failures.values():
            if not isinstance(failure, Rejected):
                self._trouble = failure
        return {indexes[at]: failure for at, failure in failures.items()}
