"""Messages as the HTTP runtime API carries them: a body, `BrokerProperties`, and more headers."""

import json
import math
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import formatdate, parsedate_to_datetime
from typing import Any

from trunkline.amqp.errors import DecodeError, EncodeError
from trunkline.amqp.message import (
    BATCH_MESSAGES_MAX,
    DATA,
    VALUE,
    Header,
    Message,
    Properties,
    body_kind,
    data_body,
    read_data,
    read_value,
)
from trunkline.amqp.types import Decimal32, Decimal64, Decimal128, Timestamp
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.messages.incoming import HEADER_TTL_MS_MAX, TIME_MS_MAX
from trunkline.rules.conversion import parse_timespan
from trunkline.rules.errors import EvaluationError
from trunkline.servicebus import annotations as names
from trunkline.servicebus import dotnet_values as dotnet

BATCH_TYPE = "application/vnd.microsoft.servicebus.json"

_YEAR_1_MS = -dotnet.EPOCH_TICKS // dotnet.TICKS_PER_MS
_FIELDS = {
    "MessageId": "message_id",
    "CorrelationId": "correlation_id",
    "Label": "subject",
    "SessionId": "group_id",
    "To": "to",
    "ReplyTo": "reply_to",
    "ReplyToSessionId": "reply_to_group_id",
}
_KEYS = {"PartitionKey": names.PARTITION_KEY, "ViaPartitionKey": names.VIA_PARTITION_KEY}
_BATCH_FIELDS = ("body", "brokerproperties", "userproperties")
_TIMES = {
    "EnqueuedTimeUtc": names.ENQUEUED_TIME,
    "LockedUntilUtc": names.LOCKED_UNTIL,
    "ScheduledEnqueueTimeUtc": names.SCHEDULED_ENQUEUE_TIME,
}
# HTTP's own headers are no properties of a sent message, and a property never becomes one of them.
_HTTP_HEADER = re.compile(
    r"(accept|access-control|content|if|proxy|sec|x-forwarded|x-ms|cross-origin)(-.*)?|age|allow"
    r"|alt-svc|authorization|brokerproperties|cache-control|clear-site-data|connection|cookie|date"
    r"|etag|expect|expires|forwarded|host|keep-alive|last-modified|link|location|origin|pragma"
    r"|range|referer|refresh|server|servicebusauthorization|set-cookie2?|strict-transport-security"
    r"|te|trailer|transfer-encoding|upgrade|user-agent|vary|via|www-authenticate"
    r"|x-content-type-options",
    re.IGNORECASE,
)
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_TEXT = re.compile(r"[ -~]+")
_HTTP_DATE = re.compile(r"[A-Z][a-z]{2}, \d\d [A-Z][a-z]{2} \d{4} \d\d:\d\d:\d\d GMT", re.ASCII)


def read_message(headers: Mapping[str, str], body: bytes) -> bytes:
    lines: dict[str, tuple[str, list[str]]] = {}
    for name, text in headers.items():
        lines.setdefault(name.lower(), (name, []))[1].append(text)
    joined = {name: ", ".join(texts) for name, texts in lines.values()}  # RFC 9110, 5.3
    custom = {
        name: _header_value(text)
        for name, text in joined.items()
        if not _HTTP_HEADER.fullmatch(name) and text != "null"
    }
    broker = _json(_folded(joined).get("brokerproperties", "{}"), "The BrokerProperties header")
    return _encode(body, broker, custom, headers.get("Content-Type"))


def read_batch(body: bytes) -> Iterator[bytes]:
    items = _json(body, "The batch")
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise invalid("A batch must be a JSON array of objects.")
    if len(items) > BATCH_MESSAGES_MAX:
        raise invalid(f"A batch may have {BATCH_MESSAGES_MAX} messages.")
    for item in map(_folded, items):
        if unknown := item.keys() - _BATCH_FIELDS:  # to ignore it could lose the message's content
            raise invalid(
                "A message of a batch has Body, BrokerProperties and UserProperties, "
                f"not {min(unknown)[:80]!r}."
            )
        text = "" if item.get("body") is None else item["body"]
        content = (text if isinstance(text, str) else json.dumps(text)).encode(errors="replace")
        broker, custom = item.get("brokerproperties") or {}, item.get("userproperties") or {}
        yield _encode(content, broker, custom, None)


