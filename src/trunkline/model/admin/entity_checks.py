"""Azure's rules for names and descriptions. Each check raises a BusError that names the field."""

import re

from trunkline.servicebus.entities import (
    SETTINGS,
    AuthorizationRule,
    EntityDescription,
    Kind,
    statuses_of,
)
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.field_errors import FieldError, blaming
from trunkline.servicebus.settings import Range, Setting, Type

PATH_LENGTH_MAX = 260
NAME_LENGTH_MAX = 50  # of a subscription or a rule
CLIENT_SCOPED_LENGTH_MAX = 260
KEY_LENGTH_MAX = 256  # of a key, and of its name

# MassTransit ends the name of a generic type with "--", and that of an array with "__".
_PATH = re.compile(r"\w(?:[\w.~/-]*[\w-])?", re.ASCII)
# A durable JMS subscription, named as on Azure: NAME$CLIENT_ID$D
_CLIENT_SCOPED = re.compile(r"[\w.~-]+\$[\w.~-]*\$D", re.ASCII | re.IGNORECASE)
_RULE_NAME = re.compile(r"[\w$][\w$.~+-]*", re.ASCII)
_KEY_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_KEY = re.compile(r"[!-:<-~]+")  # no space and no semicolon, so that it fits a connection string
# Paths that a URL could not tell from a subscription, from a message, or from another path.
_RESERVED = re.compile(
    r"/subscriptions(/|$)|/messages/(head|[^/]+/[^/]+)$|/\.{0,2}/", re.IGNORECASE
)


def invalid(description: str) -> BusError:
    return BusError(Fault.ARGUMENT, description)


@blaming("entity")
def check_path(path: str, kind: Kind) -> None:
    """The name of a queue, topic or hybrid connection."""
    _check_length(path, PATH_LENGTH_MAX, f"The name of a {kind}")
    if not _PATH.fullmatch(path):
        raise invalid(
            f"{path!r} is not a valid name for a {kind}. Use letters, digits and . - _ ~ / "
            "and begin with a letter, a digit or _. It cannot end with . ~ or /"
        )
    if reserved := _RESERVED.search(path):
        raise invalid(f"{path!r} is not a valid name for a {kind}: {reserved[0]!r} is reserved.")


@blaming("entity")
def check_subscription_name(name: str) -> None:
    if _CLIENT_SCOPED.fullmatch(name):
        _check_length(
            name, CLIENT_SCOPED_LENGTH_MAX, "The name of a JMS subscription and its client"
        )
        return
    _check_length(name, NAME_LENGTH_MAX, "The name of a subscription")
    if "/" in name or not _PATH.fullmatch(name):
        raise invalid(
            f"{name!r} is not a valid name for a subscription. Use letters, digits and . - _ ~ "
            "and begin with a letter, a digit or _. It cannot end with . or ~"
        )


@blaming("name")
def check_rule_name(name: str) -> None:
    _check_length(name, NAME_LENGTH_MAX, "The name of a rule")
    if not _RULE_NAME.fullmatch(name):
        raise invalid(
            f"{name!r} is not a valid name for a rule. Use letters, digits and . - _ ~ + $ "
            "and begin with a letter, a digit, _ or $."
        )


def check_description(description: EntityDescription) -> None:
    kind = description.kind
    for setting in SETTINGS.values():
        value = getattr(description, setting.field)
        if value is not None and setting.range and not setting.range.allows(value):
            refusal = _range_refusal(setting, setting.range)
            raise FieldError(setting.field, setting.range_problem, refusal, Fault.OUT_OF_RANGE)
        if value and setting.type is Type.TARGET and kind not in setting.kinds:
            raise invalid(f"A {kind} cannot have {setting.element}.")
    first_ms, most_ms = description.retry_delay_ms, description.retry_delay_max_ms
    if most_ms is not None and (first_ms is None or first_ms > most_ms):
        raise FieldError(
            "retry_delay_max_ms",
            "needs a retry delay, and cannot be shorter than that.",
            "Set RetryDelay to at most MaxRetryDelay, or clear both.",
        )
    if description.status not in statuses_of(kind):
        raise invalid(f"A {kind} cannot have the Status {description.status}.")
    if description.authorization_rules and kind is Kind.SUBSCRIPTION:
        raise invalid("A subscription cannot have AuthorizationRules. Put them on its topic.")


def check_update(path: str, old: EntityDescription, new: EntityDescription) -> None:
    if new.kind is not old.kind:
        raise invalid(f"'{path}' is a {old.kind} and cannot become a {new.kind}.")
    for field, setting in SETTINGS.items():
        if setting.fixed and getattr(new, field) != getattr(old, field):
            # Programs match Azure's sentences.
            kind, name = old.kind.title(), setting.element
            refusal = f"The value for the {name} property of an existing {kind} cannot be changed."
            if field == "enable_partitioning":
                refusal = f"Partitioning cannot be changed for {kind}."
            raise invalid(f"{refusal} To change {name}, delete '{path}' and create it again.")


def check_keys(keys: tuple[AuthorizationRule, ...]) -> None:
    names: set[str] = set()
    for key in keys:
        _check_length(key.name, KEY_LENGTH_MAX, "The name of a key")
        if not _KEY_NAME.fullmatch(key.name):
            raise invalid(
                f"{key.name!r} is not a valid name for a key. Use letters, digits and . - _"
            )
        if key.name.lower() in names:
            raise invalid(f"Two keys have the name '{key.name}'.")
        names.add(key.name.lower())
        if not key.rights:
            raise invalid(f"The key '{key.name}' needs at least one of Send, Listen and Manage.")
        for secret in (key.primary_key, key.secondary_key):
            if len(secret) > KEY_LENGTH_MAX or not _KEY.fullmatch(secret):
                raise invalid(
                    f"The key '{key.name}' must be at most {KEY_LENGTH_MAX} ASCII characters, "
                    "with no space or semicolon."
                )


def _range_refusal(setting: Setting, allowed: Range) -> str:
    if allowed.also is not None:  # programs match Azure's sentence
        return (
            f"The value for '{setting.element}' must be between {allowed.least} and "
            f"{allowed.most}. It may also be {allowed.also}."
        )
    return f"{setting.element} {setting.range_problem}"


def _check_length(name: str, most: int, subject: str) -> None:
    if not 1 <= len(name) <= most:
        raise _out_of_range(f"{subject} must have from 1 to {most} characters.")


def _out_of_range(description: str) -> BusError:
    return BusError(Fault.OUT_OF_RANGE, description)
