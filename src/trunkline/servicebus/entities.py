"""Queues, topics and subscriptions as users describe them, and the one table of their settings.

Each field of `EntityDescription` is a row of the table. Atom, TOML, the emulator's Config.json,
the operations API, the command options, the console's form and the checks of ranges all read it,
so a new setting is one row and the code that obeys it. The API and the console show only a row with
`form`. One that Azure lacks needs `own`, or an SDK's update would reset it.
"""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any

from trunkline.servicebus.settings import NEVER_MS, Range, Section, Setting, Type

STANDARD_MESSAGE_KB = 256
PREMIUM_MESSAGE_KB = 1024
MESSAGE_KB_MAX = 102_400
KEPT_MB_DEFAULT = 1024

_SECOND = 1000
_MINUTE = 60 * _SECOND
_DAY = 24 * 60 * _MINUTE

LOCK_DURATIONS = Range(5 * _SECOND, 5 * _MINUTE)


class Kind(StrEnum):
    QUEUE = "queue"
    TOPIC = "topic"
    SUBSCRIPTION = "subscription"
    HYBRID_CONNECTION = "hybrid connection"  # a relay's; it has no partitions


class Status(StrEnum):
    ACTIVE = "Active"
    DISABLED = "Disabled"
    SEND_DISABLED = "SendDisabled"
    RECEIVE_DISABLED = "ReceiveDisabled"


class Right(StrEnum):
    SEND = "Send"
    LISTEN = "Listen"
    MANAGE = "Manage"


@dataclass(frozen=True)
class AuthorizationRule:
    name: str
    rights: frozenset[Right]
    primary_key: str = field(repr=False)
    secondary_key: str = field(repr=False)
    created_ms: int = 0
    modified_ms: int = 0
    rights_order: tuple[Right, ...] = ()  # as a client listed them, if not as `Right` does
    # That it may send. In an edit, None keeps the limit that it had, and 0 lifts it.
    messages_per_second: int | None = None

    @property
    def listed_rights(self) -> list[Right]:
        return [
            right for right in dict.fromkeys((*self.rights_order, *Right)) if right in self.rights
        ]


_SENT_TO = (Kind.QUEUE, Kind.TOPIC)
_RECEIVED_FROM = (Kind.QUEUE, Kind.SUBSCRIPTION)
_MESSAGING = (Kind.QUEUE, Kind.TOPIC, Kind.SUBSCRIPTION)
_NO_EFFECT = "Stored, and has no effect."


def _row(default: Any, *columns: Any, **named: Any) -> Any:
    """Takes the columns of a `Setting`: default, Azure's name, kinds, type, help, range, ..."""
    return field(
        default=default, metadata={"row": lambda name: Setting(name, default, *columns, **named)}
    )


