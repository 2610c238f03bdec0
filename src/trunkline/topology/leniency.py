"""Reading JSON as the emulator and Resource Manager do: they pass over what they do not know.

So do we, with a remark for each field, so that a file which works there works here. The exception
is a field that may have been meant to keep messages out of a subscription.
"""

import difflib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, cached_property
from typing import Any, get_args

from trunkline.servicebus.rule_descriptions import CORRELATION_FIELDS
from trunkline.servicebus.spelling import fold
from trunkline.servicebus.validation import Location, dotted
from trunkline.topology.declarations import mistake
from trunkline.topology.fields import ConfigTable, Correlation, M, validate

_HINTS_MAX = 100  # each is slow to find
_COMMENT = re.compile(r"[_/#$].*|comments?|description", re.IGNORECASE | re.DOTALL)
_ABOUT_RULES = re.compile(r"(?<!authorization)rule|filter|sqlexpression")
_HARMLESS = ("requirespreprocessing", "compatibilitylevel")
_CONDITIONS = frozenset({*map(fold, CORRELATION_FIELDS), "subject", "properties"})


class Guard(Enum):
    """Which unknown fields of a table are refused, because to drop one could widen a filter."""

    NONE = auto()
    ABOVE_RULES = auto()  # those that are named like a rule or a filter
    AROUND_RULES = auto()  # also those that hold one
    IN_RULE = auto()  # also a correlation filter's, and any that is given twice
    IN_FILTER = auto()  # all


class JsonObject(dict[str, Any]):
    """For a parser's `object_pairs_hook`: it remembers a name that was given twice."""

    def __init__(self, pairs: Iterable[tuple[str, Any]]) -> None:
        self.pairs = list(pairs)
        super().__init__(self.pairs)

    @cached_property
    def by_lower_case(self) -> dict[str, Any]:
        return {name.lower(): value for name, value in self.items()}


@dataclass
class LenientReader:
    spell: Callable[[str], str]  # a field's name as the format writes it
    guards: dict[type[ConfigTable], Guard]
    # Given a table, a field, its value and its place: the value to read in its stead.
    adjust: Callable[[type[ConfigTable], str, Any, str], Any] = lambda _, __, value, ___: value
    unremarkable: frozenset[str] = frozenset()  # folded names that need no remark
    remarks: list[str] = field(default_factory=list)

    def read(self, model: type[M], document: object, root: Location = ()) -> M:
        assert issubclass(model, ConfigTable)
        known = self._known_part(model, document, root)
        return validate(model, known, lambda place: self._locate((*root, *place)), self.spell)

    def _known_part(self, model: type[ConfigTable], given: object, place: Location) -> object:
        if isinstance(given, list):
            return [self._known_part(model, each, (*place, n)) for n, each in enumerate(given)]
        if not isinstance(given, dict):
            return given
        guard, known = self.guards.get(model, Guard.NONE), _fields_of(model)
        matched: dict[str, Any] = {}
        for written, value in _pairs(given):
            name = known.get(fold(written))
            if name is None:
                self._pass_over(model, written, value, place)
            elif name in matched:
                matched[name] = self._twice(written, matched[name], value, guard, place)
            else:
                matched[name] = value
        for name, value in matched.items():
            if inner := _table_in(model, name):
                matched[name] = self._known_part(inner, value, (*place, name))
            elif isinstance(value, dict) and len(_pairs(value)) > len(value) and _is_rule(guard):
                raise mistake(f"{self._locate((*place, name))}: a name is given twice.")
            elif value not in (None, ""):
                is_text = issubclass(model, Correlation) or name == "name"
                value = str(value) if is_text and type(value) is int else value
                matched[name] = self.adjust(model, name, value, self._locate((*place, name)))
        return matched

    def _pass_over(
        self, model: type[ConfigTable], written: str, value: object, place: Location
    ) -> None:
        if fold(written) in self.unremarkable:
            return
        known = _fields_of(model)
        guesses = known if len(self.remarks) < _HINTS_MAX else ()
        close = difflib.get_close_matches(fold(written)[:100], guesses, n=1, cutoff=0.8)
        hint = "".join(f" Did you mean {self.spell(known[each])}?" for each in close)
        inner = _table_in(model, "properties") if "properties" in known else None
        if inner and fold(written) in _fields_of(inner):
            hint = f" It belongs inside {self.spell('properties')}."
        text = f"{self._locate(place)}: unknown field {written[:100]!r}".removeprefix(": ")
        if _could_widen(written, value, self.guards.get(model, Guard.NONE)):
            raise mistake(f"{text}. To ignore it could widen a filter.{hint}")
        self.remarks.append(f"{text} is ignored.{hint}")

    def _twice(self, written: str, first: Any, second: Any, guard: Guard, place: Location) -> Any:
        """As .NET reads it: a list or an object is added to, and anything else is replaced."""
        text = f"{self._locate(place)}: {written!r} is given twice".removeprefix(": ")
        is_list = isinstance(first, list) and isinstance(second, list)
        is_object = isinstance(first, dict) and isinstance(second, dict)
        if _is_rule(guard) or (fold(written) == "rules" and not is_list):
            raise mistake(f"{text}.")
        self.remarks.append(f"{text}, and {'both count' if is_list else 'the later one wins'}.")
        if is_list:
            return first + second
        return JsonObject(_pairs(first) + _pairs(second)) if is_object else second

    def _locate(self, place: Location) -> str:
        return dotted(place, self.spell).lstrip(".")


def _could_widen(written: str, value: object, guard: Guard) -> bool:
    name = fold(written)
    if guard is Guard.NONE or value in (None, "", [], {}):
        return False
    if name in _HARMLESS or (_COMMENT.fullmatch(written) and isinstance(value, str)):
        return False
    if guard is Guard.IN_FILTER or (guard is Guard.IN_RULE and name in _CONDITIONS):
        return True
    if "action" in name or isinstance(value, bool | int):
        return False
    return bool(_ABOUT_RULES.search(name)) or (guard is not Guard.ABOVE_RULES and _has_rule(value))


def _has_rule(value: object) -> bool:
    if isinstance(value, dict):
        return any(_ABOUT_RULES.search(fold(name)) for name in value) or _has_rule(
            [*value.values()]
        )
    return isinstance(value, list) and any(map(_has_rule, value))


def _is_rule(guard: Guard) -> bool:
    return guard in (Guard.IN_RULE, Guard.IN_FILTER)


def _pairs(given: dict[str, Any]) -> list[tuple[str, Any]]:
    return given.pairs if isinstance(given, JsonObject) else list(given.items())


@cache
def _fields_of(model: type[ConfigTable]) -> dict[str, str]:
    return {fold(name): name for name in model.model_fields}


@cache
def _table_in(model: type[ConfigTable], name: str) -> type[ConfigTable] | None:
    """The table that a field holds: itself, or in a list."""
    annotation = model.model_fields[name].annotation
    for each in (annotation, *get_args(annotation)):
        if isinstance(each, type) and issubclass(each, ConfigTable):
            return each
    return None
