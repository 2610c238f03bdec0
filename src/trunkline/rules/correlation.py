"""Correlation filters, as sets of conditions in a trie.

A message meets a set of conditions: one for each of its properties. The walk follows only the
edges in that set, so its cost depends on the filters that match, wholly or in their first
conditions, and not on how many there are.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import fields
from typing import Any, Final, Generic, TypeVar

from trunkline.rules import values
from trunkline.rules.errors import refusal
from trunkline.rules.expressions import operand
from trunkline.rules.facts import Facts
from trunkline.rules.values import MOMENTS, NUMBERS, NetType, type_of
from trunkline.servicebus.rule_descriptions import CorrelationFilter

# Whether the property is a system property, its name in lower case, and its value.
Condition = tuple[bool, str, Hashable]
Entry = TypeVar("Entry")

_CONDITION_WORK: Final = 8
_SYSTEM_NAMES: Final = {
    field.name: field.name.replace("_", "")
    for field in fields(CorrelationFilter)
    if field.name != "properties"
}


class _Node(Generic[Entry]):
    def __init__(self) -> None:
        self.children: dict[Condition, _Node[Entry]] = {}
        self.entries: set[Entry] = set()


class CorrelationIndex(Generic[Entry]):
    """Each method gives the work that it took."""

    def __init__(self) -> None:
        self._root: _Node[Entry] = _Node()
        # How many conditions there are on each property.
        self._system_names: Counter[str] = Counter()
        self._user_names: Counter[str] = Counter()

    def add(self, wanted: CorrelationFilter, entry: Entry) -> int:
        node = self._root
        conditions = _conditions(wanted)
        for condition in conditions:
            self._count(condition, 1)
            if condition not in node.children:
                node.children[condition] = _Node()
            node = node.children[condition]
        node.entries.add(entry)
        return _CONDITION_WORK * len(conditions)

    def remove(self, wanted: CorrelationFilter, entry: Entry) -> int:
        conditions = _conditions(wanted)
        path = [self._root]
        for condition in conditions:
            self._count(condition, -1)
            path.append(path[-1].children[condition])
        path[-1].entries.remove(entry)
        for condition in reversed(conditions):
            node = path.pop()
            if not node.entries and not node.children:
                del path[-1].children[condition]
        return _CONDITION_WORK * len(conditions)

    def matching(self, facts: Facts) -> tuple[list[Entry], int]:
        """The entries whose filters match, in no particular order."""
        met = self._conditions_met(facts)
        found: list[Entry] = []
        pending = [self._root]
        work = len(met)
        while pending:
            node = pending.pop()
            found += node.entries
            children = node.children
            work += 1 + min(len(met), len(children)) // 8
            for condition in met if len(met) < len(children) else children:
                if condition in met and condition in children:
                    pending.append(children[condition])
        return found, work

    def _count(self, condition: Condition, change: int) -> None:
        is_system, name, _ = condition
        names = self._system_names if is_system else self._user_names
        names[name] += change
        if not names[name]:
            del names[name]

    def _conditions_met(self, facts: Facts) -> set[Condition]:
        met = {(True, name, _key(facts.system(name))) for name in self._system_names}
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
        number = values.number_of(value)
        # NaN equals nothing, so as a key it could not be found again to remove its filter.
        return NetType.DOUBLE, number if number == number else "NaN"
    if kind in MOMENTS:
        return NetType.DATETIME, values.ticks_of(value)
    return (kind, None) if kind is NetType.OTHER else (kind, value)
