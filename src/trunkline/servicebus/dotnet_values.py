"""How Service Bus carries .NET's times, URIs and decimals in AMQP."""

from datetime import UTC, datetime, timedelta
from decimal import Context, Decimal
from typing import Final

from trunkline.amqp import types as amqp

TICKS_PER_MS: Final = 10_000
EPOCH_TICKS: Final = 621_355_968_000_000_000

# Descriptors. The first two describe a count of ticks, the last a string.
TIMESPAN: Final = amqp.Symbol("com.microsoft:timespan")
DATETIME_OFFSET: Final = amqp.Symbol("com.microsoft:datetime-offset")
URI: Final = amqp.Symbol("com.microsoft:uri")

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_DECIMAL_MAX: Final = 2**96 - 1
# 28 places at most, as in .NET. Without Emax, the exponent of a zero could outgrow its field.
_DECIMAL_DIGITS: Final = Context(prec=29, Emin=0, Emax=28, traps=[])


def to_amqp(value: object) -> object:
    """A datetime (UTC if naive), timedelta or Decimal as an AMQP value. Others stay as they are."""
    if isinstance(value, datetime):
        since = value.replace(tzinfo=value.tzinfo or UTC) - _EPOCH
        return amqp.Timestamp(since // timedelta(milliseconds=1))
    if isinstance(value, timedelta):
        ticks = value // timedelta(microseconds=1) * 10
        return amqp.Described(TIMESPAN, max(-(2**63), min(ticks, 2**63 - 1)))
    if isinstance(value, Decimal):
        return encode_decimal(value) or value
    return value


def is_simple(value: object) -> bool:
    """Whether it is free of lists, maps and arrays, as AMQP requires of an application property.

    Only such values are added to a stored message. Others, each within the decoder's limits,
    could pass them together, and the message could then never be read again.
    """
    parts = (value.descriptor, value.value) if isinstance(value, amqp.Described) else (value,)
    return not any(isinstance(part, (list, dict, amqp.Described)) for part in parts)


def encode_decimal(number: Decimal) -> amqp.Decimal128 | None:
    """A decimal128, or None if .NET's decimal cannot hold the number."""
    if not number.is_finite() or number.copy_abs() > _DECIMAL_MAX:
        return None
    sign, digits, exponent = _DECIMAL_DIGITS.plus(number).as_tuple()
    bits = sign << 127 | (int(exponent) + 6176) << 113 | int("".join(map(str, digits)))
    return amqp.Decimal128(bits.to_bytes(16))


def decode_decimal(data: bytes) -> Decimal:
    """IEEE 754 with a binary integer significand, as AMQP prescribes."""
    exponent_bits, bias = {4: (8, 101), 8: (10, 398), 16: (14, 6176)}[len(data)]
    width = len(data) * 8 - 1
    sign, bits = divmod(int.from_bytes(data), 1 << width)
    if bits >> (width - 4) == 0b1111:
        return Decimal("NaN")  # or an infinity; .NET's decimal has neither
    if bits >> (width - 2) == 0b11:
        significand_bits = width - 2 - exponent_bits
        exponent, significand = divmod(bits % (1 << (width - 2)), 1 << significand_bits)
        significand |= 0b100 << significand_bits
    else:
        exponent, significand = divmod(bits, 1 << (width - exponent_bits))
    return Decimal(f"{'-' * sign}{significand}E{exponent - bias}")
