"""RuleDescription, to and from XML."""

import base64
import re
import struct
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from uuid import UUID
from xml.etree.ElementTree import Element

from trunkline.amqp import types as amqp
from trunkline.amqp.types import Byte, Float, Int, Short, Timestamp, UByte, UInt, ULong, UShort
from trunkline.servicebus import atom_xml as xml
from trunkline.servicebus import dotnet_values as dotnet
from trunkline.servicebus.rule_descriptions import (
    CORRELATION_FIELDS,
    BooleanFilter,
    CorrelationFilter,
    Filter,
    Rule,
    SqlAction,
    SqlFilter,
)

# The element `ReplyToSessionId` holds the field `reply_to_session_id`.
_CORRELATION_ELEMENTS = {field.title().replace("_", ""): field for field in CORRELATION_FIELDS}

_INTEGERS: dict[str, tuple[type[int], range]] = {
    "byte": (Byte, range(-(2**7), 2**7)),
    "short": (Short, range(-(2**15), 2**15)),
    "int": (Int, range(-(2**31), 2**31)),
    "long": (int, range(-(2**63), 2**63)),
    "unsignedByte": (UByte, range(2**8)),
    "unsignedShort": (UShort, range(2**16)),
    "unsignedInt": (UInt, range(2**32)),
    "unsignedLong": (ULong, range(2**64)),
}
_INTEGER_NAMES: dict[type, str] = {kind: name for name, (kind, _) in _INTEGERS.items()}
_SPECIAL_FLOATS = {"inf": "INF", "-inf": "-INF", "nan": "NaN"}
_FRACTION = re.compile(r"\.([0-9]+)")
# What SDKs write in a filter whose type already says what it does.
_CONSTANT_SQL = {"TrueFilter": ("", "1=1"), "FalseFilter": ("", "1=0", "1>1")}
_SCHEMA = "http://www.w3.org/2001/XMLSchema"
_DOTNET_SCHEMA = "http://schemas.microsoft.com/2003/10/Serialization/"


def write_rule(rule: Rule) -> str:
    """The children of a RuleDescription."""
    if rule.action is None:
        action = '<Action i:type="EmptyRuleAction"/>'
    else:
        sql = _write_sql(rule.action.expression, rule.action.parameters)
        action = xml.tag("Action", sql, ' i:type="SqlRuleAction"')
    created = xml.leaf("CreatedAt", xml.write_time_ms(rule.created_ms) if rule.created_ms else None)
    return _write_filter(rule.filter) + action + created + xml.leaf("Name", rule.name)


def read_rule(element: Element) -> Rule:
    """The name is empty if the description has none."""
    parts = {name: part for name, part in xml.children(element).items() if not xml.is_nil(part)}
    return Rule(
        xml.scalar(parts.get("Name"), str, ""),
        _read_filter(parts["Filter"]) if "Filter" in parts else BooleanFilter(True),
        _read_action(parts["Action"]) if "Action" in parts else None,
        xml.scalar(parts.get("CreatedAt"), xml.read_time_ms, 0),
    )


def _write_filter(rule_filter: Filter) -> str:
    match rule_filter:
        case BooleanFilter(matches):
            kind = "TrueFilter" if matches else "FalseFilter"
            markup = _write_sql("1=1" if matches else "1=0", {})
        case SqlFilter(expression, parameters):
            kind, markup = "SqlFilter", _write_sql(expression, parameters)
        case CorrelationFilter():
            kind = "CorrelationFilter"
            markup = "".join(
                xml.leaf(name, getattr(rule_filter, field))
                for name, field in _CORRELATION_ELEMENTS.items()
            ) + _write_values("Properties", rule_filter.properties)
    return xml.tag("Filter", markup, f' i:type="{kind}"')


