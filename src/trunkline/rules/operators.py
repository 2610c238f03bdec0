"""Comparison and arithmetic by C#'s rules, which are Azure's.

Operators have their C# spelling, as in the error texts. A truth value is True, False, or None for
unknown.
"""

import math
import operator
from collections.abc import Callable
from decimal import Context, Decimal
from functools import lru_cache
from typing import Any, Final

from trunkline.rules import values
from trunkline.rules.conversion import checked_moment, parse_guid, text_of
from trunkline.rules.errors import EvaluationError
from trunkline.rules.values import INTEGERS, MOMENTS, NUMBERS, REALS, UNKNOWN, NetType, type_of
from trunkline.servicebus.dotnet_values import encode_decimal

# Azure's limit on one property. Without it, `SET a = a + a` would double at each statement.
STRING_CHARS_MAX: Final = 32 * 1024

_OVERFLOW: Final = "Arithmetic operation resulted in an overflow."
_DIVISION_BY_ZERO: Final = "Attempted to divide by zero."
_SIGNED: Final = (NetType.SBYTE, NetType.SHORT, NetType.INT, NetType.LONG)
_EQUATABLE: Final = (
    NetType.STRING,
    NetType.BOOL,
    NetType.GUID,
    NetType.URI,
    NetType.STATE,
    NetType.BINARY,
)
_PYTHON: Final[dict[str, Callable[[Any, Any], Any]]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
}
# Wide enough for the remainder of any two decimals in range.
_EXACT: Final = Context(prec=60, traps=[])
_DECIMAL: Final[dict[str, Callable[[Decimal, Decimal], Decimal]]] = {
    "+": _EXACT.add,
    "-": _EXACT.subtract,
    "*": _EXACT.multiply,
    "/": _EXACT.divide,
    "%": _EXACT.remainder,
}


def compare(symbol: str, left: Any, right: Any) -> bool | None:
    if left is UNKNOWN or right is UNKNOWN:
        return None
    equality = symbol == "==" or symbol == "!="
    same: Any = type(left)
    if same is not type(right) or not (same is int or (same is str and equality)):
        if left is None or right is None:
            return (left is right) == (symbol == "==") if equality else None
        left, right = _comparable(symbol, equality, left, right)
    return bool(_PYTHON[symbol](left, right))


def native_comparison(symbol: str, right: Any) -> tuple[Callable[[Any, Any], bool], set[type]]:
    """Python's operator, and the types of left operand for which it agrees with `compare`."""
    types: set[type] = set()
    if type(right) is int and abs(right) <= 2**53:
        types = {float, *[INTEGERS[kind][0] for kind in (*_SIGNED, NetType.UINT)]}
    elif type(right) is float or (type(right) is str and symbol in ("==", "!=")):
        types = {type(right)}
    return _PYTHON[symbol], types


def calculate(symbol: str, left: Any, right: Any) -> Any:
    if left is UNKNOWN or right is UNKNOWN or left is None or right is None:
        return UNKNOWN
    first, second = type_of(left), type_of(right)
    if symbol == "+" and (first is NetType.STRING or second is NetType.STRING):
        return _concatenate(text_of(left), text_of(right))
    common = _promoted(first, second)
    if common is not None:
        a, b = _operand(common, left), _operand(common, right)
        if common in REALS:
            return values.real(common, _real_result(symbol, a, b))
        if symbol in "/%" and b == 0:
            raise EvaluationError(_DIVISION_BY_ZERO)
        if common is NetType.DECIMAL:
            return _checked_decimal(_DECIMAL[symbol](a, b))
        return _checked_integer(common, _integer_result(symbol, a, b))
    common = _time_result_type(symbol, first, second)
    if common is None:
        raise _mismatch(symbol, first, second)
    return _checked_time(common, _PYTHON[symbol](values.ticks_of(left), values.ticks_of(right)))


def signed(symbol: str, value: Any) -> Any:
    """Unary plus or minus."""
    if value is UNKNOWN or value is None:
        return UNKNOWN
    kind = type_of(value)
    factor = -1 if symbol == "-" else 1
    if kind is NetType.TIMESPAN:
        return _checked_time(kind, factor * values.ticks_of(value))
    common = _promoted(kind, NetType.INT if symbol == "-" else kind)
    if common is None:
        raise EvaluationError(
            f"Operator '{symbol}' cannot be applied to operand of type '{kind.csharp}'"
        )
    number = _operand(common, value)
    if common is NetType.DECIMAL:
        return _checked_decimal(_DECIMAL["*"](number, Decimal(factor)))
    if common in REALS:
        return values.real(common, factor * number)
    return _checked_integer(common, factor * number)


