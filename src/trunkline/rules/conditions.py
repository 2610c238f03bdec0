"""What a message must meet for a filter to match it, in a form that `index` can look up.

For a correlation filter that is the whole test. For an SQL filter it only rules messages out, and
must not hide a failure, such as a comparison of text with a number. So an SQL filter is indexed
only if it compares nothing but properties with constants. It then cannot fail while each of those
properties is absent, null, or of its constants' *family* of types.
"""

import re
from dataclasses import fields
from typing import Any, Final, NamedTuple

from trunkline.amqp import types as amqp
from trunkline.rules import values
from trunkline.rules.errors import refusal
from trunkline.rules.expressions import Compiler, operand, scoped_name
from trunkline.rules.like import PATTERN_CHARS_MAX
from trunkline.rules.values import MOMENTS, NUMBERS, NetType, type_of
from trunkline.servicebus.rule_descriptions import CorrelationFilter

TEXT: Final = "text"
NUMBER: Final = "number"
PREFIX: Final = "prefix"
# Two values of a family always compare. Numbers that are equal are also equal as doubles.
FAMILIES: Final[dict[type, str]] = {
    **dict.fromkeys((str, amqp.Symbol), TEXT),
    **dict.fromkeys((int, float, amqp.Int, amqp.Short, amqp.Byte), NUMBER),
    **dict.fromkeys((amqp.UInt, amqp.UShort, amqp.UByte), NUMBER),
    bool: "bool",
}

# A property's scope and name in lower case; a family, PREFIX, or "" for correlation; and a value.
Condition = tuple[str, str, Any]
Path = tuple[Condition, ...]

_PATHS_MULTIPLIED_MAX: Final = 16
_PATH_LENGTH_MAX: Final = 6
_SYSTEM_NAMES: Final = {
    field.name: f"sys.{field.name.replace('_', '')}"
    for field in fields(CorrelationFilter)
    if field.name != "properties"
}


class Conditions(NamedTuple):
    """A match meets all the conditions of one path. `families` are (property, family)."""

    paths: list[Path]
    families: frozenset[tuple[str, str]] = frozenset()


class _MayFail(Exception):
    """Nothing short of running this SQL filter tells whether it fails."""


def correlation_conditions(wanted: CorrelationFilter) -> Conditions:
    path: list[Condition] = [
        (name, "", getattr(wanted, field))
        for field, name in _SYSTEM_NAMES.items()
        if getattr(wanted, field) is not None
    ]
    for name in sorted(wanted.properties, key=str.lower):
        key = correlation_key(operand(name, wanted.properties[name]))
        path.append((f"user.{name.lower()}", "", key))
    if not path:
        raise refusal("At least one system or user property must be set for a correlation filter.")
    return Conditions([tuple(path)])


def correlation_key(value: Any) -> Any:
    """Equal for values that match. Numbers match across types: JavaScript cannot choose one."""
    if value is None or isinstance(value, str):
        return value
    kind = type_of(value)
    if kind in NUMBERS:
        number = values.number_of(value)
        # NaN equals nothing, so as a key it could not be found again to remove its filter.
        return NetType.DOUBLE, number if number == number else "NaN"
    if kind in MOMENTS:
        return NetType.DATETIME, values.ticks_of(value)
    return (kind, None) if kind is NetType.OTHER else (kind, value)


def sql_conditions(compiler: Compiler, tree: Any) -> Conditions | None:
    """Of a valid filter. None if it has to run on every message."""
    reader = _Reader(compiler)
    try:
        paths = reader.paths(tree)
    except _MayFail:
        return None
    return (
        Conditions(list(dict.fromkeys(paths)), frozenset(reader.families)) if all(paths) else None
    )


class _Reader:
    def __init__(self, compiler: Compiler) -> None:
        self.families: set[tuple[str, str]] = set()
        self._compiler = compiler

    def paths(self, tree: Any) -> list[Path]:
        """An empty path stands for a test that any message may pass."""
        form, parts = str(tree.data), tree.children
        paths: list[Path] = [()]
        if form == "any":
            paths = [path for part in parts for path in self.paths(part)]
        elif form == "all":
            paths = _all_of([self.paths(part) for part in parts])
        elif form == "negated":
            self.paths(parts[0])
        elif form == "comparison":
            subject, symbol, other = parts if parts[0].data == "property" else parts[::-1]
            condition = self._equality(subject, other)
            if symbol == "=":
                paths = [(condition,)]
            elif symbol not in ("<>", "!=") and condition[1] != NUMBER:
                raise _MayFail
        elif form in ("member", "not_member"):
            paths = [(self._equality(parts[0], item),) for item in parts[1].children]
        elif form in ("like", "not_like") and len(parts) == 2:
            name, family, pattern = self._equality(*parts)
            if family != TEXT or len(pattern) > PATTERN_CHARS_MAX:
                raise _MayFail
            if prefix := re.split("[%_]", pattern)[0]:
                paths = [((name, PREFIX, prefix),)]
        elif form not in ("null", "not_null", "exists"):
            raise _MayFail
        return paths if all(paths) and not form.startswith("not_") else [()]

    def _equality(self, subject: Any, other: Any) -> Condition:
        value = self._compiler.constant(other)
        family = FAMILIES.get(type(value))
        if subject.data != "property" or family is None or value != value:
            raise _MayFail
        is_system, name = scoped_name(subject)
        name = f"{'sys' if is_system else 'user'}.{name.lower()}"
        self.families.add((name, family))
        return name, family, float(value) if family == NUMBER else value


def _all_of(parts: list[list[Path]]) -> list[Path]:
    """Leaving a part out only lets more messages through, so the paths can stay few and short."""
    paths: list[Path] = [()]
    for part in sorted(parts, key=len):
        if len(paths) * len(part) <= max(len(part), _PATHS_MULTIPLIED_MAX):
            paths = [(first + second)[-_PATH_LENGTH_MAX:] for first in paths for second in part]
    return paths
