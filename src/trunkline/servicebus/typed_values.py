"""A value in JSON, beside the name of its AMQP type.

JSON tells text, true and false, null and a 64-bit integer apart. It has no other types, and tools
that rewrite it turn 10.0 into 10. So every other value has its type named, as in
`"properties": {"n": 10.0}, "property_types": {"n": "double"}`.
"""

import base64
import math
import re
import struct
from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

from trunkline.amqp import types as amqp
from trunkline.servicebus import dotnet_values as dotnet

_INTEGERS: dict[str, tuple[type, int, int]] = {
    "byte": (amqp.Byte, -(2**7), 2**7 - 1),
    "short": (amqp.Short, -(2**15), 2**15 - 1),
    "int": (amqp.Int, -(2**31), 2**31 - 1),
    "long": (int, -(2**63), 2**63 - 1),
    "ubyte": (amqp.UByte, 0, 2**8 - 1),
    "ushort": (amqp.UShort, 0, 2**16 - 1),
    "uint": (amqp.UInt, 0, 2**32 - 1),
    "ulong": (amqp.ULong, 0, 2**64 - 1),
}
_DESCRIPTORS = {
    "timespan": dotnet.TIMESPAN,
    "datetime-offset": dotnet.DATETIME_OFFSET,
    "uri": dotnet.URI,
}
_NAMES: dict[type, str] = {
    **{kind: name for name, (kind, _, _) in _INTEGERS.items() if kind is not int},
    **dict.fromkeys((amqp.Decimal32, amqp.Decimal64, amqp.Decimal128), "decimal"),
    float: "double",
    amqp.Float: "float",
    amqp.Timestamp: "timestamp",
    amqp.Symbol: "symbol",
    amqp.Char: "char",
    UUID: "uuid",
    bytes: "binary",
}
_WHOLE = re.compile(r"[+-]?[0-9]{1,20}")
_FRACTION = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,4})?", re.IGNORECASE)
_NOT_FINITE = ("nan", "inf", "-inf")


def type_of(value: object) -> str | None:
    """None if JSON tells it, or if it has no name here, as a list or a map."""
    if isinstance(value, amqp.Described):
        return next((name for name, each in _DESCRIPTORS.items() if each == value.descriptor), None)
    return _NAMES.get(type(value))


def types_of(values: Mapping[Any, object]) -> dict[str, str]:
    return {str(name): kind for name, value in values.items() if (kind := type_of(value))}


def read_value(kind: object, given: object) -> Any:
    """`given` is what `message_json.jsonable` writes, or its text. `kind` may be None.

    Raises ValueError, with words that follow the value's name.
    """
    if kind is None:
        if isinstance(given, list | dict):
            raise ValueError("must be text, a number, true, false or null.")
        if type(given) is float:
            return read_value("double", given)
        return _integer("long", given) if type(given) is int else given
    if not isinstance(kind, str) or kind not in _READERS:
        raise ValueError(f"must have one of the types {', '.join(_READERS)}.")
    read, in_words = _READERS[kind]
    try:
        return read(given)
    except (ValueError, ArithmeticError):
        raise ValueError(f"must be {in_words}.") from None


def _text(given: object) -> str:
    if not isinstance(given, str):
        raise ValueError
    return given


def _spelling(given: object, pattern: re.Pattern[str]) -> str:
    """A number's text. Python alone would also take 1_0, and digits of other scripts."""
    text = str(given).strip()
    if not pattern.fullmatch(text):
        raise ValueError
    return text


def _integer(name: str, given: object) -> Any:
    kind, least, most = _INTEGERS[name]
    if isinstance(given, float) and given.is_integer() and abs(given) < 2**53:
        given = int(given)  # as pandas writes a column that has gaps
    text = str(given).strip()
    if not (_WHOLE.fullmatch(text) and least <= int(text) <= most):
        raise ValueError(f"must be a whole number from {least} to {most}.")
    return kind(int(text))


def _double(given: object) -> float:
    if given in _NOT_FINITE:
        return float(str(given))
    if not math.isfinite(value := float(_spelling(given, _FRACTION))):
        raise ValueError
    return value


def _float(given: object) -> amqp.Float:
    return amqp.Float(struct.unpack("<f", struct.pack("<f", _double(given)))[0])


def _decimal(given: object) -> amqp.Decimal128:
    number = Decimal(_spelling(given, _FRACTION))
    held = dotnet.encode_decimal(number)
    if held is None or dotnet.decode_decimal(held) != number:
        raise ValueError
    return held


def _boolean(given: object) -> bool:
    return bool(("false", "true").index(str(given).strip().lower()))


def _timestamp(given: object) -> Any:
    moment = datetime.fromisoformat(_text(given).strip().upper())
    if moment.tzinfo is None:
        raise ValueError
    return dotnet.to_amqp(moment)


def _char(given: object) -> amqp.Char:
    if len(_text(given)) != 1:
        raise ValueError
    return amqp.Char(given)


def _symbol(given: object) -> amqp.Symbol:
    return amqp.Symbol(_text(given).encode("ascii").decode())


def _inner(given: object, key: str) -> object:
    return given.get(key) if isinstance(given, dict) else given


def _binary(given: object) -> bytes:
    return base64.b64decode(_text(_inner(given, "base64")), validate=True)


def _described(name: str, given: object) -> amqp.Described:
    value = _inner(given, "value")
    return amqp.Described(
        _DESCRIPTORS[name], _text(value) if name == "uri" else _integer("long", value)
    )


_READERS: dict[str, tuple[Callable[[object], Any], str]] = {
    "string": (_text, "text"),
    "boolean": (_boolean, "true or false"),
    **{
        name: (partial(_integer, name), f"a whole number from {least} to {most}")
        for name, (_, least, most) in _INTEGERS.items()
    },
    "double": (_double, "a number such as 12.5"),
    "float": (_float, "a number such as 12.5, which fits 32 bits"),
    "decimal": (_decimal, "a number such as 12.50, of at most 28 digits"),
    "timestamp": (_timestamp, "a time with its zone, such as 2030-01-31T09:00Z"),
    "uuid": (lambda given: UUID(_text(given).strip()), "a UUID"),
    "binary": (_binary, "base64"),
    "symbol": (_symbol, "ASCII text"),
    "char": (_char, "one character"),
    "timespan": (partial(_described, "timespan"), "a whole number of ticks"),
    "datetime-offset": (partial(_described, "datetime-offset"), "a whole number of ticks"),
    "uri": (partial(_described, "uri"), "text"),
}
