"""An entity, a rule or a key as the `properties` of a Resource Manager resource: both ways.

A reader raises BusError, and adds to `remarks` each field that it passes over, as Azure does.
"""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, model_validator
from pydantic.alias_generators import to_camel

from trunkline.rules.filters import constant_result
from trunkline.servicebus.addresses import resource_path, subscription_path
from trunkline.servicebus.atom_rules import typed_text
from trunkline.servicebus.atom_xml import write_duration_ms
from trunkline.servicebus.entities import (
    SETTINGS,
    AuthorizationRule,
    EntityDescription,
    Kind,
    Right,
    settings_of,
)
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
from trunkline.servicebus.spelling import fold
from trunkline.templates import deployment
from trunkline.templates.values import LimitError
from trunkline.topology import documents, fields
from trunkline.topology.declarations import mistake
from trunkline.topology.documents import Document
from trunkline.topology.leniency import Guard, LenientReader

# Types, in lower case.
NAMESPACE = deployment.NAMESPACE
KINDS = {
    f"{NAMESPACE}/queues": Kind.QUEUE,
    f"{NAMESPACE}/topics": Kind.TOPIC,
    f"{NAMESPACE}/topics/subscriptions": Kind.SUBSCRIPTION,
}
RULE = f"{NAMESPACE}/topics/subscriptions/rules"
KEYS = {  # with the kind of their owner; None is the namespace
    f"{NAMESPACE}/authorizationrules": None,
    f"{NAMESPACE}/queues/authorizationrules": Kind.QUEUE,
    f"{NAMESPACE}/topics/authorizationrules": Kind.TOPIC,
}
NETWORK_RULES = f"{NAMESPACE}/networkrulesets"


class Safeguard(NamedTuple):
    """A setting of Azure's that Trunkline does not enforce."""

    advice: str
    harmless: tuple[str, ...] = ()  # in lower case: its values that ask for nothing
    path: tuple[str, ...] = ()  # unless it is the property of its name
    harmless_items: int = 0  # of a list


FIREWALL = "Limit who can connect with --host and a firewall."
MIRROR = "Keep a copy at another site with federation."
UNENFORCED = {
    NAMESPACE: {
        "publicNetworkAccess": Safeguard(FIREWALL, ("enabled",)),
        "disableLocalAuth": Safeguard("Keys always work, since tokens come from them.", ("false",)),
        "encryption": Safeguard("Encrypt the disk or the database."),
        "privateEndpointConnections": Safeguard(FIREWALL),
        # Azure reports a namespace's own place there, so an exported template has it.
        "geoDataReplication": Safeguard(
            MIRROR, path=("properties", "geoDataReplication", "locations"), harmless_items=1
        ),
        "alternateName": Safeguard(MIRROR),
        "minimumTlsVersion": Safeguard("TLS 1.2 is always taken.", ("1.0", "1.1", "1.2")),
        "zoneRedundant": Safeguard("Run a cluster over several sites.", ("false",)),
        "identity": Safeguard("A server has no managed identity.", ("none",), ("identity", "type")),
        "platformCapabilities": Safeguard(
            "Confidential computing is a matter of the machine.",
            ("disabled",),
            ("properties", "platformCapabilities", "confidentialCompute", "mode"),
        ),
    },
    NETWORK_RULES: {
        "publicNetworkAccess": Safeguard(FIREWALL, ("enabled",)),
        "defaultAction": Safeguard(FIREWALL, ("allow",)),
        "ipRules": Safeguard(FIREWALL),
        "virtualNetworkRules": Safeguard(FIREWALL),
    },
}
# The settings, and the older types of resource, that keep some addresses from connecting.
NETWORK_LIMITS = ("publicnetworkaccess", "iprules", "virtualnetworkrules", "ipfilterrules")

# Resource Manager cannot state these, so a resource that omits them leaves them as they are.
KEPT = frozenset({"status", "user_metadata", *(name for name in SETTINGS if SETTINGS[name].own)})

