"""The target's side of positions: what it has received from each source, in each era.

For a source and an era there is a *checkpoint*, with a watermark below which everything is
finished. Numbers that arrive above the watermark are kept as ranges, in blocks, so that a commit
rewrites little however scattered they are. A block goes when the watermark passes it.

    key                    subject   data
    SOURCE                 era       the fields of `Checkpoint`, as an AMQP list
    SOURCE/ERA/BLOCK       0         see `Block`

These are part of the stored format.
"""

import logging
import struct
from bisect import bisect_right
from typing import Any, Final

from trunkline.amqp.decoder import decode
from trunkline.amqp.encoder import encode
from trunkline.broker.state import State
from trunkline.servicebus.extensions import ORIGIN_MEMORY_MS
from trunkline.servicebus.positions import Position

BLOCK_BITS: Final = 12
ERAS_MAX: Final = 32  # for one source. An earlier era's blocks stay, and still stop its repeats
_IN_BLOCK: Final = (1 << BLOCK_BITS) - 1
_BLOCKS_DROPPED_MAX: Final = 4  # at a time, beyond as many as were touched
_TIMES: Final = struct.Struct(">qq")

_log = logging.getLogger(__name__)


class Checkpoint:
    """Stored in this order, so a new field goes last. Format 1 stored only the first two."""

    def __init__(
        self,
        finished: int = 0,
        refusals: list[list[Any]] | None = None,
        ordinal: int = 0,
        highest: int = 0,
        latest_ms: int = 0,
        since_ms: int = 0,
        first_block: int = -1,
    ) -> None:
        self.finished = finished  # the watermark: this number and all below it have come
        self.refusals = refusals or []  # see `forwarding_target`
        self.ordinal = ordinal  # rises with each era that the source is seen to begin
        self.highest = highest
        self.latest_ms = latest_ms  # the latest enqueue time that was received
        self.since_ms = since_ms  # the source gave its numbers again after this enqueue time
        self.first_block = first_block  # no stored block is lower

    def encode(self) -> bytes:
        numbers = [self.ordinal, self.highest, self.latest_ms, self.since_ms, self.first_block]
        return encode([self.finished, self.refusals, *numbers])


class Checkpoints:
    """One source's checkpoints, one for each of its eras."""

    def __init__(self, state: State, key: str, rows: dict[int, bytes]) -> None:
        self.key = key
        self.by_era = {era: Checkpoint(*decode(data)[0]) for era, data in rows.items()}
        self._state = state

    def latest(self) -> Checkpoint:
        return max(self.by_era.values(), key=lambda each: each.ordinal, default=Checkpoint())

    def begin(self, era: int) -> Checkpoint:
        checkpoint = Checkpoint(ordinal=self.latest().ordinal + 1)
        if len(self.by_era) >= ERAS_MAX:
            oldest = min(self.by_era, key=lambda each: self.by_era[each].ordinal)
            del self.by_era[oldest]
            self._state.batch.set_checkpoint(self.key, oldest, None)
        self.by_era[era] = checkpoint
        return checkpoint

    def save(self, era: int, until_ms: int = 0) -> None:
        self._state.batch.set_checkpoint(self.key, era, self.by_era[era].encode(), until_ms)


class Block:
    """Ranges among 4,096 numbers. Stored as two times, and then the edges in two bytes each."""

    def __init__(self, data: bytes | None = None) -> None:
        self.since_ms = 0  # `Checkpoint.since_ms`, when the block was written
        self.latest_ms = 0
        self._edges: list[int] = []  # each range's first number, and the one after its last
        if data is not None:
            self.since_ms, self.latest_ms = _TIMES.unpack_from(data)
            count = (len(data) - _TIMES.size) // 2
            self._edges = list(struct.unpack_from(f">{count}H", data, _TIMES.size))

    def has(self, number: int) -> bool:
        return bisect_right(self._edges, number & _IN_BLOCK) % 2 == 1

    def add(self, number: int) -> None:
        edges, offset = self._edges, number & _IN_BLOCK
        at = bisect_right(edges, offset)
        if at % 2:
            return
        joins_lower = at > 0 and edges[at - 1] == offset
        joins_upper = at < len(edges) and edges[at] == offset + 1
        if joins_lower and joins_upper:
            del edges[at - 1 : at + 1]
        elif joins_lower:
            edges[at - 1] = offset + 1
        elif joins_upper:
            edges[at] = offset
        else:
            edges[at:at] = [offset, offset + 1]

    def encode(self) -> bytes:
        edges = struct.pack(f">{len(self._edges)}H", *self._edges)
        return _TIMES.pack(self.since_ms, self.latest_ms) + edges


