"""The tables that the TOML file, the emulator's file, templates and the command options share.

All use Azure's names: `lock_duration` in one is `LockDuration` in another. Case and
underscores are ignored, so one model reads them all.
"""

from collections.abc import Callable
from datetime import date, datetime
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    StrictBool,
    ValidationError,
    create_model,
    model_validator,
)

from trunkline.servicebus.atom_rules import VALUE_TYPES, typed_value
from trunkline.servicebus.entities import Kind, Status, settings_of
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.rule_descriptions import (
    CORRELATION_FIELDS,
    BooleanFilter,
    CorrelationFilter,
    Filter,
    Rule,
    SqlAction,
    SqlFilter,
)
from trunkline.servicebus.settings import Type
from trunkline.servicebus.spelling import fold, read_duration, read_duration_or_never
from trunkline.servicebus.validation import Location, NotBoolean, match_fields, problems
from trunkline.topology.declarations import mistake

M = TypeVar("M", bound=BaseModel)
E = TypeVar("E", bound="EntityFields")

_ERRORS_SHOWN = 3
_VALUE_TYPES = {fold(name): name for name in VALUE_TYPES}


def one_of(*choices: str) -> BeforeValidator:
    """Accepts any letter case."""
    known = {fold(choice): choice for choice in choices}

    def read(value: object) -> str:
        if isinstance(value, str) and fold(value.strip()) in known:
            return known[fold(value.strip())]
        raise ValueError(f"expected one of {', '.join(choices)}, not {value!r}")

    return BeforeValidator(read)


def _rule_value(value: object) -> object:
    if isinstance(value, dict) and len(value) == 1:
        return _typed(*next(iter(value.items())))
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError("the number does not fit 64 bits")
    if isinstance(value, date) and not isinstance(value, datetime):
        raise ValueError("a date needs a time, as in 2030-01-31T00:00:00Z")
    if not isinstance(value, str | int | float | datetime | None):
        raise ValueError("expected text, a number, true, false, a time, or a type with its value")
    if isinstance(value, str):
        value.encode()  # refuses half of a surrogate pair, which JSON can spell
    return value


def _typed(kind: str, value: object) -> object:
    if fold(kind) == "null" and value is True:
        return None
    if fold(kind) not in _VALUE_TYPES or not isinstance(value, str | int | float | datetime):
        raise ValueError(f"expected a value under one of the types {', '.join(VALUE_TYPES)}")
    try:
        return typed_value(_VALUE_TYPES[fold(kind)], str(value))
    except BusError as error:
        raise ValueError(error.description) from None


def _matched_text(value: object) -> object:
    return _rule_value(value) if isinstance(value, dict) else value


_READ_AS: dict[Type, Any] = {
    Type.FLAG: bool | None,
    Type.NUMBER: Annotated[int | None, NotBoolean],
    Type.DURATION: Annotated[int | None, PlainValidator(read_duration)],
    Type.DURATION_OR_NEVER: Annotated[int | None, PlainValidator(read_duration_or_never)],
    Type.TEXT: str | None,
    Type.TARGET: str | None,
    Type.STATUS: Annotated[Status | None, one_of(*Status)],
}
RuleValues = dict[str, Annotated[object, PlainValidator(_rule_value)]]
_MatchedText = Annotated[str | None, BeforeValidator(_matched_text)]


class ConfigTable(BaseModel, defer_build=True):
    """Refuses a field that it does not know. An empty text or a null is a field not given."""

    @model_validator(mode="before")
    @classmethod
    def _match_fields(cls, given: object) -> object:
        matched = match_fields(given, cls.model_fields)
        return {field: value for field, value in matched.items() if value not in (None, "")}


class EntityFields(ConfigTable):
    """An entity's settings. `_with_settings` gives each kind its fields."""

    kind: ClassVar[Kind]

    def stated(self) -> dict[str, Any]:
        """By the fields of EntityDescription."""
        given = (each for each in settings_of(self.kind) if each.name in self.model_fields_set)
        return {each.field: getattr(self, each.name) for each in given}


def _with_settings(model: type[E]) -> type[E]:
    fields: dict[str, Any] = {
        each.name: (_READ_AS[each.type], None) for each in settings_of(model.kind)
    }
    return create_model(model.__name__, __base__=model, **fields)


@_with_settings
class QueueFields(EntityFields):
    kind = Kind.QUEUE


@_with_settings
class TopicFields(EntityFields):
    kind = Kind.TOPIC


@_with_settings
class SubscriptionFields(EntityFields):
    kind = Kind.SUBSCRIPTION


@_with_settings
class HybridConnectionFields(EntityFields):
    kind = Kind.HYBRID_CONNECTION


ENTITY_FIELDS: dict[Kind, type[EntityFields]] = {
    each.kind: each
    for each in (QueueFields, TopicFields, SubscriptionFields, HybridConnectionFields)
}


class Correlation(ConfigTable):
    correlation_id: _MatchedText = None
    message_id: _MatchedText = None
    to: _MatchedText = None
    reply_to: _MatchedText = None
    label: _MatchedText = None
    session_id: _MatchedText = None
    reply_to_session_id: _MatchedText = None
    content_type: _MatchedText = None
    properties: RuleValues = Field(default_factory=dict)

    @property
    def has_condition(self) -> bool:
        return self.as_filter() != CorrelationFilter()

    def as_filter(self) -> CorrelationFilter:
        texts = {name: getattr(self, name) for name in CORRELATION_FIELDS}
        return CorrelationFilter(**texts, properties=self.properties)


class RuleFields(ConfigTable):
    """A rule as `documents` writes it."""

    filter: str | StrictBool | None = None
    parameters: RuleValues = Field(default_factory=dict)
    correlation: Correlation | None = None
    action: str | None = None
    action_parameters: RuleValues = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.filter is None) == (self.correlation is None):
            raise ValueError("a rule needs either filter or correlation")
        if self.parameters and not isinstance(self.filter, str):
            raise ValueError("parameters need a filter in SQL")
        if self.action_parameters and self.action is None:
            raise ValueError("action_parameters need an action")
        return self

    def named(self, name: str) -> Rule:
        rule_filter: Filter
        if self.correlation is not None:
            rule_filter = self.correlation.as_filter()
        elif isinstance(self.filter, str):
            rule_filter = SqlFilter(self.filter, self.parameters)
        else:
            rule_filter = BooleanFilter(bool(self.filter))
        action = None if self.action is None else SqlAction(self.action, self.action_parameters)
        return Rule(name, rule_filter, action)


def validate(
    model: type[M],
    document: object,
    locate: Callable[[Location], str],
    spell: Callable[[str], str] = str,
) -> M:
    """`locate` and `spell` put a place and a field's name as the file's format writes them."""
    try:
        return model.model_validate(document)
    except ValidationError as failure:
        found = problems(failure, spell)
    shown = [
        f"{locate(location)}: {text.rstrip('.')}".removeprefix(": ") + "." * (text[-1:] != "?")
        for location, text in found[:_ERRORS_SHOWN]
    ]
    if len(found) > _ERRORS_SHOWN:
        shown.append(f"And {len(found) - _ERRORS_SHOWN} more.")
    raise mistake(" ".join(shown))
