"""Settings and rules as plain values, in the shape of the TOML file. `fields` reads them back."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from trunkline.rules.filters import constant_result
from trunkline.servicebus.addresses import resource_path
from trunkline.servicebus.atom_rules import typed_text, typed_value
from trunkline.servicebus.entities import EntityDescription, Kind, new_description, settings_of
from trunkline.servicebus.rule_descriptions import (
    CORRELATION_FIELDS,
    DEFAULT_RULE,
    CorrelationFilter,
    Rule,
    SqlFilter,
)
from trunkline.servicebus.settings import Setting, Type
from trunkline.topology.definitions import FEDERATION, Definition, Topology

Document = dict[str, Any]


def value_of(description: EntityDescription, setting: Setting) -> Any:
    """A target is given by its path, however it was written. An empty text is none, as in files."""
    if (value := getattr(description, setting.field)) == "":
        return None
    return resource_path(value) if value and setting.type is Type.TARGET else value


def spelt(description: EntityDescription, setting: Setting) -> Any:
    value = setting.spell(value_of(description, setting))
    return str(value) if setting.type is Type.STATUS else value


def unusual_settings(description: EntityDescription, **defaults: Any) -> list[Setting]:
    """Those that a file must state. `defaults` are those of its format."""
    kind, partitioning = description.kind, description.enable_partitioning
    usual = new_description(kind, defaults | {"enable_partitioning": partitioning})
    usual = replace(usual, enable_partitioning=False)
    return [
        each
        for each in settings_of(kind)
        if value_of(description, each) != getattr(usual, each.field)
    ]


def exported(topology: Topology) -> list[Definition]:
    """What belongs in a file: not what federation made, which a runner does again."""
    return [
        each
        for each in topology.entities.values()
        if FEDERATION not in (each.maker, (topology.find(each.topic or "") or each).maker)
    ]


def exported_settings(description: EntityDescription, **defaults: Any) -> list[Setting]:
    """The largest message is always among them, since its default follows the tier."""
    if description.kind in (Kind.QUEUE, Kind.TOPIC):
        defaults["max_message_size_kb"] = None
    return unusual_settings(description, **defaults)


def rules_document(rules: Iterable[Rule]) -> Document:
    return {each.name: rule_document(each) for each in sorted(rules, key=_by_name)}


def rule_document(rule: Rule) -> Document:
    wanted = rule.filter
    document: Document
    if isinstance(wanted, CorrelationFilter):
        texts = {name: getattr(wanted, name) for name in CORRELATION_FIELDS}
        # An empty text alone would be read as no condition at all.
        given = {name: text or {"string": ""} for name, text in texts.items() if text is not None}
        document = {"correlation": given | _values("properties", wanted.properties)}
    elif isinstance(wanted, SqlFilter) and constant_result(wanted) is None:
        document = {"filter": wanted.expression} | _values("parameters", wanted.parameters)
    else:
        document = {"filter": constant_result(wanted)}
    if rule.action:
        document["action"] = rule.action.expression
        document |= _values("action_parameters", rule.action.parameters)
    return document


def same_rule(one: Rule, other: Rule) -> bool:
    """Equality would take the value 1 for true, and tell the filter `1=1` from the true filter."""
    if one is other:
        return True
    return one.name == other.name and _text(one) == _text(other)


def is_default_rule(rule: Rule) -> bool:
    return rule.name == DEFAULT_RULE.name and same_rule(rule, DEFAULT_RULE)


def _text(rule: Rule) -> str:
    return json.dumps(rule_document(rule))


def _by_name(rule: Rule) -> str:
    return rule.name.lower()


def _values(name: str, values: Mapping[str, object]) -> Document:
    return {name: {key: _value(values[key]) for key in sorted(values)}} if values else {}


def _value(value: object) -> object:
    """One of a type that TOML and JSON do not both have becomes `{type: text}`."""
    if value is None:
        return {"null": True}
    if type(value) in (str, bool, int) or (type(value) is float and math.isfinite(value)):
        return value
    # Some values have two texts, one from AMQP and one from Atom. This gives the second.
    plain = typed_value(*typed_text(value))
    kind, text = typed_text(plain)
    if type(plain) is str or (type(plain) is float and math.isfinite(plain)):
        return plain
    return {kind: text}
