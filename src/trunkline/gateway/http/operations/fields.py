"""The fields of a request, checked as they are read."""

import base64
import binascii
import json
from collections.abc import Mapping
from typing import Any, Self

from trunkline.model.admin.entity_checks import invalid
from trunkline.model.messages.incoming import check_key
from trunkline.servicebus.field_errors import FieldError, blaming
from trunkline.servicebus.typed_values import read_value

LONG_MAX = 2**63 - 1


class Fields:
    """Null counts as absent.

    Call `finish` before acting. It refuses any field that was not read, since a purge that
    ignored a misspelt filter would delete everything.
    """

    def __init__(self, values: Mapping[str, Any], where: str = "") -> None:
        self._values = values
        self._where = where
        self._unread = dict.fromkeys(values)
        self._parts: list[Fields] = []

    @classmethod
    def parse(cls, document: bytes) -> Self:
        try:
            values = json.loads(document.decode("utf-8-sig") or "{}", object_pairs_hook=once_each)
            json.dumps(values, ensure_ascii=False, allow_nan=False).encode()  # no lone surrogate
        except (ValueError, RecursionError):
            raise invalid("The request's body is not valid JSON in UTF-8.") from None
        if not isinstance(values, dict):
            raise invalid("The request's body must be a JSON object.")
        return cls(values)

    def names(self) -> list[str]:
        return list(self._values)

    def finish(self) -> None:
        for name in self._unread:
            raise invalid(f"There is no field '{self._where}{name[:80]}'.")
        for part in self._parts:
            part.finish()

    def path(self, name: str) -> str:
        """A field's name from the top of the request, such as `message.subject`."""
        return self._where + name

    def refusal(self, name: str, problem: str) -> FieldError:
        return FieldError(self.path(name), problem)

    def text(self, name: str, length_max: int = 4096) -> str | None:
        value: str | None = self._get(name, str, "text")
        if value is not None and len(value) > length_max:
            raise self._wrong(name, f"at most {length_max} characters long")
        return value

    def session(self, name: str) -> str | None:
        """No session has an id that this refuses, and PostgreSQL could not even look for it."""
        value = self.text(name)
        with blaming(self.path(name)):
            check_key("session id", value)
        return value

    def required(self, name: str, length_max: int = 4096) -> str:
        if value := self.text(name, length_max):
            return value
        raise self._wrong(name, "given")

    def flag(self, name: str, default: bool = False) -> bool:
        value = self._get(name, bool, "true or false")
        return default if value is None else bool(value)

    def number(self, name: str, least: int = 0, most: int = LONG_MAX) -> int | None:
        value = self._get(name, object, "")
        return None if value is None else self._whole(name, value, least, most)

    def numbers(self, name: str, count_max: int) -> list[int] | None:
        values = self._list(name, count_max)
        return None if values is None else [self._whole(name, v, 0, LONG_MAX) for v in values]

    def texts(self, name: str, count_max: int) -> list[str] | None:
        values = self._list(name, count_max)
        if not all(isinstance(value, str) for value in values or ()):
            raise self._wrong(name, "a list of texts")
        return values

    def part(self, name: str) -> "Fields | None":
        values = self._get(name, dict, "an object")
        if values is None:
            return None
        self._parts.append(part := Fields(values, f"{self._where}{name}."))
        return part

    def mapping(self, name: str) -> dict[str, Any]:
        return self._get(name, dict, "an object") or {}

    def objects(self, name: str, count_max: int) -> list["Fields"]:
        """Unlike a `part`, these may have fields that are not read."""
        values = self._list(name, count_max) or []
        if not all(isinstance(value, dict) for value in values):
            raise self._wrong(name, "a list of objects")
        return [Fields(value, f"{self._where}{name}.") for value in values]

    def documents(self, name: str, count_max: int) -> list[Any]:
        """A list that another reader checks."""
        return self._list(name, count_max) or []

    def fraction(self, name: str) -> float | None:
        value: float | None = self._get(name, int | float, "a number")
        return value

    def properties(self, name: str, types_name: str) -> dict[str, Any]:
        """Values with their AMQP types: see `servicebus.typed_values`."""
        values, types = self.mapping(name), self.mapping(types_name)
        for key in types.keys() - values.keys():
            raise self.refusal(types_name, f"names {key[:80]!r}, which has no value.")
        return {key: self.typed(f"{name}.{key}", types.get(key), values[key]) for key in values}

    def typed(self, name: str, kind: object, given: object) -> Any:
        try:
            return read_value(kind, given)
        except ValueError as error:
            raise self.refusal(name, str(error)) from None

    def body(self) -> bytes | None:
        text, encoded = self._get("body", str, "text"), self._get("body_base64", str, "text")
        if encoded is None:
            return None if text is None else str(text).encode()
        if text is not None:
            raise invalid("Give either body or body_base64.")
        try:
            return base64.b64decode(encoded, validate=True)
        except (binascii.Error, ValueError):
            raise self._wrong("body_base64", "base64") from None

    def _get(self, name: str, kind: Any, in_words: str) -> Any:
        self._unread.pop(name, None)
        value = self._values.get(name)
        if value is not None and not isinstance(value, kind):
            raise self._wrong(name, in_words)
        return value

    def _list(self, name: str, count_max: int) -> list[Any] | None:
        values: list[Any] | None = self._get(name, list, "a list")
        if values is not None and len(values) > count_max:
            raise self._wrong(name, f"a list of at most {count_max}")
        return values

    def _whole(self, name: str, value: Any, least: int, most: int) -> int:
        # Text is taken too: a query string has no numbers, and JavaScript's end at 2**53.
        if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 20:
            value = int(value)
        if type(value) is not int or not least <= value <= most:
            is_open = most == LONG_MAX and not (type(value) is int and value > most)
            extent = f", {least} or more" if is_open else f" from {least} to {most}"
            raise self._wrong(name, f"a whole number{extent}")
        return value

    def _wrong(self, name: str, in_words: str) -> Exception:
        return self.refusal(name, f"must be {in_words}.")


def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuses a field that is given twice, since one of its values would be ignored."""
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values:
            raise invalid(f"The field {name[:80]!r} is given twice.")
        values[name] = value
    return values