def block_key(source: str, position: Position) -> str:
    return _block_key(source, position.era, position.number >> BLOCK_BITS)


def _block_key(source: str, era: int, index: int) -> str:
    return f"{source}/{era:x}/{index:x}"


class Arrivals:
    """What has come from one source whose messages may arrive in any order, and more than once.

    `rows` must include the block of every position that is added.
    """

    def __init__(self, state: State, key: str, rows: dict[str, dict[int, bytes]]) -> None:
        self._state = state
        self._rows = rows
        self._checkpoints = Checkpoints(state, key, rows.get(key, {}))
        self._blocks: dict[int, dict[int, Block]] = {}  # by era and index
        self._unsaved = False

    def has(self, position: Position) -> bool:
        """Whether `add` would find that it has come before."""
        checkpoint = self._checkpoints.by_era.get(position.era)
        if checkpoint is None or position.enqueued_ms <= checkpoint.since_ms:
            return False
        if position.number <= checkpoint.finished:
            return position.enqueued_ms <= checkpoint.latest_ms
        block = self._block(position, checkpoint)
        return block.has(position.number) and position.enqueued_ms <= block.latest_ms

    def has_later(self, position: Position) -> bool:
        checkpoints = self._checkpoints.by_era.values()
        return any(each.latest_ms > position.enqueued_ms for each in checkpoints)

    def add(self, position: Position, origin: str) -> bool:
        """False if it has come before."""
        number, enqueued_ms = position.number, position.enqueued_ms
        checkpoint = self._checkpoints.by_era.get(position.era)
        if checkpoint is None:
            latest = self._checkpoints.latest()
            if number <= latest.highest and enqueued_ms > latest.latest_ms:
                self._report(origin)
            checkpoint = self._checkpoints.begin(position.era)
        if enqueued_ms <= checkpoint.since_ms:
            return True  # its number has been given again, and a repeat is better than a loss
        block = self._block(position, checkpoint)
        if number <= checkpoint.finished or block.has(number):
            known_ms = checkpoint.latest_ms if number <= checkpoint.finished else block.latest_ms
            if enqueued_ms <= known_ms:
                return False
            # A repeat would not be newer than all that has come. So the source went back within
            # an era: a machine was resumed with its memory, or Azure made the entity anew.
            self._report(origin)
            checkpoint.finished = checkpoint.highest = 0
            checkpoint.since_ms = enqueued_ms - 1
            block = self._block(position, checkpoint)
        block.add(number)
        block.latest_ms = max(block.latest_ms, enqueued_ms)
        checkpoint.latest_ms = max(checkpoint.latest_ms, enqueued_ms)
        checkpoint.highest = max(checkpoint.highest, number)
        checkpoint.finished = max(checkpoint.finished, position.watermark - 1)
        if not 0 <= checkpoint.first_block <= number >> BLOCK_BITS:
            checkpoint.first_block = number >> BLOCK_BITS
        if not self._unsaved:
            self._unsaved = True
            self._state.batch.before_write.append(self._save)
        return True

    def _block(self, position: Position, checkpoint: Checkpoint) -> Block:
        blocks = self._blocks.setdefault(position.era, {})
        index = position.number >> BLOCK_BITS
        block = blocks.get(index)
        if block is None:
            row = self._rows.get(block_key(self._checkpoints.key, position), {})
            block = blocks[index] = Block(row.get(0))
        if block.since_ms != checkpoint.since_ms:
            block = blocks[index] = Block()
            block.since_ms = checkpoint.since_ms
        return block

    def _save(self) -> None:
        self._unsaved = False
        batch, key = self._state.batch, self._checkpoints.key
        until_ms = self._state.now_ms + ORIGIN_MEMORY_MS
        for era, blocks in self._blocks.items():
            checkpoint = self._checkpoints.by_era.get(era)
            passed = (checkpoint.finished + 1) >> BLOCK_BITS if checkpoint else 0
            for index, block in blocks.items():
                data = block.encode() if index >= passed else None
                batch.set_checkpoint(_block_key(key, era, index), 0, data, until_ms)
            if checkpoint is None:
                continue
            if checkpoint.first_block >= 0:
                # Blocks past `end` are dropped by a later commit, or expire.
                end = min(passed, checkpoint.first_block + len(blocks) + _BLOCKS_DROPPED_MAX)
                for index in range(checkpoint.first_block, end):
                    batch.set_checkpoint(_block_key(key, era, index), 0, None)
                checkpoint.first_block = max(checkpoint.first_block, end)
            self._checkpoints.save(era, until_ms)

    def _report(self, origin: str) -> None:
        _log.warning("source.went_back", extra={"store": self._state.index, "origin": origin})
