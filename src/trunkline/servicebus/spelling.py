"""Names and durations as people type them: in options, a server's file and a federation file."""

import re
from decimal import Decimal

from trunkline.servicebus.addresses import resource_path
from trunkline.servicebus.atom_xml import read_duration_ms
from trunkline.servicebus.field_errors import FieldError

_UNIT_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_UNIT_WORDS = {"d": "day", "h": "hour", "m": "minute", "s": "second", "ms": "millisecond"}
_SPAN = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) *(ms|s|m|h|d) *")


def fold(name: str) -> str:
    """The same for `lock_duration`, `LockDuration` and `lock-duration`."""
    return name.lower().replace("_", "").replace("-", "")


def plain_name(text: str, field: str = "entity") -> str:
    """Refuses what Service Bus's protocols would read as a URL, and so as another entity's name."""
    if resource_path(text) != text:
        refusal = (
            f"{text[:300]!r} is not a valid name. It cannot have ? : or %, or begin or end with /"
        )
        raise FieldError(field, refusal, refusal)
    return text


def duration_text(duration_ms: int) -> str:
    parts = []
    for unit, size in _UNIT_MS.items():
        count, duration_ms = divmod(duration_ms, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def duration_words(duration_ms: int) -> str:
    """`5 minutes`, in the largest unit that fits exactly."""
    unit = next(unit for unit, size in _UNIT_MS.items() if duration_ms % size == 0)
    count = duration_ms // _UNIT_MS[unit]
    return f"{count} {_UNIT_WORDS[unit]}{'' if count == 1 else 's'}"


def read_duration_or_never(value: object) -> int | None:
    text = value.strip().lower() if isinstance(value, str) else ""
    if text == "never":
        return None
    if text.startswith("p"):
        return read_duration_ms(text.upper())
    if not text or _SPAN.sub("", text):
        raise ValueError(f'expected a duration such as "30s", "1h30m" or "PT30S", not {value!r}')
    return round(sum(Decimal(number) * _UNIT_MS[unit] for number, unit in _SPAN.findall(text)))


def read_duration(value: object) -> int:
    duration_ms = read_duration_or_never(value)
    if duration_ms is None:
        raise ValueError("it cannot be never")
    return duration_ms
