"""The XML beneath the administration API: elements, and XML Schema's simple types.

Reading goes by local names, since SDKs differ in prefixes and order. Writing is by hand, since the
JavaScript SDK needs the very prefixes that Azure uses.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TypeVar
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import isodate

from trunkline.servicebus.errors import BusError, Fault

T = TypeVar("T")

DESCRIPTION_NAMESPACES = (
    ' xmlns="http://schemas.microsoft.com/netservices/2010/10/servicebus/connect"'
    ' xmlns:i="http://www.w3.org/2001/XMLSchema-instance"'
)
NEVER = "P10675199DT2H48M5.4775807S"  # .NET's TimeSpan.MaxValue
MILLISECOND = timedelta(milliseconds=1)

_NEVER_FROM = timedelta(days=10_675_199)  # SDKs round the maximum, each in its own way
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SCALAR_LENGTH_MAX = 100
_DURATION = re.compile(
    r"-?P(?=.)(\d+Y)?(\d+M)?(\d+W)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?", re.ASCII
)
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# A parser would turn a bare carriage return into a line feed.
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\r": "&#13;"})


def escape(text: str) -> str:
    """Control characters, which AMQP can put in a rule and XML cannot carry, become U+FFFD."""
    return _NOT_XML.sub("\ufffd", text).translate(_ESCAPES)


def tag(name: str, markup: str, attributes: str = "") -> str:
    return f"<{name}{attributes}>{markup}</{name}>"


def leaf(name: str, text: str | None) -> str:
    """An element that holds text, or nothing at all for None."""
    return "" if text is None else tag(name, escape(text))


def parse(document: bytes) -> Element:
    # Prefixes are left as they are. ElementTree's parser copies a namespace's URI into each name
    # that uses it, so that a document of 140 KB can take 500 MB.
    parser, builder = expat.ParserCreate(), TreeBuilder()
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.StartDoctypeDeclHandler = _refuse_dtd
    try:
        parser.Parse(document, True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise malformed(f"The body is not acceptable XML: {str(error)[:200]}.") from None
    return builder.close()


def _refuse_dtd(*declaration: object) -> None:
    raise ValueError("it has a DTD")  # whose entities could expand without bound, or name a file


def malformed(description: str) -> BusError:
    return BusError(Fault.ARGUMENT, description)


def name_of(element: Element) -> str:
    return element.tag.rpartition(":")[2]


def attribute(element: Element, name: str) -> str:
    for key, value in element.items():
        prefix, _, local = key.rpartition(":")
        if local == name and prefix != "xmlns":
            return value
    return ""


def type_of(element: Element) -> str:
    return attribute(element, "type").rpartition(":")[2]


def is_nil(element: Element) -> bool:
    return attribute(element, "nil") in ("true", "1")


def children(element: Element | None) -> dict[str, Element]:
    return {} if element is None else {name_of(child): child for child in element}


def text_of(element: Element | None) -> str | None:
    return None if element is None or is_nil(element) else element.text or ""


def scalar(element: Element | None, read: Callable[[str], T], default: T) -> T:
    """The value of an element, or `default` if it is missing or empty."""
    text = (text_of(element) or "").strip()
    if element is None or not text:
        return default
    try:
        if len(text) > _SCALAR_LENGTH_MAX:
            raise ValueError("it is too long")
        return read(text)
    except (ValueError, ArithmeticError) as error:
        shown = text[:_SCALAR_LENGTH_MAX]
        raise malformed(f"{name_of(element)} cannot be {shown!r}: {error}.") from None


def read_boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise ValueError("expected true or false")
    return text.lower() in ("true", "1")


def write_boolean(value: bool) -> str:
    return "true" if value else "false"


def read_integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]+", text):
        raise ValueError("expected a whole number")
    return int(text)


def read_timedelta(text: str) -> timedelta:
    if not _DURATION.fullmatch(text):
        raise ValueError("expected an ISO 8601 duration, such as PT30S")
    try:
        duration = isodate.parse_duration(text)
        if isinstance(duration, timedelta):
            return duration
        days = int(duration.years * 365 + duration.months * 30)  # as .NET counts them
        rest: timedelta = duration.tdelta
        return timedelta(days) + rest
    except ArithmeticError:
        raise ValueError("that is too long a time") from None


def write_timedelta(duration: timedelta) -> str:
    return str(isodate.duration_isoformat(duration)) if duration else "PT0S"


def read_duration_ms(text: str) -> int | None:
    """None means never."""
    duration = read_timedelta(text)
    return None if duration >= _NEVER_FROM else round(duration / MILLISECOND)


def write_duration_ms(duration_ms: int | None) -> str:
    return NEVER if duration_ms is None else write_timedelta(duration_ms * MILLISECOND)


def read_time_ms(text: str) -> int:
    """0 means never. Azure leaves the zone off some of its times, which are all in UTC."""
    time = datetime.fromisoformat(text)
    return max((time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // MILLISECOND, 0)


def write_time_ms(time_ms: int) -> str:
    return write_datetime(to_datetime(time_ms)) if time_ms else "0001-01-01T00:00:00Z"


def to_datetime(time_ms: int) -> datetime:
    """Times outside the years 1 to 9999 are moved to the nearest end."""
    return _EPOCH + min(max(time_ms, -62_135_596_800_000), 253_402_300_799_999) * MILLISECOND


def write_datetime(time: datetime) -> str:
    return time.isoformat().replace("+00:00", "Z")
