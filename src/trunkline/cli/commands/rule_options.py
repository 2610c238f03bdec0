"""A subscription's rule as options and as output."""

import re
from dataclasses import asdict, replace
from typing import Annotated, Any

import typer

from trunkline.cli.commands.values import parse_properties
from trunkline.server.errors import UserError
from trunkline.servicebus.message_json import jsonable
from trunkline.servicebus.rule_descriptions import (
    CORRELATION_FIELDS,
    DEFAULT_RULE,
    BooleanFilter,
    CorrelationFilter,
    Filter,
    Rule,
    SqlAction,
    SqlFilter,
)
from trunkline.servicebus.spelling import fold

MatchOption = Annotated[
    list[str] | None,
    typer.Option(
        "--match",
        metavar="FIELD=TEXT",
        help="A correlation filter's field, such as subject=order. Repeat for more.",
    ),
]
PropertyOption = Annotated[
    list[str] | None,
    typer.Option(
        "--property",
        metavar="NAME=TEXT",
        help="A correlation filter's application property. NAME:=5 gives a number.",
    ),
]
ActionOption = Annotated[
    str | None, typer.Option("--action", metavar="SQL", help='A SQL action, such as "SET big = 1".')
]

_MATCHED = ["subject", *CORRELATION_FIELDS]
_FIELDS = {fold(name): "label" if name == "subject" else name for name in _MATCHED}


def build_rule(
    name: str,
    sql: str | None,
    match: list[str] | None,
    properties: list[str] | None,
    action: str | None,
    base: Rule = DEFAULT_RULE,
) -> Rule:
    """What the options leave unsaid comes from `base`."""
    rule = replace(base, name=name)
    if sql is not None and (match or properties):
        raise UserError("A rule has either --sql, or --match and --property.")
    if sql is not None:
        rule = replace(rule, filter=SqlFilter(sql, _still_named(sql, base.filter)))
    elif match or properties:
        rule = replace(rule, filter=_correlation(match or [], properties or []))
    elif action is None:
        raise UserError("Give a filter with --sql, --match or --property, or an --action.")
    if action:
        return replace(rule, action=SqlAction(action, _still_named(action, base.action)))
    return rule if action is None else replace(rule, action=None)


def _still_named(sql: str, old: object) -> dict[str, object]:
    """The parameters of an old filter or action that the new text uses too."""
    parameters = old.parameters if isinstance(old, SqlFilter | SqlAction) else {}
    named = set(re.findall(r"@\w+", sql.lower()))
    return {name: value for name, value in parameters.items() if name.lower() in named}


def describe_rule(rule: Rule) -> dict[str, Any]:
    described = {
        "name": rule.name,
        "filter": _describe_filter(rule.filter),
        "action": rule.action and rule.action.expression,
    }
    for key, part in ("filter_parameters", rule.filter), ("action_parameters", rule.action):
        if isinstance(part, SqlFilter | SqlAction) and part.parameters:
            described[key] = jsonable(dict(part.parameters))
    return described


def _describe_filter(rule_filter: Filter) -> Any:
    if isinstance(rule_filter, SqlFilter):
        return rule_filter.expression
    if isinstance(rule_filter, BooleanFilter):
        return "1=1" if rule_filter.matches else "1=0"
    return jsonable({key: value for key, value in asdict(rule_filter).items() if value})


def _correlation(match: list[str], properties: list[str]) -> CorrelationFilter:
    given = {}
    for pair in match:
        name, equals, text = pair.partition("=")
        if not equals or fold(name) not in _FIELDS:
            raise UserError(
                f"--match takes FIELD=TEXT, not {pair!r}. The fields are {', '.join(_MATCHED)}."
            )
        if _FIELDS[fold(name)] in given:
            raise UserError(f"--match gives {name!r} twice.")
        given[_FIELDS[fold(name)]] = text
    return CorrelationFilter(**given, properties=parse_properties("--property", properties))