_BY_NAME = {each.name: each for each in SETTINGS.values()}
_TIME_SPAN = re.compile(r"(?:(\d{1,8})\.)?(\d\d?):(\d\d):(\d\d(?:\.\d{1,7})?)")  # older versions'
_NOT_BUILT = (
    "isanonymousaccessible",
    "filteringmessagesbeforepublishing",
    "enablesubscriptionpartitioning",
    "isclientaffine",
)
# What Azure reports, or takes without any effect. An exported template has them.
_WITHOUT_EFFECT = frozenset(
    {
        *_NOT_BUILT,
        *("accessedat", "createdat", "updatedat", "countdetails", "entityavailabilitystatus"),
        *("messagecount", "sizeinbytes", "subscriptioncount", "path", "name", "isreadonly"),
        *("clientaffineproperties", "duplicatedetectionhistorytimewindow"),
    }
)
_OF_RULES = frozenset({"requirespreprocessing", "compatibilitylevel"})
_OF_KEYS = frozenset({"keyname", "claimtype", "claimvalue"})


class _Sql(fields.ConfigTable):
    sql_expression: str | None = None


class _Action(_Sql):
    pass


class _Rule(fields.ConfigTable):
    filter_type: Annotated[str | None, fields.one_of("SqlFilter", "CorrelationFilter")] = None
    sql_filter: _Sql = Field(default_factory=_Sql)
    filter: _Sql = Field(default_factory=_Sql)  # older versions' name for it
    correlation_filter: fields.Correlation = Field(default_factory=fields.Correlation)
    action: _Action = Field(default_factory=_Action)

    @property
    def sql(self) -> str | None:
        return self.sql_filter.sql_expression or self.filter.sql_expression

    @model_validator(mode="after")
    def _has_its_filter(self) -> Self:
        has_correlation = self.correlation_filter.has_condition
        if self.filter_type == "SqlFilter" and not self.sql:
            raise ValueError("filterType SqlFilter needs sqlFilter.sqlExpression")
        if self.filter_type == "CorrelationFilter" and not has_correlation:
            raise ValueError("filterType CorrelationFilter needs a correlationFilter with a field")
        if self.filter_type is None and self.sql and has_correlation:
            raise ValueError("filterType must say which of the two filters counts")
        if not (self.sql or has_correlation) and self.model_fields_set - {"action"}:
            raise ValueError("the filter is empty. To take every message, say 1=1")
        return self


class _Key(fields.ConfigTable):
    rights: list[Annotated[Right, fields.one_of(*Right)]] = Field(min_length=1)


_GUARDS: dict[type[fields.ConfigTable], Guard] = {
    fields.SubscriptionFields: Guard.AROUND_RULES,
    _Rule: Guard.IN_RULE,
    _Sql: Guard.IN_FILTER,
    fields.Correlation: Guard.IN_FILTER,
}


def path_of(names: Sequence[str]) -> str:
    """From a queue's or topic's name, and perhaps a subscription's. In a name, ~ stands for /."""
    root = names[0].replace("~", "/")
    return subscription_path(root, names[1]) if names[1:] else root


def name_of(path: str) -> str:
    """Of a queue or topic."""
    return path.replace("/", "~")


def read_settings(kind: Kind, properties: object, remarks: list[str]) -> dict[str, Any]:
    """The fields of EntityDescription that are stated."""
    for name, value in properties.items() if isinstance(properties, dict) else ():
        if fold(name) in _NOT_BUILT and str(value).lower() == "true":
            raise mistake(f"properties.{name}: Trunkline does not support it. Say false.")
    reader = LenientReader(to_camel, _GUARDS, _setting, _WITHOUT_EFFECT, remarks)
    return reader.read(fields.ENTITY_FIELDS[kind], properties or {}, ("properties",)).stated()