# fmt: off
# ruff: noqa: RUF009 (`_row` gives a `field`)
@dataclass(frozen=True)
class EntityDescription:
    """The names of the fields are stored in the catalogue, so they never change."""

    kind: Kind
    status: Status = _row(
        Status.ACTIVE, "Status", _MESSAGING, Type.STATUS,
        "Turns off sending, receiving or both.",
        form=(Section.DELIVERY, "Status"))
    lock_duration_ms: int = _row(
        _MINUTE, "LockDuration", _RECEIVED_FROM, Type.DURATION,
        "How long a receiver holds a message or a session.", LOCK_DURATIONS,
        form=(Section.DELIVERY, "Lock duration"))
    max_delivery_count: int = _row(
        10, "MaxDeliveryCount", _RECEIVED_FROM, Type.NUMBER,
        "A message is dead-lettered after this many deliveries.", Range(1, 2**31 - 1),
        form=(Section.DELIVERY, "Deliveries before dead-lettering"))
    default_ttl_ms: int | None = _row(
        None, "DefaultMessageTimeToLive", _MESSAGING, Type.DURATION_OR_NEVER,
        "A message expires after this long, at the latest.", Range(_SECOND, NEVER_MS),
        form=(Section.EXPIRY, "Time to live"), empty="never")
    dead_letter_on_expiry: bool = _row(
        False, "DeadLetteringOnMessageExpiration", _RECEIVED_FROM, Type.FLAG,
        "An expired message is dead-lettered, not dropped.",
        form=(Section.EXPIRY, "Dead-letter expired messages"))
    dead_letter_on_filter_error: bool = _row(
        True, "DeadLetteringOnFilterEvaluationExceptions", (Kind.SUBSCRIPTION,), Type.FLAG,
        "A message on which a rule fails is dead-lettered.",
        form=(Section.EXPIRY, "Dead-letter when a rule fails"))
    requires_session: bool = _row(
        False, "RequiresSession", _RECEIVED_FROM, Type.FLAG,
        "Each session is delivered in order, to one receiver.",
        fixed=True, form=(Section.FIXED, "Sessions"))
    requires_duplicate_detection: bool = _row(
        False, "RequiresDuplicateDetection", _SENT_TO, Type.FLAG,
        "A message id that comes again is dropped.",
        fixed=True, form=(Section.FIXED, "Duplicate detection"))
    duplicate_window_ms: int = _row(
        10 * _MINUTE, "DuplicateDetectionHistoryTimeWindow", _SENT_TO, Type.DURATION,
        "How long a message id is remembered.", Range(20 * _SECOND, 7 * _DAY),
        form=(Section.DELIVERY, "Duplicate window"))
    enable_partitioning: bool = _row(
        False, "EnablePartitioning", _SENT_TO, Type.FLAG,
        "Spreads the messages over all stores.",
        fixed=True, form=(Section.FIXED, "Partitioning"))
    # The size of 16 partitions together must fit the 32-bit field of some SDKs.
    max_size_mb: int = _row(
        1024, "MaxSizeInMegabytes", _SENT_TO, Type.NUMBER,
        "How much each partition may hold.", Range(1, 100_000_000),
        form=(Section.LIMITS, "Size of each partition, in MB"))
    max_message_size_kb: int = _row(
        STANDARD_MESSAGE_KB, "MaxMessageSizeInKilobytes", _SENT_TO, Type.NUMBER,
        "A larger message is refused.",
        Range(PREMIUM_MESSAGE_KB, MESSAGE_KB_MAX, also=STANDARD_MESSAGE_KB),
        form=(Section.LIMITS, "Largest message, in KB"))
    auto_delete_on_idle_ms: int | None = _row(
        None, "AutoDeleteOnIdle", _MESSAGING, Type.DURATION_OR_NEVER,
        "The entity is deleted once it has been unused this long.", Range(5 * _MINUTE, NEVER_MS),
        form=(Section.EXPIRY, "Delete the entity when idle for"), empty="never")
    forward_to: str | None = _row(
        None, "ForwardTo", _RECEIVED_FROM, Type.TARGET,
        "The queue or topic to which messages move on.",
        form=(Section.FORWARDING, "Forward messages to"), empty="a queue or topic")
    forward_dead_letters_to: str | None = _row(
        None, "ForwardDeadLetteredMessagesTo", _RECEIVED_FROM, Type.TARGET,
        "The queue or topic to which dead letters move on.",
        form=(Section.FORWARDING, "Forward dead letters to"), empty="a queue or topic")
    enable_batched_operations: bool = _row(
        True, "EnableBatchedOperations", _MESSAGING, Type.FLAG, _NO_EFFECT)
    enable_express: bool = _row(False, "EnableExpress", _SENT_TO, Type.FLAG, _NO_EFFECT)
    support_ordering: bool = _row(True, "SupportOrdering", _SENT_TO, Type.FLAG, _NO_EFFECT)
    user_metadata: str | None = _row(
        None, "UserMetadata", tuple(Kind), Type.TEXT,
        "Any text of your own.", Range(0, 1024),
        form=(Section.LIMITS, "Metadata"))
    authorization_rules: tuple[AuthorizationRule, ...] = _row(
        (), "AuthorizationRules", (*_SENT_TO, Kind.HYBRID_CONNECTION), Type.KEYS,
        "The entity's own keys.")
    requires_client_authorization: bool = _row(
        True, "RequiresClientAuthorization", (Kind.HYBRID_CONNECTION,), Type.FLAG,
        "Senders need a token.")
    retry_delay_ms: int | None = _row(
        None, "RetryDelay", _RECEIVED_FROM, Type.DURATION,
        "An abandoned message waits this long, doubled each time.", Range(1, 7 * _DAY),
        own=True, form=(Section.DELIVERY, "Retry delay"), empty="none")
    retry_delay_max_ms: int | None = _row(
        None, "MaxRetryDelay", _RECEIVED_FROM, Type.DURATION,
        "The retry delay doubles up to this.", Range(1, 7 * _DAY),
        own=True, form=(Section.DELIVERY, "Longest retry delay"), empty="1d")
    keep_completed_ms: int | None = _row(
        None, "KeepCompleted", _RECEIVED_FROM, Type.DURATION,
        "A completed message is kept this long, for replay.", Range(_SECOND, 365 * _DAY),
        own=True, form=(Section.EXPIRY, "Keep completed messages for"), empty="off")
    keep_completed_mb: int | None = _row(
        None, "KeepCompletedMegabytes", _RECEIVED_FROM, Type.NUMBER,
        f"The most that each partition keeps of them; {KEPT_MB_DEFAULT} if not set.",
        Range(1, 100_000_000),
        own=True, form=(Section.EXPIRY, "Keep completed messages up to, in MB"),
        empty=str(KEPT_MB_DEFAULT))
    # These two are no settings: the server gives them at creation, and every update keeps them.
    created_by: str | None = None  # the principal that made it by attaching a link, as JMS does
    hold: str | None = None  # of a temporary entity: the id of the hold that it lives by
    # JSON: see `gateway/resource_manager/view.py`. In an update, None keeps those that it had.
    spellings: str | None = None
    closed_until_ms: int | None = None  # see `routing/mirrored_catalogue.py`

    @property
    def kept_bytes_max(self) -> int:
        return (self.keep_completed_mb or KEPT_MB_DEFAULT) << 20

    @property
    def targets(self) -> dict[str, str]:
        """The entities that this one sends to, by Azure's name for the setting that says so."""
        return {each.element: name for each in _TARGETS if (name := getattr(self, each.field))}
