"""The sequence numbers of a mirror's sides. Each place in a chain has a *band* of its own.

A counter never starts below a floor that rises with the clock. So a store that has gone back in
time does not give a number again that a scheduled or deferred message has on the other side.
"""

from dataclasses import replace
from typing import Final

from trunkline.model import lanes
from trunkline.model.operations import ScanChunk

_BITS: Final = 44
_OFFSETS: Final = (1 << _BITS) - 1
_TOP: Final = 15  # the band of no place
_EPOCH_MS: Final = 1_735_689_600_000  # 2025. The floor rises for 60 years from then
_NUMBERS_PER_MS: Final = 8
# No side's floor is lower, so a number below it was given before its entity was paired.
PAIRED_MIN: Final = 1 << 37
# A migration raises counters to here at least: above what a source is likely to have reached, and
# far enough below PAIRED_MIN for the entity to be paired later.
MIGRATED_MIN: Final = 1 << 36
_MIGRATED_PER_S: Final = 32  # so that a later migration out of this namespace starts higher still
_MIGRATED_MARGIN: Final = 1 << 30


def migration_floor(last_sequence: int, seen: int, now_ms: int) -> int:
    """For a counter that must stay clear of a source's, one of whose numbers is `seen`."""
    least = last_sequence
    if least < MIGRATED_MIN:
        least = MIGRATED_MIN + max(now_ms - _EPOCH_MS, 0) // 1000 * _MIGRATED_PER_S
    past_seen = (seen & lanes.NUMBER_MASK) + _MIGRATED_MARGIN
    # A higher one is of another side's band, which this counter never reaches and must not enter.
    return max(least, past_seen) if past_seen <= _OFFSETS else least


def floor(place: int, now_ms: int) -> int:
    offset = max(now_ms - _EPOCH_MS, 0) * _NUMBERS_PER_MS
    return place << _BITS | min(PAIRED_MIN + offset, _OFFSETS // 8 * 7)


def place_of(sequence: int) -> int | None:
    """None if it was given before pairing."""
    number = sequence & lanes.NUMBER_MASK
    return None if number < PAIRED_MIN else number >> _BITS


def numbers_of(place: int) -> range:
    return range(max(place << _BITS, PAIRED_MIN), (place + 1) << _BITS)


def into(place: int, sequence: int) -> int:
    """For a number from before the pairing: one of that band, below all that are given there."""
    return sequence | place << _BITS


def scan_end(last_sequence: int, place: int) -> int:
    """Where a scan ends that takes in the other bands, and its own up to `last_sequence`."""
    return last_sequence | _TOP << _BITS if place_of(last_sequence) == place else last_sequence


def scan_part(chunk: ScanChunk, place: int) -> ScanChunk:
    """What is next of a scan that runs to a `scan_end`: up to its own end, or past its band."""
    if place_of(chunk.through) != _TOP:
        return chunk
    own_end = chunk.through ^ (_TOP ^ place) << _BITS
    if chunk.after < own_end:
        return replace(chunk, through=own_end)
    return replace(chunk, after=max(chunk.after, own_end | _OFFSETS))