def read_rule(name: str, properties: object, remarks: list[str]) -> Rule:
    reader = LenientReader(to_camel, _GUARDS, _rule_part, _OF_RULES)
    given = reader.read(_Rule, properties or {}, ("properties",))
    rule_filter: Filter = BooleanFilter(True)
    if given.sql and given.filter_type != "CorrelationFilter":
        rule_filter = SqlFilter(given.sql)
    elif given.correlation_filter.has_condition:
        rule_filter = given.correlation_filter.as_filter()
    elif reader.remarks:
        raise mistake(f"the filter is empty, and {reader.remarks[0]}")
    remarks += reader.remarks
    if given.sql and given.correlation_filter.has_condition:
        remarks.append(f"properties: only the {given.filter_type} counts, by its filterType.")
    action = given.action.sql_expression
    return Rule(name, rule_filter, SqlAction(action) if action else None)


def read_key(name: str, properties: object, remarks: list[str]) -> AuthorizationRule:
    """Without secrets."""
    reader = LenientReader(to_camel, {}, unremarkable=_OF_KEYS, remarks=remarks)
    rights = reader.read(_Key, properties or {}, ("properties",)).rights
    return AuthorizationRule(name, frozenset(rights), "", "")


def unenforced(kind: str, value: Callable[..., Any]) -> list[str]:
    """What a namespace or a set of network rules asks for, and Trunkline does not do.

    `value("properties", NAME)` gives one part. Only those that matter here are asked for.
    """
    found = []
    for name, (_, allowed, path, harmless_items) in UNENFORCED[kind].items():
        try:
            given = value(*path or ("properties", name))
        except LimitError:
            raise
        except BusError:  # it is stated, in terms that only Azure can evaluate
            given = True
        if isinstance(given, list):
            given = given[harmless_items:]
        if given and str(given).lower() not in allowed:
            found.append(name)
    return found


def settings_json(description: EntityDescription) -> Document:
    """Azure's settings, and those of Trunkline's own that are set."""
    properties = {}
    for each in settings_of(description.kind):
        value = getattr(description, each.field)
        if value is not None or each.type is Type.DURATION_OR_NEVER:
            spelt = (
                write_duration_ms(value) if each.is_duration else documents.spelt(description, each)
            )
            properties[to_camel(each.name)] = spelt
    return properties


def rule_json(rule: Rule) -> Document:
    """Resource Manager has no place for parameters, and only text for a correlation's values."""
    wanted = rule.filter
    properties: Document = {"action": _sql_json(rule.action.expression) if rule.action else {}}
    if isinstance(wanted, CorrelationFilter):
        texts = {to_camel(name): getattr(wanted, name) for name in CORRELATION_FIELDS}
        given: Document = {name: text for name, text in texts.items() if text is not None}
        if wanted.properties:
            given["properties"] = {k: typed_text(v)[1] for k, v in wanted.properties.items()}
        return properties | {"filterType": "CorrelationFilter", "correlationFilter": given}
    constant = "1=1" if constant_result(wanted) else "1=0"
    expression = wanted.expression if isinstance(wanted, SqlFilter) else constant
    return properties | {"filterType": "SqlFilter", "sqlFilter": _sql_json(expression)}


def key_json(key: AuthorizationRule) -> Document:
    return {"rights": [str(right) for right in key.listed_rights]}


def _sql_json(expression: str) -> Document:
    return {"sqlExpression": expression, "compatibilityLevel": 20}


def _setting(table: type[fields.ConfigTable], name: str, value: Any, place: str) -> Any:
    setting = _BY_NAME[name]
    if setting.is_duration and isinstance(value, str) and (span := _TIME_SPAN.fullmatch(value)):
        return "P{}DT{}H{}M{}S".format(*span.groups("0"))
    if setting.type is Type.TARGET and isinstance(value, str):
        return path_of([resource_path(value)])
    if setting.field in ("max_size_mb", "max_message_size_kb") and value in (0, "0"):
        return None  # Terraform's "not set"
    return value


def _rule_part(table: type[fields.ConfigTable], name: str, value: Any, place: str) -> Any:
    """To Resource Manager, each of a correlation filter's properties is text."""
    if table is not fields.Correlation or not isinstance(value, dict) or name != "properties":
        return value
    if any(not isinstance(each, str | int | float) for each in value.values()):
        raise mistake(f"{place}: each value must be text.")
    return {key: typed_text(each)[1] for key, each in value.items()}
