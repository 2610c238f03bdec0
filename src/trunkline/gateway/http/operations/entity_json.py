"""An entity's settings and a subscription's rules, to and from JSON."""

import json
import re
from collections.abc import Mapping
from dataclasses import fields as fields_of
from dataclasses import replace
from typing import Any

from trunkline.gateway.http.operations.fields import Fields
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.admin.versions import version_of
from trunkline.servicebus.dotnet_values import to_amqp
from trunkline.servicebus.entities import EntityDescription, Kind, Status, settings_of, statuses_of
from trunkline.servicebus.field_errors import blaming
from trunkline.servicebus.message_json import jsonable
from trunkline.servicebus.rule_descriptions import (
    BooleanFilter,
    CorrelationFilter,
    Filter,
    Rule,
    SqlAction,
    SqlFilter,
)
from trunkline.servicebus.settings import Section, Setting, Type
from trunkline.servicebus.spelling import plain_name
from trunkline.servicebus.typed_values import types_of

SETTINGS = {
    kind: {each.field: each for each in settings_of(kind) if each.form}
    for kind in (Kind.QUEUE, Kind.TOPIC, Kind.SUBSCRIPTION)
}
_MATCHED = [each.name for each in fields_of(CorrelationFilter) if each.name != "properties"]
# Each is the field of some values, and that of their types.
_PROPERTIES = "properties", "property_types"
_PARAMETERS = "parameters", "parameter_types"
_ACTION_PARAMETERS = "action_parameters", "action_parameter_types"
# The SDKs read these settings as XML, which cannot hold such characters.
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_URL = re.compile(r"[A-Za-z]+://[^?%]*")


def settings_json(description: EntityDescription) -> dict[str, Any]:
    """The settings that the console's form has, which leaves out the entity's keys."""
    return {name: getattr(description, name) for name in SETTINGS[description.kind]}


def read_settings(kind: Kind, given: Fields | None) -> dict[str, Any]:
    """Null puts a setting back to its default."""
    if given is None:
        return {}
    stated = {}
    for name in given.names():
        setting = SETTINGS[kind].get(name)
        if setting is None:
            raise invalid(f"A {kind} has no setting '{name[:80]}'.")
        value = _setting(given, setting)
        stated[name] = setting.default if value is None else value
    return stated


def _setting(given: Fields, setting: Setting) -> object:
    if setting.type is Type.FLAG:
        return given.flag(setting.field, setting.default)
    if setting.type is Type.NUMBER or setting.is_duration:
        with blaming(given.path(setting.field), setting.range_problem if setting.range else ""):
            return given.number(setting.field)
    text = _text(given, setting.field, setting.range.most if setting.range else 4096) or None
    if setting.type is Type.TARGET and text is not None and not _URL.fullmatch(text):
        return plain_name(text, given.path(setting.field))
    if setting.type is not Type.STATUS or text is None:
        return text
    if text not in list(Status):
        raise given.refusal(setting.field, f"must be one of {', '.join(Status)}.")
    return Status(text)


def form_json(kind: Kind) -> dict[str, list[dict[str, Any]]]:
    """The fields of the console's form, by section."""
    sections: dict[str, list[dict[str, Any]]] = {section: [] for section in Section}
    for each in settings_of(kind):
        if each.form:
            section, label = each.form
            shown = {"name": each.field, "label": label, "type": each.type, "fixed": each.fixed}
            shown |= {"help": each.help, "range": each.range_text, "empty": each.empty}
            choices = statuses_of(kind) if each.type is Type.STATUS else None
            sections[section].append(shown | {"choices": choices})
    return {section: fields for section, fields in sections.items() if fields}


def rule_json(rule: Rule) -> dict[str, Any]:
    shown: dict[str, Any] = {"name": rule.name, "version": version_of(rule)}
    shown["action"] = rule.action and rule.action.expression
    if rule.action:
        shown |= _values_json(rule.action.parameters, *_ACTION_PARAMETERS)
    wanted = rule.filter
    if isinstance(wanted, CorrelationFilter):
        texts = {name: text for name in _MATCHED if (text := getattr(wanted, name))}
        return shown | {"correlation": texts | _values_json(wanted.properties, *_PROPERTIES)}
    if isinstance(wanted, BooleanFilter):
        return shown | {"sql": "1=1" if wanted.matches else "1=0"}
    return shown | {"sql": wanted.expression} | _values_json(wanted.parameters, *_PARAMETERS)


def _values_json(values: Mapping[str, object], name: str, types_name: str) -> dict[str, Any]:
    in_amqp = {key: to_amqp(value) for key, value in values.items()}
    shown = {name: jsonable(in_amqp), types_name: types_of(in_amqp)}
    return {key: each for key, each in shown.items() if each}


def read_rule(given: Fields, old: Rule | None) -> Rule:
    """Parameters that are not given, and values that are unchanged, are kept from `old`."""
    rule = Rule(given.required("name"), _filter(given, old.filter if old else None))
    action = (_text(given, "action") or "").strip()
    parameters = _parameters(given, _ACTION_PARAMETERS, action, old and old.action)
    return replace(rule, action=SqlAction(action, parameters)) if action else rule


def _filter(given: Fields, old: Filter | None) -> Filter:
    sql, correlation = _text(given, "sql"), given.part("correlation")
    if sql is not None and correlation is None:
        parameters = _parameters(given, _PARAMETERS, sql, old)
        return BooleanFilter(sql == "1=1") if sql in ("1=1", "1=0") else SqlFilter(sql, parameters)
    if sql is not None or correlation is None:
        raise invalid("A rule has either 'sql' or 'correlation'.")
    before = old.properties if isinstance(old, CorrelationFilter) else {}
    matched = {name: _text(correlation, name) or None for name in _MATCHED}
    return CorrelationFilter(**matched, properties=_values(correlation, *_PROPERTIES, before))


def _parameters(
    given: Fields, names: tuple[str, str], text: str, old: object
) -> Mapping[str, object]:
    before = old.parameters if isinstance(old, SqlFilter | SqlAction) else {}
    if names[0] in given.names():
        return _values(given, *names, before)
    named = set(re.findall(r"@\w+", text.lower()))
    return {name: value for name, value in before.items() if name.lower() in named}


def _values(
    given: Fields, name: str, types_name: str, before: Mapping[str, object]
) -> dict[str, object]:
    """One that comes back as it was shown stays as it is stored, which may be more exact."""
    values, types = {}, given.mapping(types_name)
    for key, value in given.mapping(name).items():
        field, kind, stored = f"{name}.{key}", types.get(key), to_amqp(before.get(key))
        _require_xml_safe(given, field, f"{key}{value}")
        if key in before and kind is None and json.dumps(jsonable(stored)) == json.dumps(value):
            values[key] = before[key]
        else:
            new = given.typed(field, kind, value)
            values[key] = before[key] if key in before and repr(stored) == repr(new) else new
    return values


def _text(given: Fields, name: str, length_max: int = 4096) -> str | None:
    text = given.text(name, length_max)
    _require_xml_safe(given, name, text or "")
    return text


def _require_xml_safe(given: Fields, name: str, text: str) -> None:
    if _NOT_XML.search(text):
        raise given.refusal(name, "cannot hold control characters.")
