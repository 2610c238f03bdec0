"""The .NET types that rules compute with, and the AMQP value that stands for each.

Values stay AMQP values throughout, so that what an action stores keeps its type on the wire.
"""

import math
import struct
from enum import Enum
from typing import Any, Final
from uuid import UUID

from trunkline.amqp import types as amqp
from trunkline.servicebus.dotnet_values import (
    DATETIME_OFFSET,
    EPOCH_TICKS,
    TICKS_PER_MS,
    TIMESPAN,
    URI,
    decode_decimal,
)

# What an absent user property evaluates to. It differs from null, which is None.
UNKNOWN: Final = object()

LAST_MOMENT_TICKS: Final = 3_155_378_975_999_999_999
LONGEST_SPAN_TICKS: Final = 2**63 - 1


class NetType(Enum):
    """Each with its names in error texts: C#'s keyword, where there is one, and .NET's."""

    NULL = "<null>", "Object"
    BOOL = "bool", "Boolean"
    SBYTE = "sbyte", "SByte"
    BYTE = "byte", "Byte"
    SHORT = "short", "Int16"
    USHORT = "ushort", "UInt16"
    INT = "int", "Int32"
    UINT = "uint", "UInt32"
    LONG = "long", "Int64"
    ULONG = "ulong", "UInt64"
    FLOAT = "float", "Single"
    DOUBLE = "double", "Double"
    DECIMAL = "decimal", "Decimal"
    CHAR = "char", "Char"
    STRING = "string", "String"
    GUID = "System.Guid", "Guid"
    DATETIME = "System.DateTime", "DateTime"
    DATETIME_OFFSET = "System.DateTimeOffset", "DateTimeOffset"
    TIMESPAN = "System.TimeSpan", "TimeSpan"
    URI = "System.Uri", "Uri"
    STATE = "Microsoft.ServiceBus.Messaging.MessageState", "Enum"
    BINARY = "byte[]", "Byte[]"
    OTHER = "object", "Object"

    __hash__ = object.__hash__  # an Enum's own is slow, and every operator looks types up

    def __init__(self, csharp: str, dotnet: str) -> None:
        self.csharp = csharp
        self.dotnet = dotnet


class MessageState(Enum):
    Active = 0
    Deferred = 1
    Scheduled = 2


# Each integer type's class, and its lowest and highest value.
INTEGERS: Final[dict[NetType, tuple[Any, int, int]]] = {
    NetType.SBYTE: (amqp.Byte, -(2**7), 2**7 - 1),
    NetType.BYTE: (amqp.UByte, 0, 2**8 - 1),
    NetType.SHORT: (amqp.Short, -(2**15), 2**15 - 1),
    NetType.USHORT: (amqp.UShort, 0, 2**16 - 1),
    NetType.INT: (amqp.Int, -(2**31), 2**31 - 1),
    NetType.UINT: (amqp.UInt, 0, 2**32 - 1),
    NetType.LONG: (int, -(2**63), 2**63 - 1),
    NetType.ULONG: (amqp.ULong, 0, 2**64 - 1),
}
REALS: Final = (NetType.FLOAT, NetType.DOUBLE)
MOMENTS: Final = (NetType.DATETIME, NetType.DATETIME_OFFSET)
NUMBERS: Final = frozenset([*INTEGERS, *REALS, NetType.DECIMAL, NetType.CHAR])

_BY_CLASS: Final[dict[type, NetType]] = {
    **{entry[0]: kind for kind, entry in INTEGERS.items()},
    type(None): NetType.NULL,
    bool: NetType.BOOL,
    float: NetType.DOUBLE,
    amqp.Float: NetType.FLOAT,
    amqp.Decimal32: NetType.DECIMAL,
    amqp.Decimal64: NetType.DECIMAL,
    amqp.Decimal128: NetType.DECIMAL,
    amqp.Char: NetType.CHAR,
    str: NetType.STRING,
    amqp.Symbol: NetType.STRING,
    UUID: NetType.GUID,
    amqp.Timestamp: NetType.DATETIME,
    MessageState: NetType.STATE,
    bytes: NetType.BINARY,
}


def type_of(value: Any) -> NetType:
    known = _BY_CLASS.get(type(value))
    if known is not None:
        return known
    if isinstance(value, amqp.Described):
        if value.descriptor == TIMESPAN and type(value.value) is int:
            return NetType.TIMESPAN
        if value.descriptor == DATETIME_OFFSET and type(value.value) is int:
            return NetType.DATETIME_OFFSET
        if value.descriptor == URI and isinstance(value.value, str):
            return NetType.URI
    return NetType.OTHER


def ticks_of(value: Any) -> int:
    """A time span, or a moment counted from the year 1, in units of 100 ns."""
    if isinstance(value, amqp.Described):
        return int(value.value)
    return int(value) * TICKS_PER_MS + EPOCH_TICKS


def from_ticks(kind: NetType, ticks: int) -> Any:
    if kind is NetType.DATETIME:
        return amqp.Timestamp((ticks - EPOCH_TICKS) // TICKS_PER_MS)
    return amqp.Described(TIMESPAN if kind is NetType.TIMESPAN else DATETIME_OFFSET, ticks)


def uri(text: str) -> Any:
    return amqp.Described(URI, text)


def number_of(value: Any) -> Any:
    """The int, float or Decimal inside a value whose type is in NUMBERS."""
    if isinstance(value, str):
        return ord(value)
    return decode_decimal(value) if isinstance(value, bytes) else value


def real(kind: NetType, number: Any) -> Any:
    if kind is NetType.DOUBLE:
        return float(number)
    try:
        return amqp.Float(struct.unpack("<f", struct.pack("<f", float(number)))[0])
    except OverflowError:
        return amqp.Float(math.copysign(math.inf, number))
