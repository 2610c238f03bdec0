"""The descriptions of queues, topics, subscriptions and hybrid connections, to and from XML."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element

from trunkline.servicebus import atom_xml as xml
from trunkline.servicebus.atom_rules import read_rule, write_rule
from trunkline.servicebus.entities import (
    SETTINGS,
    AuthorizationRule,
    EntityCounts,
    EntityDescription,
    Kind,
    Right,
    Status,
)
from trunkline.servicebus.rule_descriptions import Rule
from trunkline.servicebus.settings import Setting, Type


@dataclass(frozen=True)
class EntityReport:
    """An entity as a namespace reports it."""

    name: str  # a subscription's is without its topic
    description: EntityDescription
    counts: EntityCounts = field(default_factory=EntityCounts)
    created_ms: int = 0
    updated_ms: int = 0
    subscription_count: int = 0
    sql_filter_count: int = 0
    correlation_filter_count: int = 0
    listener_count: int = 0


@dataclass(frozen=True)
class EntityRequest:
    """The body of a PUT."""

    kind: Kind
    stated: dict[str, Any]  # the fields of EntityDescription that it gives
    rule: Rule | None = None  # a new subscription's first rule
    allows_large_messages: bool = False


def _read_finite_ms(text: str) -> int:
    return round(xml.read_timedelta(text) / xml.MILLISECOND)


_UNSTATED: Any = object()  # an empty element that means nothing
_SCALARS: dict[Type, tuple[Callable[[str], Any], Callable[[Any], str]]] = {
    Type.FLAG: (xml.read_boolean, xml.write_boolean),
    Type.NUMBER: (xml.read_integer, str),
    Type.DURATION: (_read_finite_ms, xml.write_duration_ms),
    Type.DURATION_OR_NEVER: (xml.read_duration_ms, xml.write_duration_ms),
    Type.STATUS: (Status, str),
}


def _read_setting(setting: Setting, element: Element) -> Any:
    if setting.type is Type.KEYS:
        return _read_keys(element)
    if setting.type not in _SCALARS:
        return xml.text_of(element) or None
    read, _ = _SCALARS[setting.type]
    # An update keeps Trunkline's own settings unless it states them, so empty has to clear them.
    return xml.scalar(element, read, setting.default if setting.own else _UNSTATED)


def _write_setting(setting: Setting, value: Any) -> str | None:
    """Markup, or None to leave the element out."""
    if setting.type is Type.KEYS:
        return "".join(map(_write_key, value))
    if setting.type not in _SCALARS:
        return xml.escape(value) if value else None
    _, write = _SCALARS[setting.type]
    return None if value is None and setting.type is not Type.DURATION_OR_NEVER else write(value)


def _read_keys(element: Element) -> tuple[AuthorizationRule, ...]:
    return tuple(_read_key(parts) for parts in map(xml.children, element) if parts)


def _read_key(parts: dict[str, Element]) -> AuthorizationRule:
    given = (xml.scalar(right, Right, None) for right in parts.get("Rights", ()))
    rights = list(dict.fromkeys(filter(None, given)))
    return AuthorizationRule(
        name=xml.text_of(parts.get("KeyName")) or "",
        rights=frozenset(rights),
        primary_key=xml.text_of(parts.get("PrimaryKey")) or "",
        secondary_key=xml.text_of(parts.get("SecondaryKey")) or "",
        created_ms=xml.scalar(parts.get("CreatedTime"), xml.read_time_ms, 0),
        modified_ms=xml.scalar(parts.get("ModifiedTime"), xml.read_time_ms, 0),
        rights_order=() if rights == [each for each in Right if each in rights] else tuple(rights),
    )


def _write_key(key: AuthorizationRule) -> str:
    rights = "".join(xml.leaf("AccessRights", right) for right in key.listed_rights)
    parts = (
        xml.leaf("ClaimType", "SharedAccessKey"),
        xml.leaf("ClaimValue", "None"),
        xml.tag("Rights", rights),
        xml.leaf("CreatedTime", xml.write_time_ms(key.created_ms) if key.created_ms else None),
        xml.leaf("ModifiedTime", xml.write_time_ms(key.modified_ms) if key.modified_ms else None),
        xml.leaf("KeyName", key.name),
        xml.leaf("PrimaryKey", key.primary_key),
        xml.leaf("SecondaryKey", key.secondary_key),
    )
    return xml.tag("AuthorizationRule", "".join(parts), ' i:type="SharedAccessAuthorizationRule"')


_SETTINGS = {setting.element: setting for setting in SETTINGS.values()}

# Azure reads the elements only in these orders, and the JavaScript SDK wants nearly all of them.
_LAYOUTS = {
    Kind.QUEUE: """
        LockDuration MaxSizeInMegabytes RequiresDuplicateDetection RequiresSession
        DefaultMessageTimeToLive DeadLetteringOnMessageExpiration
        DuplicateDetectionHistoryTimeWindow MaxDeliveryCount EnableBatchedOperations SizeInBytes
        MessageCount IsAnonymousAccessible AuthorizationRules Status ForwardTo UserMetadata
        CreatedAt UpdatedAt AccessedAt SupportOrdering CountDetails AutoDeleteOnIdle
        EnablePartitioning EntityAvailabilityStatus ForwardDeadLetteredMessagesTo EnableExpress
        MaxMessageSizeInKilobytes""",
    Kind.TOPIC: """
        DefaultMessageTimeToLive MaxSizeInMegabytes RequiresDuplicateDetection
        DuplicateDetectionHistoryTimeWindow EnableBatchedOperations SizeInBytes
        FilteringMessagesBeforePublishing IsAnonymousAccessible AuthorizationRules Status CreatedAt
        UpdatedAt AccessedAt SupportOrdering CountDetails SubscriptionCount SqlFilterCount
        CorrelationFilterCount AutoDeleteOnIdle EnablePartitioning EntityAvailabilityStatus
        EnableSubscriptionPartitioning EnableExpress UserMetadata MaxMessageSizeInKilobytes""",
    Kind.SUBSCRIPTION: """
        LockDuration RequiresSession DefaultMessageTimeToLive DeadLetteringOnMessageExpiration
        DeadLetteringOnFilterEvaluationExceptions DefaultRuleDescription MessageCount
        MaxDeliveryCount EnableBatchedOperations Status ForwardTo CreatedAt UpdatedAt AccessedAt
        CountDetails UserMetadata ForwardDeadLetteredMessagesTo AutoDeleteOnIdle
        EntityAvailabilityStatus""",
    Kind.HYBRID_CONNECTION: """
        CreatedAt UpdatedAt RequiresClientAuthorization UserMetadata ListenerCount
        AuthorizationRules""",
}
_OF_KIND = {kind: [each for each in SETTINGS.values() if kind in each.kinds] for kind in Kind}
# Other settings come last, where Azure passes over elements that it does not know.
_ORDER = {
    kind: dict.fromkeys([*layout.split(), *(each.element for each in _OF_KIND[kind])])
    for kind, layout in _LAYOUTS.items()
}
_TAGS = {
    Kind.QUEUE: "QueueDescription",
    Kind.TOPIC: "TopicDescription",
    Kind.SUBSCRIPTION: "SubscriptionDescription",
    Kind.HYBRID_CONNECTION: "HybridConnectionDescription",
}
_KINDS = {name: kind for kind, name in _TAGS.items()}

_COUNTS = {
    "ActiveMessageCount": "active",
    "DeadLetterMessageCount": "dead_letter",
    "ScheduledMessageCount": "scheduled",
    "TransferMessageCount": "transfer",
    "TransferDeadLetterMessageCount": "transfer_dead_letter",
}
_COUNTS_NAMESPACE = ' xmlns:d2p1="http://schemas.microsoft.com/netservices/2011/06/servicebus"'
_TALLIES = {
    "SubscriptionCount": "subscription_count",
    "SqlFilterCount": "sql_filter_count",
    "CorrelationFilterCount": "correlation_filter_count",
    "ListenerCount": "listener_count",
}
_ALWAYS_FALSE = (
    "IsAnonymousAccessible",
    "FilteringMessagesBeforePublishing",
    "EnableSubscriptionPartitioning",
)
_NOT_BUILT = (*_ALWAYS_FALSE, "IsClientAffine")  # Azure's switches that cannot be turned on here
# Trunkline's own, in a request: the sender knows that the Standard tier has no large messages.
_LARGE_MESSAGES = "AllowLargeMessages"


def write_report(report: EntityReport) -> str:
    counts = report.counts
    details = "".join(
        xml.tag(f"d2p1:{name}", str(getattr(counts, count))) for name, count in _COUNTS.items()
    )
    reported = {
        "SizeInBytes": str(counts.size_bytes),
        "MessageCount": str(counts.total),
        "CreatedAt": xml.write_time_ms(report.created_ms),
        "UpdatedAt": xml.write_time_ms(report.updated_ms),
        "AccessedAt": xml.write_time_ms(counts.accessed_ms),
        "EntityAvailabilityStatus": "Limited" if counts.limited else "Available",
        **{name: str(getattr(report, tally)) for name, tally in _TALLIES.items()},
        **dict.fromkeys(_ALWAYS_FALSE, "false"),
    }
    elements = _write_settings(report.description)
    elements |= {name: xml.tag(name, text) for name, text in reported.items()}
    elements["CountDetails"] = xml.tag("CountDetails", details, _COUNTS_NAMESPACE)
    return _arrange(report.description.kind, elements)


def write_request(
    description: EntityDescription, rule: Rule | None, previous: EntityDescription | None
) -> str:
    elements = _write_settings(description)
    if previous is not None:
        cleared = _write_settings(previous).keys() - elements.keys()
        elements |= {name: xml.tag(name, "") for name in cleared if _SETTINGS[name].own}
    if rule is not None:
        elements["DefaultRuleDescription"] = xml.tag("DefaultRuleDescription", write_rule(rule))
    if description.max_message_size_kb == EntityDescription.max_message_size_kb:
        if previous is None or previous.max_message_size_kb == description.max_message_size_kb:
            elements.pop("MaxMessageSizeInKilobytes", None)  # Azure's Premium tier refuses 256
        return _arrange(description.kind, elements)
    return _arrange(description.kind, elements, xml.tag(_LARGE_MESSAGES, "true"))


def read_request(element: Element) -> EntityRequest:
    kind, parts = _read_kind(element), xml.children(element)
    _refuse_what_would_be_ignored(element)
    first_rule = parts.get("DefaultRuleDescription") if kind is Kind.SUBSCRIPTION else None
    return EntityRequest(
        kind,
        _read_settings(kind, parts),
        read_rule(first_rule) if first_rule is not None and len(first_rule) else None,
        xml.scalar(parts.get(_LARGE_MESSAGES), xml.read_boolean, False),
    )


def read_report(name: str, element: Element) -> EntityReport:
    kind, parts = _read_kind(element), xml.children(element)
    if xml.text_of(parts.get("Status")) not in tuple(Status):
        parts.pop("Status", None)  # Azure's passing states, such as Creating

    def number(among: dict[str, Element], name: str) -> int:
        return xml.scalar(among.get(name), xml.read_integer, 0)

    def time_ms(name: str) -> int:
        return xml.scalar(parts.get(name), xml.read_time_ms, 0)

    details = xml.children(parts.get("CountDetails"))
    counts = EntityCounts(
        **{count: number(details, name) for name, count in _COUNTS.items()},
        size_bytes=number(parts, "SizeInBytes"),
        accessed_ms=time_ms("AccessedAt"),
        limited=xml.text_of(parts.get("EntityAvailabilityStatus")) == "Limited",
    )
    return EntityReport(
        name,
        EntityDescription(kind, **_read_settings(kind, parts)),
        counts,
        time_ms("CreatedAt"),
        time_ms("UpdatedAt"),
        **{tally: number(parts, name) for name, tally in _TALLIES.items()},
    )


def _refuse_what_would_be_ignored(description: Element) -> None:
    """Elements that Azure does not know are passed over, as they are there."""
    stated: dict[str, Any] = {}
    for part in description:
        name = xml.name_of(part)
        if name in _NOT_BUILT and xml.scalar(part, xml.read_boolean, False):
            raise xml.malformed(f"Trunkline does not support {name}. Leave it out, or say false.")
        if name in _SETTINGS:
            value = _read_setting(_SETTINGS[name], part)
            if stated.setdefault(name, value) != value:
                raise xml.malformed(f"{name} is given twice, with different values.")


def _read_kind(element: Element) -> Kind:
    name = xml.name_of(element)
    if name not in _KINDS:
        raise xml.malformed(f"Expected one of {', '.join(_KINDS)}, not {name[:50]!r}.")
    return _KINDS[name]


def _read_settings(kind: Kind, parts: dict[str, Element]) -> dict[str, Any]:
    values = {
        each.field: _read_setting(each, parts[each.element])
        for each in _OF_KIND[kind]
        if each.element in parts
    }
    return {name: value for name, value in values.items() if value is not _UNSTATED}


def _write_settings(description: EntityDescription) -> dict[str, str]:
    written = (
        (each.element, _write_setting(each, getattr(description, each.field)))
        for each in _OF_KIND[description.kind]
    )
    return {name: xml.tag(name, markup) for name, markup in written if markup is not None}


def _arrange(kind: Kind, elements: dict[str, str], last: str = "") -> str:
    markup = "".join(elements.get(name, "") for name in _ORDER[kind])
    return xml.tag(_TAGS[kind], markup + last, xml.DESCRIPTION_NAMESPACES)