def _read_filter(element: Element) -> Filter:
    parts = xml.children(element)
    match kind := xml.type_of(element):
        case "TrueFilter" | "FalseFilter":
            if "".join(_read_sql(parts)[0].split()) not in _CONSTANT_SQL[kind]:
                raise xml.malformed(f"A {kind} cannot have another SqlExpression. Use a SqlFilter.")
            return BooleanFilter(kind == "TrueFilter")
        case "SqlFilter":
            return SqlFilter(*_read_sql(parts))
        case "CorrelationFilter":
            # Some SDKs send an empty element for each field that is not set.
            given = {
                field: xml.text_of(parts.get(name)) or None
                for name, field in _CORRELATION_ELEMENTS.items()
            }
            return CorrelationFilter(**given, properties=_read_values(parts.get("Properties")))
    raise xml.malformed(
        f"The type of a Filter cannot be {kind[:50]!r}: expected SqlFilter, CorrelationFilter, "
        "TrueFilter or FalseFilter."
    )


def _read_action(element: Element) -> SqlAction | None:
    kind = xml.type_of(element)
    if kind == "SqlRuleAction":
        return SqlAction(*_read_sql(xml.children(element)))
    if kind == "EmptyRuleAction" or not (kind or len(element)):
        if _read_sql(xml.children(element))[0].strip():
            raise xml.malformed("An EmptyRuleAction has no SqlExpression. Use a SqlRuleAction.")
        return None
    raise xml.malformed(
        f"The type of an Action cannot be {kind[:50]!r}: expected SqlRuleAction or EmptyRuleAction."
    )


def _write_sql(expression: str, parameters: Mapping[str, object]) -> str:
    level = xml.leaf("CompatibilityLevel", "20")
    return xml.leaf("SqlExpression", expression) + level + _write_values("Parameters", parameters)


def _read_sql(parts: dict[str, Element]) -> tuple[str, dict[str, object]]:
    return xml.text_of(parts.get("SqlExpression")) or "", _read_values(parts.get("Parameters"))


def _write_values(name: str, values: Mapping[str, object]) -> str:
    pairs = "".join(
        xml.tag("KeyValueOfstringanyType", xml.leaf("Key", key) + _write_value(value))
        for key, value in values.items()
    )
    return pairs and xml.tag(name, pairs)


def _read_values(element: Element | None) -> dict[str, object]:
    values: dict[str, object] = {}
    for pair in () if element is None else element:
        parts = xml.children(pair)
        if not parts:  # the JavaScript SDK's way to say that there are none
            continue
        key = xml.text_of(parts.get("Key"))
        if not key or "Value" not in parts or key in values:
            raise xml.malformed("Each parameter or property needs a Key of its own, and a Value.")
        values[key] = _read_value(parts["Value"])
    return values


def _write_value(value: object) -> str:
    kind, text = typed_text(value)
    schema = _DOTNET_SCHEMA if kind in ("guid", "char") else _SCHEMA
    nil = ' i:nil="true"' if value is None else ""
    return xml.tag("Value", xml.escape(text), f' i:type="d6p1:{kind}" xmlns:d6p1="{schema}"{nil}')


def typed_text(value: object) -> tuple[str, str]:
    """The name of the value's type, which is among VALUE_TYPES, and its text."""
    match value:
        case bool():
            return "boolean", xml.write_boolean(value)
        case Timestamp():
            return "dateTime", xml.write_datetime(xml.to_datetime(value))
        case int():
            return _INTEGER_NAMES.get(type(value), "long"), str(value)
        case float():
            kind = "float" if isinstance(value, Float) else "double"
            return kind, _SPECIAL_FLOATS.get(str(value), str(value))
        case Decimal():
            return "decimal", f"{value:f}"
        case datetime():
            return "dateTime", xml.write_datetime(value)
        case timedelta():
            return "duration", xml.write_timedelta(value)
        case amqp.Described():
            return _described_text(value)
        case amqp.Decimal32() | amqp.Decimal64() | amqp.Decimal128():
            number = dotnet.decode_decimal(value)
            held = dotnet.encode_decimal(number)
            return typed_text(float(number) if held is None else dotnet.decode_decimal(held))
        case amqp.Char():
            return "char", str(ord(value))
        case UUID():
            return "guid", str(value)
        case bytes():
            return "base64Binary", base64.b64encode(value).decode()
    return "string", "" if value is None else str(value)


