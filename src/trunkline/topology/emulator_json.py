"""The emulator's Config.json: reading it, and writing a topology as one."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Self

import json5  # the official sample has comments
from pydantic import Field, model_validator
from pydantic.alias_generators import to_pascal

from trunkline.servicebus.addresses import subscription_path
from trunkline.servicebus.atom_xml import write_duration_ms
from trunkline.servicebus.entities import SETTINGS, Kind, statuses_of
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.rule_descriptions import (
    BooleanFilter,
    CorrelationFilter,
    Filter,
    Rule,
    SqlAction,
    SqlFilter,
)
from trunkline.servicebus.settings import Setting, Type
from trunkline.topology import documents, fields
from trunkline.topology.declarations import Declaration, Manifest, mistake
from trunkline.topology.definitions import Definition, Topology
from trunkline.topology.documents import Document
from trunkline.topology.leniency import Guard, JsonObject, LenientReader

NAMESPACE = "sbemulatorns"

# Where the emulator's defaults differ from Azure's.
_DEFAULTS: dict[str, Any] = {
    "default_ttl_ms": 3_600_000,
    "max_delivery_count": 3,
    "duplicate_window_ms": 20_000,
}
# The most that Microsoft's emulator takes.
_CAPS = {"default_ttl_ms": 3_600_000, "max_delivery_count": 10, "duplicate_window_ms": 300_000}
# The settings that it reads. Whatever the others say, it starts.
_ITS_SETTINGS = (
    *_DEFAULTS,
    "dead_letter_on_expiry",
    "forward_dead_letters_to",
    "forward_to",
    "lock_duration_ms",
    "requires_duplicate_detection",
    "requires_session",
)
_FILTER_TYPES = ("Correlation", "Sql")  # in the order of their numbers
_BY_NAME = {each.name: each for each in SETTINGS.values()}
_LISTS = {Kind.QUEUE: "Queues", Kind.TOPIC: "Topics", Kind.HYBRID_CONNECTION: "HybridConnections"}


class _Sql(fields.ConfigTable):
    sql_expression: str | None = None
    parameters: fields.RuleValues = Field(default_factory=dict)


class _Action(_Sql):
    pass


class _RuleProperties(fields.ConfigTable):
    filter_type: Annotated[str | None, fields.one_of("Sql", "Correlation")] = None
    sql_filter: _Sql = Field(default_factory=_Sql)
    correlation_filter: fields.Correlation = Field(default_factory=fields.Correlation)
    action: _Action = Field(default_factory=_Action)

    @model_validator(mode="after")
    def _has_its_filter(self) -> Self:
        has_sql = self.sql_filter.sql_expression is not None
        if self.filter_type is None and has_sql:  # the emulator would take it for Correlation
            raise ValueError("FilterType: is required beside a SqlFilter")
        if self.filter_type == "Sql" and not has_sql:
            raise ValueError("FilterType Sql needs SqlFilter.SqlExpression")
        if self.filter_type != "Sql" and not self.correlation_filter.has_condition:
            raise ValueError("FilterType Correlation needs a CorrelationFilter with a field")
        return self


class _Rule(fields.ConfigTable):
    name: str
    properties: _RuleProperties

    def as_rule(self, where: str, remarks: list[str]) -> Rule:
        given = self.properties
        sql, action = given.sql_filter, given.action
        rule_filter: Filter = given.correlation_filter.as_filter()
        if given.filter_type == "Sql":
            rule_filter = SqlFilter(sql.sql_expression or "", sql.parameters)
        if sql.sql_expression and given.correlation_filter.has_condition:
            other = "CorrelationFilter" if given.filter_type == "Sql" else "SqlFilter"
            remarks.append(f"{where}: the {other} of {self.name!r} is ignored, by its FilterType.")
        if action.sql_expression is None:
            return Rule(self.name, rule_filter)
        return Rule(self.name, rule_filter, SqlAction(action.sql_expression, action.parameters))


class _Subscription(fields.ConfigTable):
    name: str
    properties: fields.SubscriptionFields = Field(default_factory=fields.SubscriptionFields)
    rules: list[_Rule] = Field(default_factory=list)


class _Topic(fields.ConfigTable):
    name: str
    properties: fields.TopicFields = Field(default_factory=fields.TopicFields)
    subscriptions: list[_Subscription] = Field(default_factory=list)


class _Queue(fields.ConfigTable):
    name: str
    properties: fields.QueueFields = Field(default_factory=fields.QueueFields)


class _HybridConnection(fields.ConfigTable):
    name: str
    properties: fields.HybridConnectionFields = Field(default_factory=fields.HybridConnectionFields)


class _Namespace(fields.ConfigTable):
    name: str = NAMESPACE
    queues: list[_Queue] = Field(default_factory=list)
    topics: list[_Topic] = Field(default_factory=list)
    hybrid_connections: list[_HybridConnection] = Field(default_factory=list)


class _UserConfig(fields.ConfigTable):
    namespaces: list[_Namespace] = Field(min_length=1, max_length=1)
    logging: object = None  # Trunkline logs to standard error


class _File(fields.ConfigTable):
    user_config: _UserConfig


_GUARDS: dict[type[fields.ConfigTable], Guard] = {
    _Topic: Guard.ABOVE_RULES,
    fields.TopicFields: Guard.ABOVE_RULES,
    _Subscription: Guard.AROUND_RULES,
    fields.SubscriptionFields: Guard.AROUND_RULES,
    _Rule: Guard.IN_RULE,
    _RuleProperties: Guard.IN_RULE,
    _Sql: Guard.IN_FILTER,
    fields.Correlation: Guard.IN_FILTER,
}


def read(text: str) -> Manifest:
    if not text.strip():
        raise mistake("the file is empty.")
    try:
        document = json5.loads(text, object_pairs_hook=JsonObject, strict=False)
    except ValueError as error:
        raise mistake(str(error).replace("<string>:", "line ")) from None
    remarks: list[str] = []
    if (damaged := text.find("\ufffd")) >= 0:
        line = text.count("\n", 0, damaged) + 1
        remarks.append(f"line {line}: a character that is not UTF-8 is read as U+FFFD.")

    def adjust(table: type[fields.ConfigTable], name: str, value: Any, place: str) -> Any:
        if name == "filter_type" and type(value) is int and value in (0, 1):
            return _FILTER_TYPES[value]
        if issubclass(table, fields.EntityFields):
            return _as_the_emulator_starts(table, _BY_NAME[name], value, place, remarks)
        return value

    reader = LenientReader(to_pascal, _GUARDS, adjust, frozenset({"$schema"}), remarks)
    (namespace,) = reader.read(_File, document).user_config.namespaces
    declarations = tuple(_declarations(namespace, remarks))
    shortened = (each.removeprefix("UserConfig.Namespaces[0].") for each in remarks)
    return Manifest(declarations, name=namespace.name, remarks=tuple(shortened))


def write(topology: Topology) -> str:
    namespace: Document = {"Name": NAMESPACE, "Queues": [], "Topics": []}
    topics: dict[str, list[Document]] = {}
    for each in documents.exported(topology):
        entity: Document = {"Name": each.name, "Properties": _properties(each)}
        if each.topic:
            entity["Rules"] = _rules(each.rules)
            topics[each.topic.lower()].append(entity)
        else:
            namespace.setdefault(_LISTS[each.kind], []).append(entity)
        if each.kind is Kind.TOPIC:
            entity["Subscriptions"] = topics[each.path.lower()] = []
    file = {"UserConfig": {"Namespaces": [namespace], "Logging": {"Type": "Console"}}}
    return json.dumps(file, indent=2, ensure_ascii=False) + "\n"


def beyond_the_emulator(topology: Topology) -> list[str]:
    """What in the result of `write` only Trunkline can start with."""
    found = []
    for each in documents.exported(topology):
        for setting in (SETTINGS[name] for name in _CAPS if each.kind in SETTINGS[name].kinds):
            value = getattr(each.description, setting.field)
            if value is None or value > _CAPS[setting.field]:
                found.append(f"a {setting.element} above {setting.spell(_CAPS[setting.field])}")
        if each.kind is Kind.HYBRID_CONNECTION:
            found.append("hybrid connections")
        for rule in map(_rule, each.rules):
            given = rule["Properties"]
            if any("Parameters" in given.get(part, ()) for part in ("SqlFilter", "Action")):
                found.append("rules with parameters")
            properties = given.get("CorrelationFilter", {}).get("Properties", {})
            if any(isinstance(value, dict) for value in properties.values()):
                found.append("correlation properties of types that JSON lacks")
    return list(dict.fromkeys(found))


def _as_the_emulator_starts(
    table: type[fields.EntityFields], setting: Setting, value: Any, place: str, remarks: list[str]
) -> Any:
    """A value that the emulator takes or ignores, and that Azure would refuse, gives way."""
    is_window = setting.field == "duplicate_window_ms"
    if setting.field in _ITS_SETTINGS and not is_window:
        return value
    try:
        read = fields.validate(table, {setting.name: value}, lambda _: "").stated()[setting.field]
    except BusError as error:
        reason = error.description
    else:
        if is_window and setting.range and read < setting.range.least:
            least = setting.spell(setting.range.least)
            remarks.append(f"{place}: is raised to Azure's least, {least}.")
            return least
        if setting.type is Type.STATUS and read not in statuses_of(table.kind):
            reason = f"a {table.kind} cannot have it."
        elif read is not None and setting.range and not setting.range.allows(read):
            reason = f"it takes {setting.range_text}."
        else:
            return value
    if is_window:
        return value
    remarks.append(f"{place}: is ignored, as the emulator does: {reason}")
    return None


def _declarations(namespace: _Namespace, remarks: list[str]) -> Iterator[Declaration]:
    for index, queue in enumerate(namespace.queues):
        yield _declaration(f"Queues[{index}] ({queue.name!r})", queue.name, queue.properties)
    for index, topic in enumerate(namespace.topics):
        yield _declaration(f"Topics[{index}] ({topic.name!r})", topic.name, topic.properties)
        for position, child in enumerate(topic.subscriptions):
            where = f"Topics[{index}].Subscriptions[{position}] ({child.name!r})"
            # To the emulator, an empty list of rules also means "everything".
            rules = tuple(rule.as_rule(where, remarks) for rule in child.rules) or None
            path = subscription_path(topic.name, child.name)
            yield _declaration(where, path, child.properties, rules)
    for index, each in enumerate(namespace.hybrid_connections):
        yield _declaration(
            f"HybridConnections[{index}] ({each.name!r})", each.name, each.properties
        )


def _declaration(
    where: str, path: str, given: fields.EntityFields, rules: tuple[Rule, ...] | None = None
) -> Declaration:
    return Declaration(where, path, given.kind, _defaults(given.kind) | given.stated(), rules)


def _defaults(kind: Kind) -> dict[str, Any]:
    return {name: value for name, value in _DEFAULTS.items() if kind in SETTINGS[name].kinds}


def _properties(entity: Definition) -> Document:
    description = entity.description
    return {
        each.element: write_duration_ms(getattr(description, each.field))
        if each.is_duration
        else documents.spelt(description, each)
        for each in documents.exported_settings(description, **_defaults(entity.kind))
    }


def _rules(rules: tuple[Rule, ...]) -> list[Document]:
    if len(rules) == 1 and documents.is_default_rule(rules[0]):
        return []  # the emulator refuses the name $Default
    rules = rules or (Rule("none", BooleanFilter(False)),)
    return [_rule(each) for each in sorted(rules, key=lambda each: each.name.lower())]


def _rule(rule: Rule) -> Document:
    plain = documents.rule_document(rule)
    properties: Document
    if isinstance(rule.filter, CorrelationFilter):
        given = {to_pascal(name): value for name, value in plain["correlation"].items()}
        for name, value in rule.filter.properties.items():
            # Whole numbers match whatever their width, and the emulator knows no other form.
            if isinstance(value, int) and _is_typed_number(given["Properties"][name]):
                given["Properties"][name] = int(value)
        properties = {"FilterType": "Correlation", "CorrelationFilter": given}
    else:
        text = plain["filter"] if isinstance(plain["filter"], str) else f"1={plain['filter']:d}"
        properties = {"FilterType": "Sql", "SqlFilter": _sql(text, plain.get("parameters"))}
    if rule.action:
        properties["Action"] = _sql(plain["action"], plain.get("action_parameters"))
    return {"Name": rule.name, "Properties": properties}


def _is_typed_number(value: object) -> bool:
    return isinstance(value, dict) and not value.keys() & {"dateTime", "unsignedLong"}


def _sql(expression: str, parameters: Document | None) -> Document:
    return {"SqlExpression": expression} | ({"Parameters": parameters} if parameters else {})