# fmt: on


SETTINGS: dict[str, Setting] = {
    each.name: each.metadata["row"](each.name)
    for each in fields(EntityDescription)
    if each.metadata
}
_TARGETS = [each for each in SETTINGS.values() if each.type is Type.TARGET]
_STATUS_UNUSED = {Kind.TOPIC: Status.RECEIVE_DISABLED, Kind.SUBSCRIPTION: Status.SEND_DISABLED}


def settings_of(kind: Kind) -> list[Setting]:
    """Without its keys, which no file, option or form holds."""
    return [each for each in SETTINGS.values() if kind in each.kinds and each.type is not Type.KEYS]


def statuses_of(kind: Kind) -> list[Status]:
    return [status for status in Status if status is not _STATUS_UNUSED.get(kind)]


def new_description(kind: Kind, stated: dict[str, Any], premium: bool = False) -> EntityDescription:
    """With the two defaults that depend on something else: on partitioning, and on the tier."""
    defaults: dict[str, Any] = {"support_ordering": not stated.get("enable_partitioning")}
    if premium and kind in _SENT_TO:
        defaults["max_message_size_kb"] = PREMIUM_MESSAGE_KB
    return EntityDescription(kind, **defaults | stated)


@dataclass
class EntityCounts:
    active: int = 0  # includes locked and deferred messages, as on Azure
    dead_letter: int = 0
    scheduled: int = 0
    transfer: int = 0
    transfer_dead_letter: int = 0
    size_bytes: int = 0
    accessed_ms: int = 0
    limited: bool = False  # some partition's store did not answer

    @property
    def total(self) -> int:
        waiting = self.active + self.scheduled + self.transfer
        return waiting + self.dead_letter + self.transfer_dead_letter
