"""Chooses a message's targets by SQL filters, which mean what they do in a subscription's rule.

A route may also name a field of a JSON body, as `body.customer.city`. Rules know no such thing, so
the filter is given the field as a property, under a name that no filter could otherwise hold.
"""

import re
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from trunkline.federation.errors import Rejected, SetupError
from trunkline.federation.flow import Destination
from trunkline.federation.message import Message
from trunkline.rules.errors import EvaluationError
from trunkline.rules.facts import Facts
from trunkline.rules.filters import compile_filter
from trunkline.servicebus.annotations import ENQUEUED_TIME, SEQUENCE_NUMBER
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.rule_descriptions import SqlFilter

_NAME = re.compile(r"""\w+|\[(?:[^\]]|\]\])*\]|"(?:[^"]|"")*\"""")
# A string, a function's name, or names joined by dots.
_TERM = re.compile(
    rf"'(?:[^']|'')*'|\w+\s*\(|(?P<names>(?:{_NAME.pattern})(?:\s*\.\s*(?:{_NAME.pattern}))*)"
)
_KEYWORDS = {"and", "or", "not", "in", "like", "escape", "is", "exists", "null", "true", "false"}
_ABSENT = object()


class Where:
    """`added` are the fields that the task's steps put into the body."""

    def __init__(self, expression: str, field: str, added: Collection[str]) -> None:
        self.paths: dict[str, list[str]] = {}  # into the body, by the property that stands in
        body_only = {name.lower() for name in added} - _KEYWORDS

        def rewrite(term: re.Match[str]) -> str:
            first, *rest = [_unquoted(name) for name in _NAME.findall(term["names"] or "_")]
            if term["names"] and not rest and first.lower() in body_only:
                raise SetupError(
                    field,
                    f"a step adds {first} to the body, and a bare name is a property: write "
                    f"body.{term[0]} with the field's whole path, or user.{term[0]} for a property",
                )
            if first.lower() != "body" or not rest:
                return term[0]
            stand_in = "\0".join(["", *rest])
            self.paths[stand_in] = rest
            return f"[{stand_in.replace(']', ']]')}]"

        try:
            self.test = compile_filter(SqlFilter(_TERM.sub(rewrite, expression)))
        except BusError as error:
            raise SetupError(field, str(error).replace("\0", ".")) from None


@dataclass(frozen=True)
class FilterRoute:
    where: Where
    destinations: Sequence[Destination]


class Routing:
    def __init__(self, routes: Sequence[FilterRoute], otherwise: Sequence[Destination]) -> None:
        self._routes = routes
        self._otherwise = otherwise
        self._paths = {name: path for route in routes for name, path in route.where.paths.items()}

    def __call__(self, message: Message) -> Sequence[Destination]:
        """Every route that matches counts, and a target that several name gets one copy."""
        amqp = (self._with_fields(message) if self._paths else message).amqp
        facts = Facts(
            amqp,
            amqp.annotations.get(SEQUENCE_NUMBER, 0),
            amqp.annotations.get(ENQUEUED_TIME) or int(time.time() * 1000),
            len(amqp.body),
        )
        try:
            matching = [route for route in self._routes if route.where.test(facts)]
        except EvaluationError as error:
            raise Rejected("FilterException", str(error)) from None
        chosen = [to for route in matching for to in route.destinations]
        return list(dict.fromkeys(chosen)) or self._otherwise

    def _with_fields(self, message: Message) -> Message:
        body, seen = message.json(), message.copy()
        fields = {name: _field(body, path) for name, path in self._paths.items()}
        own = {k: v for k, v in message.properties.items() if not str(k).startswith("\0")}
        seen.properties = own | {k: v for k, v in fields.items() if v is not _ABSENT}
        return seen


def _unquoted(name: str) -> str:
    return name[1:-1].replace(name[-1] * 2, name[-1]) if name[0] in '["' else name


def _field(value: Any, path: list[str]) -> Any:
    """As with properties, letter case counts only where it tells two names apart."""
    for name in path:
        if isinstance(value, list) and name.isdecimal():
            value = value[int(name)] if int(name) < len(value) else _ABSENT
            continue
        if not isinstance(value, dict):
            return _ABSENT
        if name not in value:
            name = next((each for each in value if each.lower() == name.lower()), name)
        value = value.get(name, _ABSENT)
    # A filter's own numbers are longs and doubles.
    if isinstance(value, Decimal) or (isinstance(value, int) and abs(value) >= 2**63):
        return float(Decimal(value))
    return value