def _described_text(value: amqp.Described) -> tuple[str, str]:
    if (ticks := dotnet.ticks_in(value, dotnet.TIMESPAN)) is not None:
        seconds, fraction = divmod(abs(ticks), dotnet.TICKS_PER_S)
        days, seconds = divmod(seconds, 86_400)
        return "duration", f"{'-' * (ticks < 0)}P{days}DT{seconds}.{fraction:07}S"
    if (ticks := dotnet.ticks_in(value, dotnet.DATETIME_OFFSET)) is not None:
        seconds, fraction = divmod(ticks - dotnet.EPOCH_TICKS, dotnet.TICKS_PER_S)
        return "dateTime", f"{xml.to_datetime(seconds * 1000).isoformat()[:19]}.{fraction:07}Z"
    return "anyURI", str(value.value)


def typed_value(kind: str, text: str) -> object:
    """Reads what `typed_text` gives."""
    element = Element("Value", type=kind)
    element.text = text
    return _read_value(element)


def _read_value(element: Element) -> object:
    kind, text = xml.type_of(element), xml.text_of(element)
    if text is None or kind in ("", "string"):
        return text
    if kind == "anyURI":
        return amqp.Described(dotnet.URI, text)
    if kind == "base64Binary":
        try:
            return base64.b64decode(text.strip(), validate=True)
        except ValueError:
            raise xml.malformed("A Value of type base64Binary is not base64.") from None
    value = xml.scalar(element, _reader(kind), None)
    if value is None:
        raise xml.malformed(f"A Value of type {kind} cannot be empty.")
    return value


def _reader(kind: str) -> Callable[[str], object]:
    if kind in _INTEGERS:
        return lambda text: _read_integer(text, kind)
    if kind not in _READERS:
        raise xml.malformed(f"A Value cannot have the type {kind[:50]!r}.")
    return _READERS[kind]


def _read_integer(text: str, kind: str) -> int:
    value = xml.read_integer(text)
    # The Python SDK calls every negative number an int, and the JavaScript SDK every whole one.
    for candidate in (kind, "long") if kind == "int" else (kind,):
        make, limits = _INTEGERS[candidate]
        if value in limits:
            return make(value)
    raise ValueError(f"it does not fit the type {kind}")


def _read_float(text: str) -> Float:
    return Float(struct.unpack("<f", struct.pack("<f", float(text)))[0])


def _read_decimal(text: str) -> Decimal:
    if not re.fullmatch(r"[+-]?[0-9]+(\.[0-9]+)?", text):
        raise ValueError("expected a decimal number")
    return Decimal(text)


def _read_duration(text: str) -> object:
    """A timedelta, unless it has the seventh decimal that only a TimeSpan can hold."""
    duration, decimals = xml.read_timedelta(text), _FRACTION.search(text)
    fraction = int(decimals[1][:7].ljust(7, "0")) if decimals else 0
    if fraction % 10 == 0:
        return duration
    seconds = abs(xml.read_timedelta(_FRACTION.sub("", text))) // timedelta(seconds=1)
    ticks = (seconds * dotnet.TICKS_PER_S + fraction) * (-1 if text.startswith("-") else 1)
    if ticks not in _INTEGERS["long"][1]:
        raise ValueError("that is too long a time")
    return amqp.Described(dotnet.TIMESPAN, ticks)


def _read_char(text: str) -> amqp.Char:
    character = chr(xml.read_integer(text))
    character.encode()  # refuses half of a surrogate pair
    return amqp.Char(character)


_READERS: dict[str, Callable[[str], object]] = {
    "boolean": xml.read_boolean,
    "double": float,
    "float": _read_float,
    "decimal": _read_decimal,
    # One without a zone stays so: the Python SDK's users compare what they read back.
    "dateTime": dotnet.read_datetime,
    "duration": _read_duration,
    "char": _read_char,
    "guid": UUID,
}
VALUE_TYPES = ("string", *_INTEGERS, *_READERS, "anyURI", "base64Binary")
