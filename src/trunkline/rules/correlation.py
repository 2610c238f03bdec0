"""Correlation filters, as sets of conditions in a trie.

A message meets a set of conditions: one for each of its properties. The walk follows only the
edges in that set, so its cost depends on the filters that match, wholly or in their first
conditions, and not on how many there are.
"""

from collections.abc import Hashable
from dataclasses import fields
from typing import Any, Final

from trunkline.rules import values
from trunkline.rules.errors import refusal
from trunkline.rules.expressions import operand
from trunkline.rules.facts import SYSTEM_PROPERTIES, Facts
from trunkline.rules.values import MOMENTS, NUMBERS, Type, type_of
from trunkline.servicebus.rule_descriptions import CorrelationFilter

# Whether the property is a system property, its name in lower case, and its value.
Condition = tuple[bool, str, Hashable]

_SYSTEM_NAMES: Final = {
    field.name: field.name.replace("_", "")
    for field in fields(CorrelationFilter)
    if field.name != "properties"
}


class _Node:
    def __init__(self) -> None:
        self.children: dict[Condition, _Node] = {}
        self.entries: list[int] = []


class CorrelationIndex:
    def __init__(self) -> None:
        self._root = _Node()
        self._system_names: set[str] = set()
        self._user_names: set[str] = set()

    def add(self, wanted: CorrelationFilter, entry: int) -> None:
        node = self._root
        for condition in _conditions(wanted):
            (self._system_names if condition[0] else self._user_names).add(condition[1])
            if condition not in node.children:
                node.children[condition] = _Node()
            node = node.children[condition]
        node.entries.append(entry)

    def matching(self, facts: Facts) -> list[int]:
        """The entries whose filters match, in no particular order."""
        met = self._conditions_met(facts)
        found: list[int] = []
        pending = [self._root]
        while pending:
            node = pending.pop()
            found += node.entries
            children = node.children
            for condition in met if len(met) < len(children) else children:
                if condition in met and condition in children:
                    pending.append(children[condition])
        return found

    def _conditions_met(self, facts: Facts) -> set[Condition]:
        met = {(True, name, _key(SYSTEM_PROPERTIES[name](facts))) for name in self._system_names}
        if self._user_names:
            for name, value in facts.message.application_properties.items():
                if isinstance(name, str) and name.lower() in self._user_names:
                    met.add((False, name.lower(), _key(value)))
        return met


def _conditions(wanted: CorrelationFilter) -> list[Condition]:
    conditions: list[Condition] = [
        (True, name, getattr(wanted, field))
        for field, name in _SYSTEM_NAMES.items()
        if getattr(wanted, field) is not None
    ]
    for name in sorted(wanted.properties, key=str.lower):
        conditions.append((False, name.lower(), _key(operand(name, wanted.properties[name]))))
    if not conditions:
        raise refusal("At least one system or user property must be set for a correlation filter.")
    return conditions


def _key(value: Any) -> Hashable:
    """Equal for values that match. Numbers match across types: JavaScript cannot choose one."""
    if value is None or isinstance(value, str):
        return value
    kind = type_of(value)
    if kind in NUMBERS:
        return Type.DOUBLE, values.number_of(value)
    if kind in MOMENTS:
        return Type.DATETIME, values.ticks_of(value)
    return (kind, None) if kind is Type.OTHER else (kind, value)