def _comparable(symbol: str, equality: bool, left: Any, right: Any) -> tuple[Any, Any]:
    """The operands in a form that Python compares as C# would."""
    first, second = type_of(left), type_of(right)
    if equality and first is second and first in _EQUATABLE:
        return left, right
    common = _promoted(first, second)
    if common is not None:
        return _operand(common, left), _operand(common, right)
    if (first in MOMENTS and second in MOMENTS) or (first is second and first is NetType.TIMESPAN):
        return values.ticks_of(left), values.ticks_of(right)
    if equality and first is NetType.GUID and second is NetType.STRING:
        return left, parse_guid(right)
    if equality and first is NetType.STRING and second is NetType.GUID:
        return parse_guid(left), right
    raise _mismatch(symbol, first, second)


def _promoted(first: NetType, second: NetType) -> NetType | None:
    """C#'s binary numeric promotion. None where it has no operator for the pair."""
    if first not in NUMBERS or second not in NUMBERS:
        return None
    pair = (first, second)
    if NetType.DECIMAL in pair:
        return None if first in REALS or second in REALS else NetType.DECIMAL
    if NetType.DOUBLE in pair:
        return NetType.DOUBLE
    if NetType.FLOAT in pair:
        return NetType.FLOAT
    has_sign = first in _SIGNED or second in _SIGNED
    if NetType.ULONG in pair:
        return None if has_sign else NetType.ULONG
    if NetType.LONG in pair:
        return NetType.LONG
    if NetType.UINT in pair:
        return NetType.LONG if has_sign else NetType.UINT
    return NetType.INT


def _operand(common: NetType, value: Any) -> Any:
    if common is NetType.DECIMAL and isinstance(value, bytes):
        return _decimal_in(value)
    number = values.number_of(value)
    if common is NetType.DECIMAL:
        return Decimal(number)
    return values.real(common, number) if common in REALS else number


@lru_cache(maxsize=4096)
def _decimal_in(value: bytes) -> Any:
    """As .NET holds it. Remembered, since it is the slowest operand by far."""
    return values.number_of(_checked_decimal(values.number_of(value)))


def _integer_result(symbol: str, a: int, b: int) -> int:
    if symbol not in "/%":
        return int(_PYTHON[symbol](a, b))
    quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)  # towards zero
    return quotient if symbol == "/" else a - quotient * b


def _real_result(symbol: str, a: float, b: float) -> float:
    if symbol == "/":
        return a / b if b else a * math.copysign(math.inf, b)
    if symbol == "%":
        return math.fmod(a, b) if b and math.isfinite(a) else math.nan
    return float(_PYTHON[symbol](a, b))


def _time_result_type(symbol: str, first: NetType, second: NetType) -> NetType | None:
    if symbol in "+-" and second is NetType.TIMESPAN and (first is second or first in MOMENTS):
        return first
    if symbol == "-" and first in MOMENTS and second in MOMENTS:
        return NetType.TIMESPAN
    return None


def _concatenate(left: str, right: str) -> str:
    if len(left) + len(right) > STRING_CHARS_MAX:
        raise EvaluationError(f"A string cannot grow past {STRING_CHARS_MAX} characters.")
    return left + right


def _checked_integer(kind: NetType, number: int) -> Any:
    make, lowest, highest = INTEGERS[kind]
    if not lowest <= number <= highest:
        raise EvaluationError(_OVERFLOW)
    return make(number)


def _checked_decimal(number: Decimal) -> Any:
    result = encode_decimal(number)
    if result is None:
        raise EvaluationError(_OVERFLOW)
    return result


def _checked_time(kind: NetType, ticks: int) -> Any:
    checked = checked_moment(ticks) if kind in MOMENTS else _checked_integer(NetType.LONG, ticks)
    return values.from_ticks(kind, checked)


def _mismatch(symbol: str, first: NetType, second: NetType) -> EvaluationError:
    return EvaluationError(
        f"Operator '{symbol}' cannot be applied to operands of type "
        f"'{first.csharp}' and '{second.csharp}'"
    )
