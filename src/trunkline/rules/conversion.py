"""Values as text, and conversion to the type of the property that SET assigns. Both as in .NET."""

import math
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Final
from uuid import UUID

from trunkline.amqp.types import Char
from trunkline.rules import values
from trunkline.rules.errors import EvaluationError
from trunkline.rules.values import INTEGERS, MOMENTS, NUMBERS, REALS, NetType, type_of
from trunkline.servicebus.dotnet_values import TICKS_PER_S, encode_decimal, timespan_text

_VALUE_CHARS_MAX: Final = 1024
_YEAR_ONE: Final = datetime(1, 1, 1, tzinfo=UTC)
_BAD_FORMAT: Final = "Input string was not in a correct format."

# Every run of digits is bounded, so that no text is slow to refuse or to turn into a number.
_INTEGER: Final = re.compile(r"[+-]?[0-9]{1,400}")
_REAL: Final = re.compile(
    r"[+-]?([0-9]{1,400}(\.[0-9]{0,400})?|\.[0-9]{1,400})([eE][+-]?[0-9]{1,3})?"
)
_TIMESPAN: Final = re.compile(
    r"(?P<minus>-)?(?:(?P<only_days>[0-9]{1,8})|(?:(?P<days>[0-9]{1,8})\.)?"
    r"(?P<hours>[01]?[0-9]|2[0-3]):(?P<minutes>[0-5]?[0-9])"
    r"(?::(?P<seconds>[0-5]?[0-9])(?:\.(?P<fraction>[0-9]{1,7}))?)?)"
)
_GUID: Final = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)


def text_of(value: Any) -> str:
    kind = type_of(value)
    if kind in REALS:
        if math.isfinite(value):
            return format(value + 0.0, ".7G" if kind is NetType.FLOAT else ".15G")
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if kind is NetType.DECIMAL:
        return format(values.number_of(value), "f")
    if kind is NetType.TIMESPAN:
        return timespan_text(values.ticks_of(value))
    if kind in MOMENTS:
        ticks = checked_moment(values.ticks_of(value))
        moment = _YEAR_ONE + timedelta(microseconds=ticks // 10)
        offset = " +00:00" if kind is NetType.DATETIME_OFFSET else ""
        return f"{moment:%m/%d}/{moment.year:04} {moment:%H:%M:%S}{offset}"
    if kind is NetType.URI:
        return str(value.value)
    if kind is NetType.STATE:
        return str(value.name)
    if kind is NetType.BINARY or kind is NetType.OTHER:
        return f"System.{kind.dotnet}"
    return str(value)


def convert(value: Any, target: NetType) -> Any:
    """`value`, which is not null, as a `target`."""
    source = type_of(value)
    if source is target:
        return value
    if target is NetType.STRING:
        return text_of(value)
    if source is NetType.STRING:
        return _parse(value, target)
    if source in MOMENTS and target in MOMENTS:
        return values.from_ticks(target, checked_moment(values.ticks_of(value)))
    if source in INTEGERS and target is NetType.CHAR:
        if not 0 <= value <= 0xFFFF or 0xD800 <= value <= 0xDFFF:
            raise _out_of_range(target)
        return Char(chr(value))
    if source is NetType.CHAR:
        if target in INTEGERS:
            return _number_as(ord(value), target)
    elif source in NUMBERS or source is NetType.BOOL:
        if target is NetType.BOOL:
            return bool(values.number_of(value))
        if target in NUMBERS and target is not NetType.CHAR:
            return _number_as(values.number_of(value), target)
    raise _invalid_cast(source, target)


def parse_guid(text: str) -> UUID:
    text = _bare(text)
    if text[:1] + text[-1:] in ("{}", "()"):
        text = text[1:-1]
    if not _GUID.fullmatch(text):
        raise EvaluationError(
            "Guid should contain 32 digits with 4 dashes (xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx)."
        )
    return UUID(text)


def checked_moment(ticks: int) -> int:
    if not 0 <= ticks <= values.LAST_MOMENT_TICKS:
        raise EvaluationError("The value results in an un-representable DateTime.")
    return ticks


def _number_as(number: Any, target: NetType) -> Any:
    if target in REALS:
        return values.real(target, number)
    if target is NetType.DECIMAL:
        result = encode_decimal(Decimal(text_of(number) if isinstance(number, float) else number))
        if result is not None:
            return result
    elif math.isfinite(number):
        make, lowest, highest = INTEGERS[target]
        rounded = round(number)  # half to even, in both languages
        if lowest <= rounded <= highest:
            return make(rounded)
    raise _out_of_range(target)


def _bare(text: str) -> str:
    """Without white space around it. One too long to be any value is not even read."""
    return text.strip() if len(text) <= _VALUE_CHARS_MAX else ""


def _parse(text: str, target: NetType) -> Any:
    bare = text.strip() if target is NetType.URI else _bare(text)
    if target is NetType.CHAR:
        if len(text) != 1:
            raise EvaluationError("String must be exactly one character long.")
        return Char(text)
    if target in NUMBERS:
        if not (_INTEGER if target in INTEGERS else _REAL).fullmatch(bare):
            raise EvaluationError(_BAD_FORMAT)
        return _number_as(Decimal(bare), target)
    if target is NetType.BOOL:
        if bare.lower() not in ("true", "false"):
            raise EvaluationError("String was not recognized as a valid Boolean.")
        return bare.lower() == "true"
    if target is NetType.GUID:
        return parse_guid(bare)
    if target is NetType.TIMESPAN:
        return values.from_ticks(target, parse_timespan(bare))
    if target in MOMENTS:
        return values.from_ticks(target, _parse_moment(bare))
    if target is NetType.URI:
        return values.uri(bare)
    raise _invalid_cast(NetType.STRING, target)


def parse_timespan(text: str) -> int:
    found = _TIMESPAN.fullmatch(text)
    if found is None:
        raise EvaluationError("String was not recognized as a valid TimeSpan.")
    part = found.groupdict("0")
    hours = (int(part["only_days"]) + int(part["days"])) * 24 + int(part["hours"])
    seconds = (hours * 60 + int(part["minutes"])) * 60 + int(part["seconds"])
    ticks = seconds * TICKS_PER_S + int(part["fraction"].ljust(7, "0"))
    if ticks > values.LONGEST_SPAN_TICKS:
        raise _out_of_range(NetType.TIMESPAN)
    return -ticks if found["minus"] else ticks


def _parse_moment(text: str) -> int:
    """ISO 8601, or the month-first form that `text_of` writes. UTC unless the text has a zone."""
    try:
        if "/" in text:
            layout = ("%m/%d/%Y", "%H:%M:%S", "%z")[: text.count(" ") + 1]
            moment = datetime.strptime(text, " ".join(layout))
        else:
            moment = datetime.fromisoformat(text)
    except ValueError:
        raise EvaluationError("String was not recognized as a valid DateTime.") from None
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _YEAR_ONE
    return checked_moment(since // timedelta(microseconds=1) * 10)


def _out_of_range(target: NetType) -> EvaluationError:
    article = "an" if target.dotnet.startswith("Int") else "a"
    return EvaluationError(
        f"Value was either too large or too small for {article} {target.dotnet}."
    )


def _invalid_cast(source: NetType, target: NetType) -> EvaluationError:
    return EvaluationError(
        f"Invalid cast from 'System.{source.dotnet}' to 'System.{target.dotnet}'."
    )
