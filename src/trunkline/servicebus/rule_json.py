"""A rule as plain JSON values, as it is stored: in the catalogue, and beside a publication."""

import base64
from collections.abc import Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from trunkline.amqp import decoder, encoder
from trunkline.servicebus.dotnet_values import read_datetime
from trunkline.servicebus.rule_descriptions import (
    BooleanFilter,
    CorrelationFilter,
    Filter,
    Rule,
    SqlAction,
    SqlFilter,
)

_MICROSECOND = timedelta(microseconds=1)


def plain_rule(rule: Rule) -> dict[str, Any]:
    plain: dict[str, Any] = {"name": rule.name, "created_ms": rule.created_ms}
    match rule.filter:
        case BooleanFilter(matches):
            plain["matches"] = matches
        case SqlFilter(expression, parameters):
            plain["sql"] = [expression, _plain_values(parameters)]
        case CorrelationFilter() as correlation:
            given = {name: value for name, value in vars(correlation).items() if value is not None}
            plain["correlation"] = given | {"properties": _plain_values(correlation.properties)}
    if rule.action:
        plain["action"] = [rule.action.expression, _plain_values(rule.action.parameters)]
    return plain


def rule_from(plain: dict[str, Any]) -> Rule:
    rule_filter: Filter
    if sql := plain.get("sql"):
        rule_filter = SqlFilter(sql[0], _values(sql[1]))
    elif given := plain.get("correlation"):
        rule_filter = CorrelationFilter(**given | {"properties": _values(given["properties"])})
    else:
        rule_filter = BooleanFilter(plain["matches"])
    action = plain.get("action")
    sql_action = SqlAction(action[0], _values(action[1])) if action else None
    return Rule(plain["name"], rule_filter, sql_action, plain["created_ms"])


def _plain_values(values: Mapping[str, object]) -> dict[str, list[object]]:
    return {name: _plain_value(value) for name, value in values.items()}


def _plain_value(value: object) -> list[object]:
    """Tagged, because a rule's meaning depends on the exact types of its values."""
    if isinstance(value, datetime):
        return ["datetime", value.isoformat()]
    if isinstance(value, timedelta):
        return ["microseconds", value // _MICROSECOND]
    if isinstance(value, Decimal):
        return ["decimal", str(value)]
    return ["amqp", base64.b64encode(encoder.encode(value)).decode()]


def _values(plain: dict[str, list[Any]]) -> dict[str, object]:
    return {name: _value(*tagged) for name, tagged in plain.items()}


def _value(tag: str, plain: Any) -> object:
    match tag:
        case "datetime":
            return read_datetime(plain)
        case "microseconds":
            return timedelta(microseconds=plain)
        case "decimal":
            return Decimal(plain)
    return decoder.decode(base64.b64decode(plain))[0]
