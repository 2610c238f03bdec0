"""The body of a `$management` request. SDKs differ in widths, and in lists against arrays."""

from typing import Any, TypeVar
from uuid import UUID

from trunkline.servicebus.errors import BusError, Fault

T = TypeVar("T")

ITEMS_MAX = 10_000
_INTEGER_MAX = (1 << 62) - 1


class Arguments:
    def __init__(self, body: object) -> None:
        self.values: dict[Any, Any] = body if isinstance(body, dict) else {}

    def optional(self, name: str, kind: type[T]) -> T | None:
        value = self.values.get(name)
        return None if value is None else _checked(name, value, kind)

    def required(self, name: str, kind: type[T]) -> T:
        return _checked(name, self.values.get(name), kind)

    def integer(self, name: str, default: int | None = None, least: int = -_INTEGER_MAX) -> int:
        value = _checked(name, self.values.get(name, default), int)
        if value < least:
            raise BusError(Fault.OUT_OF_RANGE, f"'{name}' must be at least {least}.")
        return min(int(value), _INTEGER_MAX)

    def items(self, name: str, kind: type[T]) -> list[T]:
        items = self.required(name, list)
        if len(items) > ITEMS_MAX:
            raise BusError(Fault.OUT_OF_RANGE, f"'{name}' may have {ITEMS_MAX} items.")
        return [_checked(name, item, kind) for item in items]

    def sequence_numbers(self) -> list[int]:
        return [int(number) for number in self.items("sequence-numbers", int)]

    def lock_tokens(self) -> list[bytes]:
        return [token.bytes_le for token in self.items("lock-tokens", UUID)]


def _checked(name: str, value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise BusError(Fault.ARGUMENT, f"'{name}' is missing, or is not of type {kind.__name__}.")
    return value
