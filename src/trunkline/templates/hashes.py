"""`uniqueString` and `guid`, with the results that Azure gives.

Microsoft documents the second. The first is a 64-bit variant of MurmurHash3, as public
reimplementations describe it. The tests compare both with Microsoft's Bicep compiler.
"""

import base64
import struct
import uuid

_GUID_NAMESPACE = uuid.UUID("11fb06fb-712d-4ddd-98c7-e71bbd588830")
_WORD = 0xFFFF_FFFF
_FACTORS = (0x239B961B, 0xAB0E9789)


def guid(*parts: str) -> str:
    return str(uuid.uuid5(_GUID_NAMESPACE, "-".join(parts)))


def unique_string(*parts: str) -> str:
    data = "-".join(parts).encode()
    whole = len(data) // 8 * 8
    low = high = 0
    for first, second in struct.iter_unpack("<II", data[:whole]):
        low = ((_rotated(low ^ _scrambled(first, 0), 19) + high) * 5 + 0x561CCD1B) & _WORD
        high = ((_rotated(high ^ _scrambled(second, 1), 13) + low) * 5 + 0x0BCAA747) & _WORD
    first, second = struct.unpack("<II", data[whole:].ljust(8, b"\0"))
    low, high = _added(
        low ^ _scrambled(first, 0) ^ len(data), high ^ _scrambled(second, 1) ^ len(data)
    )
    low, high = _added(_avalanched(low), _avalanched(high))
    return base64.b32encode(struct.pack(">II", high, low)).decode().rstrip("=").lower()


def _scrambled(word: int, lane: int) -> int:
    return _rotated(word * _FACTORS[lane] & _WORD, 15 + 2 * lane) * _FACTORS[1 - lane] & _WORD


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> 32 - bits) & _WORD


def _added(low: int, high: int) -> tuple[int, int]:
    return (low + high) & _WORD, (low + 2 * high) & _WORD


def _avalanched(word: int) -> int:
    word = (word ^ word >> 16) * 0x85EBCA6B & _WORD
    word = (word ^ word >> 13) * 0xC2B2AE35 & _WORD
    return word ^ word >> 16