def write_message(message: Message, token: uuid.UUID | None) -> tuple[dict[str, str], bytes]:
    properties = message.properties or Properties()
    content_type = properties.content_type or ""
    headers = {
        str(name): _header_text(value)
        for name, value in message.application_properties.items()
        if _HEADER_NAME.fullmatch(str(name)) and not _HTTP_HEADER.fullmatch(str(name))
    }
    headers["BrokerProperties"] = json.dumps(_broker_properties(message, token))
    if names.ENQUEUED_TIME in message.annotations:
        headers["Date"] = http_date(message.annotations[names.ENQUEUED_TIME])
    is_usable = _HEADER_TEXT.fullmatch(content_type)
    headers["Content-Type"] = str(content_type) if is_usable else "application/octet-stream"
    return headers, _content(message.body)


def http_date(time_ms: int) -> str:
    return formatdate(min(max(time_ms, _YEAR_1_MS), TIME_MS_MAX) // 1000, usegmt=True)


def _encode(body: bytes, broker: Any, custom: Any, content_type: str | None) -> bytes:
    if not isinstance(broker, dict) or not isinstance(custom, dict):
        raise invalid("BrokerProperties and UserProperties must be JSON objects.")
    if any(isinstance(value, (dict, list)) for value in custom.values()):
        raise invalid("A user property must be text, a number, true, false or null.")
    broker = _folded(broker)
    properties = Properties(content_type=_text(broker, "ContentType") or content_type)
    for name, attribute in _FIELDS.items():
        setattr(properties, attribute, _text(broker, name))
    message = Message(properties=properties, application_properties=custom, body=data_body(body))
    for name, annotation in _KEYS.items():
        if (key := _text(broker, name)) is not None:
            message.annotations[annotation] = key
    if scheduled := _text(broker, "ScheduledEnqueueTimeUtc"):
        message.annotations[names.SCHEDULED_ENQUEUE_TIME] = _time(scheduled)
    if ttl_ms := _stated_ttl_ms(broker):
        message.header = Header(ttl=min(ttl_ms, HEADER_TTL_MS_MAX))
        properties.creation_time, properties.absolute_expiry_time = 0, ttl_ms
    try:
        return message.encode()
    except (EncodeError, UnicodeError) as error:
        raise invalid(f"A property cannot be sent: {error}") from None


def _broker_properties(message: Message, token: uuid.UUID | None) -> dict[str, Any]:
    header, annotations = message.header or Header(), message.annotations
    broker: dict[str, Any] = {
        "DeliveryCount": header.delivery_count + 1,
        "SequenceNumber": annotations[names.SEQUENCE_NUMBER],
        "EnqueuedSequenceNumber": annotations.get(names.ENQUEUE_SEQUENCE_NUMBER),
        "State": "Active",
        "LockToken": token and str(token),
        "PartitionKey": annotations.get(names.PARTITION_KEY),
        "DeadLetterSource": annotations.get(names.DEAD_LETTER_SOURCE),
        "TimeToLive": _ttl_s(message),
    }
    for name, attribute in _FIELDS.items():
        value = getattr(message.properties, attribute, None)
        broker[name] = None if value is None else _as_text(value)
    for name, annotation in _TIMES.items():
        broker[name] = http_date(annotations[annotation]) if annotation in annotations else None
    return {name: value for name, value in broker.items() if value is not None}


def _stated_ttl_ms(broker: dict[str, Any]) -> int | None:
    """The example in Azure's reference for a batch has `"TimeToLiveTimeSpan": "0.00:00:40"`."""
    if broker.get("timetolive") not in (None, ""):
        return _ttl_ms(broker["timetolive"])
    if not (span := _text(broker, "TimeToLiveTimeSpan")):
        return None
    try:
        return _ttl_ms(parse_timespan(span) / dotnet.TICKS_PER_S)
    except EvaluationError:
        raise invalid("TimeToLiveTimeSpan must look like '0.00:00:40'.") from None


def _ttl_ms(seconds: Any) -> int:
    if isinstance(seconds, str):  # Microsoft's REST client writes every broker property as text
        with suppress(ValueError):
            seconds = float(seconds)
    if type(seconds) not in (int, float) or not 0 < seconds < math.inf:
        raise invalid("TimeToLive must be a positive number of seconds.")
    return math.ceil(float(min(seconds * 1000, TIME_MS_MAX)))


def _ttl_s(message: Message) -> float | None:
    ttl_ms = message.header and message.header.ttl
    if not ttl_ms:
        return None
    expires_ms = message.properties and message.properties.absolute_expiry_time
    if ttl_ms == HEADER_TTL_MS_MAX and expires_ms:  # AMQP's header ends at 49.7 days
        ttl_ms = max(ttl_ms, expires_ms - message.annotations.get(names.ENQUEUED_TIME, expires_ms))
    return ttl_ms / 1000 if ttl_ms % 1000 else ttl_ms // 1000


def _content(body: bytes) -> bytes:
    """A body that is neither data nor one piece of text or binary stays encoded."""
    try:
        if body_kind(body) == DATA:
            return read_data(body)
        value = read_value(body) if body_kind(body) == VALUE else None
    except DecodeError:
        return body
    if isinstance(value, str):
        return value.encode()
    return value if isinstance(value, bytes) else body


def _header_value(text: str) -> Any:
    """A quoted HTTP date, quoted text, a number, true or false. Anything else is text too."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        # Microsoft's REST client escapes quotes and nothing else, so "C:\dir" is not JSON.
        is_quoted = len(text) > 1 and text[0] == text[-1] == '"'
        return text[1:-1].replace('\\"', '"') if is_quoted else text
    if isinstance(value, str) and _HTTP_DATE.fullmatch(value):
        with suppress(ValueError):
            # The library reads .NET's first year, 0001, as 2001.
            return _timestamp(parsedate_to_datetime(value).replace(year=int(value[12:16])))
    if isinstance(value, float):
        return value if math.isfinite(value) else text
    fits = not isinstance(value, int) or -(1 << 63) <= value < 1 << 63
    return value if isinstance(value, (str, int)) and fits else text


def _header_text(value: Any) -> str:
    if (ticks := dotnet.ticks_in(value, dotnet.TIMESPAN)) is not None:
        return json.dumps(ticks / dotnet.TICKS_PER_S)
    value = dotnet.without_descriptor(value)
    if isinstance(value, (Decimal32, Decimal64, Decimal128)):
        return str(dotnet.decode_decimal(value))
    if isinstance(value, Timestamp):
        return json.dumps(http_date(value))
    return json.dumps(
        value if isinstance(value, (int, float)) or value is None else _as_text(value)
    )


def _as_text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _time(text: str) -> Timestamp:
    """An HTTP date or ISO 8601. One without a zone is in UTC."""
    text = text.strip()
    with suppress(ValueError, OverflowError):
        return _timestamp(datetime.fromisoformat(text.upper()))
    with suppress(ValueError, OverflowError):
        time = parsedate_to_datetime(text)
        if time.tzinfo or text[-1].isdigit():  # the library drops a zone that it does not know
            return _timestamp(time)
    raise invalid(
        "ScheduledEnqueueTimeUtc must look like 'Sun, 06 Nov 1994 08:49:37 GMT' "
        "or '1994-11-06T08:49:37Z'."
    )


def _timestamp(time: datetime) -> Timestamp:
    return Timestamp(round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000))


def _folded(fields: dict[str, Any]) -> dict[str, Any]:
    """Many JSON libraries write `messageId` for `MessageId`."""
    return {name.lower(): value for name, value in fields.items()}


def _text(broker: dict[str, Any], name: str) -> str | None:
    value = broker.get(name.lower())
    if value is not None and not isinstance(value, str):
        raise invalid(f"The broker property {name} must be text.")
    return value


def _json(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise invalid(f"{what} is not valid JSON: {error}") from None
